"""Writing maps that are too large to be put together in memory."""

import logging
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.maps import labelled
from finegrid.core.times import Times

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)
# Left alone, GDAL keeps tiles until they fill a twentieth of the machine's memory.
GDAL_CACHE_BYTES = 2**28
STRIP_ROWS = 512
ZARR_SIDE = 1024


def write_band(raster: Any, number: int, values: Floats) -> int:
    """Write one band of an open raster strip by strip, and count the values that are not NaN."""
    filled = 0
    for top in range(0, len(values), STRIP_ROWS):
        strip = values[top : top + STRIP_ROWS].astype(raster.dtypes[0])
        raster.write(strip, number, window=Window(0, top, *strip.shape[::-1]))
        filled += _filled(strip)
    return filled


def encode_on_disk(path: Path, encode: Callable[[str, str], int]) -> None:
    """Have `encode` write a draft and from it `path`, and check that none of its values is lost."""
    with (
        tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder,
        _read_back(path) as written,
    ):
        written.append(encode(str(Path(folder, "draft.tif")), str(path)))


@contextmanager
def geotiff_by_window(path: Path, grid: Grid) -> Iterator[Callable[[Floats, Window], None]]:
    """Yield a function that writes a window of a new float32 raster. Write each cell once."""
    place = {"crs": grid.crs, "transform": grid.transform, "nodata": np.nan}
    layout = {"dtype": "float32", "tiled": True, "compress": "deflate", "zlevel": 1}
    with (
        _read_back(path) as written,
        rasterio.open(path, "w", "GTiff", *grid.shape[::-1], 1, **place, **layout) as raster,
    ):

        def write(values: Floats, window: Window) -> None:
            raster.write(values.astype(np.float32), 1, window=window)
            written.append(_filled(values))

        yield write


@contextmanager
def _read_back(path: Path) -> Iterator[list[int]]:
    """Yield a list for the numbers of values written, which the raster must hold in the end."""
    fault = f"{path} could not be written whole. Check that its disk has room."
    written: list[int] = []
    with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
        try:
            yield written
            with rasterio.open(path, num_threads="all_cpus") as raster:
                found = sum(_filled(raster.read(window=at)) for _, at in raster.block_windows())
        except (RasterioError, CPLE_BaseError, SystemError) as error:
            raise OSError(fault) from error
    if found != sum(written):
        raise OSError(fault)


@contextmanager
def stepwise(
    grid: Grid, times: Times, band: Callable[[int], Floats], dtype: str
) -> Iterator["xr.Dataset"]:
    """A CF dataset of counts. Written within the block, it asks for one time step at a time."""
    import dask
    import dask.array

    def raster(step: int) -> Floats:
        return band(step).astype(dtype)[None]

    chunks = (1,) * len(times), grid.shape[:1], grid.shape[1:]
    # Dask's own constructors would name the array by hashing the whole map.
    name = f"counts-{uuid.uuid4().hex}"
    tasks = {(name, step, 0, 0): (raster, step) for step in range(len(times))}
    rasters: Any = dask.array.Array(tasks, name, chunks, dtype)
    counts = labelled(rasters, grid, times, "count").assign_attrs(long_name="count per cell")
    with dask.config.set(scheduler="synchronous"):
        yield counts.to_dataset().assign_attrs(Conventions="CF-1.8")


def write_zarr(
    path: Path, grid: Grid, times: Times, band: Callable[[int], Floats], dtype: str = "float32"
) -> None:
    """Write counts per cell and time step as a CF Zarr store."""
    with stepwise(grid, times, band, dtype) as dataset:
        dataset["count"].encoding["chunks"] = 1, *np.minimum(grid.shape, ZARR_SIDE).tolist()
        # Version 2 is the one that GDAL, and so a GIS, reads in full.
        dataset.to_zarr(path, mode="w-", zarr_format=2)
    log.info("The map is too large for NetCDF, so its time series is in %s.", path.name)


def _filled(values: Floats) -> int:
    return values.size - int(np.count_nonzero(np.isnan(values)))
