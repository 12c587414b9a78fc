"""Maps and tables, in the formats that GIS and spreadsheets open.

On a full disk HDF5 can crash, and NumPy can cut a file short without a word. So they only encode,
and Python writes the bytes. What GDAL writes is read back.
"""

import csv
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio.shutil
from numpy.lib import format as npy
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from finegrid.core.arrays import Floats, spans
from finegrid.core.grid import Grid

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)
# Left alone, GDAL keeps tiles until they fill a twentieth of the machine's memory.
GDAL_CACHE_BYTES = 2**28
# A tile holds every band, and a reader decodes it whole.
MOST_TILE_VALUES = 2**23
# A NetCDF file is put together in memory, where this many values take up to 2 GB.
MOST_NETCDF_VALUES = 2**29
# File systems take 255 bytes, and a name gets a prefix and suffixes.
MOST_NAME_BYTES = 200


def write_geotiff(
    path: Path, grid: Grid, names: list[str], band: Callable[[int], Floats], dtype: str = "float32"
) -> None:
    """Write a Cloud Optimized GeoTIFF, asking for each band once and in order. NaN is nodata."""
    sides = (512, 256, 128, 64, 32)
    side = next((side for side in sides if side**2 * len(names) <= MOST_TILE_VALUES), 16)
    layout = {"blockxsize": side, "blockysize": side, "sparse_ok": True, "interleave": "band"}
    with TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder, _checked(path) as written:
        with _create(draft := Path(folder, "draft.tif"), grid, len(names), dtype, layout) as raster:
            raster.descriptions = names
            for number, values in enumerate(map(band, range(len(names))), 1):
                for rows in spans(len(values), max(sides)):
                    window = Window.from_slices(rows, (0, grid.shape[1]))
                    raster.write(strip := values[rows].astype(dtype), number, window=window)
                    written.append(_filled(strip))
        _copy_as_cog(draft, path, side)


def write_layer(path: Path, values: np.ndarray, grid: Grid) -> None:
    """As `write_geotiff`, for one band with no name, in the type of its values."""
    write_geotiff(path, grid, [""], lambda _: values, values.dtype.name)


@contextmanager
def geotiff_by_window(path: Path, grid: Grid) -> Iterator[Callable[[Floats, Window], None]]:
    """Yield a function that writes a window of a new float32 raster. Write each cell once."""
    layout = {"compress": "deflate", "zlevel": 1}
    with _checked(path) as written, _create(path, grid, 1, "float32", layout) as raster:

        def write(values: Floats, window: Window) -> None:
            raster.write(values.astype(np.float32), 1, window=window)
            written.append(_filled(values))

        yield write


def _create(path: Path, grid: Grid, bands: int, dtype: str, layout: dict[str, Any]) -> Any:
    nodata = np.nan if np.dtype(dtype).kind == "f" else None
    place = *grid.shape[::-1], bands, grid.crs, grid.transform
    return rasterio.open(path, "w", "GTiff", *place, dtype, nodata, tiled=True, **layout)


def _copy_as_cog(draft: Path, cog: Path, side: int) -> None:
    shared = {"compress": "deflate", "bigtiff": "if_safer", "num_threads": "all_cpus"}
    # GDAL takes gigabytes to make overviews of thousands of bands.
    overviews = {"overviews": "auto" if side >= 128 else "none", "resampling": "average"}
    # GDAL puts a CRS for which GeoTIFF has no keys, such as Equal Earth, in a side file.
    plain = draft.with_stem("plain") if Path(f"{draft}.aux.xml").exists() else cog
    rasterio.shutil.copy(draft, plain, "COG", blocksize=side, level=1, **shared, **overviews)
    if plain != cog:
        # Most such CRSs fit in as ESRI's text, which the COG driver cannot write.
        layout = {"tiled": True, "blockxsize": side, "blockysize": side, "copy_src_overviews": True}
        rasterio.shutil.copy(plain, cog, "GTiff", geotiff_keys_flavor="ESRI_PE", **shared, **layout)


@contextmanager
def _checked(path: Path) -> Iterator[list[int]]:
    """Yield a list for the numbers of values written, which the raster must hold in the end."""
    fault = f"{path} could not be written whole. Check that its disk has room."
    written: list[int] = []
    try:
        with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
            yield written
            with rasterio.open(path, num_threads="all_cpus") as raster:
                found = sum(_filled(raster.read(window=at)) for _, at in raster.block_windows())
                if found != sum(written) or not raster.crs:
                    raise OSError(fault)
    except (RasterioError, CPLE_BaseError, SystemError) as error:
        raise OSError(fault) from error


def _filled(values: Floats) -> int:
    return values.size - int(np.count_nonzero(np.isnan(values)))


def write_series(folder: Path, name: str, counts: "xr.DataArray") -> None:
    """Write counts as (time, y, x) to a CF NetCDF file or, if that is too large, a Zarr store."""
    counts = counts.assign_attrs(long_name="count per cell")
    dataset = counts.to_dataset(name="count").assign_attrs(Conventions="CF-1.8")
    if counts.size <= MOST_NETCDF_VALUES:
        chunks = 1, *np.minimum(counts.shape[1:], 512).tolist()
        dataset["count"].encoding |= {"zlib": True, "complevel": 1, "chunksizes": chunks}
        write_dataset(folder / f"{name}.nc", dataset)
        return
    dataset["count"].encoding["chunks"] = 1, *np.minimum(counts.shape[1:], 1024).tolist()
    # A GIS reads version 2 in full. An earlier map would show through a chunk that is left out.
    dataset.to_zarr(folder / f"{name}.zarr", zarr_format=2, write_empty_chunks=True)
    log.info("The map is too large for NetCDF, so its time series is in %s.zarr.", name)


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
