"""The stored values of one raster file or array, read a window at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError

from finegrid.core.errors import InputError
from finegrid.io.names import existing

Window = tuple[slice, slice]


class Store(Protocol):
    def read(self, indexes: Sequence[int], window: Window) -> NDArray[Any]:
        """Some bands as (bands, h, w). Cells under a mask are NaN."""


@dataclass(frozen=True)
class Band:
    """Where a band is stored, and what its stored values mean."""

    store: Store
    index: int
    label: Any
    nodata: tuple[float, ...]
    scale: float
    offset: float


@dataclass(frozen=True)
class Stack:
    """Bands on one lattice, as their source describes them."""

    name: str
    crs: Any
    transform: Affine
    shape: tuple[int, int]
    bands: list[Band]


@dataclass(frozen=True)
class GdalFile:
    """Opened anew for each read, since GDAL's handles cannot be shared by threads or pickled."""

    path: Path

    def read(self, indexes: Sequence[int], window: Window) -> NDArray[Any]:
        spans = tuple((span.start, span.stop) for span in window)
        try:
            with rasterio.open(self.path) as file:
                values = file.read(list(indexes), window=spans)
                if MaskFlags.per_dataset not in file.mask_flag_enums[indexes[0] - 1]:
                    return values
                known = file.read_masks(indexes[0], window=spans) > 0
                return np.where(known, values, np.float32("nan"))
        except RasterioError as error:
            raise _unreadable(self.path, error) from None


def open_gdal(path: Path) -> Stack:
    """A GeoTIFF, a VRT or any other raster that GDAL reads."""
    if path.suffix.lower() == ".vrt":
        vrt_sources(path)  # GDAL would fill an absent tile with zeros.
    with _open(path) as file:
        if file.transform.is_identity:
            raise InputError(
                f"{path.name} has no position on the earth. Export it again as a GeoTIFF."
            )
        store = GdalFile(path.resolve())
        bands = [
            Band(store, index, label, () if nodata is None else (nodata,), scale, offset)
            for index, label, nodata, scale, offset in zip(
                *(file.indexes, file.descriptions, file.nodatavals, file.scales, file.offsets),
                strict=True,
            )
        ]
        return Stack(path.name, file.crs and file.crs.to_wkt(), file.transform, file.shape, bands)


def vrt_sources(path: Path) -> list[Path]:
    """The local files that a VRT is built from."""
    from xml.etree import ElementTree

    try:
        tree = ElementTree.parse(path)
    except ElementTree.ParseError as error:
        raise _unreadable(path, error) from None
    names = {
        path.parent / node.text if node.get("relativeToVRT") == "1" else Path(node.text): None
        for node in tree.iter()
        if node.tag in ("SourceFilename", "SourceDataset") and node.text
    }
    return [existing(name) for name in names if not str(name).startswith("/vsi")]


def _open(path: Path) -> rasterio.DatasetReader:
    try:
        return rasterio.open(path)
    except RasterioError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path.name} cannot be read as a raster: {error.__cause__ or error} "
        "Check the key `path`, and that the file is whole."
    )
