"""The corrections. Each wraps a function that gives weights, and once fitted is one itself.

They are equations 3 to 5 of "Population spatialization with pixel-level attribute grading by
considering scale mismatch issue in regression modeling". A cell is occupied if it holds
anything of the layers `sites`, which are POIs there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import ndimage

from finegrid.core.arrays import Bools, Floats, ratio, sum_by
from finegrid.core.blocks import HALO
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.region import Region

Weights = Callable[[Cells], Floats]
LayerTuple = tuple[Layer, ...]
# Mean weights and ranks are exact up to this many cells, and from a weighted sample beyond.
SAMPLE = 20_000
TILE = 64


@dataclass(eq=False)
class BuildingConstraint:
    """Empty cells get their mean weight x gamma x (built area / the largest) ** theta."""

    weights: Weights
    sites: LayerTuple
    buildings: LayerTuple
    theta: float
    gamma: float

    def fit(self, region: Region) -> Self:
        self.largest = max(region.map_blocks(partial(_largest_built, self.sites, self.buildings)))
        cells = region.sample(SAMPLE).cells()
        area = cells.area * ~_occupied(cells, self.sites)
        self.top_weight = self.gamma * ratio(area @ self.weights(cells), area.sum())
        return self

    def __call__(self, cells: Cells) -> Floats:
        built = _total(cells, self.buildings).clip(0, self.largest) / (self.largest or 1.0)
        corrected = np.outer(self.top_weight, built**self.theta).T
        if (occupied := _occupied(cells, self.sites)).any():
            corrected[occupied] = self.weights(cells.take(occupied))
        return corrected


@dataclass(frozen=True, eq=False)
class Ranking:
    """Ranks from 0 to 1, by area. `edges` lie around the run of each distinct value."""

    distinct: Floats
    edges: Floats
    knots: Floats

    @classmethod
    def of(cls, values: Floats, area: Floats) -> Self:
        distinct, run, size = np.unique(
            values.astype(np.float32), return_inverse=True, return_counts=True
        )
        share = np.bincount(run, area) / area.sum()
        edges, half_cell = np.append(0, share.cumsum()), share / size / 2
        # A value holds from the middle of its first cell to the middle of its last.
        knots = np.column_stack([edges[:-1] + half_cell, edges[1:] - half_cell]).ravel()
        return cls(distinct, edges, np.maximum.accumulate(knots))

    def rank(self, values: Floats) -> Floats:
        """Tied values get their mean rank."""
        values = values.astype(np.float32)
        run = self.distinct.searchsorted(values)
        tied = self.distinct.take(run, mode="clip") == values
        return (self.edges[run] + self.edges[run + tied]) / 2

    def value(self, rank: Floats) -> Floats:
        return np.interp(rank, self.knots, self.distinct.repeat(2))


@dataclass(eq=False)
class RankTransposition:
    """Occupied cells get the weight halfway between their ranks by weight and by activity.

    With no `sites`, that is every cell. `window` marks the time steps whose activity counts.
    """

    weights: Weights
    sites: LayerTuple
    activity: LayerTuple
    window: Bools | None

    def fit(self, region: Region) -> Self:
        cells = region.sample(SAMPLE).cells()
        cells = cells.take(self._ranked(cells) & (cells.area > 0))
        steps = zip(self.weights(cells).T, self._activity(cells), strict=True) if len(cells) else ()
        self.rankings = [[Ranking.of(values, cells.area) for values in pair] for pair in steps]
        return self

    def __call__(self, cells: Cells) -> Floats:
        weights, ranked = np.array(self.weights(cells), float), np.flatnonzero(self._ranked(cells))
        activity = self._activity(cells.take(ranked))
        for step, (by_weight, by_activity) in enumerate(self.rankings):
            rank = by_weight.rank(weights[ranked, step]) + by_activity.rank(activity[step])
            weights[ranked, step] = by_weight.value(rank / 2)
        return weights

    def _ranked(self, cells: Cells) -> Bools:
        return _occupied(cells, self.sites) if self.sites else np.ones(len(cells), bool)

    def _activity(self, cells: Cells) -> Floats:
        """(time steps, cells)."""
        steps = len(cells.times)
        activity = np.array([_total(cells, self.activity, step) for step in range(steps)])
        if self.window is not None:
            activity[:] = activity[self.window].sum(axis=0)
        return activity


@dataclass(frozen=True, eq=False)
class GaussianFilter:
    """Weights averaged over a template `width` metres wide, everywhere or in some units."""

    weights: Weights
    width: float
    units: tuple[str, ...] | None = None

    def __call__(self, cells: Cells) -> Floats:
        # A sample has no neighbours. It serves for sums, which the filter hardly moves.
        if cells.is_sample or not len(cells):
            return self.weights(cells)
        if self.units is None:
            return smooth_weights(self.weights, cells, self.width)
        weights = np.array(self.weights(cells), float)
        if (chosen := np.isin(cells.study_ids, self.units)[cells.study_unit]).any():
            weights[chosen] = smooth_weights(self.weights, cells.take(chosen), self.width)
        return weights


def smooth_weights(weights: Weights, cells: Cells, width: float) -> Floats:
    """Average weights by habitable area under a template `width` metres wide and four SDs across.

    This equals `Block.smooth` at these cells. Held-out units lie scattered over their block, so
    it predicts only their neighbours, and filters only the tiles that they touch.
    """
    sides = cells.grid.cell_size
    sigma = [width / 4 / side for side in sides]
    radius = [min(math.floor(width / 2 / side + 1e-6), HALO) for side in sides]
    slot, shape = cells.raster_slots
    row, column = np.divmod(slot, shape[1])

    tile = row // TILE * shape[1] + column // TILE
    order = np.argsort(tile, kind="stable")
    tiles = []
    near = np.zeros(shape, bool)
    for members in np.split(order, np.flatnonzero(np.diff(tile[order])) + 1):
        rows, columns = row[members], column[members]
        top, left = max(rows.min() - radius[0], 0), max(columns.min() - radius[1], 0)
        window = np.s_[top : rows.max() + radius[0] + 1, left : columns.max() + radius[1] + 1]
        inside = rows - top, columns - left
        asked = np.zeros(near[window].shape, bool)
        asked[inside] = True
        near[window] |= ndimage.maximum_filter(asked, [2 * each + 1 for each in radius])
        tiles.append((members, window, inside))

    neighbours = cells.within(near)
    # The cells in reach are numbered from 1, so that entry 0 stands for all others.
    number, size = np.zeros(shape, np.int32), int(np.count_nonzero(near)) + 1
    number[near] = np.arange(1, size)
    amounts = np.vstack([weights(neighbours).T * neighbours.area, neighbours.area])
    amounts = sum_by(number.ravel()[neighbours.raster_slots[0]], amounts.T, size)

    smoothed = np.empty((len(cells), len(cells.times)))
    for members, window, inside in tiles:
        blurred = ndimage.gaussian_filter(
            amounts[number[window]], sigma, mode="constant", radius=radius, axes=(0, 1)
        )[inside]
        smoothed[members] = ratio(blurred[:, :-1], blurred[:, -1:])
    return smoothed


def _total(cells: Cells, layers: LayerTuple, step: int = 0) -> Floats:
    return sum((cells.column(layer, step) for layer in layers), np.zeros(len(cells)))


def _occupied(cells: Cells, sites: LayerTuple) -> Bools:
    occupied = np.zeros(len(cells), bool)
    for layer in sites:
        for step in range(len(cells.times) if layer.timed else 1):
            occupied |= cells.column(layer, step) > 0
    return occupied


def _largest_built(sites: LayerTuple, buildings: LayerTuple, cells: Cells) -> float:
    empty = ~_occupied(cells, sites) & (cells.area > 0)
    return float(_total(cells, buildings).max(initial=0, where=empty))
