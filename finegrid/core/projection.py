"""Choosing a CRS in which lengths and areas are true."""

import numpy as np
from pyproj import CRS, Transformer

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
