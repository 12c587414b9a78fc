"""GeoTIFFs as the simulator writes them: tiled, compressed, and a band or tile at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from finegrid.experiments.city.frame import CELL, Frame


def create(
    path: Path, shape: tuple[int, ...], transform: Affine, crs: str, dtype: str, bands: int = 1
) -> DatasetWriter:
    """Open a new raster. In floating point, NaN stands for no data."""
    return rasterio.open(
        path,
        "w",
        driver="GTiff",
        height=shape[0],
        width=shape[1],
        count=bands,
        dtype=dtype,
        nodata=np.nan if np.dtype(dtype).kind == "f" else None,
        crs=crs,
        transform=transform,
        tiled=True,
        interleave="band",
        compress="deflate",
        zlevel=1,
    )


def write_layer(path: Path, values: np.ndarray, transform: Affine, crs: str) -> None:
    with create(path, values.shape, transform, crs, values.dtype.name) as raster:
        raster.write(values, 1)


def write_stack(
    path: Path,
    bands: Iterable[np.ndarray],
    labels: Sequence[str],
    frame: Frame,
    window: Window,
    dtype: str,
) -> None:
    """Write a window of arrays that lie on the frame, one labelled band each."""
    shape = (window.height, window.width)
    transform = window_transform(frame, window)
    with create(path, shape, transform, frame.crs, dtype, len(labels)) as raster:
        for index, (band, label) in enumerate(zip(bands, labels, strict=True), start=1):
            raster.write(band[window.toslices()].astype(dtype), index)
            raster.set_band_description(index, label)


def study_window(frame: Frame, bounds: np.ndarray) -> Window:
    """The cells that a study of units with these bounds maps."""
    left, bottom, right, top = (bounds - [frame.west, frame.south] * 2) / CELL
    rows = frame.cells - int(np.ceil(top)), frame.cells - int(bottom)
    return Window.from_slices(rows, (int(left), int(np.ceil(right))))


def window_transform(frame: Frame, window: Window) -> Affine:
    return frame.transform @ Affine.translation(window.col_off, window.row_off)
