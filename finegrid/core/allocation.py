"""Allocation: densities become counts that add up to each unit's total."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import numpy as np

from finegrid.core.arrays import Floats, Ints, Labels, hold_under, sum_by
from finegrid.core.cells import Cells
from finegrid.core.gaps import fill_gaps
from finegrid.core.maps import CountMap
from finegrid.core.overlap import Overlap
from finegrid.core.region import Region
from finegrid.runtime.errors import listing
from finegrid.runtime.scratch import scratch

log = logging.getLogger(__name__)
Level = Literal["unit", "parent"]


def allocate(
    region: Region, density: Callable[[Cells], Floats], *, allocate_from: Level = "unit"
) -> CountMap:
    """Share each count among its unit's pieces in proportion to density x area.

    A unit whose weights are all zero is shared by area. A missing count follows the unit's other
    time steps, and a unit with none keeps the model's prediction. With `allocate_from="parent"`,
    only the totals of the parents are kept. Binomial cases never outnumber a piece's exposure.
    """
    overlap, counts = predict_pieces(region, density)
    units, predicted = region.units, counts.sum(axis=0)
    result = CountMap(units, overlap, counts, family=region.family)
    if result.is_bounded:
        np.minimum(counts, overlap.area[:, None], out=counts)
    if region.family:
        result = replace(result, expected=(expected := scratch(counts.shape)))
        expected[:] = counts
    if allocate_from == "parent":
        ids, group = np.unique(units.parents(), return_inverse=True)
    else:
        ids, group = units.ids, np.arange(len(units))
    _hold_to_totals(counts, overlap, units.counts, group, ids)
    gaps = np.isnan(units.counts)
    if (gappy := gaps.any(axis=1) & units.observed).any():
        # Under a parent's total, a unit's own counts are not what the map gives it.
        mapped = np.where(gaps, np.nan, overlap.totals(counts))
        filled = np.where(gaps, fill_gaps(mapped, units.times.positions, predicted), np.nan)
        _hold_to_totals(counts, overlap, filled, np.arange(len(units)), units.ids)
        log.warning(
            "Units %s lack a count at some time steps. It is interpolated from their others.",
            listing(units.ids[gappy]),
        )
    if not units.observed.all():
        log.warning(
            "Units %s have no count. There the map is the model's prediction, held to no total.",
            listing(units.ids[~units.observed]),
        )
    if result.is_bounded:
        _hold_under_exposure(counts, overlap, group)
    return result


def predict_pieces(region: Region, density: Callable[[Cells], Floats]) -> tuple[Overlap, Floats]:
    """The region's pieces, and a density integrated over each, as (pieces, time steps)."""
    starts = np.append(0, np.cumsum(region.pieces))
    cell, area = scratch(starts[-1], np.int32), scratch(starts[-1])
    counts = scratch((starts[-1], len(region.times)))

    def predict(cells: Cells) -> tuple[Ints, Ints, Floats, Floats]:
        values = density(cells)
        if not (values.min() >= 0 and np.isfinite(values.max())):
            raise ValueError("A model predicted a negative or non-finite density.")
        return cells.unit, cells.cell, cells.area, values * cells.area[:, None]

    cursor = starts[:-1].copy()
    for unit, cells, areas, values in region.map_blocks(predict, label="Predicting cells"):
        edges = np.flatnonzero(np.diff(unit, prepend=-1, append=-1)).tolist()
        for start, stop in pairwise(edges):
            rows, first = slice(start, stop), cursor[unit[start]]
            at = slice(first, first + stop - start)
            cell[at], area[at], counts[at] = cells[rows], areas[rows], values[rows]
            cursor[unit[start]] = at.stop
    return Overlap(region.grid, starts, cell, area), counts


def _hold_under_exposure(counts: Floats, overlap: Overlap, group: Ints) -> None:
    over = overlap.totals((counts.max(axis=1) - overlap.area).clip(0)) > 0
    for each in np.unique(group[over]):
        units = np.flatnonzero(group == each)
        rows = np.concatenate([np.arange(*overlap.starts[unit : unit + 2]) for unit in units])
        counts[rows] = hold_under(counts[rows], overlap.area[rows, None])


def _hold_to_totals(
    weights: Floats, overlap: Overlap, counts: Floats, group: Ints, ids: Labels
) -> None:
    """Rescale weights in place, so that the counted units of each group keep their sum."""
    known = np.isfinite(counts)

    def pooled(values: Floats) -> Floats:
        return sum_by(group, np.where(known, values, 0), len(ids))[group]

    target, predicted = pooled(counts), pooled(overlap.totals(weights))
    blank = known & (predicted == 0)
    divisor = np.where(blank, pooled(overlap.totals(overlap.area)[:, None]), predicted)
    for unit in range(len(group)):
        pieces = slice(overlap.starts[unit], overlap.starts[unit + 1])
        block = weights[pieces]
        if blank[unit].any():
            block[:, blank[unit]] = overlap.area[pieces, None]
        # Dividing first keeps tiny weights from overflowing the factor.
        block /= np.where(known[unit], divisor[unit], 1)
        block *= np.where(known[unit], target[unit], 1)
    if (spread := (blank & (target > 0)).any(axis=1)).any():
        log.warning(
            "The model gives no weight to any cell of %s. Their counts are spread evenly.",
            listing(ids[np.unique(group[spread])]),
        )
