"""`finegrid score`: a run, or anyone's raster of counts, against finer counts."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from finegrid.analysis.zones import Zones
from finegrid.core.arrays import Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.maps import CountMap
from finegrid.core.overlap import cell_shares
from finegrid.core.projection import local_crs
from finegrid.core.sentinels import spelled
from finegrid.core.times import STATIC, Times
from finegrid.evaluation.scoring import score_table, zone_weights
from finegrid.io.counts import read_truth
from finegrid.io.documents import validate
from finegrid.io.options import RasterOptions, VectorOptions
from finegrid.io.rasters import Raster, RasterSource, open_raster
from finegrid.io.tables import TableSource
from finegrid.io.vectors import VectorSource, read_features
from finegrid.runs.aggregating import require_meeting, zone_statistics
from finegrid.runs.map_run import MapRun
from finegrid.runs.reopening import load_map
from finegrid.runtime.errors import InputError, listing, require_choice

log = logging.getLogger(__name__)
MOST_PIXELS = 250_000_000


@dataclass(frozen=True, eq=False)
class _Bands:
    """Counts per cell, uniform over each cell's part in `area`. `times` is None if not known."""

    name: str
    grid: Grid
    names: list[str]
    times: Times | None
    band: Callable[[int], Floats]
    area: gpd.GeoSeries | None = None


