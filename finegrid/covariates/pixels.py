"""The pixels of a fine raster, sorted into the cells of the grid."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np
from pyproj import Transformer

from finegrid.core.arrays import Floats, Ints
from finegrid.core.grid import Grid
from finegrid.core.projection import Bounds, reproject
from finegrid.covariates.site import StudyArea
from finegrid.io.rasters import Raster
from finegrid.runtime.errors import InputError
from finegrid.spatial.tiles import TILE, window_under

# From a window of the raster, the cell of each of its pixels (or -1), and the number of cells.
PixelStatistic = Callable[[Grid, Ints, int], Mapping[str, Floats]]


def fine_pixel(raster: Raster, site: StudyArea) -> tuple[float, float]:
    """A pixel's height and width in metres. A cell must hold several to have a pattern."""
    size = (window_under(raster.grid, bounds_in(raster, site.grid)) or raster.grid).cell_size
    pixel, cell = max(size), min(site.grid.cell_size)
    if 2 * pixel > 1.01 * cell:
        raise InputError(
            f"{raster.name} has pixels of {pixel:.3g} m, so cells of {cell:.3g} m hold too few to "
            "show a pattern. Give pixels of at most half a cell, or use another `kind`."
        )
    return size


def bounds_in(raster: Raster, cells: Grid) -> Bounds:
    """A box around some cells, in a raster's CRS."""
    projection = Transformer.from_crs(cells.crs, raster.grid.crs, always_xy=True)
    return projection.transform_bounds(*cells.bounds)


def per_cell(
    raster: Raster, window: Grid, measure: PixelStatistic, names: Sequence[str], *, margin: int = 0
) -> dict[str, Floats]:
    """Measure the pixels whose centres lie in each cell, a block of cells at a time."""
    (height, width), found = window.shape, np.full((len(names), *window.shape), np.nan, np.float32)
    side = max(int(TILE * min(raster.grid.cell_size) / max(window.cell_size)), 1)
    for top, left in product(range(0, height, side), range(0, width, side)):
        bottom, right = min(top + side, height), min(left + side, width)
        block = window.window(top, left, bottom, right)
        if pixels := window_under(raster.grid, bounds_in(raster, block), margin + 1):
            measured = measure(pixels, _cells_of(pixels, block), block.size)
            for layer, name in zip(found, names, strict=True):
                layer[top:bottom, left:right] = np.reshape(measured[name], block.shape)
    return dict(zip(names, found, strict=True))


def _cells_of(pixels: Grid, block: Grid) -> Ints:
    centres = np.column_stack(pixels.centres(np.arange(pixels.size)))
    # The nudge settles, alike in every block, a centre that lies on a cell's edge.
    column, row = np.floor(
        np.add(block.position(*reproject(centres, pixels.crs, block.crs).T), 1e-6)
    )
    inside = (row >= 0) & (row < block.shape[0]) & (column >= 0) & (column < block.shape[1])
    return np.where(inside, row * block.shape[1] + column, -1).astype(int).reshape(pixels.shape)
