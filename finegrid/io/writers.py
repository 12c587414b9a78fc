"""Maps and tables, in the formats that GIS and spreadsheets open.

On a full disk HDF5 can crash, and GDAL and NumPy can cut a file short without a word. So they
only encode, and Python writes the bytes. Rasters too large for that are read back instead.
"""

import csv
import re
import zlib
from collections.abc import Callable
from html import escape
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio.shutil
from numpy.lib import format as npy
from rasterio.io import MemoryFile

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.times import Times
from finegrid.io.large import encode_on_disk, stepwise, write_band
from finegrid.runtime.scratch import is_large

if TYPE_CHECKING:
    import xarray as xr

# Float32 counts whole people exactly only up to here.
FLOAT32_EXACT = 2**24
# A tile holds every band, and a reader decodes it whole.
MOST_TILE_VALUES = 2**23
# File systems take 255 bytes, and a name gets a prefix and suffixes.
MOST_NAME_BYTES = 200


def write_geotiff(
    path: Path, grid: Grid, names: list[str], band: Callable[[int], Floats], dtype: str = "float32"
) -> None:
    """Write a Cloud Optimized GeoTIFF, asking for each band once and in order. NaN is nodata."""
    profile = {
        "height": grid.shape[0],
        "width": grid.shape[1],
        "count": len(names),
        "dtype": dtype,
        "crs": grid.crs,
        "transform": grid.transform,
        "nodata": np.nan if np.dtype(dtype).kind == "f" else None,
    }
    sides = (512, 256, 128, 64, 32)
    side = next((side for side in sides if side**2 * len(names) <= MOST_TILE_VALUES), 16)
    profile |= {"tiled": True, "blockxsize": side, "blockysize": side, "sparse_ok": True}

    def encode(draft: str, cog: str) -> int:
        filled = 0
        with rasterio.open(draft, "w", driver="GTiff", interleave="band", **profile) as raster:
            for index, name in enumerate(names):
                filled += write_band(raster, index + 1, band(index))
                raster.set_band_description(index + 1, name)
        _copy_as_cog(draft, cog, side)
        return filled

    if is_large(grid.size * len(names) * np.dtype(dtype).itemsize):
        encode_on_disk(path, encode)
        return
    with MemoryFile() as draft, MemoryFile() as cog:
        encode(draft.name, cog.name)
        path.write_bytes(cog.getbuffer())
        if _has_crs_beside(cog.name):
            side_file = f"<PAMDataset><SRS>{escape(grid.crs.to_wkt())}</SRS></PAMDataset>"
            path.with_name(f"{path.name}.aux.xml").write_text(side_file, "utf-8")


def _copy_as_cog(draft: str, cog: str, side: int) -> None:
    shared = {"compress": "deflate", "bigtiff": "if_safer", "num_threads": "all_cpus"}
    # GDAL takes gigabytes to make overviews of thousands of bands.
    overviews = {"overviews": "auto" if side >= 128 else "none", "resampling": "average"}
    plain = f"{draft}.cog.tif" if _has_crs_beside(draft) else cog
    rasterio.shutil.copy(draft, plain, "COG", blocksize=side, level=1, **shared, **overviews)
    if plain != cog:
        # Most such CRSs fit in as ESRI's text, which the COG driver cannot write.
        layout = {"tiled": True, "blockxsize": side, "blockysize": side, "copy_src_overviews": True}
        rasterio.shutil.copy(plain, cog, "GTiff", geotiff_keys_flavor="ESRI_PE", **shared, **layout)
        rasterio.shutil.delete(plain)


def _has_crs_beside(name: str) -> bool:
    """GDAL puts a CRS for which GeoTIFF has no keys, such as Equal Earth, in a side file."""
    with rasterio.open(name) as raster:
        return len(raster.files) > 1


def write_layer(path: Path, values: np.ndarray, grid: Grid) -> None:
    """As `write_geotiff`, for one band with no name, in the type of its values."""
    write_geotiff(path, grid, [""], lambda _: values, values.dtype.name)


def write_netcdf(
    path: Path, grid: Grid, times: Times, band: Callable[[int], Floats], dtype: str = "float32"
) -> None:
    """Write counts per cell and time step as CF NetCDF."""
    with stepwise(grid, times, band, dtype) as dataset:
        chunks = (1, *np.minimum(grid.shape, 512).tolist())
        dataset["count"].encoding |= {"zlib": True, "complevel": 1, "chunksizes": chunks}
        write_dataset(path, dataset)


def write_dataset(path: Path, dataset: "xr.Dataset | xr.DataTree") -> None:
    """Write labelled arrays as NetCDF."""
    encoded: Any = BytesIO()
    dataset.to_netcdf(encoded, engine="h5netcdf")
    path.write_bytes(encoded.getbuffer())


def write_geopackage(path: Path, features: gpd.GeoDataFrame) -> None:
    encoded = BytesIO()
    features.to_file(encoded, driver="GPKG", layer=path.stem)
    path.write_bytes(encoded.getbuffer())


def write_array(path: Path, array: np.ndarray) -> None:
    """Write numbers as a .npy file, without a copy in memory."""
    array = np.asarray(array, order="C")
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
        file.write(array.reshape(-1).view(np.uint8).data)


def count_dtype(counts: Floats) -> str:
    return "float32" if counts.max() < FLOAT32_EXACT / 4 else "float64"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table in which no text can be taken for a formula by a spreadsheet."""
    safe = table.reset_index() if any(table.index.names) else table.copy()
    texts = list(safe.columns)
    for column in safe.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[column] = safe[column].astype(object).map(_inert)
        texts += list(safe[column])
    # Python leaves a lone carriage return unquoted, and readers end the row there.
    bare = not any("\r" in text for text in texts if isinstance(text, str))
    safe = safe.rename(columns=_inert)
    safe.to_csv(path, index=False, quoting=csv.QUOTE_MINIMAL if bare else csv.QUOTE_NONNUMERIC)


def file_name(text: str) -> str:
    """Users' text as part of a file name.

    >>> file_name("65+ / women")
    '65+_women'
    """
    name = re.sub(r"[^\w+-]+", "_", text).strip("_").encode()
    if len(name) <= MOST_NAME_BYTES:
        return name.decode()
    return f"{name[: MOST_NAME_BYTES // 2].decode(errors='ignore')}_{zlib.crc32(name):08x}"


def as_written(cell: str) -> str:
    """The text that `write_csv` was given for a cell.

    >>> as_written("'=SUM(A1)"), as_written("'tis")
    ('=SUM(A1)', "'tis")
    """
    return cell[1:] if _inert(cell[1:]) == cell else cell


def _inert(value: object) -> object:
    risky = isinstance(value, str) and re.match(r"\s*[=@]|\s*[+-](?![\d.]*$)|[\t\r]", value)
    return f"'{value}" if risky else value
