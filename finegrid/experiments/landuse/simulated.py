"""The inputs of a land-use study, as they might be recorded of the simulated city."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio.features import rasterize
from scipy.ndimage import gaussian_filter, minimum_filter

from finegrid.core.arrays import Floats, Ints
from finegrid.core.grid import Grid
from finegrid.experiments.city import City, records
from finegrid.experiments.city.studies import Tables, write_study
from finegrid.experiments.city.zoning import BLOCK_USES
from finegrid.io.writers import write_geopackage, write_geotiff

PIXEL, RADIUS, POSTS, SAMPLES, ZONE = 4, 2500, 60_000, 15, "Europe/Vienna"
# Blue, green, red and near-infrared reflectance, in ten-thousandths.
SPECTRA = {
    "impervious": (1100, 1200, 1300, 1700),
    "vegetation": (450, 750, 550, 3200),
    "water": (600, 550, 400, 250),
    "bare": (1000, 1300, 1700, 2300),
}
# The typical share of a block's open ground that is planted, by its use.
PLANTED = dict(zip(BLOCK_USES, (0.5, 0.2, 0.3, 0.2, 0.5, 0.85, 0.85, 0.7), strict=True))
STUDY: Tables = {
    "roads": {"path": "inputs/roads.gpkg"},
    "boundary": {"path": "inputs/boundary.gpkg"},
    "labels": {
        "path": "inputs/survey.gpkg",
        "category": "use",
        "min_cover": 0.02,
        "classes": {
            "open_space": ["park", "rural", "water"],
            "institutional": ["education"],
            "residential": ["residential"],
            "business": ["commercial", "office", "industrial"],
        },
    },
    "image": {"path": "inputs/image.tif", "band": "nir"},
    "cover_samples": {"path": "inputs/cover_samples.gpkg", "category": "cover"},
    "pois": {
        "path": "inputs/pois.gpkg",
        "category": "category",
        "classes": {
            "open_space": ["leisure"],
            "institutional": ["education"],
            "residential": ["residential"],
            "business": ["catering", "commercial", "workplace"],
        },
    },
    "posts": {"path": "inputs/posts.parquet", "time": "time", "timezone": ZONE},
    "extras": {"groups": []},
}


def write_land_use_study(city: City, out: Path) -> Path:
    """Write the inputs for the blocks within RADIUS metres of the centre, and their study."""
    folder, crs = out / "inputs", city.frame.crs
    folder.mkdir(parents=True)
    centre = city.blocks.geometry.iloc[city.blocks["intensity"].argmax()].centroid
    blocks = city.blocks[city.blocks.centroid.distance(centre) < RADIUS]
    buildings = city.buildings[city.buildings["block"].isin(blocks.index)]
    boundary = gpd.GeoSeries([blocks.union_all(grid_size=0.01)], crs=crs)
    write_geopackage(folder / "boundary.gpkg", gpd.GeoDataFrame(geometry=boundary))
    surroundings = boundary.buffer(100)[0]
    write_geopackage(folder / "roads.gpkg", city.roads[city.roads.intersects(surroundings)])
    unbuilt = blocks[blocks["use"].isin(STUDY["labels"]["classes"]["open_space"])]
    survey = [part[["use", "geometry"]].astype({"use": str}) for part in (unbuilt, buildings)]
    write_geopackage(folder / "survey.gpkg", pd.concat(survey, ignore_index=True))

    grid = Grid.covering(boundary.buffer(20), PIXEL)
    cover, shine = ground(city, blocks, buildings, grid)
    bands = photograph(city, cover, shine)
    colours = ["blue", "green", "red", "nir"]
    write_geotiff(folder / "image.tif", grid, colours, bands.__getitem__, "uint16")
    write_geopackage(folder / "cover_samples.gpkg", _cover_samples(city, cover, grid))
    pois = records.recorded_pois(city)
    pois = gpd.GeoDataFrame(pois["category"], geometry=shapely.points(pois[["x", "y"]]), crs=crs)
    write_geopackage(folder / "pois.gpkg", pois[pois.intersects(surroundings)])
    _posts(city, surroundings).to_parquet(folder / "posts.parquet")
    return write_study(out / "study.toml", "Simulated city, land use", STUDY, {})


def ground(
    city: City, blocks: gpd.GeoDataFrame, buildings: gpd.GeoDataFrame, grid: Grid
) -> tuple[Ints, Floats]:
    """Each pixel's position in SPECTRA, and how bright it is for its kind."""
    rng = city.random("ground")

    def painted(shapes: gpd.GeoSeries, values: Floats, fill: float) -> Floats:
        pairs = zip(shapes, values, strict=True)
        return rasterize(pairs, grid.shape, fill=fill, transform=grid.transform, dtype="float32")

    def patchy(pixels: float) -> Floats:
        """Even between 0 and 1, and smooth over some pixels."""
        field = gaussian_filter(rng.standard_normal(grid.shape, np.float32), pixels)
        return 0.5 + 0.5 * np.tanh(0.85 * field / field.std())

    planted = blocks["use"].astype(str).map(PLANTED) - 0.2 * blocks["intensity"]
    planted += rng.normal(0, 0.12, len(blocks))
    cover = np.where(patchy(2.5) < painted(blocks.geometry, planted, 0.5), 1, 0)
    cover[(cover == 0) & (patchy(6) < 0.1)] = 3
    roofs = painted(buildings.geometry, rng.lognormal(0.1, 0.3, len(buildings)), 0)
    streets = painted(city.roads.buffer(5), np.ones(len(city.roads)), 0)
    cover[(roofs > 0) | (streets > 0)] = 0
    cover[painted(gpd.GeoSeries([city.land.water]), np.ones(1), 0) > 0] = 2
    return cover, np.where(roofs > 0, roofs, 0.8 + 0.4 * patchy(12))


