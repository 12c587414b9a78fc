"""Seven years of the simulated city, in which one side of town grows and the other empties."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from pyproj import CRS
from scipy.ndimage import gaussian_filter

from finegrid.core.arrays import Bools, Floats, sum_by
from finegrid.core.grid import Grid
from finegrid.covariates.shapes import Points
from finegrid.experiments.city import City
from finegrid.experiments.city.studies import UNITS, Tables, covariate, write_study
from finegrid.experiments.landuse.simulated import ground, photograph
from finegrid.io.writers import write_geopackage, write_geotiff

# Domestic kWh per head. The first and last are the paper's, and the rest lie evenly between.
RATES = dict(zip(range(2013, 2020), np.linspace(515, 732.1, 7).round(1).tolist(), strict=True))
YEARS = np.array(list(RATES))
PHOTOGRAPHED, PIXEL, LISTINGS = (2013, 2016, 2019), 10, 1500
# The share of buildings that go up after the first year, and of residents who leave by the last.
NEW_IN_BOOM, NEW_ELSEWHERE, LEAVING = 0.7, 0.05, 0.55
# Metres from the centre to the middle of each district, east and west.
DISTRICT = 1700

_RADIANCE = "inputs/radiance.tif"
_LIGHTS = covariate("nightlights", _RADIANCE, cloudfree="inputs/cloudfree.tif", ceiling=150)
_PRICES = covariate("points", "inputs/prices.gpkg", value="price", statistic="max", time="year")
_COVARIATES: Tables = {
    "lights": _LIGHTS,
    "prices": _PRICES,
    "population": covariate("raster", "inputs/population.tif", nature="amount"),
}
_IMAGES = {year: f"inputs/image_{year}.tif" for year in PHOTOGRAPHED}
_IMAGERY = {"kind": "imagery", "years": _IMAGES, "proxy": _LIGHTS, "size": 64, "epochs": 5}
_TABLES: Tables = {
    "units": UNITS,
    "counts": {"path": "residents.csv", "time": "year", "count": "population"},
    "rates": {str(year): rate for year, rate in RATES.items()},
    "grid": {"like": _RADIANCE},
    "compare": {"folds": 5},
}


def write_electricity_study(city: City, out: Path, *, images: bool = True) -> Path:
    """Write the inputs, an outside product and the truth, and return the path of the study."""
    for folder in ("inputs", "truth"):
        (out / folder).mkdir(parents=True)
    districts, standing, residents = _history(city)
    write_geopackage(out / "truth/districts.gpkg", gpd.GeoDataFrame(geometry=districts))
    blocks = np.column_stack([city.per_block(year) for year in residents])
    kwh = pd.DataFrame(blocks * list(RATES.values()), columns=[f"kwh_{year}" for year in RATES])
    city.blocks[["block_id", "geometry"]].join(kwh).to_parquet(out / "truth/blocks.parquet")
    write_geopackage(out / "units.gpkg", city.units[["unit_id", "district_id", "geometry"]])
    counts = sum_by(city.blocks["unit"].to_numpy(), blocks, len(city.units)).astype(int)
    table = pd.DataFrame(counts, pd.Index(city.units["unit_id"]), pd.Index(YEARS, name="year"))
    table.stack().rename("population").to_csv(out / "residents.csv")

    glow = _glow(city, standing)
    _write_lights(city, glow, out / "inputs")
    _write_product(city, glow[0], residents[0].sum() * RATES[YEARS[0]], out / "inputs/product.tif")
    population = _gridded_population(city, standing, residents.sum(axis=1))
    labels, frame = [str(year) for year in RATES], city.frame.grid
    write_geotiff(out / "inputs/population.tif", frame, labels, population.__getitem__)
    write_geopackage(out / "inputs/prices.gpkg", _prices(city, standing))
    for year, file in _IMAGES.items() if images else ():
        _write_image(city, standing[year - YEARS[0]], out / file)
    covariates = _COVARIATES | ({"imagery": _IMAGERY} if images else {})
    name = "Simulated city, domestic electricity"
    return write_study(out / "study.toml", name, _TABLES, covariates)


def _history(city: City) -> tuple[gpd.GeoSeries, Bools, Floats]:
    """The two districts, and as (years, buildings) what stands and how many live in it."""
    rng, places = city.random("history"), city.buildings.centroid
    x, y = np.average(places.get_coordinates(), axis=0, weights=city.buildings["population"])
    discs = shapely.buffer(shapely.points([x + DISTRICT, x - DISTRICT], [y, y]), 0.8 * DISTRICT)
    districts = gpd.GeoSeries(discs, pd.Index(["boom", "decline"], name="name"), crs=places.crs)
    booming, declining = (places.within(disc).to_numpy() for disc in discs)
    new = rng.random(len(places)) < np.where(booming, NEW_IN_BOOM, NEW_ELSEWHERE)
    standing = YEARS[:, None] >= np.where(new, rng.choice(YEARS[1:], len(places)), 0)
    staying = 1 - LEAVING * np.linspace(0, 1, len(YEARS))[:, None] * declining
    residents = np.rint(standing * staying * city.buildings["population"].to_numpy())
    return districts, standing, residents


def _glow(city: City, standing: Bools) -> Floats:
    """Radiance on the frame by year. Shops and works outshine homes, and bright places saturate."""
    rng, buildings = city.random("glow"), city.buildings
    output = (buildings.area * np.sqrt(buildings["floors"])).to_numpy()
    output = output * np.where(buildings["use"] == "residential", 1, 2.5)
    lamps = np.exp(0.3 * city.frame.noise(rng, 1500))
    glow = np.array([gaussian_filter(city.per_cell(output * year) * lamps, 2) for year in standing])
    return 80 * (glow / glow[-1].max()) ** 0.8 * 1.02 ** (YEARS - YEARS[0])[:, None, None]


def _cell_means(city: City, values: Floats, grid: Grid) -> Floats:
    """Layers of the frame, averaged over the cells of a coarser grid."""
    frame = city.frame.grid
    centres = gpd.points_from_xy(*frame.centres(np.arange(frame.size)), crs=frame.crs)
    cells = Points(grid, shapely.get_coordinates(centres.to_crs(grid.crs))).portions(grid)
    means = values.reshape(-1, frame.size) @ cells / cells.sum(axis=0).clip(min=1)
    return means.reshape(-1, *grid.shape)


def _write_lights(city: City, glow: Floats, folder: Path) -> None:
    """Monthly composites at 15 arc seconds, with cloudy summers, noise and a few fires."""
    rng = city.random("lights")
    world = Grid(CRS(4326), Affine(1 / 240, 0, -180, 0, -1 / 240, 90), (180 * 240, 360 * 240))
    grid = world.window(*world.span(tuple(city.units.to_crs(4326).total_bounds))).padded(1)
    radiance = _cell_means(city, glow, grid).repeat(12, axis=0)
    months = pd.period_range(f"{YEARS[0]}-01", periods=len(radiance), freq="M")
    clear = np.where(months.month.isin([5, 6, 7]), 0.6, 9)[:, None, None]
    cloudfree = rng.poisson(clear, radiance.shape)
    noise = rng.normal(size=(2, *radiance.shape)) / np.sqrt(cloudfree.clip(min=1))
    radiance = radiance * np.exp(0.3 * noise[0]) + 0.5 * noise[1]
    radiance.flat[rng.integers(radiance.size, size=len(YEARS))] += 20_000
    labels = [str(month) for month in months]
    write_geotiff(folder / "radiance.tif", grid, labels, (radiance * (cloudfree > 0)).__getitem__)
    write_geotiff(folder / "cloudfree.tif", grid, labels, cloudfree.__getitem__, "uint8")


def _write_product(city: City, glow: Floats, total: float, path: Path) -> None:
    """A rival map of the first year at 1 km, which shares out the city's total by light alone."""
    grid = Grid.covering(city.units.geometry, 1000)
    [light] = _cell_means(city, glow, grid)
    write_geotiff(path, grid, [str(YEARS[0])], lambda _: total * light / light.sum())


