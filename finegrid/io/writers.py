"""Maps and tables, in the formats that GIS and spreadsheets open."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import rasterio.shutil

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.maps import labelled
from finegrid.core.times import Times

# Float32 counts whole people exactly only up to here.
FLOAT32_EXACT = 2**24


def write_geotiff(
    path: Path, grid: Grid, names: list[str], band: Callable[[int], Floats], dtype: str = "float32"
) -> None:
    """Write a Cloud Optimized GeoTIFF, asking for one band at a time. NaN is nodata."""
    draft = path.with_name(f"draft-{path.name}")
    profile = {
        "height": grid.shape[0],
        "width": grid.shape[1],
        "count": len(names),
        "dtype": dtype,
        "crs": grid.crs,
        "transform": grid.transform,
        "nodata": np.nan,
    }
    with rasterio.open(draft, "w", "GTiff", tiled=True, interleave="band", **profile) as raster:
        for index, name in enumerate(names):
            raster.write(band(index).astype(dtype), index + 1)
            raster.set_band_description(index + 1, name)
    options = {"compress": "deflate", "level": 1, "bigtiff": "if_safer", "resampling": "average"}
    rasterio.shutil.copy(draft, path, driver="COG", num_threads="all_cpus", **options)
    draft.unlink()


def write_netcdf(
    path: Path, grid: Grid, times: Times, band: Callable[[int], Floats], dtype: str = "float32"
) -> None:
    """Write counts per cell and time step as CF NetCDF."""
    rasters = np.empty((len(times), *grid.shape), dtype)
    for step in range(len(times)):
        rasters[step] = band(step)
    counts = labelled(rasters, grid, times, "count").assign_attrs(long_name="count per cell")
    chunks = (1, *np.minimum(grid.shape, 512).tolist())
    counts.encoding |= {"zlib": True, "complevel": 1, "chunksizes": chunks}
    counts.to_dataset().assign_attrs(Conventions="CF-1.8").to_netcdf(path, engine="h5netcdf")


def count_dtype(counts: Floats) -> str:
    return "float32" if counts.max() < FLOAT32_EXACT / 4 else "float64"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table in which no text can be taken for a formula by a spreadsheet."""
    safe = table.reset_index() if any(table.index.names) else table.copy()
    for column in safe.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[column] = safe[column].astype(object).map(_inert)
    safe.rename(columns=_inert).to_csv(path, index=False)


def file_name(text: str) -> str:
    """Users' text as part of a file name.

    >>> file_name("65+ / women")
    '65+_women'
    """
    return re.sub(r"[^\w+-]+", "_", text).strip("_")


def _inert(value: object) -> object:
    risky = isinstance(value, str) and re.match(r"\s*[=@]|\s*[+-](?![\d.]*$)|[\t\r]", value)
    return f"'{value}" if risky else value
