"""The simulated country as files, written tile by tile."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import shapely
from rasterio.windows import Window, subdivide
from scipy.spatial import KDTree

from finegrid.core.grid import Grid
from finegrid.experiments.city.country import Country, found_country, make_tile
from finegrid.experiments.city.frame import CELL
from finegrid.experiments.city.plans import PLANS
from finegrid.experiments.city.studies import CENSUS, covariate, write_study
from finegrid.io.writers import geotiff_by_window, write_geopackage
from finegrid.runtime.errors import InputError, require_choice

# Each layer's ablation set and nature.
LAYERS = {
    "altitude": ("terrain", "level"),
    "slope": ("terrain", "level"),
    "water": ("landcover", "share"),
    "built": ("landcover", "share"),
    "woodland": ("landcover", "share"),
    "roads": ("morphology", "amount"),
    "footprint": ("morphology", "amount"),
    "floor_area": ("morphology", "amount"),
    "pois": ("function", "amount"),
    "lights": ("function", "level"),
}
TILE = 1024
_SCALES = (1e-4, 4)


def write_country(out: Path, seed: int, plan: str, scale: float) -> None:
    require_choice("plan", plan, PLANS)
    if not _SCALES[0] <= scale <= _SCALES[1]:
        raise InputError(
            f"scale must be from {_SCALES[0]} to {_SCALES[1]}, not {scale}. "
            "It multiplies 100 M cells: 0.1 gives 10 M."
        )
    country = found_country(seed, PLANS[plan], scale)
    for folder in ("covariates", "truth"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    population = _write_tiles(country, out)
    write_geopackage(out / "units.gpkg", country.units.assign(population=population))
    covariates = {
        name: covariate("raster", f"covariates/{name}.tif", set=group, nature=nature)
        for name, (group, nature) in LAYERS.items()
    }
    write_study(out / "study.toml", "Simulated country, residents", CENSUS, covariates)


def _write_tiles(country: Country, out: Path) -> np.ndarray:
    """Write the layers and the truth, and return the residents of each unit."""
    frame = country.frame
    grid = Grid.covering(country.units.geometry, CELL, crs=frame.crs)
    top, left = frame.grid.offset(grid)
    seats, (x, y) = KDTree(country.seats), frame.centres()
    population = np.zeros(len(country.units), np.int64)
    with ExitStack() as stack:
        paths = {name: out / "covariates" / f"{name}.tif" for name in LAYERS}
        paths["residents"] = out / "truth" / "residents.tif"
        write = {name: stack.enter_context(geotiff_by_window(p, grid)) for name, p in paths.items()}
        for tile in subdivide(Window(left, top, *grid.shape[::-1]), TILE, TILE):
            layers, residents = make_tile(country, tile)
            rows, columns = tile.toslices()
            east, north = np.broadcast_arrays(x[:, columns], y[rows])
            # A cell's residents live at its centre.
            inside = shapely.contains_xy(country.border, east, north)
            homes = inside & (residents > 0)
            unit = seats.query(np.column_stack([east[homes], north[homes]]))[1]
            np.add.at(population, unit, residents[homes].astype(np.int64))
            layers["residents"] = np.where(inside, residents, np.nan)
            window = Window(tile.col_off - left, tile.row_off - top, tile.width, tile.height)
            for name, values in layers.items():
                write[name](values, window)
    return population
