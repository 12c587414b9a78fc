"""Exact area-weighted sums of one grid's pixels over another grid's cells.

Cells are placed in the source's pixel space, in which every pixel is a unit square. Neighbouring
cells share their edges there, so no part of a pixel is lost or counted twice, whatever the CRSs.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray
from pyproj import Transformer
from scipy import sparse

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid

Window = tuple[slice, slice]
Values = NDArray[np.floating]

SNAP = 1e-6  # Edges closer than this many pixels are the same edge.


@dataclass(frozen=True)
class Footprints:
    """The corners of a block of cells, as column and row positions in the source.

    Both are (rows + 1, columns + 1), or both are 1D where the two grids' axes are parallel.
    """

    columns: Floats
    rows: Floats

    def window(self, source: Grid) -> Window:
        """The source's rows and columns under the cells. Those of a global raster wrap around."""
        height, width = source.shape
        wraps = full_turn(source) == width
        return _span(self.rows, 0, height), _span(self.columns, -width * wraps, width * (1 + wraps))

    def areas(self) -> Floats:
        """The size of each cell, in pixels."""
        x, y = self.columns, self.rows
        if y.ndim == 1:
            return np.abs(np.outer(np.diff(y), np.diff(x)))
        falling = x[1:, 1:] - x[:-1, :-1], y[1:, 1:] - y[:-1, :-1]
        rising = x[:-1, 1:] - x[1:, :-1], y[:-1, 1:] - y[1:, :-1]
        return np.abs(falling[0] * rising[1] - falling[1] * rising[0]) / 2

    def gather(self, pixels: Values, window: Window, *, mean: bool) -> Values:
        """Each cell's sum or mean of the known pixels of a window, or NaN if none is known."""
        rows, columns = (np.arange(span.start, span.stop + 1) for span in window)
        if np.array_equal(self.rows, rows) and np.array_equal(self.columns, columns):
            return pixels
        known = ~np.isnan(pixels)
        values = np.where(known, pixels, 0)
        if (known == known[0]).all():
            known = known[:1]
        sums, cover = np.split(self._sums(np.concatenate([values, known]), window), [len(values)])
        cover[cover < SNAP * min(cover.max(), 1)] = 0  # A touch along an edge tells nothing.
        cover[cover == 0] = np.nan
        return sums / cover if mean else np.where(cover > 0, sums, np.nan)

    def _sums(self, pixels: Values, window: Window) -> Floats:
        """Each cell's sum of value x share of the pixel covered."""
        rows, columns = self.rows - window[0].start, self.columns - window[1].start
        if rows.ndim == 2:
            return _quadrilateral_sums(np.ascontiguousarray(pixels, np.float64), columns, rows)
        down, across = _lengths(rows, pixels.shape[1]), _lengths(columns, pixels.shape[2])
        return np.stack([(across @ (down @ layer).T).T for layer in pixels])


class Placement:
    """Finds the cells of a target grid in a source raster."""

    def __init__(self, target: Grid, source: Grid) -> None:
        self._target, self._source = target, source
        self._projection = None
        if target.crs != source.crs:
            self._projection = Transformer.from_crs(target.crs, source.crs, always_xy=True)

    def footprints(self, rows: range, columns: range) -> Footprints:
        across = np.arange(columns.start, columns.stop + 1.0)
        down = np.arange(rows.start, rows.stop + 1.0)
        # One CRS under two spellings is found by its effect, not by its name.
        x, y = self._place(*np.meshgrid(*(np.linspace(e[0], e[-1], 5) for e in (across, down))))
        if np.ptp(x, axis=0).max() < SNAP and np.ptp(y, axis=1).max() < SNAP:
            x = self._place(across, np.full_like(across, down[0]))[0]
            y = self._place(np.full_like(down, across[0]), down)[1]
            return Footprints(_snap(x), _snap(y))
        return Footprints(*self._place(*np.meshgrid(across, down)))

    def outline(self) -> Footprints:
        """The whole target, as a few large cells."""
        height, width = self._target.shape
        corners = np.meshgrid(np.linspace(0, width, 21), np.linspace(0, height, 21))
        return Footprints(*self._place(*corners))

    def _place(self, columns: Floats, rows: Floats) -> tuple[Floats, Floats]:
        t = self._target.transform
        x, y = t.c + t.a * columns, t.f + t.e * rows
        if self._projection is not None:
            x, y = self._projection.transform(x, y)
            x, y = (np.where(np.isfinite(x + y), values, np.nan) for values in (x, y))
        if self._source.crs.is_geographic:
            # Longitudes may run from 0 to 360. A block stays in one piece across the seam.
            first = x.flat[np.isfinite(x).argmax()]
            middle = np.mean(self._source.bounds[::2])
            x = x - 360 * (np.round((x - first) / 360) + np.round((first - middle) / 360))
        return self._source.position(x, y)