def photograph(city: City, cover: Ints, shine: Floats) -> list[Floats]:
    rng = city.random("image")
    spectra = np.array(list(SPECTRA.values()), np.float32).T
    blurred = (gaussian_filter(band[cover] * shine, 0.6) for band in spectra)
    return [(band + rng.normal(0, 70, band.shape)).clip(1, 10_000) for band in blurred]


def _cover_samples(city: City, cover: Ints, grid: Grid) -> gpd.GeoDataFrame:
    """A few squares of five pixels a side that hold one kind of cover."""
    rng, squares = city.random("cover samples"), []
    for number, name in enumerate(SPECTRA):
        inner = np.flatnonzero(minimum_filter(cover == number, 5))
        centres = shapely.points(*grid.centres(rng.permutation(inner)[:SAMPLES]))
        squares += [(name, point.buffer(2.5 * PIXEL, cap_style="square")) for point in centres]
    return gpd.GeoDataFrame(squares, columns=["cover", "geometry"], crs=grid.crs)


def _posts(city: City, area: shapely.Geometry) -> gpd.GeoDataFrame:
    """A week of posts, stamped in UTC. People post more when out, and hardly at night."""
    rng, people = city.random("posts"), city.people
    xy = people.places[["x", "y"]].to_numpy()
    inside = np.flatnonzero(shapely.contains_xy(area, *xy.T))
    hours = range(7 * 24)
    awake = np.interp(np.mod(hours, 24), (0, 4, 9, 21, 24), (0.4, 0.05, 1, 1, 0.4))
    users = np.array([np.add(people.at_home(h), 2 * people.visitors(h))[inside] for h in hours])
    rate = awake[:, None] * users * rng.lognormal(0, 1, len(inside))
    hour, place = np.divmod(rng.choice(rate.size, POSTS, p=rate.ravel() / rate.sum()), len(inside))
    since_monday = pd.to_timedelta(hour * 3600 + rng.integers(3600, size=POSTS), "s")
    times = (pd.Timestamp("2024-06-03", tz=ZONE) + since_monday).tz_convert("UTC")
    points = shapely.points(xy[inside[place]] + rng.normal(0, 40, (POSTS, 2)))
    return gpd.GeoDataFrame({"time": times}, geometry=points, crs=city.frame.crs)
