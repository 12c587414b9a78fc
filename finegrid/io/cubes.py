"""NetCDF files, Zarr folders and xarray objects as stacks of bands."""

import re
import warnings
import zlib
from calendar import monthrange
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cftime
import numpy as np
import pandas as pd
import rioxarray  # noqa: F401  (adds the `rio` accessor)
import xarray as xr
from affine import Affine
from numpy.typing import NDArray
from pyproj import CRS

from finegrid.io.bands import Band, Stack, Window
from finegrid.io.names import find, fold, reading
from finegrid.runtime.errors import InputError, listing

AXIS_NAMES = {
    "X": ("x", "lon", "longitude", "easting", "projection x coordinate"),
    "Y": ("y", "lat", "latitude", "northing", "projection y coordinate"),
}
KILOMETRES = ("km", "kilometer", "kilometers", "kilometre", "kilometres")
MONTHS_SINCE = re.compile(r"(month|year)s? since (\d+)(?:-(\d+))?(?:-(\d+))?", re.IGNORECASE)
GDAL_NOTES = "pam.aux.xml"
FAULTS = OSError, RuntimeError, ValueError, KeyError, EOFError, zlib.error


@dataclass(frozen=True, eq=False)
class Cube:
    """A lazy array of ([band,] y, x), whose values outside any `valid` range are not known."""

    name: str
    array: xr.DataArray
    valid: tuple[float, float] | None

    def read(self, indexes: Sequence[int], window: Window) -> NDArray[Any]:
        places = [window if self.array.ndim == 2 else (index, *window) for index in indexes]
        with reading(self.name, "a raster", *FAULTS):
            values = np.stack([self.array.variable[place].to_numpy() for place in places])
        values = _unsigned(values, self.array)
        if self.valid is None:
            return values
        return np.ma.masked_outside(values, *self.valid, copy=False)


def open_cube(source: Path | xr.DataArray | xr.Dataset, variable: str | None) -> Stack:
    """One variable on a regular grid, with at most one further dimension."""
    name = source.name if isinstance(source, Path) else "the array"
    data = _open(source) if isinstance(source, Path) else source
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise InputError(
            f"`path` is a {type(source).__name__}, but this input is a raster. Give a file, or an "
            "xarray DataArray with a CRS."
        )
    array = _variable(data, variable, name) if isinstance(data, xr.Dataset) else data
    x, y = _axis(array, "X", name), _axis(array, "Y", name)
    others = [dim for dim in array.dims if dim not in (x, y)]
    steps = [dim for dim in others if array.sizes[dim] > 1] or others[:1]
    if len(steps) > 1:
        raise InputError(
            f"{name} has the dimensions {listing(steps)} besides x and y. Select along all but one."
        )
    # An array in memory may have been computed on since its range was written down.
    valid = _valid_range(array) if isinstance(source, Path) else None
    ordered = array.squeeze([d for d in others if d not in steps]).transpose(*steps, y, x)
    cube = Cube(name, ordered, valid)
    # These are in `attrs` only while xarray has not applied them.
    attrs = array.attrs
    nodata = [
        value
        for key in ("_FillValue", "missing_value", "nodata")
        for value in _unsigned(np.ravel(attrs.get(key, [])), array)
    ]
    scale, offset = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
    bands = [
        Band(cube, index, label, tuple(map(float, nodata)), scale, offset)
        for index, label in enumerate(_labels(array, steps, name))
    ]
    stored = array.rio.set_spatial_dims(x, y)
    in_km = fold(array[x].attrs.get("units")) in KILOMETRES
    crs = _crs(stored, in_km, source)
    if crs is None and fold(x).startswith("lon"):
        crs = "EPSG:4326"
    (left, width), (top, height) = (_spacing(stored, dim, dim == x, name) for dim in (x, y))
    transform = Affine(width, 0, left, 0, height, top)
    return Stack(name, crs, transform, (array.sizes[y], array.sizes[x]), bands, in_km)


def _open(path: Path) -> xr.Dataset:
    """The data set with its values and times as stored, since `nodata` names stored values."""
    zarr: dict[str, Any] = {"engine": "zarr", "consolidated": False} if path.is_dir() else {}
    with reading(path.name, "NetCDF or Zarr", *FAULTS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"Object at {GDAL_NOTES} is not recognized")
        # xarray opens the file again when values are asked for.
        with xr.open_dataset(path, decode_cf=False, cache=False, **zarr) as raw:
            small: Any = {name: each.ndim < 2 for name, each in raw.variables.items()}
            return xr.decode_cf(raw, mask_and_scale=small, decode_times=False, decode_coords="all")


def _variable(data: xr.Dataset, variable: str | None, name: str) -> xr.DataArray:
    # Writers often leave out the attribute that ties a variable to its CRS.
    data = data.set_coords([key for key in data.data_vars if "crs_wkt" in data[key].attrs])
    names = [key for key, array in data.data_vars.items() if array.ndim >= 2]
    if variable is not None:
        return data[names[find("variable", variable, names, name)]]
    if len(names) != 1:
        found = f"the variables {listing(names)}" if names else "no variable on a grid"
        raise InputError(f"{name} has {found}. Set `variable` to the one to use.")
    return data[names[0]]


