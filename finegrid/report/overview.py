"""A map coarsened for display, without ever holding a second copy of a large grid."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from finegrid.core.arrays import Bools, Floats, Ints, ratio, stretches
from finegrid.core.grid import Grid
from finegrid.core.maps import CountMap
from finegrid.runtime.scratch import scratch

LONGEST_SIDE = 4096


@dataclass(frozen=True, eq=False)
class Overview:
    """Each pixel is the mean of those of its `factor` x `factor` cells that lie in the units."""

    map: CountMap
    factor: int

    @classmethod
    def of(cls, counts: CountMap, pixels: float) -> Self:
        """The finest overview with at most about this many pixels inside the units."""
        inside = min(len(counts.overlap), counts.grid.size)
        factor = max(math.sqrt(inside / pixels), max(counts.grid.shape) / LONGEST_SIDE)
        return cls(counts, math.ceil(factor))

    @property
    def grid(self) -> Grid:
        return self.map.grid

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.grid.shape
        return -(-rows // self.factor), -(-columns // self.factor)

    def pieces(self, values: Floats | Bools) -> Floats:
        """The picture of one amount per piece, such as a column of the map's counts."""
        sums = np.zeros(self._cells.size)
        for part in stretches(len(values)):
            sums += np.bincount(self._pixel[part], values[part], sums.size)
        return ratio(sums.reshape(self.shape), self._cells, np.nan)

    def raster(self, values: Floats) -> Floats:
        """The picture of a raster on the map's grid."""
        known = np.isfinite(values)
        return ratio(self._pooled(values, known), self._pooled(known, known), np.nan)

    def outlines(self) -> np.ndarray:
        """The units in pixel coordinates, no more detailed than can be seen."""
        shapes = shapely.transform(
            self.map.units.geometry.to_numpy(),
            lambda xy: np.column_stack(self.grid.position(xy[:, 0], xy[:, 1])) / self.factor,
        )
        return shapely.simplify(shapes, 0.15)

    @cached_property
    def _pixel(self) -> Ints:
        cell = self.map.overlap.cell
        pixel = scratch(len(cell), np.int32)
        for part in stretches(len(cell)):
            row, column = np.divmod(cell[part], self.grid.shape[1])
            pixel[part] = row // self.factor * self.shape[1] + column // self.factor
        return pixel

    @cached_property
    def _cells(self) -> Floats:
        inside = np.zeros(self.grid.shape, bool)
        inside.ravel()[self.map.overlap.cell] = True
        return self._pooled(inside, inside)

    def _pooled(self, values: np.ndarray, where: np.ndarray) -> Floats:
        columns = np.arange(0, self.grid.shape[1], self.factor)
        strips = (slice(top, top + self.factor) for top in range(0, len(values), self.factor))
        rows = (values[strip].sum(axis=0, where=where[strip], dtype=float) for strip in strips)
        return np.array([np.add.reduceat(row, columns) for row in rows])
