"""A finished map: a count per piece and time step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from finegrid.core.arrays import Floats, ratio, stretches
from finegrid.core.families import FAMILIES, FamilyName
from finegrid.core.grid import Grid
from finegrid.core.overlap import Overlap
from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.runtime.errors import InputError, require_choice
from finegrid.runtime.scratch import scratch

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class CountMap:
    """`counts` is (pieces, time steps), as is each of `groups`, which add up to it.

    The overlap's areas are habitable areas. A map with a `family` is of cases: the areas are
    exposures, and `expected` has the cases that the underlying risk leads one to expect.
    """

    units: Units
    overlap: Overlap
    counts: Floats
    groups: Mapping[str, Floats] = field(default_factory=dict)
    family: FamilyName | None = None
    expected: Floats | None = None

    @property
    def grid(self) -> Grid:
        return self.overlap.grid

    @property
    def times(self) -> Times:
        return self.units.times

    @property
    def is_bounded(self) -> bool:
        """Whether no piece may hold more than its exposure."""
        return self.family is not None and FAMILIES[self.family].is_bounded

    @property
    def per(self) -> str:
        """What the overlap's areas are counted in."""
        return "unit of exposure" if self.family else "km²"

    @property
    def risk(self) -> "CountMap":
        """The map of expected cases."""
        if self.expected is None:
            raise InputError("This map has no rates. Add [exposure] to its study.")
        return CountMap(self.units, self.overlap, self.expected, family=self.family)

    def rate(self, step: int = 0) -> Floats:
        """The underlying risk per cell, NaN where nobody is at risk."""
        return ratio(self.risk.raster(step), self.rasterise(self.overlap.area), np.nan)

    def group(self, name: str) -> "CountMap":
        """The map of one of the study's count columns."""
        require_choice("group", name, self.groups)
        units = self.units.with_counts(self.units.groups[name])
        return CountMap(units, self.overlap, self.groups[name], family=self.family)

    def at(self, step: int) -> "CountMap":
        """The map of one time step, without its groups."""
        steps = slice(step, step + 1)
        units = self.units.with_counts(self.units.counts[:, steps], self.times.during(steps))
        return CountMap(
            units, self.overlap, np.ascontiguousarray(self.counts[:, steps]), {}, self.family
        )

    def unit_totals(self) -> Floats:
        return self.overlap.totals(self.counts)

    def raster(self, step: int = 0) -> Floats:
        """Counts per cell at one time step, NaN outside the units."""
        return self.rasterise(self.counts[:, step])

    def rasterise(self, values: Floats) -> Floats:
        """Sum one value per piece over each cell."""
        raster = scratch(self.grid.size, fill=np.nan)
        for part in stretches(len(self.overlap)):
            raster[self.overlap.cell[part]] = 0
        for part in stretches(len(self.overlap)):
            np.add.at(raster, self.overlap.cell[part], values[part])
        return raster.reshape(self.grid.shape)

    def to_xarray(self, dtype: str = "float64") -> "xr.DataArray":
        """Counts per cell as (y, x), or (time, y, x), with the CRS that rioxarray reads."""
        rasters = scratch((len(self.times), *self.grid.shape), dtype)
        for step, raster in enumerate(rasters):
            raster[:] = self.raster(step)
        return labelled(rasters, self.grid, self.times, "count")


def labelled(rasters: Floats, grid: Grid, times: Times, name: str) -> "xr.DataArray":
    """Attach coordinates and a CF grid mapping to (time steps, rows, columns) values."""
    import rioxarray  # noqa: F401  (it adds the `rio` accessor)
    import xarray as xr

    x = grid.centres(np.arange(grid.shape[1]))[0]
    y = grid.centres(np.arange(grid.shape[0]) * grid.shape[1])[1]
    array = xr.DataArray(rasters, dims=("time", "y", "x"), coords={"y": y, "x": x}, name=name)
    if times.kind == "static":
        array = array.squeeze("time")
    elif times.zone:
        # CF times have no zone of their own: they are UTC.
        array = array.assign_coords(time=times.index.tz_convert(None))
    else:
        array = array.assign_coords(time=times.index)
    array.rio.write_crs(grid.crs, inplace=True).rio.write_transform(grid.transform, inplace=True)
    return array.rio.write_coordinate_system(inplace=True)
