"""A map against finer counts."""

import geopandas as gpd
import numpy as np
import shapely
from scipy import sparse

from finegrid.core.arrays import Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.metrics import misplaced_share
from finegrid.core.overlap import cell_shares


def zone_weights(grid: Grid, zones: gpd.GeoSeries, units: gpd.GeoSeries) -> sparse.csr_array:
    """The share of each cell's count in each zone, as a zone x cell matrix.

    A cell's count is taken as uniform over the part of the cell that lies inside the units.
    """
    area = shapely.union_all(units.to_crs(grid.crs).make_valid().to_numpy())
    shapely.prepare(area)
    shapes = zones.to_crs(grid.crs).make_valid().to_numpy().copy()
    straddling = ~shapely.contains_properly(area, shapes)
    shapes[straddling] = shapely.intersection(shapes[straddling], area)
    weights = cell_shares(shapes, grid)
    inside = cell_shares([area], grid).toarray()[0]
    weights.data = ratio(weights.data, inside[weights.indices]).clip(max=1)
    return weights


def misplaced(raster: Floats, weights: sparse.csr_array, truth: Floats) -> float:
    """The misplaced share of one time step of a map."""
    counts = np.nan_to_num(raster.ravel())
    mapped = weights @ counts
    return misplaced_share(truth, mapped, max(counts.sum() - mapped.sum(), 0))
