"""Where the network looks, in a few unlike places."""

from dataclasses import dataclass

import numpy as np

from finegrid.core.arrays import Floats
from finegrid.covariates.imagery.kind import Scenes

SIDE, CANDIDATES = 4, 200
# The places lie at these points of the range of the first component.
POSITIONS = (0.05, 0.35, 0.65, 0.95)


@dataclass(frozen=True, eq=False)
class View:
    """Some tiles side by side: (rows, columns, 3) colours, and a coarser Grad-CAM per class."""

    image: Floats
    attention: Floats


def views(scenes: Scenes) -> list[View]:
    """Places in the latest image. Each tile is shown to the network alone, as in training."""
    tiler, shape = list(scenes.tilers.values())[-1], np.array(scenes.site.grid.shape)
    cells = scenes.cells[:: len(scenes.cells) // CANDIDATES + 1]
    first = scenes.features(len(scenes.tilers) - 1, cells)[:, 0]
    low, high = np.nanmin(first), np.nanmax(first)
    side, found = min(SIDE, *shape), []
    for position in POSITIONS:
        centre = cells[np.nanargmin(np.abs(first - low - position * (high - low)))]
        top, left = (np.array(divmod(centre, shape[1])) - side // 2).clip(0, shape - side)
        row, column = np.indices((side, side)).reshape(2, -1)
        tiles, _ = tiler.tiles((top + row) * shape[1] + left + column)
        image = _mosaic(tiles.swapaxes(0, 1), side).transpose(1, 2, 0)
        found.append(View(image, _mosaic(scenes.extractor.attention(tiles), side)))
    return found


def _mosaic(tiles: Floats, side: int) -> Floats:
    """From (layers, side x side, rows, columns) to one picture per layer."""
    layers, _, rows, columns = tiles.shape
    blocks = tiles.reshape(layers, side, side, rows, columns).swapaxes(2, 3)
    return blocks.reshape(layers, side * rows, side * columns)
