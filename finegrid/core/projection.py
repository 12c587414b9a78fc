"""Choosing a CRS in which lengths and areas are true, and shapes that cross 180 degrees."""

import numpy as np
import shapely
from pyproj import CRS, Transformer

from finegrid.core.arrays import Floats

Bounds = tuple[float, float, float, float]
SCALE_TOLERANCE = 0.01


def metres_per_unit(crs: CRS) -> float:
    return crs.axis_info[0].unit_conversion_factor


def is_true_to_scale(crs: CRS, bounds: Bounds) -> bool:
    """Whether map lengths are within 1% of ground lengths at the corners and centre."""
    if not crs.is_projected:
        return False
    west, south, east, north = bounds
    x = np.array([west, west, east, east, (west + east) / 2])
    y = np.array([south, north, south, north, (south + north) / 2])
    step = 100 / metres_per_unit(crs)
    lengths = np.concatenate(
        [ground_length(crs, x, y, x + step, y), ground_length(crs, x, y, x, y + step)]
    )
    return bool(np.all(np.abs(lengths / 100 - 1) <= SCALE_TOLERANCE))


def ground_length(
    crs: CRS, x0: np.ndarray, y0: np.ndarray, x1: np.ndarray, y1: np.ndarray
) -> np.ndarray:
    """Metres on the ellipsoid between pairs of points."""
    to_degrees = Transformer.from_crs(crs, 4326, always_xy=True)
    ellipsoid = CRS(4326).get_geod()
    assert ellipsoid is not None
    return ellipsoid.inv(*to_degrees.transform(x0, y0), *to_degrees.transform(x1, y1))[2]


def local_crs(crs: CRS, bounds: Bounds) -> CRS:
    """The UTM zone of an area or, if it is too wide for one, an equal-area CRS on its centre."""
    to_degrees = Transformer.from_crs(crs, 4326, always_xy=True)
    west, south, east, north = to_degrees.transform_bounds(*bounds)
    width = (east - west) % 360
    longitude, latitude = (west + width / 2 + 180) % 360 - 180, (south + north) / 2
    if width <= 6 and abs(latitude) <= 80:
        return CRS((32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6))
    return CRS(proj="laea", lon_0=round(longitude), lat_0=round(latitude), datum="WGS84")


def split_at_antimeridian(shapes: np.ndarray) -> np.ndarray:
    """Shapes in degrees, with those that step from 179 to -179 cut in two at 180.

    As they stand, they would reach the long way round the earth.

    >>> line = shapely.LineString([(179, 0), (-179, 2)])
    >>> split_at_antimeridian(np.array([line]))[0].wkt
    'MULTILINESTRING ((179 0, 180 1), (-180 1, -179 2))'
    """
    shapes = shapes.copy()
    west, _, east, _ = shapely.bounds(shapes).T
    for row in np.flatnonzero(east - west > 180):
        parts = shapely.get_parts(shapes[row])
        sides = [side for part in parts for side in _sides(part)]
        if len(sides) > len(parts):
            shapes[row] = shapely.union_all(shapely.make_valid(sides))
    return shapes


def _sides(part: shapely.Geometry) -> list[shapely.Geometry]:
    west, _, east, _ = part.bounds
    joined = shapely.transform(part, lambda x, y: (x % 360, y), interleaved=False)
    # A shape may also truly span the earth, as an ocean does.
    if not 180 < east - west < 360 or joined.bounds[2] - joined.bounds[0] > 90:
        return [part]
    joined = shapely.make_valid(joined, method="structure", keep_collapsed=False)
    near, far = shapely.intersection(joined, shapely.box([0, 180], -90, [180, 360], 90))
    sides = near, shapely.transform(far, lambda xy: xy - (360, 0))
    # A shape that only touches 180 degrees leaves a mere edge on the other side.
    dimension = shapely.get_dimensions(part)
    return [side if shapely.get_dimensions(side) == dimension else type(part)() for side in sides]


def reproject(xy: Floats, source: CRS, target: CRS) -> Floats:
    if source == target:
        return xy
    return np.column_stack(Transformer.from_crs(source, target, always_xy=True).transform(*xy.T))