def _crs(array: xr.DataArray, in_km: bool, source: object) -> str | None:
    """From CF's grid mapping, or from where GDAL keeps it in a Zarr folder."""
    if isinstance(source, Path) and (notes := source / GDAL_NOTES).is_file():
        with suppress(ElementTree.ParseError):
            if found := ElementTree.parse(notes).findtext("Array/SRS"):
                return found
    if isinstance(described := array.attrs.get("_CRS"), dict):
        return described.get("wkt") or described.get("url")
    for attrs in (coord.attrs for coord in array.coords.values()):
        if in_km and "grid_mapping_name" in attrs and not {"crs_wkt", "spatial_ref"} & set(attrs):
            # CF gives the false origin in the coordinates' unit, and pyproj takes it for metres.
            origin = {key: 1000 * attrs.get(key, 0) for key in ("false_easting", "false_northing")}
            return CRS.from_cf(attrs | origin).to_wkt()
    loose = [coord.attrs["crs_wkt"] for coord in array.coords.values() if "crs_wkt" in coord.attrs]
    return array.rio.crs.to_wkt() if array.rio.crs else next(iter(loose), None)


def _unsigned(values: NDArray[Any], array: xr.DataArray) -> NDArray[Any]:
    """Classic NetCDF has only signed integers, and marks those that are not meant so."""
    signed = values.dtype.kind == array.dtype.kind == "i"
    marked = fold(array.attrs.get("_Unsigned")) == "true"
    return values.astype(f"u{array.dtype.itemsize}") if signed and marked else values


def _valid_range(array: xr.DataArray) -> tuple[float, float] | None:
    """CF's other mark of missing data, as stored values."""
    attrs = array.attrs
    ends = [attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)]
    if np.size(attrs.get("valid_range", [])) == 2:
        ends = list(attrs["valid_range"])
    if not all(isinstance(end, Real) for end in ends):
        return None
    # Whole numbers are in the units of the stored values, and others in those of the quantity.
    whole = any(isinstance(end, Integral) for end in ends)
    low, high = (float(_unsigned(np.array(end), array)) for end in ends)
    if not low < high or not np.isfinite([low, high]).any():
        return None
    if not whole and {"scale_factor", "add_offset"} & set(attrs):
        stored = np.subtract([low, high], attrs.get("add_offset", 0)) / attrs.get("scale_factor", 1)
        low, high = np.sort(stored.round() if array.dtype.kind in "iu" else stored).tolist()
    return low, high


def _axis(array: xr.DataArray, axis: str, name: str) -> str:
    for dim in set(array.dims) & set(array.coords):
        attrs = array[dim].attrs
        names = {fold(dim), fold(attrs.get("standard_name"))}
        if attrs.get("axis") == axis or names & set(AXIS_NAMES[axis]):
            return str(dim)
    raise InputError(
        f"{name} has no {axis.lower()} coordinate among its dimensions, {listing(array.dims)}. "
        "Name them x and y, and give them the positions of the cells' centres."
    )


def _spacing(array: xr.DataArray, dim: str, is_x: bool, name: str) -> tuple[float, float]:
    """The first edge and the step along an axis."""
    stored = array[dim].to_numpy()
    centres = stored.astype(np.float64)
    if len(centres) > 1:
        step = (centres[-1] - centres[0]) / (len(centres) - 1)
    else:
        transform = array.rio.transform()
        step = transform.a if is_x else transform.e
    rounding = 2 * np.spacing(np.abs(stored).max())
    if not step or np.abs(np.diff(centres) - step).max(initial=0) > 1e-3 * abs(step) + rounding:
        raise InputError(f"{name}: {dim!r} is not evenly spaced. Put it on a regular grid.")
    return centres[0] - step / 2, step


def _labels(array: xr.DataArray, steps: list[Any], name: str) -> list[Any]:
    if not steps:
        lone = (_decoded(coord, name)[0] for coord in array.coords.values() if not coord.ndim)
        return [next((label for label in lone if isinstance(label, pd.Timestamp)), None)]
    (dim,) = steps
    names = np.ravel(array.attrs.get("long_name", []))
    if dim == "band" and len(names) == array.sizes[dim]:
        return names.tolist()
    if dim not in array.indexes or (dim == "band" and array[dim].dtype.kind in "iu"):
        return [None] * array.sizes[dim]
    return _decoded(array[dim], name)


def _decoded(coord: xr.DataArray, name: str) -> list[Any]:
    """A coordinate's values, with its times as ordinary dates whatever their calendar."""
    units = str(coord.attrs.get("units"))
    try:
        if counted := MONTHS_SINCE.match(units):
            year, month, day = (int(part or 1) for part in counted.groups()[1:])
            steps = np.ravel(coord) * (12 if counted[1].lower() == "year" else 1)
            months = (12 * year + month - 1 + np.floor(steps + 1e-6)).astype(int).tolist()
            return [_date(each // 12, each % 12 + 1, day) for each in months]
        if " since " in units:
            with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
                coord = xr.decode_cf(xr.Dataset({"it": coord.variable.to_base_variable()}))["it"]
        values = coord.to_index() if coord.ndim else pd.Index(np.ravel(coord))
        return [_date(*v.timetuple()[:6]) if isinstance(v, cftime.datetime) else v for v in values]
    except (ValueError, OverflowError):
        raise InputError(
            f"{name}: its times, in {units!r}, cannot be read as dates. Give them units such as "
            '"days since 2000-01-01".'
        ) from None


def _date(year: int, month: int, day: int, *clock: int) -> pd.Timestamp:
    """The 30th of February, which a calendar of 360 days has, is the month's last day."""
    return pd.Timestamp(year, month, min(day, monthrange(year, month)[1]), *clock)
