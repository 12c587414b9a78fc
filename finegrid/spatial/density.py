"""Kernel densities of points, as means over cells, so that they hold at any cell size."""

import math

import numpy as np
from numba import njit

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.runtime.errors import InputError

# A Gaussian is cut this many SDs from its centre, where it is 4e-5 of its peak.
REACH = 4.5
MAX_REACH_CELLS = 2_000
# A quartic kernel is sampled at least this many times along its radius.
SAMPLES = 8


def gaussian_density(
    x: Floats, y: Floats, grid: Grid, bandwidth: float, *, window: Grid | None = None
) -> Floats:
    """Points per km2 in each cell, under a Gaussian whose SD is `bandwidth` metres.

    Points are in the grid's CRS, and count also if they lie beyond its edge. With a `window` of
    the grid, only that part is computed.
    """
    window = window or grid
    pad = _reach_in_cells(grid, REACH * bandwidth, "bandwidth") + 6
    column, row, sides = _place(x, y, grid, window, pad)
    # Two Gaussians make a third. A wide kernel is therefore one of a single cell, laid down point
    # by point, and then a blur whose cost does not depend on the number of points.
    whole = bandwidth / sides
    first = np.where(whole > 2, 1.0, whole)
    counts: Floats = np.zeros(window.padded(pad).shape)
    _add_gaussians(counts, column, row, first[0], first[1])
    if (whole > first).any():
        counts = _blur(counts, *np.sqrt(whole**2 - first**2))
    return counts[pad:-pad, pad:-pad] / (sides.prod(axis=0)[pad:-pad, None] / 1e6)


def quartic_density(
    x: Floats, y: Floats, grid: Grid, radius: float, *, window: Grid | None = None
) -> Floats:
    """As `gaussian_density`, under the kernel 3 / (pi r^2) (1 - d^2 / r^2)^2 of `radius` metres."""
    window = window or grid
    pad = _reach_in_cells(grid, radius, "radius")
    column, row, sides = _place(x, y, grid, window, pad)
    sums = np.zeros(window.padded(pad).shape)
    _add_quartics(sums, column, row, radius / sides[0], radius / sides[1])
    return sums[pad:-pad, pad:-pad] * (3e6 / (math.pi * radius**2))


def _reach_in_cells(grid: Grid, metres: float, what: str) -> int:
    cells = metres / np.min(grid.sides(np.array([0, grid.shape[0] // 2, grid.shape[0] - 1])))
    if not 0 < cells <= MAX_REACH_CELLS:
        raise InputError(
            f"The kernel reaches {cells:,.0f} cells, but should reach more than 0 and at most "
            f"{MAX_REACH_CELLS:,}. Check that {what} is in metres."
        )
    return math.ceil(cells) + 1


def _place(x: Floats, y: Floats, grid: Grid, window: Grid, pad: int) -> tuple[Floats, ...]:
    """Columns and rows of the points in a padded window, and its rows' (2, rows) sides."""
    padded = window.padded(pad)
    (top, left), (height, width) = grid.offset(padded), padded.shape
    column, row = grid.position(np.asarray(x, float), np.asarray(y, float))
    column, row = column - left, row - top
    near = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    sides = np.array(grid.sides(np.arange(top, top + height).clip(0, grid.shape[0] - 1)))
    return column[near], row[near], sides


def _blur(counts: Floats, down: Floats, across: Floats) -> Floats:
    """Spread each row under Gaussians of its own SDs, in cells."""
    blurred = np.zeros_like(counts)
    for row in np.flatnonzero(counts.any(axis=1)):
        filled = np.flatnonzero(counts[row])
        line = np.convolve(counts[row, filled[0] : filled[-1] + 1], _taps(across[row]))
        taps = _taps(down[row])
        top, left = row - len(taps) // 2, (filled[0] + filled[-1] + 1 - len(line)) // 2
        target = blurred[max(top, 0) : top + len(taps), max(left, 0) : left + len(line)]
        taps, line = taps[max(-top, 0) :], line[max(-left, 0) :]
        target += taps[: target.shape[0], None] * line[: target.shape[1]]
    return blurred


def _taps(sigma: float) -> Floats:
    if sigma == 0:
        return np.ones(1)
    reach = math.floor(REACH * sigma)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return taps / taps.sum()


@njit(cache=True, nogil=True)
def _add_gaussians(
    counts: Floats, column: Floats, row: Floats, down: Floats, across: Floats
) -> None:
    tall, wide = np.empty(32), np.empty(32)
    for k in range(len(row)):
        top, rows = _integrate(tall, row[k], down[int(row[k])])
        left, columns = _integrate(wide, column[k], across[int(row[k])])
        for i in range(max(-top, 0), min(rows, counts.shape[0] - top)):
            for j in range(max(-left, 0), min(columns, counts.shape[1] - left)):
                counts[top + i, left + j] += tall[i] * wide[j]


@njit(cache=True, nogil=True)
def _integrate(shares: Floats, centre: float, sigma: float) -> tuple[int, int]:
    """Fill in a Gaussian's share of each cell along one axis. The end cells take the tails."""
    first = math.floor(centre - REACH * sigma)
    cells = math.floor(centre + REACH * sigma) - first + 1
    before = 0.0
    for i in range(cells - 1):
        upto = 0.5 + 0.5 * math.erf((first + i + 1 - centre) / (sigma * math.sqrt(2.0)))
        shares[i], before = upto - before, upto
    shares[cells - 1] = 1.0 - before
    return first, cells


@njit(cache=True, nogil=True)
def _add_quartics(sums: Floats, column: Floats, row: Floats, down: Floats, across: Floats) -> None:
    for k in range(len(row)):
        parts = math.ceil(SAMPLES / min(down[int(row[k])], across[int(row[k])]))
        y, tall = row[k] * parts - 0.5, down[int(row[k])] * parts
        x, wide = column[k] * parts - 0.5, across[int(row[k])] * parts
        weight = 1.0 / parts**2
        for i in range(max(math.ceil(y - tall), 0), min(int(y + tall) + 1, len(sums) * parts)):
            room = max(1 - ((i - y) / tall) ** 2, 0.0)
            half = wide * math.sqrt(room)
            last = min(math.floor(x + half) + 1, sums.shape[1] * parts)
            for j in range(max(math.ceil(x - half), 0), last):
                sums[i // parts, j // parts] += weight * (room - ((j - x) / wide) ** 2) ** 2
