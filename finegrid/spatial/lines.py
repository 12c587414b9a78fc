"""Lines as straight segments, and their length in each cell."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from numba import njit

from finegrid.core.arrays import Bools, Floats, Ints
from finegrid.core.grid import Grid
from finegrid.core.projection import ground_length


@dataclass(frozen=True, eq=False)
class Segments:
    """(segments, 2) ends in a grid's CRS, lengths in metres, and the line that each came from."""

    grid: Grid
    start: Floats
    end: Floats
    length: Floats
    line: Ints

    @classmethod
    def from_lines(cls, lines: Any, grid: Grid) -> Self:
        """Cut up single or multipart lines that are given in the grid's CRS."""
        parts, line = shapely.get_parts(np.asarray(lines, dtype=object), return_index=True)
        xy, part = shapely.get_coordinates(parts, return_index=True)
        joined = np.flatnonzero(part[1:] == part[:-1])
        start, end = xy[joined], xy[joined + 1]
        if grid.metric_crs == grid.crs:
            length = np.hypot(*(end - start).T)
        else:
            length = ground_length(grid.crs, *start.T, *end.T)
        return cls(grid, start, end, length, line[part[joined]])

    def take(self, rows: Ints | Bools) -> Self:
        ends = self.start[rows], self.end[rows]
        return type(self)(self.grid, *ends, self.length[rows], self.line[rows])

    def per_cell(self, window: Grid | None = None) -> Floats:
        """Metres in each cell. A line along a cell edge counts once, to its east or south."""
        window = window or self.grid
        metres = np.zeros(window.shape)
        ends = *self.grid.position(*self.start.T), *self.grid.position(*self.end.T)
        _walk(metres, *self.grid.offset(window), ends, self.length)
        return metres


@njit(cache=True, nogil=True)
def _walk(metres: Floats, top: int, left: int, ends: tuple[Floats, ...], length: Floats) -> None:
    """Follow each segment from one cell edge to the next."""
    x0, y0, x1, y1 = ends
    bottom, right = top + metres.shape[0], left + metres.shape[1]
    for k in range(len(length)):
        if max(x0[k], x1[k]) < left or min(x0[k], x1[k]) >= right:
            continue
        if max(y0[k], y1[k]) < top or min(y0[k], y1[k]) >= bottom:
            continue
        dx, dy = x1[k] - x0[k], y1[k] - y0[k]
        column, row, done = math.floor(x0[k]), math.floor(y0[k]), 0.0
        while done < 1:
            side = (column + (dx > 0) - x0[k]) / dx if dx != 0 else math.inf
            level = (row + (dy > 0) - y0[k]) / dy if dy != 0 else math.inf
            reached = min(side, level, 1.0)
            if top <= row < bottom and left <= column < right:
                metres[row - top, column - left] += (reached - done) * length[k]
            if side <= level:
                column += 1 if dx > 0 else -1
            else:
                row += 1 if dy > 0 else -1
            done = reached
