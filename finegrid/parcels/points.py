"""What points say of parcels: the density and pattern of POIs, and posts by time of week."""

import logging
from collections.abc import Iterator, Mapping, Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.runtime.errors import InputError
from finegrid.spatial.density import quartic_density
from finegrid.spatial.tiles import Tile, moments_per_parcel

log = logging.getLogger(__name__)

PATTERNS = ("few", "dispersed", "random", "clustered")
FEWEST_POINTS = 5  # for a pattern to be told from chance
CELLS_PER_RADIUS = 10
WEEKEND = (5, 6)  # Monday is 0.


def poi_attributes(
    parcels: gpd.GeoSeries, pois: Mapping[str, gpd.GeoSeries], *, radius: float = 100
) -> pd.DataFrame:
    """For each class of POI, the mean and SD of its density and the number of its pattern.

    The parcels are in a metric CRS.
    """
    points = {name: _coordinates(some, parcels) for name, some in pois.items()}
    means, sds = _densities(parcels, points, radius, "POIs")
    columns: dict[str, Floats] = {}
    for name, xy in points.items():
        found = {"MN": means[name], "SD": sds[name], "NN": patterns(parcels, xy)}
        columns |= {f"POI_{measure}_{name}": values for measure, values in found.items()}
    return pd.DataFrame(columns, parcels.index)


def post_attributes(
    parcels: gpd.GeoSeries,
    posts: gpd.GeoSeries,
    *,
    radius: float = 100,
    weekend: Sequence[int] = WEEKEND,
) -> pd.DataFrame:
    """The mean density of posts in 16 bins. `posts` is indexed by local time."""
    if not isinstance(posts.index, pd.DatetimeIndex):
        raise InputError("Posts need a date and a time of day, such as 2024-01-31 06:30.")
    names = [f"{day}_{h:02}_{h + 3:02}" for day in ("weekday", "weekend") for h in range(0, 24, 3)]
    bins = 8 * np.isin(posts.index.day_of_week, weekend) + posts.index.hour // 3
    if (empty := len(names) - len(np.unique(bins))) > 0:
        log.warning("%d of the 16 three-hour bins hold no post. Check the times.", empty)
    xy = _coordinates(posts, parcels)
    points = {f"posts_{name}": xy[bins == number] for number, name in enumerate(names)}
    return _densities(parcels, points, radius, "posts")[0]


def patterns(parcels: gpd.GeoSeries, xy: Floats) -> Floats:
    """The position in PATTERNS of each parcel's points, by Clark and Evans's test at 5%.

    Donnelly's terms in the perimeter keep the few points of a small parcel from seeming dispersed.
    """
    shapes, found = parcels.to_numpy(), np.zeros(len(parcels))
    parcel, point = shapely.STRtree(shapely.points(xy)).query(shapes, "intersects")
    for index, rows in pd.Series(point).groupby(parcel).indices.items():
        inside, n = xy[point[rows]], len(rows)
        if n >= FEWEST_POINTS:
            area, perimeter = shapes[index].area, shapes[index].length
            observed = KDTree(inside).query(inside, [2])[0].mean()
            expected = 0.5 * (area / n) ** 0.5 + (0.0514 + 0.041 / n**0.5) * perimeter / n
            variance = 0.0703 * area / n**2 + 0.037 * perimeter * (area / n**5) ** 0.5
            z = (observed - expected) / variance**0.5
            found[index] = 1 if z > 1.96 else 3 if z < -1.96 else 2
    return found


def _coordinates(points: gpd.GeoSeries, parcels: gpd.GeoSeries) -> Floats:
    moved = points.to_crs(parcels.crs)
    return np.column_stack([moved.x, moved.y])


def _densities(
    parcels: gpd.GeoSeries, points: Mapping[str, Floats], radius: float, what: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The mean and the SD over each parcel of each set's points per km2."""
    grid = Grid.covering(parcels, radius / CELLS_PER_RADIUS, crs=parcels.crs)
    eastwards = [xy[np.argsort(xy[:, 0], kind="stable")].T.copy() for xy in points.values()]

    def densities(tile: Tile) -> Iterator[Floats]:
        west, _, east, _ = tile.window.bounds
        for x, y in eastwards:
            near = slice(*np.searchsorted(x, [west - radius, east + radius]))
            yield quartic_density(x[near], y[near], grid, radius, window=tile.window)

    mean, sd = moments_per_parcel(parcels, grid, densities, list(points))
    if not mean.to_numpy().any():
        raise InputError(
            f"None of the {what} lies within {radius:g} m of a parcel. Check `crs`, and that "
            "longitude and latitude are not swapped."
        )
    return mean, sd