def full_turn(grid: Grid) -> int | None:
    """The number of columns that go once around the earth, if a grid has as many."""
    columns = 360 / grid.transform.a
    whole = grid.crs.is_geographic and abs(columns - round(columns)) < 0.1
    return round(columns) if whole and round(columns) <= grid.shape[1] else None


def _snap(edges: Floats) -> Floats:
    return np.where(np.abs(edges - edges.round()) < SNAP, edges.round(), edges)


def _span(edges: Floats, first: int, last: int) -> slice:
    edges = np.clip(edges[np.isfinite(edges)], first, last)
    return slice(math.floor(edges.min()), math.ceil(edges.max())) if edges.size else slice(0, 0)


def _lengths(edges: Floats, size: int) -> sparse.csr_array:
    """Cells x pixels: the length that they share along one axis."""
    if edges[0] > edges[-1]:
        return _lengths(edges[::-1], size)[::-1]
    cuts = np.union1d(np.clip(edges, 0, size), np.arange(size + 1.0))
    cuts = cuts[(cuts >= edges[0]) & (cuts <= edges[-1])]
    cells = np.searchsorted(edges, cuts[:-1], side="right") - 1
    return sparse.csr_array(
        (np.diff(cuts), (cells, cuts[:-1].astype(int))), shape=(len(edges) - 1, size)
    )


@njit(cache=True, nogil=True)
def _quadrilateral_sums(pixels: Floats, x: Floats, y: Floats) -> Floats:
    layers, height, width = pixels.shape
    sums = np.zeros((layers, x.shape[0] - 1, x.shape[1] - 1))
    for r in range(x.shape[0] - 1):
        for c in range(x.shape[1] - 1):
            x0, x1, x2, x3 = x[r, c], x[r, c + 1], x[r + 1, c + 1], x[r + 1, c]
            y0, y1, y2, y3 = y[r, c], y[r, c + 1], y[r + 1, c + 1], y[r + 1, c]
            if np.isnan(x0 + x1 + x2 + x3):
                continue
            left, right = max(min(x0, x1, x2, x3), 0.0), min(max(x0, x1, x2, x3) + 1, width)
            top, bottom = max(min(y0, y1, y2, y3), 0.0), min(max(y0, y1, y2, y3) + 1, height)
            for i in range(int(top), int(bottom)):
                for j in range(int(left), int(right)):
                    area = abs(
                        _swept(x0 - j, y0 - i, x1 - j, y1 - i)
                        + _swept(x1 - j, y1 - i, x2 - j, y2 - i)
                        + _swept(x2 - j, y2 - i, x3 - j, y3 - i)
                        + _swept(x3 - j, y3 - i, x0 - j, y0 - i)
                    )
                    if area > 1e-14:  # Less is what rounding leaves of a pixel that is missed.
                        for layer in range(layers):
                            sums[layer, r, c] += area * pixels[layer, i, j]
    return sums


@njit(cache=True, nogil=True)
def _swept(x0: float, y0: float, x1: float, y1: float) -> float:
    """The signed area of the unit square that lies to the left of an edge."""
    start, end = min(max(y0, 0.0), 1.0), min(max(y1, 0.0), 1.0)
    if start == end or max(x0, x1) <= 0:
        return 0.0
    if min(x0, x1) >= 1:
        return end - start
    slope = (x1 - x0) / (y1 - y0)
    a, b = x0 + slope * (start - y0), x0 + slope * (end - y0)
    low, high = min(a, b), max(a, b)
    inner_low, inner_high = min(max(low, 0.0), 1.0), min(max(high, 0.0), 1.0)
    if inner_low == inner_high:
        return (end - start) * inner_low
    inside = (inner_high - inner_low) * (inner_high + inner_low) / 2
    return (end - start) * (inside + max(high - 1, 0.0)) / (high - low)
