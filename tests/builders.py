"""Small inputs that tests share. `finegrid.models.contract.toy_region` builds a whole town."""

import geopandas as gpd
import numpy as np
import shapely

from finegrid.core.grid import Grid
from finegrid.core.layers import ArrayLayers
from finegrid.core.region import Region
from finegrid.core.units import Units

CRS = "EPSG:32632"
X0, Y0 = 500_000, 5_000_000


def box(west, south, east, north):
    """A rectangle in metres from a corner of the 100 m grid."""
    return shapely.box(X0 + west, Y0 + south, X0 + east, Y0 + north)


def units_of(shapes, counts=None, **options):
    """Units named a, b, c..."""
    ids = [chr(ord("a") + index) for index in range(len(shapes))]
    return Units.create(ids, gpd.GeoSeries(shapes, crs=CRS), counts, **options)


def region_of(shapes, counts, layers=None, *, block_cells=None, **options):
    """A region of 100 m cells. `layers` maps each Layer to its rows of values."""
    units = units_of(shapes, counts, **options)
    grid = Grid.covering(units.geometry, 100)
    arrays = {layer: np.array(values, float) for layer, values in (layers or {}).items()}
    return Region.build(units, grid, [ArrayLayers(grid, arrays)], block_cells=block_cells)
