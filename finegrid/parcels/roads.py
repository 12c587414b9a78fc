"""Parcels as the land that roads enclose, less the roads themselves."""

import logging
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS

from finegrid.core.arrays import Floats, Labels
from finegrid.core.projection import is_true_to_scale, local_crs, metres_per_unit
from finegrid.runtime.errors import InputError

log = logging.getLogger(__name__)

# OpenStreetMap's `highway` values by level, and the width of each level in metres.
LEVELS = (
    ("motorway", "motorway_link", "trunk", "trunk_link", "primary", "primary_link"),
    ("secondary", "secondary_link", "tertiary", "tertiary_link"),
    ("residential", "unclassified", "living_street", "pedestrian", "road"),
)
WIDTHS = (40.0, 20.0, 10.0)
# A loose end joins a road that its extension passes within this many metres.
NEAR_MISS = 5.0
# A link runs this many metres past its target, so that rounding cannot leave a gap.
OVERSHOOT = 0.01


def metric_crs(shapes: gpd.GeoSeries) -> CRS:
    """The shapes' own CRS if it is in true metres, else a local one that is."""
    own = shapes.crs, tuple(shapes.total_bounds)
    keep = is_true_to_scale(*own) and metres_per_unit(shapes.crs) == 1
    return shapes.crs if keep else local_crs(*own)


def parcels_from_roads(
    roads: gpd.GeoSeries,
    widths: Any,
    *,
    boundary: gpd.GeoSeries | None = None,
    extend: float = 100,
    min_area_m2: float = 5000,
    source: str = "roads",
) -> gpd.GeoSeries:
    """Parcels from north to south, in a metric CRS. `widths` is in metres, per road or for all.

    Loose ends are extended by up to `extend` metres, and roads that still enclose nothing are
    dropped. A `boundary` closes the parcels along its edge, and leaves out all beyond it.

    >>> ring = gpd.GeoSeries([shapely.box(5e5, 0, 5e5 + 110, 110).boundary], crs=32633)
    >>> parcels_from_roads(ring, 10).area.round().tolist()
    [10000.0]
    """
    crs = metric_crs(roads if boundary is None else boundary)
    lines = roads.to_crs(crs).to_numpy()
    widths = np.broadcast_to(np.asarray(widths, float), len(lines))
    area = None if boundary is None else boundary.to_crs(crs).union_all()
    if area is not None:
        shapely.prepare(area)
        near = shapely.intersects(area.envelope.buffer(extend + widths.max()), lines)
        if not shapely.intersects(area, lines[near]).any():
            raise InputError(f"{source}: no road lies within the boundary. Check each `crs`.")
        lines, widths = np.append(lines[near], area.boundary), np.append(widths[near], 0)
    edges, widths = _noded(lines, widths)
    if extend:
        links, loose = _extensions(edges, extend)
        edges, widths = _noded(np.append(edges, links), np.append(widths, widths[loose]))
    faces = shapely.get_parts(shapely.polygonize(edges))
    inside = faces if area is None else faces[area.contains(shapely.point_on_surface(faces))]
    if not len(inside):
        raise InputError(
            f"{source}: the roads enclose no land, even with loose ends extended by {extend:g} m. "
            "Add lesser streets to `levels`, raise `extend`, or give a [boundary] to close them."
        )
    enclosing = np.unique(shapely.STRtree(edges).query(shapely.boundary(faces), "covers")[1])
    pieces = _without(inside, shapely.buffer(edges[enclosing], widths[enclosing] / 2, quad_segs=4))
    sizes = shapely.area(pieces)
    parcels = pieces[(sizes >= min_area_m2) & (sizes > 0)]
    if not len(parcels):
        raise InputError(
            f"{source}: the roads enclose no parcel of {min_area_m2:,g} m2. The largest has "
            f"{sizes.max(initial=0):,.0f} m2. Lower `min_area_m2` or `widths`, or check `crs`."
        )
    log.info(
        "%s: the roads enclose %d parcels. %d pieces under %g m2 were dropped.",
        *(source, len(parcels), len(pieces) - len(parcels), min_area_m2),
    )
    x, y = shapely.get_coordinates(shapely.centroid(parcels)).round(2).T
    return gpd.GeoSeries(parcels[np.lexsort((x, -y))], crs=crs)


def _noded(lines: Labels, widths: Floats) -> tuple[Labels, Floats]:
    """Lines cut wherever they meet, each piece as wide as the widest line that it came from."""
    edges = shapely.get_parts(shapely.union_all(lines))
    middles = shapely.line_interpolate_point(edges, 0.5, normalized=True)
    edge, line = shapely.STRtree(lines).query(middles, "dwithin", 1e-4)
    widest = np.zeros(len(edges))
    np.maximum.at(widest, edge, widths[line])
    return edges, widest


def _extensions(edges: Labels, reach: float) -> tuple[Labels, Any]:
    """A line from each loose end to the first road ahead, and the edge that each one prolongs.

    Where there is no such road the line has its full length, and may yet meet another like it.
    """

    def vertices(*positions: int) -> Floats:
        return np.vstack([shapely.get_coordinates(shapely.get_point(edges, i)) for i in positions])

    ends, before = vertices(0, -1), vertices(1, -2)
    _, first, meeting = np.unique(ends, axis=0, return_index=True, return_counts=True)
    loose = first[meeting == 1]
    own, start = loose % len(edges), ends[loose]
    if not len(loose):
        return edges[:0], own
    stop = start + reach * _direction(start - before[loose])
    rays = shapely.linestrings(np.stack([start, stop], axis=1))
    ray, other = shapely.STRtree(edges).query(rays, "dwithin", NEAR_MISS)
    ray, other = ray[other != own[ray]], other[other != own[ray]]
    met = shapely.intersection(shapely.buffer(rays, NEAR_MISS * 1.01)[ray], edges[other])
    links = shapely.shortest_line(shapely.points(start[ray]), met)
    by_length = np.argsort(shapely.length(links), kind="stable")
    ray, shortest = np.unique(ray[by_length], return_index=True)
    stop[ray] = shapely.get_coordinates(links[by_length[shortest]])[1::2]
    beyond = stop + OVERSHOOT * _direction(stop - start)
    return shapely.linestrings(np.stack([start, stop, beyond], axis=1)), own


def _direction(steps: Floats) -> Floats:
    return steps / np.maximum(np.hypot(*steps.T), 1e-12)[:, None]


def _without(faces: Labels, road_space: Labels) -> Labels:
    tree = shapely.STRtree(road_space)
    taken = [shapely.union_all(road_space[tree.query(face, "intersects")]) for face in faces]
    pieces = shapely.get_parts(shapely.difference(faces, taken))
    return pieces[~shapely.is_empty(pieces)]
