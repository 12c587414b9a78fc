"""An image cut into one tile per cell."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from finegrid.core.arrays import Bools, Floats, Ints, ratio
from finegrid.core.grid import Grid
from finegrid.covariates.pixels import fine_pixel
from finegrid.covariates.site import StudyArea
from finegrid.io.rasters import Raster
from finegrid.runtime.errors import InputError, listing

COLOURS = ("red", "green", "blue")
# Tiles are read in squares of this many cells a side.
SQUARE = 16
STRETCH, STRETCH_CELLS = (1, 99), 400


@dataclass(frozen=True, eq=False)
class Tiler:
    """Gives tiles of `side` pixels, with each colour's range from `low` to `high` put at 0 to 1."""

    raster: Raster
    grid: Grid
    bands: list[int]
    side: int
    low: Floats
    high: Floats

    @classmethod
    def of(cls, raster: Raster, site: StudyArea, cells: Ints, most_pixels: int) -> Self:
        """Tiles at about the image's own resolution, stretched by a sample of some cells."""
        pixels = math.sqrt(math.prod(site.grid.cell_size) / math.prod(fine_pixel(raster, site)))
        side = min(round(pixels), most_pixels)
        plain = cls(raster, site.grid, _colour_bands(raster), side, np.zeros(3), np.ones(3))
        tiles, known = plain._stored(cells[:: len(cells) // STRETCH_CELLS + 1])
        if not known.any():
            raise InputError(f"{raster.name} has no data inside the units. Check its extent.")
        low, high = np.percentile(tiles[known], STRETCH, axis=(0, 2, 3))
        return replace(plain, low=low, high=np.where(high > low, high, low + 1))

    def tiles(self, cells: Ints) -> tuple[Floats, Bools]:
        """(cells, 3, side, side) colours, and which tiles the image covers at least half of."""
        tiles, known = self._stored(cells)
        tiles -= self.low[:, None, None]
        tiles /= (self.high - self.low)[:, None, None]
        return tiles.clip(0, 1, out=tiles), known

    def _stored(self, cells: Ints) -> tuple[Floats, Bools]:
        tiles = np.empty((len(cells), 3, self.side, self.side), np.float32)
        for near in squares(cells, self.grid):
            row, column = np.divmod(cells[near], self.grid.shape[1])
            box = self.grid.window(row.min(), column.min(), row.max() + 1, column.max() + 1)
            (rows, columns), side = box.shape, self.side
            transform = box.transform @ box.transform.scale(1 / side)
            pixels = Grid(box.crs, transform, (rows * side, columns * side))
            image = self.raster.resample(pixels, "level", self.bands)
            image = image.reshape(3, rows, side, columns, side)
            tiles[near] = image[:, row - row.min(), :, column - column.min()]
        valid = np.isfinite(tiles)
        number = valid.sum(axis=(2, 3), keepdims=True)
        mean = ratio(tiles.sum(axis=(2, 3), keepdims=True, where=valid), number)
        np.copyto(tiles, mean, where=~valid)
        return tiles, (2 * number >= self.side**2).all(axis=(1, 2, 3))


def squares(cells: Ints, grid: Grid) -> list[Ints]:
    """Positions among some cells, in groups that lie close together."""
    row, column = np.divmod(cells, grid.shape[1])
    square = row // SQUARE * grid.shape[1] + column // SQUARE
    order = np.argsort(square, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(square[order])) + 1) if len(cells) else []


def _colour_bands(raster: Raster) -> list[int]:
    labels = [str(label).casefold() for label in raster.labels]
    if set(COLOURS) <= set(labels):
        return [labels.index(colour) for colour in COLOURS]
    if raster.count not in (1, 3):
        raise InputError(
            f"{raster.name} has the bands {listing(raster.labels)}. Choose red, green and blue, "
            "as in `bands = [3, 2, 1]`."
        )
    return [0, 1, 2] if raster.count == 3 else [0, 0, 0]
