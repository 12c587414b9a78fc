"""What each block is used for, and which unit and district it belongs to."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from finegrid.core.arrays import Floats, Ints
from finegrid.experiments.city.land import Land
from finegrid.experiments.city.plans import Size
from finegrid.experiments.city.streets import SPAN, StreetGrid

BUILDING_USES = ("residential", "commercial", "office", "industrial", "education")
BLOCK_USES = (*BUILDING_USES, "park", "rural", "water")
_UNITS_IN_TOWN = 0.78


def inside_city(land: Land, lattice: StreetGrid, boxes: Ints, area: float) -> Ints:
    """The least remote boxes that add up to `area` km2."""
    polygons = lattice.polygons(boxes)
    remoteness = land.remoteness.take(land.frame.cell_of(*centres(polygons).T))
    order = np.argsort(remoteness, kind="stable")
    return boxes[np.sort(order[np.cumsum(shapely.area(polygons[order])) <= area * 1e6])]


def zone_blocks(
    rng: np.random.Generator, land: Land, lattice: StreetGrid, boxes: Ints
) -> gpd.GeoDataFrame:
    """Give each block the use that bids most for it. The runner-up gets part of some blocks."""
    polygons = lattice.polygons(boxes)
    cell = land.frame.cell_of(*centres(polygons).T)
    intensity = land.intensity.take(cell)
    waterfront = np.exp(-land.shore_distance.take(cell) / 400)
    main_road = (boxes % SPAN == 0).any(axis=1)

    def quarter(spacing: float) -> Floats:
        return land.frame.noise(rng, spacing).take(cell)

    bids = np.column_stack(
        [
            np.full(len(boxes), 1.5),
            -1.2 + 1.9 * intensity**2 + 0.9 * main_road + 0.4 * quarter(600),
            -1.3 + 3.1 * intensity**5 + 0.7 * quarter(900),
            -0.3 - 1.8 * intensity + waterfront + 1.3 * quarter(1100),
            np.full(len(boxes), -0.3),
            -0.4 + 1.3 * waterfront + 0.7 * quarter(500),
        ]
    )
    bids += rng.gumbel(0, 0.6, bids.shape)
    use = bids.argmax(axis=1)
    bids[np.arange(len(boxes)), use] = -np.inf
    second_use = bids[:, : len(BUILDING_USES)].argmax(axis=1)
    use[intensity == 0] = BLOCK_USES.index("rural")
    bank = np.flatnonzero(shapely.intersects(land.water, polygons))
    flooded = shapely.area(shapely.intersection(land.water, polygons[bank]))
    use[bank[flooded > shapely.area(polygons[bank]) / 2]] = BLOCK_USES.index("water")
    mixed = (use < len(BUILDING_USES)) & (rng.random(len(boxes)) < 0.15 + 0.4 * intensity)
    columns = {
        "block_id": np.arange(1, len(boxes) + 1),
        "use": pd.Categorical.from_codes(use, BLOCK_USES),
        "second_use": pd.Categorical.from_codes(np.where(mixed, second_use, use), BLOCK_USES),
        "second_share": np.where(mixed, rng.uniform(0.1, 0.45, len(boxes)), 0),
        "intensity": intensity,
        "main_road": main_road,
    }
    return gpd.GeoDataFrame(columns, geometry=polygons, crs=land.frame.crs)


def draw_units(
    rng: np.random.Generator, lattice: StreetGrid, boxes: Ints, blocks: gpd.GeoDataFrame, size: Size
) -> tuple[gpd.GeoDataFrame, Ints]:
    """Merge blocks into units, small in town and large outside: the units, and each block's."""
    intensity, area = blocks["intensity"].to_numpy(), blocks.area.to_numpy()
    town = area * (intensity > 0) * (0.25 + intensity) ** 1.5
    # Water weighs next to nothing, so that it is shared among the units on its shores.
    country = area * (intensity == 0) * np.where(blocks["use"] == "water", 1e-6, 1)
    weight = _UNITS_IN_TOWN * town / town.sum() + (1 - _UNITS_IN_TOWN) * country / country.sum()
    unit, seats = cluster(rng, centres(blocks.geometry.to_numpy()), weight, size.units)
    pieces = shapely.box(*boxes.T)
    merged = [shapely.union_all(pieces[unit == index]) for index in range(size.units)]
    # A vertex at every lattice point makes neighbours share their borders exactly once bent.
    outlines = shapely.transform(
        shapely.segmentize(merged, 1), lambda points: lattice.to_ground(np.rint(points))
    )
    return name_units(rng, outlines, seats, size.districts, blocks.crs), unit


def name_units(
    rng: np.random.Generator, outlines: np.ndarray, seats: Floats, districts: int, crs: str
) -> gpd.GeoDataFrame:
    """Give units their ids, and group them into districts."""
    district, _ = cluster(rng, seats, np.ones(len(seats)), districts)
    digits = len(str(len(seats)))
    columns = {
        "unit_id": [f"U{index + 1:0{digits}}" for index in range(len(seats))],
        "district_id": [f"D{index + 1:0{len(str(districts))}}" for index in district],
    }
    return gpd.GeoDataFrame(columns, geometry=outlines, crs=crs)


def cluster(
    rng: np.random.Generator, points: Floats, weight: Floats, count: int
) -> tuple[Ints, Floats]:
    """Weighted k-means whose seats are distinct points, so that no group is empty."""
    seats = points[rng.choice(len(points), count, replace=False, p=weight / weight.sum())]
    for _ in range(4):
        group = KDTree(seats).query(points)[1]
        sums = np.column_stack([np.bincount(group, weight * axis) for axis in points.T])
        means = sums / np.bincount(group, weight)[:, None]
        order = np.lexsort((np.hypot(*(points - means[group]).T), group))
        seats = points[order[np.searchsorted(group[order], np.arange(count))]]
    return KDTree(seats).query(points)[1], seats


def centres(geometries: np.ndarray) -> Floats:
    return shapely.get_coordinates(shapely.centroid(geometries))
