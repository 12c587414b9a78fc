"""NetCDF files, Zarr folders and xarray objects as stacks of bands."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rioxarray  # noqa: F401  (adds the `rio` accessor)
import xarray as xr
from affine import Affine
from numpy.typing import NDArray

from finegrid.core.errors import InputError, listing
from finegrid.io.bands import Band, Stack, Window
from finegrid.io.names import find, fold

AXIS_NAMES = {
    "X": ("x", "lon", "longitude", "easting", "projection x coordinate"),
    "Y": ("y", "lat", "latitude", "northing", "projection y coordinate"),
}


@dataclass(frozen=True, eq=False)
class Cube:
    """A lazy array of ([band,] y, x), whose values outside any `valid` range are not known."""

    array: xr.DataArray
    valid: tuple[float, float] | None

    def read(self, indexes: Sequence[int], window: Window) -> NDArray[Any]:
        if self.array.ndim == 2:
            values = self.array.variable[window].to_numpy()[None].repeat(len(indexes), axis=0)
        else:
            values = np.stack([self.array.variable[(i, *window)].to_numpy() for i in indexes])
        if self.valid is None:
            return values
        low, high = self.valid
        return np.where((values >= low) & (values <= high), values, np.float32("nan"))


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
    cube = Cube(array.squeeze([d for d in others if d not in steps]).transpose(*steps, y, x), valid)
    # These are in `attrs` only while xarray has not applied them.
    attrs = array.attrs
    nodata = [
        value
        for key in ("_FillValue", "missing_value", "nodata")
        for value in np.ravel(attrs.get(key, []))
    ]
    scale, offset = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
    bands = [
        Band(cube, index, label, tuple(map(float, nodata)), scale, offset)
        for index, label in enumerate(_labels(array, steps))
    ]
    stored = array.rio.set_spatial_dims(x, y)
    loose = [coord.attrs["crs_wkt"] for coord in array.coords.values() if "crs_wkt" in coord.attrs]
    crs = stored.rio.crs.to_wkt() if stored.rio.crs else next(iter(loose), None)
    if crs is None and fold(x).startswith("lon"):
        crs = "EPSG:4326"
    (left, width), (top, height) = (_spacing(stored, dim, dim == x, name) for dim in (x, y))
    transform = Affine(width, 0, left, 0, height, top)
    return Stack(name, crs, transform, (array.sizes[y], array.sizes[x]), bands)


def _open(path: Path) -> xr.Dataset:
    try:
        if path.is_dir():
            return xr.open_dataset(path, engine="zarr", consolidated=False, decode_coords="all")
        with xr.open_dataset(path, decode_coords="all", cache=False) as data:
            return data  # xarray opens the file again when values are asked for.
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{path.name} cannot be read as NetCDF or Zarr: {str(error).splitlines()[0]} "
            "Check the key `path`, and that the file is whole."
        ) from None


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


def _valid_range(array: xr.DataArray) -> tuple[float, float] | None:
    """CF's other mark of missing data, which xarray leaves to its caller."""
    attrs, packing = array.attrs, array.encoding
    ends = [attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)]
    if np.size(attrs.get("valid_range", [])) == 2:
        ends = list(attrs["valid_range"])
    numeric = all(isinstance(end, Real) for end in ends)
    if not numeric or not ends[0] < ends[1] or not np.isfinite(ends).any():
        return None
    # Whole numbers are in the units of the stored values. Half a step allows for rounding.
    packed = {"scale_factor", "add_offset"} & set(packing)
    if packed and any(isinstance(end, Integral) for end in ends):
        stored = np.add(ends, [-0.5, 0.5])
        ends = sorted(stored * packing.get("scale_factor", 1) + packing.get("add_offset", 0))
    return float(ends[0]), float(ends[1])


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


def _labels(array: xr.DataArray, steps: list[Any]) -> list[Any]:
    if not steps:
        times = [coord for coord in array.coords.values() if coord.dtype.kind == "M"]
        return [pd.Timestamp(times[0].to_numpy()) if times and not times[0].ndim else None]
    (dim,) = steps
    if (
        dim == "band"
        and len(names := np.ravel(array.attrs.get("long_name", []))) == array.sizes[dim]
    ):
        return names.tolist()
    if dim not in array.indexes or (dim == "band" and array[dim].dtype.kind in "iu"):
        return [None] * array.sizes[dim]
    return list(array.indexes[dim])
