"""The grid, as a hashable value: two rasters are aligned when their grids are equal."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import geopandas as gpd
import numpy as np
from affine import Affine
from pyproj import CRS, Transformer

from finegrid.core.arrays import Floats, Ints
from finegrid.core.limits import require_within_limit
from finegrid.core.projection import (
    Bounds,
    ground_length,
    is_true_to_scale,
    local_crs,
    metres_per_unit,
)
from finegrid.runtime.errors import InputError


@dataclass(frozen=True)
class Grid:
    """North-up cells, numbered row by row from the north-west corner."""

    crs: CRS
    transform: Affine
    shape: tuple[int, int]

    @classmethod
    def covering(cls, geometry: gpd.GeoSeries, resolution: float, *, crs: Any = None) -> Self:
        """The smallest grid around some shapes with edges on multiples of `resolution` metres."""
        if not 0 < resolution < math.inf:
            raise InputError(f"resolution must be a positive number of metres, not {resolution}.")
        if crs is None:
            own = geometry.crs, _narrowest_bounds(geometry)
            crs = geometry.crs if is_true_to_scale(*own) else local_crs(*own)
        crs = CRS(crs)
        if not crs.is_projected:
            raise InputError(
                f"The grid's crs, {crs.name}, is not projected, but resolution is in metres. "
                "Leave crs out, or take the grid from a raster with `like`."
            )
        size = resolution / metres_per_unit(crs)
        bounds = geometry.to_crs(crs).total_bounds / size
        width, height = bounds[2:] - bounds[:2]
        require_within_limit(
            "cells",
            np.nan_to_num(max(width, 1) * max(height, 1), nan=np.inf),
            f"A grid of {resolution:g} m over {width * resolution / 1000:,.1f} x "
            f"{height * resolution / 1000:,.1f} km",
            "Check that resolution is in metres, and that no stray unit lies far from the rest.",
        )
        west, south, east, north = _outwards(bounds)
        transform = Affine(size, 0, west * size, 0, -size, north * size)
        return cls(crs, transform, (north - south, east - west))

    def around(self, geometry: gpd.GeoSeries) -> Self:
        """The cells under some shapes, continued past this grid's edges if need be."""
        bounds = geometry.to_crs(self.crs).total_bounds
        if not np.isfinite(bounds).all():
            raise InputError(f"These shapes have no place in {self.crs.name}. Check both CRSs.")
        grid = self.window(*self.span(tuple(bounds)))
        require_within_limit("cells", grid.size, "The grid", "Take it from a coarser raster.")
        return grid

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def bounds(self) -> Bounds:
        t = self.transform
        return t.c, t.f + t.e * self.shape[0], t.c + t.a * self.shape[1], t.f

    def window(self, top: int, left: int, bottom: int, right: int) -> Self:
        """Rows `top:bottom` and columns `left:right`, which may reach past the edges."""
        t = self.transform
        transform = Affine(t.a, 0, t.c + left * t.a, 0, t.e, t.f + top * t.e)
        return type(self)(self.crs, transform, (int(bottom - top), int(right - left)))

    def padded(self, cells: int) -> Self:
        return self.window(-cells, -cells, self.shape[0] + cells, self.shape[1] + cells)

    def span(self, bounds: Bounds) -> tuple[int, int, int, int]:
        """Top, left, bottom and right of the cells under a box in the grid's CRS."""
        column, row = self.position(np.array(bounds[::2]), np.array(bounds[1::2]))
        left, top, right, bottom = _outwards(np.array([column[0], row[1], column[1], row[0]]))
        return top, left, bottom, right

    def offset(self, window: "Grid") -> tuple[int, int]:
        """The row and column at which a window of this grid starts."""
        column, row = self.position(np.array(window.transform.c), np.array(window.transform.f))
        return round(float(row)), round(float(column))

    def position(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Fractional column and row of points in the grid's CRS."""
        t = self.transform
        return (x - t.c) / t.a, (y - t.f) / t.e

    def centres(self, cells: Ints) -> tuple[Floats, Floats]:
        """x and y of cells in the grid's CRS."""
        row, column = np.divmod(cells, self.shape[1])
        t = self.transform
        return t.c + (column + 0.5) * t.a, t.f + (row + 0.5) * t.e

    @cached_property
    def metric_crs(self) -> CRS:
        """A CRS in true metres here: the grid's own if it is one."""
        if self._is_true_to_scale and metres_per_unit(self.crs) == 1:
            return self.crs
        return local_crs(self.crs, self.bounds)

    def xy(self, cells: Ints) -> Floats:
        """Centres of cells in `metric_crs`, as (cells, 2)."""
        x, y = self.centres(cells)
        if self.metric_crs is not self.crs:
            x, y = Transformer.from_crs(self.crs, self.metric_crs, always_xy=True).transform(x, y)
        return np.column_stack([x, y])

    @cached_property
    def cell_size(self) -> tuple[float, float]:
        """Height and width of the central cell, in metres."""
        height, width = self.sides(np.array([self.shape[0] // 2]))
        return float(height[0]), float(width[0])

    def cell_areas(self) -> Floats:
        """The area of the cells in each row, in km2, shaped (rows, 1) to broadcast."""
        height, width = self.sides(np.arange(self.shape[0]))
        return (height * width / 1e6)[:, None]

    @cached_property
    def _is_true_to_scale(self) -> bool:
        return is_true_to_scale(self.crs, self.bounds)

    def sides(self, rows: Ints) -> tuple[Floats, Floats]:
        """Height and width of the cells in some rows, in metres."""
        t = self.transform
        if self._is_true_to_scale or self._keeps_areas:
            unit = np.full(len(rows), metres_per_unit(self.crs))
            return -t.e * unit, t.a * unit
        x, y = self.centres(rows * self.shape[1] + self.shape[1] // 2)
        return (
            ground_length(self.crs, x, y - t.e / 2, x, y + t.e / 2),
            ground_length(self.crs, x - t.a / 2, y, x + t.a / 2, y),
        )

    @property
    def _keeps_areas(self) -> bool:
        operation = self.crs.coordinate_operation
        method = operation.method_name.lower() if operation else ""
        return any(name in method for name in ("equal area", "mollweide", "sinusoidal"))


def _narrowest_bounds(geometry: gpd.GeoSeries) -> Bounds:
    """Bounds, with longitudes past 180 for shapes on both sides of that meridian."""
    west, south, east, north = geometry.total_bounds
    if geometry.crs.is_geographic and east - west > 180:
        x = geometry.get_coordinates()["x"] % 360
        if x.max() - x.min() < east - west:
            west, east = x.min(), x.max()
    return west, south, east, north


def _outwards(box: Floats) -> tuple[int, int, int, int]:
    """Round a box outwards to whole cells, forgiving the noise that reprojection leaves."""
    x0, y0 = (math.floor(low + 1e-6) for low in box[:2])
    x1, y1 = (math.ceil(high - 1e-6) for high in box[2:])
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)
