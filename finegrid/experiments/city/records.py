"""What surveyors, map makers, satellites and phone networks record of the city. All of it errs."""

from collections.abc import Iterable, Iterator

import geopandas as gpd
import numpy as np
import pandas as pd
from affine import Affine
from rasterio.features import rasterize
from scipy.ndimage import gaussian_filter

from finegrid.core.grid import Grid
from finegrid.experiments.city.build import City
from finegrid.experiments.city.buildings import AGE_GROUPS
from finegrid.experiments.city.frame import CELL
from finegrid.experiments.city.land import COVER_CODES
from finegrid.experiments.city.zoning import BUILDING_USES, centres

# Each category's share of the POIs, and the columns of the places that give rise to them.
POI_CATEGORIES = {
    "residential": (0.14, AGE_GROUPS),
    "catering": (0.18, ("dining",)),
    "commercial": (0.28, ("shop",)),
    "leisure": (0.07, ("park", "dining")),
    "education": (0.05, ("school",)),
    "transport": (0.08, ("travel",)),
    "workplace": (0.20, ("office", "factory")),
}
# Positions recorded per person and hour, by hour of the day.
_PHONE_USE = ((0, 3, 6, 9, 12, 17, 21, 24), (0.25, 0.1, 0.25, 0.65, 0.75, 0.75, 0.65, 0.25))
_PHONE_USE_AWAY = 1.35  # relative to people at home
_PHONE_NOISE_SHAPE = 12


def recorded_buildings(city: City) -> gpd.GeoDataFrame:
    """Footprints with `use` and `floors`. Gaps cluster, and small buildings go missing first."""
    rng, flaws, buildings = city.random("buildings"), city.plan.flaws, city.buildings
    count = len(buildings)
    cell = city.frame.cell_of(*centres(buildings.geometry.to_numpy()).T)
    visibility = city.frame.noise(rng, 1000).take(cell) + np.log(buildings.area.to_numpy())
    visibility += rng.gumbel(0, 1.2, count)
    seen = visibility >= np.quantile(visibility, flaws.missing_buildings)

    guess = np.where(rng.random(count) < 0.75, "unknown", rng.choice(BUILDING_USES, count))
    use = np.where(rng.random(count) < flaws.wrong_use, guess, buildings["use"].astype(str))
    floors = np.rint(buildings["floors"] * rng.lognormal(0, flaws.floors_sd, count)).clip(lower=1)
    record = buildings[["geometry"]].assign(use=use, floors=floors.astype(int))
    return record[seen].reset_index(drop=True)


def recorded_pois(city: City) -> pd.DataFrame:
    """`x`, `y` and `category`. The centre and some neighbourhoods are mapped more fully."""
    rng, places = city.random("pois"), city.people.places
    points = places[["x", "y"]].to_numpy()
    effort = np.exp(city.plan.flaws.poi_bias_sd * city.frame.noise(rng, 1500, octaves=2))
    effort = (effort * (0.4 + city.land.intensity)).take(city.frame.cell_of(*points.T))
    tables = []
    for category, (share, sources) in POI_CATEGORIES.items():
        # A place ten times as busy has only five times the listings.
        weight = effort * places[list(sources)].to_numpy().sum(axis=1) ** 0.7
        place = rng.choice(len(places), round(share * city.size.pois), p=weight / weight.sum())
        x, y = (points[place] + rng.normal(0, 12, (len(place), 2))).T
        tables.append(pd.DataFrame({"x": x, "y": y, "category": category}))
    return pd.concat(tables, ignore_index=True)


def true_cover(city: City, pixel: int) -> tuple[np.ndarray, Grid]:
    """Land-cover codes over the frame, in pixels of `pixel` metres (a divisor of 100)."""
    rng, land, blocks = city.random("cover"), city.land, city.blocks
    cover = _refine(land.vegetation, pixel)
    transform = city.frame.transform @ Affine.scale(pixel / CELL)
    town = blocks[blocks["use"].isin([*BUILDING_USES, "park"])]
    # Parks are all green, and suburbs partly.
    green = np.where(town["use"] == "park", 1, 0.4 * (1 - town["intensity"]) ** 2)
    shapes = zip(town.geometry, green, strict=True)
    greenness = rasterize(shapes, cover.shape, fill=-1, transform=transform, dtype="float32")
    in_town = greenness >= 0
    plants = rng.choice([COVER_CODES["grassland"], COVER_CODES["woodland"]], in_town.sum())
    planted = rng.random(len(plants)) < greenness[in_town]
    cover[in_town] = np.where(planted, plants, COVER_CODES["built"])
    x, y = centres(city.buildings.geometry.to_numpy()).T
    column, row = ~transform @ (x, y)
    cover[row.astype(int), column.astype(int)] = COVER_CODES["built"]
    rasterize([(land.water, COVER_CODES["water"])], out=cover, transform=transform)
    return cover, Grid(city.grid.crs, transform, cover.shape)


def recorded_cover(city: City) -> tuple[np.ndarray, Grid]:
    """The land cover with patches put in a wrong class. Water is never mistaken."""
    rng, pixel = city.random("cover errors"), city.size.cover_pixel
    cover, grid = true_cover(city, pixel)
    confusion = city.frame.noise(rng, 250)
    wrong = confusion > np.quantile(confusion, 1 - city.plan.flaws.wrong_cover)
    classes = [COVER_CODES[name] for name in ("built", "bare", "grassland", "cropland", "woodland")]
    guess = np.digitize(city.frame.noise(rng, 400), [-1.6, -1, 0, 1])
    mistaken = np.array(classes, np.uint8)[guess]
    replace = _refine(wrong, pixel) & (cover != COVER_CODES["water"])
    return np.where(replace, _refine(mistaken, pixel), cover), grid


def phone_activity(city: City, hours: Iterable[int]) -> Iterator[np.ndarray]:
    """Positions recorded in each cell, hour by hour.

    The network's share of people varies by neighbourhood, differently by day and by night. People
    use phones more when out, and little at night. Positions are blurred, and counts overdispersed.
    """
    rng, flaws, people = city.random("phones"), city.plan.flaws, city.people
    market = flaws.phone_bias_sd * city.frame.noise(rng, 2000, octaves=3)
    market += 0.4 * (city.land.intensity - 1)
    daytime = 0.4 * flaws.phone_bias_sd * city.frame.noise(rng, 2500)
    for hour in hours:
        users = city.per_cell(people.at_home(hour) + _PHONE_USE_AWAY * people.visitors(hour))
        bias = np.exp(market + daytime * np.cos(2 * np.pi * (hour - 14) / 24))
        rate = np.interp(hour % 24, *_PHONE_USE) * users * bias
        rate = gaussian_filter(rate, flaws.phone_blur / CELL)
        counts, active = np.zeros(rate.shape, np.uint16), rate > 0
        success = _PHONE_NOISE_SHAPE / (_PHONE_NOISE_SHAPE + rate[active])
        drawn = city.random(f"phones {hour}").negative_binomial(_PHONE_NOISE_SHAPE, success)
        counts[active] = np.minimum(drawn, np.iinfo(np.uint16).max)
        yield counts


def _refine(cells: np.ndarray, pixel: int) -> np.ndarray:
    return cells.repeat(CELL // pixel, axis=0).repeat(CELL // pixel, axis=1)
