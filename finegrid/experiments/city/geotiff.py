"""GeoTIFFs as the simulator writes them: tiled, compressed, and a band or tile at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import rasterio
from rasterio.io import DatasetWriter

from finegrid.core.grid import Grid


def create(path: Path, grid: Grid, dtype: str, bands: int = 1) -> DatasetWriter:
    """Open a new raster. In floating point, NaN stands for no data."""
    return rasterio.open(
        path,
        "w",
        driver="GTiff",
        height=grid.shape[0],
        width=grid.shape[1],
        count=bands,
        dtype=dtype,
        nodata=np.nan if np.dtype(dtype).kind == "f" else None,
        crs=grid.crs,
        transform=grid.transform,
        tiled=True,
        interleave="band",
        compress="deflate",
        zlevel=1,
    )


def write_layer(path: Path, values: np.ndarray, grid: Grid) -> None:
    with create(path, grid, values.dtype.name) as raster:
        raster.write(values, 1)


def write_stack(
    path: Path, bands: Iterable[np.ndarray], labels: Sequence[str], grid: Grid, dtype: str
) -> None:
    with create(path, grid, dtype, len(labels)) as raster:
        for index, (band, label) in enumerate(zip(bands, labels, strict=True), start=1):
            raster.write(band.astype(dtype), index)
            raster.set_band_description(index, label)
