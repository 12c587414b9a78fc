"""The coordinate reference system of a layer, checked against its coordinates."""

from contextlib import suppress
from typing import Any

from pyproj import CRS
from pyproj.exceptions import CRSError

from finegrid.core.projection import Bounds
from finegrid.runtime.errors import InputError

FEW_METRES = 5


def choose_crs(declared: str | int | None, stored: Any, bounds: Bounds, name: str) -> CRS:
    """The CRS of the key `crs`, or else the file's own, without any vertical part."""
    remedy = 'Set `crs`, for example to "EPSG:4326" for longitude and latitude.'
    if not declared and not stored:
        raise InputError(f"{name} has no coordinate reference system. {remedy}")
    try:
        crs = _by_code(CRS.from_user_input(declared or stored).to_2d())
    except CRSError:
        raise InputError(f"{name}: {declared or stored!r} is not a known CRS. {remedy}") from None
    if not (crs.is_geographic or crs.is_projected):
        raise InputError(f"{name}: its CRS, {crs.name!r}, is not tied to the earth. {remedy}")
    west, south, east, north = bounds
    x, y = max(abs(west), abs(east)), max(abs(south), abs(north))
    extent = f"x runs from {west:g} to {east:g} and y from {south:g} to {north:g}"
    # The outer cells of a global raster may be centred on the poles and the meridian.
    if crs.is_geographic and (x > 362 or y > 92):
        if x <= 90 and y <= 180:
            raise InputError(
                f"{name}: longitude and latitude look swapped ({extent}). "
                "Swap them, so that `x` is the longitude and `y` the latitude."
            )
        raise InputError(
            f"{name}: its CRS is in degrees, but {extent}. "
            "Set `crs` to the CRS of these coordinates, or remove stray ones."
        )
    if crs.is_projected and x <= 360 and y <= 90 and _look_like_degrees(bounds, crs):
        raise InputError(
            f"{name}: its CRS, {crs.name!r}, is not in degrees, but its coordinates look like "
            f'longitude and latitude ({extent}). If they are, set `crs = "EPSG:4326"`.'
        )
    return crs


def _look_like_degrees(bounds: Bounds, crs: CRS) -> bool:
    """Whether small coordinates span a few metres, or as degrees lie where the CRS is used."""
    west, south, east, north = bounds
    span = max(east - west, north - south)
    # Longitudes pass 180 only where a region is counted on eastwards.
    if max(-west, east) > 181 and span > 180:
        return False
    # Shapes drawn by hand start at the origin, or have round corners.
    if not span or (west <= 0 <= east and south <= 0 <= north) or not any(x % 1 for x in bounds):
        return False
    if span < FEW_METRES or not (used := crs.area_of_use):
        return span < FEW_METRES
    return west <= used.east and east >= used.west and south <= used.north and north >= used.south


def _by_code(crs: CRS) -> CRS:
    """A CRS as its code defines it here. GDAL and pyproj may carry different EPSG editions."""
    code = crs.to_json_dict().get("id")
    with suppress(CRSError):
        known = CRS.from_authority(code["authority"], code["code"]) if code else crs
        if known.coordinate_operation == crs.coordinate_operation:
            return known
    return crs
