"""A Gaussian filter over a model's weights that costs only the cells asked for."""

import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from finegrid.core.arrays import Floats, ratio, sum_by
from finegrid.core.blocks import HALO
from finegrid.core.cells import Cells

TILE = 64


def smooth_weights(weights: Callable[[Cells], Floats], cells: Cells, width: float) -> Floats:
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
