"""The simulated city as the files that a user would have, and the truth that a user would not."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from pyproj import CRS, Transformer
from rasterio.features import rasterize
from rasterio.warp import Resampling, reproject

from finegrid.core.grid import Grid
from finegrid.experiments.city import records
from finegrid.experiments.city.build import City, build_city
from finegrid.experiments.city.buildings import AGE_GROUPS
from finegrid.experiments.city.national import write_country
from finegrid.experiments.city.plans import SIZES
from finegrid.experiments.city.schedule import time_labels
from finegrid.experiments.city.studies import write_city_studies
from finegrid.io.ownership import staged_files
from finegrid.io.writers import write_geopackage, write_geotiff, write_layer
from finegrid.runtime.errors import InputError, require_choice

_LON_LAT = "EPSG:4326"
_DEM_PIXEL = 3 / 3600  # degrees


def simulate(
    out: str | Path,
    size: str = "small",
    seed: int = 0,
    plan: str = "monocentric",
    *,
    hours: Iterable[int] | None = None,
    scale: float = 1.0,
    overwrite: bool = False,
) -> Path:
    """Write a simulated city, its studies and `truth/` into `out`, and return its `study.toml`.

    `hours` count from the start of a Monday, so `range(168)` is a week. Size "national" has one
    date instead, and a `scale` that multiplies its 100 M cells and 10,000 units.
    """
    require_choice("size", size, SIZES)
    if size == "national":
        if hours is not None:
            raise InputError("Size 'national' has one date, not hours. Leave hours out.")
        with staged_files(Path(out), "simulate", overwrite=overwrite) as stage:
            write_country(stage, seed, plan, scale)
        return Path(out) / "study.toml"
    if scale != 1:
        raise InputError(f"scale applies to size 'national' only, not {size!r}. Leave it out.")
    return write_city(build_city(size, seed, plan, hours=hours), out, overwrite=overwrite)


def write_city(city: City, out: str | Path, *, overwrite: bool = False) -> Path:
    """Write a city that is already built, as `simulate` does."""
    with staged_files(Path(out), "simulate", overwrite=overwrite) as stage:
        for folder in ("covariates", "truth"):
            (stage / folder).mkdir()
        write_geopackage(stage / "units.gpkg", city.units)
        _write_covariates(city, stage / "covariates")
        _write_cell_truth(city, stage / "truth")
        _write_tables(city, stage)
        write_city_studies(stage, city.plan.name, city.hours)
    return Path(out) / "study.toml"


def _write_covariates(city: City, folder: Path) -> None:
    frame = city.frame
    activity = map(city.on_grid, records.phone_activity(city, city.hours))
    labels = time_labels(city.hours)
    write_geotiff(folder / "activity.tif", city.grid, labels, lambda _: next(activity), "uint16")
    write_layer(folder / "landcover.tif", *records.recorded_cover(city))
    write_layer(folder / "altitude.tif", *_altitude_in_degrees(city))
    write_geopackage(folder / "roads.gpkg", city.roads.to_crs(_LON_LAT))
    records.recorded_buildings(city).to_crs("EPSG:3857").to_parquet(folder / "buildings.parquet")
    pois = records.recorded_pois(city)
    to_degrees = Transformer.from_crs(frame.crs, _LON_LAT, always_xy=True)
    lon, lat = np.round(to_degrees.transform(pois["x"].to_numpy(), pois["y"].to_numpy()), 6)
    table = pa.table({"lon": lon, "lat": lat, "category": pois["category"]})
    csv.write_csv(table, folder / "pois.csv", csv.WriteOptions(quoting_style="none"))


def _altitude_in_degrees(city: City) -> tuple[np.ndarray, Grid]:
    # A margin keeps the slope defined up to the frame's edge.
    margin, frame = 5, city.frame
    recorded = city.land.altitude + city.random("altitude").normal(0, 0.8, frame.shape)
    altitude = np.pad(recorded, margin, mode="edge").astype(np.float32)
    warped, transform = reproject(
        altitude,
        src_transform=frame.grid.padded(margin).transform,
        src_crs=frame.crs,
        dst_crs=_LON_LAT,
        dst_resolution=_DEM_PIXEL,
        dst_nodata=np.nan,
        resampling=Resampling.bilinear,
    )
    return np.squeeze(warped).round(1), Grid(CRS(_LON_LAT), transform, warped.shape[-2:])


def _write_cell_truth(city: City, folder: Path) -> None:
    grid = city.grid
    touched = rasterize(
        city.units.geometry, grid.shape, transform=grid.transform, all_touched=True, dtype="uint8"
    )
    blank = np.where(touched, 0, np.nan)
    residents = city.on_grid(city.residents()) + blank
    write_layer(folder / "residents.tif", residents.astype(np.float32), grid)
    present = (city.on_grid(city.present(hour)) + blank for hour in city.hours)
    write_geotiff(folder / "present.tif", grid, time_labels(city.hours), lambda _: next(present))


def _write_tables(city: City, out: Path) -> None:
    """The blocks with their residents, and the people present in blocks and in units."""
    blocks = city.blocks.assign(
        unit_id=city.units["unit_id"].to_numpy()[city.blocks["unit"]],
        use=city.blocks["use"].astype(str),
        mixed=city.blocks["second_share"] > 0,
    )
    columns = ["block_id", "unit_id", "use", "mixed", "population", *AGE_GROUPS, "geometry"]
    blocks[columns].to_parquet(out / "truth" / "blocks.parquet")

    labels = time_labels(city.hours)
    times = pd.Index(city.hours if labels[0].isdigit() else labels, name="time")
    counts = np.column_stack([city.per_block(city.people.present(hour)) for hour in city.hours])
    by_block = pd.DataFrame(counts, pd.Index(blocks["block_id"]), times)
    by_unit = by_block.groupby(pd.Index(blocks["unit_id"])).sum()
    _long(by_block).to_parquet(out / "truth" / "blocks_hourly.parquet")
    _long(by_unit).round(3).to_csv(out / "counts.csv", index=False)


def _long(counts: pd.DataFrame) -> pd.DataFrame:
    return counts.stack().rename("population").reset_index()
