"""Small inputs that tests share. `finegrid.models.contract.toy_region` builds a whole town."""

import geopandas as gpd
import numpy as np
import shapely

from finegrid.core.allocation import allocate
from finegrid.core.grid import Grid
from finegrid.core.layers import ArrayLayers
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.models.contract import toy_region

CRS = "EPSG:32632"
X0, Y0 = 500_000, 5_000_000


def box(west, south, east, north):
    """A rectangle in metres from a corner of the 100 m grid."""
    return shapely.box(X0 + west, Y0 + south, X0 + east, Y0 + north)


def units_of(shapes, counts=None, **options):
    """Units named a, b, c..."""
    ids = [chr(ord("a") + index) for index in range(len(shapes))]
    groups = options.pop("groups", None)
    units = Units.create(ids, gpd.GeoSeries(shapes, crs=CRS), counts, **options)
    return units.with_counts(None, groups=groups) if groups else units


def region_of(shapes, counts, layers=None, *, block_cells=None, **options):
    """A region of 100 m cells. `layers` maps each Layer to its rows of values."""
    units = units_of(shapes, counts, **options)
    grid = Grid.covering(units.geometry, 100)
    arrays = {layer: np.array(values, float) for layer, values in (layers or {}).items()}
    return Region.build(units, grid, [ArrayLayers(grid, arrays)], block_cells=block_cells)


def toy_map(**options):
    """A map of the simulated toy town that follows its floor area and shifts with time."""
    region = toy_region(**options)
    [floors] = [layer for layer in region.layers if layer.name == "floors"]
    steps = np.arange(len(region.times))
    return allocate(region, lambda cells: cells.column(floors)[:, None] + 3000.0 * (1 + steps))


def every_draw(draws):
    """All draws at once, as (pieces, time steps, draws)."""
    values = np.empty((*draws.map.counts.shape, len(draws)))
    for unit in range(len(draws.map.units)):
        for patch in draws.patches(unit):
            values[patch.pieces] = np.stack(list(patch.steps), axis=1)
    return values
