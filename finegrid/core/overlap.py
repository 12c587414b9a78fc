"""The overlap matrix: which share of each cell lies in each polygon."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numba import njit
from scipy import sparse

from finegrid.core.arrays import Floats, Ints
from finegrid.core.grid import Grid

# Shares below this are rounding noise along borders that follow cell edges.
NOISE = 1e-9


@dataclass(frozen=True, eq=False)
class Overlap:
    """Pieces, each the part of one cell in one polygon, in polygon order.

    The pieces of polygon `i` are `starts[i]:starts[i + 1]`, and `area` is in km2, or is
    the exposure where there is one.
    """

    grid: Grid
    starts: Ints
    cell: Ints
    area: Floats

    def __len__(self) -> int:
        return len(self.cell)

    def totals(self, values: Floats) -> Floats:
        """Sum values per piece over each polygon."""
        sums = np.zeros((len(self.starts) - 1, *values.shape[1:]))
        filled = np.diff(self.starts) > 0
        sums[filled] = np.add.reduceat(values, self.starts[:-1][filled], axis=0, dtype=float)
        return sums

    def matrix(self, values: Any) -> sparse.csr_array:
        """A value per piece, as a polygon x cell matrix."""
        shape = len(self.starts) - 1, self.grid.size
        return sparse.csr_array((values, self.cell, self.starts), shape).sorted_indices()


def cell_shares(polygons: Any, grid: Grid) -> sparse.csr_array:
    """The exact share of each cell in each polygon, as a polygon x cell matrix.

    Polygons are valid and in the grid's CRS, and may reach past its edges.
    """
    polygons = np.asarray(polygons, dtype=object)
    shape = len(polygons), grid.size
    parts, owner = _simple_polygons(polygons)
    if not len(parts):
        return sparse.csr_array(shape)
    _, xy, (rings, first_ring) = shapely.to_ragged_array(parts, include_z=False)
    column, row = grid.position(xy[:, 0], xy[:, 1])
    bounds = shapely.bounds(parts)
    left, top = np.floor(grid.position(bounds[:, 0], bounds[:, 3]))
    right, bottom = np.floor(grid.position(bounds[:, 2], bounds[:, 1])) + 1
    boxes = np.clip(np.column_stack([top, left, bottom, right]), 0, grid.shape * 2).astype(np.int64)
    sizes, cell, share = _sweep(
        column, row, rings.astype(np.int64), first_ring.astype(np.int64), boxes, grid.shape[1]
    )
    starts = np.append(0, np.bincount(owner, sizes, len(polygons)).cumsum()).astype(np.int64)
    if max(len(cell), grid.size) < 2**31:
        starts, cell = starts.astype(np.int32), cell.astype(np.int32)
    shares = sparse.csr_array((share, cell, starts), shape=shape)
    shares.sum_duplicates()
    return shares


def _simple_polygons(shapes: Any) -> tuple[Any, Ints]:
    """The polygons within multipart shapes and collections, and the shape that each came from."""
    owner = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any():
        shapes, index = shapely.get_parts(shapes, return_index=True)
        owner = owner[index]
    keep = shapely.area(shapes) > 0
    return shapes[keep], owner[keep]


@njit(cache=True, nogil=True)
def _sweep(
    x: Floats, y: Floats, rings: Ints, first_ring: Ints, boxes: Ints, width: int
) -> tuple[Ints, Ints, Floats]:
    """Each edge adds the signed area on its right to a row of differences; sums give shares."""
    room = 0
    for top, left, bottom, right in boxes:
        room += (bottom - top) * (right - left)
    sizes = np.zeros(len(boxes), np.int64)
    cells, shares, used = np.empty(room, np.int64), np.empty(room), 0
    for part in range(len(boxes)):
        top, left, bottom, right = boxes[part]
        steps = np.zeros((bottom - top, right - left + 1))
        size = 0.0
        for ring in range(first_ring[part], first_ring[part + 1]):
            start, stop = rings[ring], rings[ring + 1] - 1
            turn = 0.0
            for k in range(start, stop):
                turn += (x[k] + x[k + 1] - 2 * x[start]) * (y[k] - y[k + 1]) / 2
            sign = math.copysign(1.0, turn) * (1.0 if ring == first_ring[part] else -1.0)
            size += sign * turn
            for k in range(start, stop):
                _add_edge(steps, x[k] - left, y[k] - top, x[k + 1] - left, y[k + 1] - top, sign)
        for row in range(bottom - top):
            share = 0.0
            for column in range(right - left):
                share += steps[row, column]
                if share > NOISE * min(1.0, size * 1e3):
                    cells[used] = (top + row) * width + left + column
                    shares[used] = min(share, 1.0)
                    used += 1
                    sizes[part] += 1
    return sizes, cells[:used], shares[:used]


@njit(cache=True, nogil=True)
def _add_edge(steps: Floats, x0: float, y0: float, x1: float, y1: float, sign: float) -> None:
    if y0 == y1:
        return
    if y0 > y1:
        x0, y0, x1, y1, sign = x1, y1, x0, y0, -sign
    rows, last = steps.shape[0], steps.shape[1] - 1
    slope = (x1 - x0) / (y1 - y0)
    for row in range(max(math.floor(y0), 0), min(math.ceil(y1), rows)):
        top, bottom = max(y0, row), min(y1, row + 1)
        a, b = x0 + (top - y0) * slope, x0 + (bottom - y0) * slope
        west, east = min(a, b), max(a, b)
        before = 0.0
        first = min(max(math.floor(west), 0), last)
        for column in range(first, min(max(math.floor(east) + 1, 0), last) + 1):
            # The mean, along the edge, of how much of this cell's width lies east of it.
            low, high = column + 1 - east, column + 1 - west
            p, q = min(max(low, 0.0), 1.0), min(max(high, 0.0), 1.0)
            share = p
            if high > low:
                share = ((q - p) * (p + q) / 2 + max(high - max(low, 1.0), 0.0)) / (high - low)
            steps[row, column] += sign * (bottom - top) * (share - before)
            before = share
