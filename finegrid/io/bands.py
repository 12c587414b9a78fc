"""The stored values of one raster file or array, read a window at a time."""

import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from finegrid.core.arrays import Bools, Floats
from finegrid.io.names import damaged, reading
from finegrid.io.vrt import vrt_sources, vrt_tiles
from finegrid.runtime.errors import InputError
from finegrid.spatial.regrid import Window

# Without these, GDAL reads a damaged picture to its end. Of a gzipped file it keeps an index,
# in memory and beside the file, which outlives a change to that file.
STRICT = {
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    "CPL_VSIL_GZIP_SAVE_INFO": False,
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": False,
}
# A file is sampled in about this many squares across, of this many pixels a side.
SAMPLES, SAMPLE = 5, 256


class Store(Protocol):
    def read(self, indexes: Sequence[int], window: Window) -> NDArray[Any]:
        """Some bands as (bands, h, w). Cells with no value may be NaN or masked."""


@dataclass(frozen=True, eq=False)
class Band:
    """Where a band is stored, and what its stored values mean.

    `tiles` has the left, top, right and bottom pixel edges of a mosaic's parts.
    """

    store: Store
    index: int
    label: Any
    nodata: tuple[float, ...]
    scale: float
    offset: float
    tiles: Floats | None = None
    absent_is_zero: bool = False

    @property
    def zero(self) -> float:
        """The stored value that reads as 0."""
        return -self.offset / self.scale if self.offset else 0

    def gaps(self, window: Window) -> Bools:
        """The pixels of a window that no tile reaches, to which GDAL would give 0."""
        assert self.tiles is not None
        rows, columns = window
        gaps = np.ones((rows.stop - rows.start, columns.stop - columns.start), bool)
        edges = np.rint(self.tiles) - (columns.start, rows.start) * 2
        edges = edges.clip(0, gaps.shape[::-1] * 2).astype(int)
        for left, top, right, bottom in edges[(edges[:, :2] < edges[:, 2:]).all(axis=1)]:
            gaps[top:bottom, left:right] = False
        return gaps


@dataclass(frozen=True)
class Stack:
    """Bands on one lattice, as their source describes them."""

    name: str
    crs: Any
    transform: Affine
    shape: tuple[int, int]
    bands: list[Band]
    in_km: bool = False


@dataclass(frozen=True)
class GdalFile:
    """Opened anew for each read, since GDAL's handles cannot be shared by threads or pickled."""

    path: Path
    # The bands whose pixels the file's mask or its transparency may hide.
    masked: frozenset[int]

    def read(self, indexes: Sequence[int], window: Window) -> NDArray[Any]:
        spans = tuple((span.start, span.stop) for span in window)
        with _opened(self.path) as file:
            values = file.read(list(indexes), window=spans)
            if not (masked := self.masked.intersection(indexes)):
                return values
            hidden = file.read_masks(min(masked), window=spans) == 0
            return np.ma.array(values, mask=[hidden & (index in masked) for index in indexes])


def open_gdal(path: Path) -> Stack:
    """A GeoTIFF, a VRT or any other raster that GDAL reads."""
    tiles = {}
    if path.suffix.lower() == ".vrt":
        vrt_sources(path)  # GDAL would fill an absent tile with zeros.
        tiles = vrt_tiles(path)
    quiet = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
    with quiet, _opened(path) as file:
        if file.transform.is_identity:
            raise InputError(
                f"{path.name} has no position on the earth. Export it again as a GeoTIFF."
            )
        if file.driver == "ENVI" and path.stat().st_size < _envi_bytes(file):
            raise damaged(path.name, "a raster", "it is shorter than its header says")
        store = GdalFile(path.resolve(), _masked_bands(file))
        bands = [
            Band(store, at, label, () if fill is None else (fill,), scale, offset, tiles.get(at))
            for at, label, fill, scale, offset in zip(
                *(file.indexes, file.descriptions, file.nodatavals, file.scales, file.offsets),
                strict=True,
            )
        ]
        return Stack(path.name, file.crs and file.crs.to_wkt(), file.transform, file.shape, bands)


def _masked_bands(file: rasterio.DatasetReader) -> frozenset[int]:
    flags = dict(zip(file.indexes, file.mask_flag_enums, strict=True))
    if MaskFlags.alpha in flags[1] and not _is_transparency(file):
        return frozenset()
    return frozenset(index for index in flags if MaskFlags.per_dataset in flags[index])


def _is_transparency(file: rasterio.DatasetReader) -> bool:
    """GDAL calls any fourth 8-bit band alpha. A true one is opaque wherever there is a picture."""
    spans = [
        [(at, min(at + SAMPLE, size)) for at in range(0, size, max(SAMPLE, size // SAMPLES))]
        for size in file.shape
    ]
    pixels = np.hstack([file.read(window=at).reshape(file.count, -1) for at in product(*spans)])
    shown = pixels[-1, pixels[-1] > 0]
    if not shown.size:  # Then either there is no picture in the sample, or the band is a zero.
        return max(file.shape) > SAMPLE * SAMPLES and not np.ptp(pixels, axis=1).any()
    return np.isin(shown, (2**8 - 1, 2**16 - 1)).mean() > 0.5


def _envi_bytes(file: rasterio.DatasetReader) -> int:
    """GDAL takes a short file of this format for one that ends in zeros."""
    header = file.tags(ns="ENVI")
    size = file.count * file.height * file.width * np.dtype(file.dtypes[0]).itemsize
    packed = header.get("file_compression") == "1"
    return 0 if packed else int(header.get("header_offset", 0)) + size


@contextmanager
def _opened(path: Path) -> Iterator[rasterio.DatasetReader]:
    """An open file, with all damage as an error. Of lost tags, such as a scale, GDAL only warns."""
    lost, thread = [], threading.get_ident()

    def passes(record: logging.LogRecord) -> bool:
        if damage := record.thread == thread and "IO error during reading" in record.getMessage():
            lost.append(record)
        return not damage

    gdal_log = logging.getLogger("rasterio._env")
    gdal_log.addFilter(passes)
    try:
        name = f"/vsigzip/{path}" if path.suffix.lower() == ".gz" else path
        faults = reading(path.name, "a raster", RasterioError)
        with faults, rasterio.Env(**STRICT), rasterio.open(name) as file:
            yield file
    finally:
        gdal_log.removeFilter(passes)
    if lost:
        raise damaged(path.name, "a raster", "some of its tags are cut off")
