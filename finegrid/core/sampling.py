"""A weighted sample of cells whose sums over each unit stand in for the full ones."""

from collections.abc import Mapping, Sequence

import numpy as np

from finegrid.core.arrays import Floats, Ints, cumsum_by, ratio, sum_by
from finegrid.core.blocks import Block
from finegrid.core.layers import Layer

FEWEST_PER_UNIT = 16


def cells_per_unit(pieces: Ints, max_cells: int) -> int:
    """The largest quota per unit that keeps the total within `max_cells`.

    >>> cells_per_unit(np.array([20, 500, 900]), 220)
    100
    """
    ordered = np.sort(pieces)
    taken_whole = np.cumsum(ordered) - ordered
    quotas = (max_cells - taken_whole) // np.arange(len(ordered), 0, -1)
    return max(int(quotas.max()), FEWEST_PER_UNIT)


def sample_block(
    block: Block,
    layers: Sequence[Layer],
    quota: int,
    pieces: Ints,
    unit_area: Floats,
    statistics: Mapping[Layer, Floats],
) -> Block:
    """A systematic sample, half by area and half by amounts, so that rare dense cells are in."""
    rows = np.flatnonzero(block.own & (block.area > 0))
    unit, area = block.unit[rows], block.area[rows]
    interest, present = np.zeros(len(rows)), np.zeros(len(unit_area))
    for layer, by_unit in statistics.items():
        if layer.nature == "amount" and not layer.detail_of:
            mean = by_unit.mean(axis=0)
            values = block.values(layer).mean(axis=0)[rows].clip(0)
            interest += values * ratio(np.ones(1), mean)[unit]
            present += mean > 0
    relative = (1 + ratio(interest, present[unit], otherwise=1.0)) / 2
    chance = np.minimum(quota * relative * area / unit_area[unit], 1)
    chance[pieces[unit] <= quota] = 1

    order = np.lexsort((relative.astype(np.float32), unit))
    running = cumsum_by(unit, chance[order])
    crossed = np.floor(running + 0.5) > np.floor(running - chance[order] + 0.5)
    chosen = np.sort(order[crossed | (chance[order] == 1)])
    rows = rows[chosen]
    columns = {layer: block.values(layer).take(rows, axis=1) for layer in layers}
    weights = area[chosen] / chance[chosen]
    return Block(block.grid, unit[chosen], block.cell[rows], weights, block.own[rows], columns)


def join_samples(samples: Sequence[Block], unit_area: Floats) -> Block:
    """One block in unit order, its weights scaled to each unit's area."""
    unit = np.concatenate([sample.unit for sample in samples])
    order = np.argsort(unit, kind="stable")
    area = np.concatenate([sample.area for sample in samples])
    area *= ratio(unit_area, sum_by(unit, area, len(unit_area)))[unit]
    cell = np.concatenate([sample.cell for sample in samples])
    columns = {
        layer: np.hstack([sample.columns[layer] for sample in samples]).take(order, axis=1)
        for layer in samples[0].columns
    }
    own = np.ones(len(unit), bool)
    return Block(samples[0].grid, unit[order], cell[order], area[order], own, columns, True)