def score(
    map: "MapRun | CountMap | RasterSource",
    truth: VectorSource,
    count: str | None = None,
    *,
    table: TableSource | None = None,
    id: str | None = None,
    table_id: str | None = None,
    time: str | None = None,
    scale: float = 1.0,
    step: object = None,
    over_time: bool = False,
    within: VectorSource | None = None,
    nodata: float | None = None,
    classes: Literal["truth", "map"] = "truth",
    tolerance: float | None = None,
    exposure: str | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Score a run, its folder, a raster file or an xarray object against counts in polygons.

    The first row is for all polygons, and the rest are by density per km2, as the `classes` have
    it. A long or wide `table` of counts is joined by `id`, and `scale` multiplies the counts.
    Time steps are matched by label, unless `step` picks one or `over_time` compares means.
    `within` limits a raster to a study area. For rates, `exposure` names the truth's column of
    people at risk, which is by default the run's. `reading` takes the keys of a vector file.
    """
    require_choice("classes", classes, ("truth", "map"))
    if not 0 < scale < np.inf or not (tolerance or 0) >= 0:
        raise InputError("--scale must be a number above 0, and --tolerance at least 0.")
    options = validate(reading, VectorOptions, source="the truth's options", folder=Path())
    features, panel = read_truth(
        truth, count=count, table=table, id=id, table_id=table_id, time=time, options=options
    )
    run = _as_run(map)
    if run is None:
        bands = _of_raster(open_raster(map, options=RasterOptions(nodata=nodata)), within)  # type: ignore[arg-type]
    elif within is not None or nodata is not None:
        raise InputError("--within and --nodata are for rasters. A run has its units: omit them.")
    else:
        times, area = run.map.times, run.map.units.geometry
        bands = _Bands("the map", run.map.grid, times.names, times, run.map.raster, area)
    steps, true = _match(bands, panel.times, scale * panel.total, step, over_time)
    zones = features.to_crs(bands.grid.crs).geometry
    mapped, outside = _sum_over(bands, steps, zones, features.name)
    if over_time:
        mapped, outside = mapped.mean(axis=1, keepdims=True), outside / len(steps)

    interval = rates = None
    if exposure and not (run and run.map.family):
        raise InputError("--exposure is for a run whose study has [exposure]. Omit it.")
    if run is not None and (run.draws is not None or run.map.family):
        found = zone_statistics(run, Zones.on(run.map, zones), over_time=over_time)
        found = {name: values[:, [0] if over_time else steps] for name, values in found.items()}
        interval = (found["q05"], found["q95"]) if "q05" in found else None
        if run.map.family:
            people = found["exposure"]
            if exposure:
                people = read_truth(truth, count=exposure, options=options)[1].total + 0 * people
            rates = (
                people,
                {"share": ratio(found["mean"], found["exposure"], np.nan), "rate": found["rate"]},
            )
    if tolerance is None:
        tolerance = 0.0 if np.nansum(true % 1) else 0.5
    km2 = zones.to_crs(local_crs(zones.crs, tuple(zones.total_bounds))).area.to_numpy() / 1e6
    ranked = np.nan_to_num(true if classes == "truth" else mapped)
    density = ratio(ranked.sum(axis=1), km2 * np.isfinite(true).sum(axis=1))
    return score_table(
        true, mapped, density, outside=outside, interval=interval, rates=rates, tolerance=tolerance
    )


def raster_sums(source: RasterSource, zones: gpd.GeoSeries, nodata: float | None = None) -> Floats:
    """A raster of counts summed over each zone, as `score` does `within` those zones."""
    raster = open_raster(source, options=RasterOptions(nodata=nodata))
    if raster.count > 1:
        raise InputError(f"{raster.name} has {raster.count} bands. Give a raster of one band.")
    bands = _of_raster(raster, zones)
    return _sum_over(bands, [0], zones.to_crs(bands.grid.crs), "The units")[0][:, 0]


def _as_run(source: object) -> MapRun | None:
    if isinstance(source, CountMap):
        return MapRun(source, {})
    if isinstance(source, str | Path) and (folder := Path(source)).is_dir():
        is_zarr = any((folder / name).exists() for name in ("zarr.json", ".zgroup"))
        return None if is_zarr else load_map(folder)
    return source if isinstance(source, MapRun) else None


def _of_raster(raster: Raster, within: VectorSource | None) -> _Bands:
    grid, area = raster.grid, None
    if within is not None:
        area = read_features(within, geometry="polygon").to_crs(grid.crs).geometry
        grid = grid.window(*grid.span(tuple(area.total_bounds))).padded(1)
    if grid.size > MOST_PIXELS:
        raise InputError(
            f"{raster.name} has {grid.size:,} cells to score, and the limit is {MOST_PIXELS:,}. "
            "Limit it to a study area with --within."
        )
    first, grid = raster.read(grid.bounds, [0])
    kept = np.ones((1, 1))
    if area is not None:
        union = shapely.union_all(area.to_numpy())
        kept = cell_shares([union], grid).toarray().reshape(grid.shape)
        # A map of the study area alone has its border cells' whole counts inside it.
        if not (first[0, kept == 0] > 0).any():
            kept = np.ceil(kept)

    def band(index: int) -> Floats:
        values = raster.read(grid.bounds, [index])[0][0]
        if (values < 0).any():
            lowest = spelled(np.nanmin(values))
            raise InputError(
                f"{raster.name} holds the count {lowest}. If that stands for no data, declare it "
                f"with --nodata={lowest}."
            )
        return values * kept

    try:
        stamps = raster.stamps()
        times = Times.from_labels(stamps) if stamps.is_monotonic_increasing else None
    except InputError:
        times = STATIC if raster.count == 1 else None
    names = [str(label) for label in raster.labels] if times is None else times.names
    return _Bands(raster.name, grid, names, times, band, area)


def _match(
    bands: _Bands, times: Times, truth: Floats, step: object, over_time: bool
) -> tuple[list[int], Floats]:
    """The bands to score, and the truth for each, or for their mean."""
    steps = list(range(len(bands.names)))
    if step is not None:
        if over_time:
            raise InputError("--step picks one time step, and --over-time takes all. Choose one.")
        require_choice("time step", str(step), bands.names)
        steps = [bands.names.index(str(step))]
    if times.kind == "static" or bands.times == STATIC:
        if not over_time and len(steps) + len(times) > 2:
            raise InputError(
                f"{bands.name} has {len(steps)} time steps, and the truth {len(times)}. Compare "
                "their means with --over-time, or pick the map's step with --step, or the truth's "
                "column with --count."
            )
    elif bands.times is None:
        if len(bands.names) != len(times):
            raise InputError(
                f"{bands.name} has {len(bands.names)} bands that are not labelled in time order, "
                f"and the truth has {len(times)} time steps. Describe each band by its time."
            )
        truth = truth[:, steps]
    else:
        columns = _instants(times).get_indexer(_instants(bands.times)[steps])
        absent = [bands.names[each] for each in np.array(steps)[columns < 0]]
        if len(absent) == len(steps) or (absent and over_time):
            raise InputError(
                f"The truth has no counts for the time steps {listing(absent)} of {bands.name}. "
                f"It has {listing(times.names)}. Check --time, --count and --timezone."
            )
        if absent:
            log.warning("The truth has no counts for %s, which are not scored.", listing(absent))
        steps, truth = np.array(steps)[columns >= 0].tolist(), truth[:, columns[columns >= 0]]
    return steps, truth.mean(axis=1, keepdims=True) if over_time else truth


def _instants(times: Times) -> pd.Index:
    """Steps with a time zone are compared in UTC, which is also how NetCDF holds them."""
    return times.index.tz_convert(None) if times.zone else times.index


def _sum_over(
    bands: _Bands, steps: list[int], zones: gpd.GeoSeries, name: str
) -> tuple[Floats, float]:
    """The map's (zones, steps) sums, and the total that lies outside all zones."""
    if bands.area is None:
        weights = cell_shares(zones.to_numpy(), bands.grid)
    else:
        weights = zone_weights(bands.grid, zones, bands.area)
    off = np.diff(weights.indptr) == 0
    require_meeting(~off, name, bands.name)
    if off.any():
        log.warning("%s: %d polygons lie off the map, and count as missed.", name, off.sum())
    covered = weights.sum(axis=0)
    if (covered - 1).clip(0).sum() > 0.01 * covered.sum():
        log.warning("%s: polygons overlap, so some places are scored twice.", name)
    mapped, outside = np.empty((len(zones), len(steps))), 0.0
    for column, step in enumerate(steps):
        counts = np.nan_to_num(bands.band(step).ravel())
        mapped[:, column] = weights @ counts
        outside += float((1 - covered).clip(0) @ counts)
    return mapped, outside
