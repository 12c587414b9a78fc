"""A 1,000 x 800 m study of two units, and inputs to lay on it."""

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine

from finegrid.core.grid import Grid
from finegrid.core.times import STATIC
from finegrid.covariates.registry import KINDS
from tests.builders import CRS, X0, Y0, box, units_of

UNITS = units_of([box(0, 0, 500, 800), box(500, 0, 1000, 800)])
GRID = Grid.covering(UNITS.geometry, 100)
FEET = "+proj=utm +zone=32 +datum=WGS84 +units=ft"
CELLS = np.array(
    [box(x, y, x + 100, y + 100) for y in range(700, -1, -100) for x in range(0, 1000, 100)]
)


def bind(kind, path, times=STATIC, grid=GRID, **keys):
    return KINDS[kind](path=path, **keys).bind("it", UNITS, grid, times)


def build(kind, path, times=STATIC, grid=GRID, **keys):
    """A covariate's layers by name."""
    layers = bind(kind, path, times, grid, **keys)(grid)
    return {layer.name: values for layer, values in layers.items()}


def frame(shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=CRS)


def points(xy, **columns):
    return frame(shapely.points(np.add(xy, (X0, Y0))), **columns)


def lines(paths, **columns):
    return frame([shapely.LineString(np.add(path, (X0, Y0))) for path in paths], **columns)


def tif(path, values, pixel=100, labels=None, nodata=None, west=0, north=800):
    bands = np.array(values, ndmin=3)
    count, height, width = bands.shape
    transform = Affine(pixel, 0, X0 + west, 0, -pixel, Y0 + north)
    profile = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    with rasterio.open(path, "w", crs=CRS, transform=transform, nodata=nodata, **profile) as file:
        file.write(bands)
        if labels:
            file.descriptions = labels
    return path


def grid_in(crs, side, margin=3):
    """A grid around the units in any CRS, with cells of `side` in its units."""
    geometry = UNITS.geometry.to_crs(crs)
    west, south, east, north = geometry.total_bounds
    shape = int((north - south) / side) + 1, int((east - west) / side) + 1
    return Grid(geometry.crs, Affine(side, 0, west, 0, -side, north), shape).padded(margin)


def overlaid(shapes, weights=1.0, measure=shapely.area):
    """The weighted sum, per cell of GRID, of the shapes' intersections with it."""
    pieces = shapely.intersection(CELLS[:, None], np.asarray(shapes)[None])
    return (measure(pieces) * weights).sum(axis=1).reshape(GRID.shape)
