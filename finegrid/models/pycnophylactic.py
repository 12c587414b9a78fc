"""Tobler's pycnophylactic interpolation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from scipy import ndimage

from finegrid.core.arrays import Floats, Ints, sum_by
from finegrid.core.cells import Cells
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.models.base import Model, nearest_observed_step
from finegrid.models.parameters import Count
from finegrid.runtime.errors import NotApplicable

# The surface is solved whole, and kept for every time step.
MOST_CELLS, MOST_VALUES = 25_000_000, 500_000_000
COARSEST_SIDE = 16
# Coarse grids are cheap and settle the broad shape, so they get up to this many times the rounds.
COARSE_EFFORT = 8


class Pycnophylactic(Model):
    """The smoothest non-negative surface that keeps every unit's count. It uses no covariate.

    The surface spans the whole grid, so it also bridges the units that have no count.

    Parameters
    ----------
    rounds
        Rounds of smoothing on the full grid, which starts from the solution on a coarser one.
    """

    def __init__(self, *, rounds: Count = 25) -> None:
        self.rounds = rounds

    def fit(self, region: Region) -> Self:
        size, steps = region.grid.size, len(region.times)
        if size > MOST_CELLS or size * steps > MOST_VALUES:
            raise NotApplicable(
                f"pycnophylactic takes at most {MOST_CELLS:,} cells and {MOST_VALUES:,} cells x "
                f"time steps, not {size:,} x {steps:,}. Use a coarser resolution or another model."
            )
        pyramid = [_Pieces.of(region)]
        while max(pyramid[-1].shape) > COARSEST_SIDE:
            pyramid.append(pyramid[-1].halved())
        observed, self.step_ = np.unique(nearest_observed_step(region), return_inverse=True)
        surfaces = run_tasks(
            lambda density: _solve(pyramid, density, self.rounds), region.density.T[observed]
        )
        self.surfaces_ = list(surfaces)
        return self

    def predict(self, cells: Cells) -> Floats:
        return np.array([self.surfaces_[step].take(cells.cell) for step in self.step_], float).T


@dataclass(frozen=True, eq=False)
class _Pieces:
    """The habitable share of a cell that each unit covers, in unit order."""

    shape: tuple[int, int]
    unit: Ints
    cell: Ints
    share: Floats

    @classmethod
    def of(cls, region: Region) -> Self:
        parts = region.map_blocks(lambda cells: (cells.unit, cells.cell, cells.area))
        unit, cell, area = map(np.concatenate, zip(*parts, strict=True))
        kept = np.flatnonzero(area > 0)
        kept = kept[np.argsort(unit[kept], kind="stable")]
        unit, cell = unit[kept].astype(np.int32), cell[kept].astype(np.int32)
        share = area[kept] / region.grid.cell_areas()[cell // region.grid.shape[1], 0]
        # Units may overlap a little, but a cell is never more than full.
        share /= sum_by(cell, share, region.grid.size).clip(1)[cell]
        return cls(region.grid.shape, unit, cell, share)

    def halved(self) -> Self:
        height, width = (self.shape[0] + 1) // 2, (self.shape[1] + 1) // 2
        row, column = np.divmod(self.cell, self.shape[1])
        key = self.unit.astype(np.int64) * height * width + row // 2 * width + column // 2
        distinct, position = np.unique(key, return_inverse=True)
        unit, cell = (each.astype(np.int32) for each in np.divmod(distinct, height * width))
        return type(self)((height, width), unit, cell, sum_by(position, self.share / 4, len(cell)))


def _solve(pyramid: list[_Pieces], density: Floats, rounds: int) -> Floats:
    """Relax on each grid from the coarsest, starting from the one before."""
    surface = np.full(pyramid[-1].shape, np.nanmean(density))
    for level, pieces in reversed(list(enumerate(pyramid))):
        if surface.shape != pieces.shape:
            doubled = surface.repeat(2, axis=0).repeat(2, axis=1)
            for axis in (0, 1):
                doubled = ndimage.convolve1d(doubled, [0.25, 0.5, 0.25], axis)
            surface = doubled[: pieces.shape[0], : pieces.shape[1]].copy()
        starts = np.searchsorted(pieces.unit, np.arange(len(density) + 1))
        effort = rounds * min(2**level, COARSE_EFFORT)
        surface = _relax(surface, starts, pieces.cell, pieces.share, density.copy(), effort)
    return surface.clip(0).astype(np.float32)


@njit(cache=True, nogil=True)
def _relax(
    surface: Floats, starts: Ints, cell: Ints, share: Floats, density: Floats, rounds: int
) -> Floats:
    """Smooth, then shift each unit to its mean density without going below zero, and repeat.

    This is a projected gradient descent on the squared differences between neighbours, which
    Nesterov's momentum speeds up. A cell is the mean of its pieces.
    """
    height, width = surface.shape
    ahead, previous, smooth = surface.copy(), surface.copy(), surface.ravel().copy()
    shift = np.zeros(len(density))
    for turn in range(rounds):
        surface, previous = previous, surface
        for row in range(height):
            above, here, below = ahead[max(row - 1, 0)], ahead[row], ahead[min(row + 1, height - 1)]
            for column in range(width):
                around = here[max(column - 1, 0)] + here[min(column + 1, width - 1)]
                value = here[column] / 2 + (around + above[column] + below[column]) / 8
                surface[row, column] = smooth[row * width + column] = value
        flat = surface.ravel()
        for unit in range(len(density)):
            if np.isnan(density[unit]):
                continue
            first, last = starts[unit], starts[unit + 1]
            cells, shares = cell[first:last], share[first:last]
            shift[unit] = _shift(smooth, cells, shares, density[unit], shift[unit])
            for piece in range(len(cells)):
                flat[cells[piece]] += shares[piece] * max(shift[unit], -smooth[cells[piece]])
        momentum = turn / (turn + 3)
        for row in range(height):
            for column in range(width):
                change = surface[row, column] - previous[row, column]
                ahead[row, column] = surface[row, column] + momentum * change
    return surface


@njit(cache=True, nogil=True)
def _shift(values: Floats, cells: Ints, shares: Floats, mean: float, shift: float) -> float:
    """What to add to values for their positive parts to have a mean, by Newton's method."""
    if mean == 0:
        return -np.inf
    for _ in range(100):
        excess, slope, whole, top = 0.0, 0.0, 0.0, -np.inf
        for piece in range(len(cells)):
            value = values[cells[piece]]
            excess += shares[piece] * (max(value + shift, 0.0) - mean)
            slope += shares[piece] * (value + shift > 0)
            whole += shares[piece]
            top = max(top, value)
        if abs(excess) <= 1e-9 * mean * whole:
            break
        shift = shift - excess / slope if slope else mean - top
    return shift