def _gridded_population(city: City, standing: Bools, totals: Floats) -> list[Floats]:
    """As a global product would guess it: from the city's total and blurred roofs of any use."""
    error = np.exp(0.35 * city.frame.noise(city.random("population grid"), 900, octaves=2))
    roofs = (city.buildings.area * np.sqrt(city.buildings["floors"])).to_numpy()
    guesses = (gaussian_filter(city.per_cell(roofs * year), 1) * error for year in standing)
    return [total * guess / guess.sum() for guess, total in zip(guesses, totals, strict=True)]


def _prices(city: City, standing: Bools) -> gpd.GeoDataFrame:
    """Homes on sale each year, with a price per m2 that rises towards the centre and with time."""
    rng, buildings = city.random("prices"), city.buildings
    xy, households = buildings.centroid.get_coordinates().to_numpy(), buildings["households"]
    appeal = 1.2 * city.land.intensity + 0.2 * city.frame.noise(rng, 1200)
    offered = standing * households.to_numpy()
    sold = np.concatenate([rng.choice(len(xy), LISTINGS, p=each / each.sum()) for each in offered])
    year = YEARS.repeat(LISTINGS)
    level = appeal.take(city.frame.cell_of(*xy[sold].T)) + 0.06 * (year - YEARS[0])
    columns = {"year": year, "price": np.rint(1500 * rng.lognormal(level, 0.15))}
    return gpd.GeoDataFrame(columns, geometry=shapely.points(xy[sold]), crs=buildings.crs)


def _write_image(city: City, standing: Bools, path: Path) -> None:
    grid = Grid.covering(city.units.buffer(600), PIXEL)
    bands = photograph(city, *ground(city, city.blocks, city.buildings[standing], grid))
    colours = [(band / 10).clip(max=255) for band in bands[2::-1]]
    write_geotiff(path, grid, ["red", "green", "blue"], colours.__getitem__, "uint8")
