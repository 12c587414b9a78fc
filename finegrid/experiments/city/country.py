"""A simulated country, too large to hold: its buildings and people exist one tile at a time."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely
from rasterio.windows import Window
from scipy.interpolate import RectBivariateSpline
from scipy.ndimage import gaussian_filter
from scipy.special import expit, logit

from finegrid.core.arrays import Floats
from finegrid.experiments.city.build import random_stream
from finegrid.experiments.city.frame import CELL, CityFrame, Noise
from finegrid.experiments.city.plans import CityPlan
from finegrid.experiments.city.zoning import name_units

_CELLS, _UNITS = 100e6, 10_000  # at scale 1
_UNITS_PER_DISTRICT = 25
_KM2_PER_TOWN = 130
_COARSE = 500  # metres between the points at which towns are drawn
_HALO = 12  # cells: as far as light spreads
_SPACINGS = {
    "ranges": 60_000,
    "hills": 5_000,
    "lakes": 9_000,
    "woods": 2_500,
    "streets": 700,
    "work": 900,
    "roominess": 4_000,
    "vacancy": 7_000,
    "mapping": 12_000,
}


@dataclass(frozen=True)
class Country:
    """What tiles share: the frame, the units, the towns and every smooth field."""

    plan: CityPlan
    seed: int
    frame: CityFrame
    units: gpd.GeoDataFrame
    seats: Floats  # each unit is the land nearest to its seat
    border: shapely.Polygon
    towns: RectBivariateSpline
    fields: dict[str, Noise]


def found_country(seed: int, plan: CityPlan, scale: float) -> Country:
    rng = random_stream(seed, f"country {plan.name}")
    frame, border = _territory(rng, _CELLS * scale)
    steps = np.arange(0, frame.side + _COARSE, _COARSE, dtype=float)
    towns = _towns(rng, steps, plan)
    x, y = np.meshgrid(frame.west + steps, frame.south + frame.side - steps)
    weight = (shapely.contains_xy(border.buffer(-_COARSE), x, y) * (0.03 + towns)).ravel()
    count = max(round(_UNITS * scale), 4)
    chosen = rng.choice(weight.size, count, replace=False, p=weight / weight.sum())
    seats = np.column_stack([x.take(chosen), y.take(chosen)])
    seats += rng.uniform(-0.4, 0.4, seats.shape) * _COARSE
    regions = shapely.voronoi_polygons(shapely.multipoints(seats), extend_to=border, ordered=True)
    outlines = shapely.get_parts(regions)
    shapely.prepare(border)
    crossing = ~shapely.contains(border, outlines)
    outlines[crossing] = shapely.intersection(outlines[crossing], border)
    districts = max(count // _UNITS_PER_DISTRICT, 2)
    units = name_units(rng, outlines, seats, districts, frame.crs)
    fields = {name: Noise(rng, frame.side, spacing) for name, spacing in _SPACINGS.items()}
    surface = RectBivariateSpline(steps, steps, towns, kx=1, ky=1)
    return Country(plan, seed, frame, units, seats, border, surface, fields)


def _territory(rng: np.random.Generator, cells: float) -> tuple[CityFrame, shapely.Polygon]:
    """A ragged border around this many cells, and a frame that holds it."""
    angle = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    waves = np.array([3, 5, 8, 13, 21, 34])[:, None]
    wiggle = (np.sin(waves * angle + rng.uniform(0, 2 * np.pi, waves.shape)) / waves).sum(axis=0)
    direction = np.column_stack([np.cos(angle), np.sin(angle)])
    ring = direction * ((1 + 0.1 * wiggle) / (direction**4).sum(axis=1) ** 0.25)[:, None]
    ring *= CELL * np.sqrt(cells / shapely.Polygon(ring).area)
    half = int(np.abs(ring).max() // CELL) + 2
    # The centre of the equal-area projection, where it is true to scale.
    east, north = 4_321_000, 3_210_000
    frame = CityFrame(2 * half, east - half * CELL, north - half * CELL, "EPSG:3035")
    return frame, shapely.Polygon(ring + np.array([east, north]))


def _towns(rng: np.random.Generator, steps: Floats, plan: CityPlan) -> Floats:
    """Intensity of building on a coarse lattice. Town sizes follow the rank-size rule."""
    side = steps[-1]
    count = max(round(side**2 / 1e6 / _KM2_PER_TOWN), 3)
    rank = np.arange(count) + len(plan.centres)
    radius = np.minimum(550 * np.sqrt(plan.sprawl * count / rank), 16_000)
    peak = np.minimum(0.3 * (radius / 900) ** 0.4, 1)
    intensity = np.zeros((len(steps),) * 2)
    for centre, reach, height in zip(rng.uniform(0, side, (count, 2)), radius, peak, strict=True):
        rows, columns = (
            slice(*np.searchsorted(steps, [c - 2 * reach, c + 2 * reach])) for c in centre
        )
        distance = np.hypot(steps[rows, None] - centre[0], steps[None, columns] - centre[1])
        town = height * np.exp(-((distance / reach) ** 2))
        intensity[rows, columns] = np.maximum(intensity[rows, columns], town)
    return intensity


def make_tile(country: Country, window: Window) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The recorded layers of a tile, and its residents."""
    rng = random_stream(country.seed, f"tile {window.row_off} {window.col_off}")
    habits, flaws = country.plan.habits, country.plan.flaws
    rows = (np.arange(-_HALO, window.height + _HALO) + window.row_off + 0.5) * CELL
    columns = (np.arange(-_HALO, window.width + _HALO) + window.col_off + 0.5) * CELL
    inner = (slice(_HALO, -_HALO),) * 2
    field = {name: noise(rows, columns) for name, noise in country.fields.items()}

    upland = expit(1.5 * field["ranges"] - 1)
    altitude = 20 + 2 * country.plan.relief * upland * (3 + field["hills"]).clip(0)
    slope = np.hypot(*np.gradient(altitude, CELL))
    water = np.clip(60 * (field["lakes"] - 2), 0, 1)
    intensity = country.towns(rows, columns) * np.exp(0.3 * field["streets"] - 3 * slope)
    hamlets = 0.2 * np.clip(field["streets"] - 2, 0, 1) * (1 - upland)
    intensity = np.minimum(np.maximum(intensity, hamlets), 1) * (1 - water)
    glow = gaussian_filter(intensity, _HALO / 4)[inner]
    altitude, slope, water, intensity = (a[inner] for a in (altitude, slope, water, intensity))
    field = {name: values[inner] for name, values in field.items()}

    # Plots are the few cells with buildings, so all that follows is small.
    buildings = rng.poisson(
        9 * intensity**2 / (0.004 + intensity**2) * (intensity + 0.4) + 0.006 * (1 - water)
    )
    plot = buildings > 0
    count, density = buildings[plot], intensity[plot]
    footprint = rng.gamma(3 * count, (120 + 220 * density) / 3).clip(max=0.7 * CELL**2)
    floors = 1 + rng.poisson(0.3 + habits.peak_floors * density**2)
    homes = rng.binomial(count, expit(1.6 - 1.6 * density - 1.5 * field["work"][plot]))
    living_area = footprint * floors * homes / count
    roominess = (1 + 1.5 / floors) * np.exp(habits.neighbourhood_sd * field["roominess"][plot])
    dwellings = np.maximum(np.rint(living_area / (habits.dwelling_area * roominess)), homes)
    vacancy = expit(logit(habits.vacancy) + 2.5 * habits.neighbourhood_sd * field["vacancy"][plot])
    households = rng.binomial(dwellings.astype(np.int64), 1 - vacancy)
    residents = households + rng.poisson(households * (habits.household_size - 1))

    mapped = expit(-logit(flaws.missing_buildings) + field["mapping"][plot])
    seen = footprint * rng.binomial(count, mapped) / count
    effort = np.exp(flaws.poi_bias_sd * field["mapping"][plot])
    pois = rng.poisson(effort * (footprint * floors - 0.9 * living_area) / 1500)

    def on_plots(values: np.ndarray) -> Floats:
        layer = np.zeros(plot.shape)
        layer[plot] = values
        return layer

    sealed = (2.5 * footprint / CELL**2 + rng.normal(0, flaws.wrong_cover, len(count))).clip(0, 1)
    built = on_plots(sealed) * (1 - water)
    wild = np.clip(0.2 + 0.8 * field["woods"] + 4 * slope, 0, 1)
    lanes = np.abs(field["woods"]) < 0.04
    layers = {
        "altitude": altitude.round(),
        "slope": np.degrees(np.arctan(slope)).round(1),
        "water": water.round(2),
        "built": built.round(2),
        "woodland": (wild * (1 - built - water)).round(2),
        "roads": (on_plots(rng.gamma(4, 15 + 40 * density)) + 90 * lanes * (1 - water)).round(),
        "footprint": on_plots(seen).round(),
        "floor_area": on_plots(
            seen * floors * rng.lognormal(0, flaws.floors_sd, len(count))
        ).round(),
        "pois": on_plots(pois),
        "lights": np.minimum(90 * glow * np.exp(0.2 * field["work"]), 63).round(1),
    }
    return layers, on_plots(residents)
