"""Water, terrain, and where on them a town grows."""

from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.features import rasterize
from scipy.ndimage import distance_transform_edt

from finegrid.core.arrays import Floats
from finegrid.experiments.city.frame import CELL, CityFrame
from finegrid.experiments.city.plans import CityPlan, Size

COVER_CODES = {
    "cropland": 10,
    "woodland": 20,
    "grassland": 30,
    "water": 60,
    "built": 80,
    "bare": 90,
}
_SHARE_OF_FRAME = 0.6  # the units' share, which leaves room for a ragged outline and the sea
# Km2 of land for each, radius in metres, and intensity in the middle.
_SETTLEMENTS = ((9, 240, 0.15), (800, 1500, 0.6))


@dataclass(frozen=True)
class Land:
    """The site. Arrays lie on `frame`."""

    frame: CityFrame
    water: shapely.Geometry
    shore_distance: Floats  # metres
    altitude: Floats  # metres
    slope: Floats  # rise over run
    intensity: Floats  # 0 in the country, rising to 1 in the very centre
    remoteness: Floats  # the city's limit is a contour of this
    vegetation: np.ndarray  # cover code wherever nothing is built


def make_land(rng: np.random.Generator, size: Size, plan: CityPlan) -> Land:
    frame = CityFrame(round(np.sqrt(size.area / _SHARE_OF_FRAME) * 1000 / CELL))
    water = _water(rng, frame, plan.water)
    shapely.prepare(water)
    wet = rasterize([water], frame.shape, transform=frame.transform, dtype="uint8") > 0
    shore = distance_transform_edt(~wet, sampling=CELL)

    hills = np.logaddexp(0, 1.5 * frame.noise(rng, 4500, octaves=4)) / 3
    upland = -np.expm1(-((shore / (0.3 * frame.side)) ** 1.5))
    altitude = 6 * np.log1p(shore / 300) + plan.relief * upland * (0.2 + hills)
    slope = np.hypot(*np.gradient(altitude, CELL))

    x, y = frame.centres()
    middle = frame.point(0.5, 0.5)
    remoteness = np.hypot(x - middle[0], y - middle[1]) / frame.side
    remoteness += 0.03 * frame.noise(rng, frame.side / 4, octaves=2)
    if plan.water == "sea":
        remoteness[wet] = np.inf

    town = _town(rng, frame, plan, size.town_area * plan.sprawl, shore, slope)
    intensity = np.where(wet, 0, np.maximum(town, _settlements(rng, frame, slope)))
    vegetation = _vegetation(rng, frame, slope)
    return Land(frame, water, shore, altitude, slope, intensity, remoteness, vegetation)


def _water(rng: np.random.Generator, frame: CityFrame, kind: str) -> shapely.Geometry:
    along = np.linspace(0, 1, 400)
    waves = np.array([1, 2, 3, 5, 8, 13])[:, None]
    phases = rng.uniform(0, 2 * np.pi, waves.shape)
    wiggle = (np.sin(2 * np.pi * waves * along + phases) / waves).sum(axis=0)
    if kind == "river":
        course = frame.point(1.1 * along - 0.05, 0.25 + 0.4 * along + 0.035 * wiggle)
        return shapely.linestrings(*course).buffer(110)
    if kind == "lake":
        radius, angle = 0.075 + 0.014 * wiggle, 2 * np.pi * along
        bank = frame.point(0.49 + radius * np.cos(angle), 0.52 + radius * np.sin(angle))
        return shapely.Polygon(np.column_stack(bank)[:-1])
    east, north = 1.1 * along - 0.05, 0.14 + 0.12 * along + 0.025 * wiggle
    coast = frame.point(np.r_[east, 1.05, -0.05], np.r_[north, -0.05, -0.05])
    return shapely.Polygon(np.column_stack(coast))


def _town(
    rng: np.random.Generator,
    frame: CityFrame,
    plan: CityPlan,
    area: float,
    shore: Floats,
    slope: Floats,
) -> Floats:
    """Build on the `area` km2 that appeal most, and the more densely the more they appeal."""
    radius = 1000 * np.sqrt(area / np.pi)
    x, y = frame.centres()
    distance = np.full(frame.shape, np.inf)
    for east, north, rank in plan.centres:
        centre = frame.point(east, north)
        distance = np.minimum(distance, np.hypot(x - centre[0], y - centre[1]) + rank * radius)
    appeal = 0.15 * frame.noise(rng, radius / 3, octaves=3) - 2 * slope
    appeal -= (distance + plan.shore_pull * shore) / radius
    appeal[shore == 0] = -np.inf
    chosen = np.argsort(-appeal, axis=None)[: round(area * 1e6 / CELL**2)]
    intensity = np.zeros(frame.shape)
    intensity.flat[chosen] = np.linspace(1, 0.01, len(chosen))
    return intensity


def _settlements(rng: np.random.Generator, frame: CityFrame, slope: Floats) -> Floats:
    """Villages and market towns, which prefer flat ground."""
    flatness = np.exp(-12 * slope).ravel()
    intensity = np.zeros(frame.shape)
    for land_each, radius, peak in _SETTLEMENTS:
        count = int(frame.side**2 / 1e6 / land_each)
        if count:
            open_land = np.ones(frame.shape, bool)
            open_land.flat[rng.choice(flatness.size, count, p=flatness / flatness.sum())] = False
            distance = distance_transform_edt(open_land, sampling=CELL)
            reach = radius * np.exp(0.35 * frame.noise(rng, 1500))
            intensity = np.maximum(intensity, peak * (1 - distance / reach))
    return intensity


def _vegetation(rng: np.random.Generator, frame: CityFrame, slope: Floats) -> np.ndarray:
    wildness = 18 * slope + 0.6 * frame.noise(rng, 1200, octaves=3)
    dryness = frame.noise(rng, 700, octaves=2)
    return np.select(
        [dryness > 1.9, wildness > 1.0, dryness > 0.7],
        [COVER_CODES["bare"], COVER_CODES["woodland"], COVER_CODES["grassland"]],
        COVER_CODES["cropland"],
    ).astype(np.uint8)
