"""Draws of maps: whether their intervals hold, and what they cost at the paper's size."""

import tempfile
from functools import cache
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from benchmarks.cases import case
from benchmarks.harness import Row, data_folder, row, timed, timed_process
from finegrid.experiments import city
from finegrid.runs.mapping import make_map
from finegrid.runs.scoring import score
from finegrid.study.document import load_study

DRAWS = 200
MODELS = ("bayes", "auto", "area")
REAL = ("kashiwa_25m", "kashiwa_100m", "helsinki")
PLANS = ("monocentric", "polycentric", "coastal")


def real_scores(name: str, model: str, draws: int = DRAWS) -> pd.DataFrame:
    """Scores against Kashiwa's blocks or Helsinki's cells, by the density of the map."""
    truth = case(name.replace("100m", "25m"))
    study = _kashiwa_100m() if name == "kashiwa_100m" else truth.study
    zones = gpd.GeoDataFrame({"people": truth.truth[:, 0]}, geometry=truth.zones.to_numpy())
    zones = zones.set_crs(truth.zones.crs)
    return score(make_map(study, model, draws=draws), zones, "people", classes="map")


def helsinki_scores(study: str, model: str) -> dict[str, pd.DataFrame]:
    """Scores of the listed 250 m cells, of all cells, and of 1 km squares of either kind.

    The truth lists only cells of five residents or more. The others are taken as empty.
    """
    truth, run = case("helsinki"), make_map(case(study).study, model, draws=DRAWS)
    land = run.map.units.geometry.to_crs(truth.zones.crs)
    listed = shapely.bounds(truth.zones.to_numpy())[:, :2].round()
    west, south, east, north = land.total_bounds
    x0, y0 = listed[0] + (np.array([west, south]) - listed[0]) // 1000 * 1000
    tables = {}
    for side in 250, 1000:
        x, y = np.meshgrid(np.arange(x0, east + side, side), np.arange(y0, north + side, side))
        people = np.zeros(x.shape)
        column, row = ((listed + 125 - [x0, y0]) // side).astype(int).T
        np.add.at(people, (row, column), truth.truth[:, 0])
        boxes = shapely.box(x, y, x + side, y + side).ravel()
        zones = gpd.GeoDataFrame({"people": people.ravel()}, geometry=boxes, crs=land.crs)
        zones = zones.iloc[np.unique(zones.sindex.query(land, "intersects")[1])]
        for kind, kept in ("inhabited", zones[zones["people"] > 0]), ("all", zones):
            tables[f"{side} m, {kind}"] = score(run, kept, "people", classes="map")
    return tables


def daily_scores(study: Path, model: str, draws: int = DRAWS) -> pd.DataFrame:
    """Scores of the daily means of a simulated city's blocks."""
    truth = study.parent / "truth"
    return score(
        make_map(study.with_name("study_counts.toml"), model, draws=draws),
        truth / "blocks.parquet",
        "population",
        table=truth / "blocks_hourly.parquet",
        id="block_id",
        time="time",
        over_time=True,
        classes="map",
        tolerance=0.5,
    )


def coverage() -> Row:
    seconds, tables = timed(lambda: {(n, m): real_scores(n, m) for n in REAL for m in MODELS})
    return row(seconds, **_figures(tables))


def coverage_in_helsinki() -> Row:
    seconds, tables = timed(
        lambda: {
            (f"{study}, {zones}", "bayes"): table
            for study in ("helsinki", "helsinki_coarse")
            for zones, table in helsinki_scores(study, "bayes").items()
        }
    )
    return row(seconds, **_figures(tables))


def coverage_of_daily_means() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        studies = {plan: city.simulate(Path(folder, plan), "small", plan=plan) for plan in PLANS}
        seconds, tables = timed(
            lambda: {(p, m): daily_scores(studies[p], m) for p in PLANS for m in MODELS}
        )
    return row(seconds, **_figures(tables))


def paper_size() -> Row:
    """The whole command, from reading the inputs to the report: 1.6 M cells, 18 hours."""
    with tempfile.TemporaryDirectory() as folder:
        study, out = city.simulate(Path(folder, "city"), "paper"), Path(folder, "run")
        options = "--model", "bayes", "--draws", DRAWS, "--workers", 2
        return row(**timed_process("-m", "finegrid", "map", study, "--out", out, *options))


@cache
def _kashiwa_100m():
    return load_study(data_folder() / "kashiwa" / "study.toml")


def _figures(tables: dict[tuple[str, str], pd.DataFrame]) -> Row:
    return {
        f"{name}, {model}": {
            "interval_score": round(float(table["interval_score"][0]), 1),
            "coverage": table.set_index("density_class")["coverage"].round(3).to_dict(),
        }
        for (name, model), table in tables.items()
    }


JOBS = {
    "draws_coverage": coverage,
    "draws_helsinki": coverage_in_helsinki,
    "draws_daily_means": coverage_of_daily_means,
    "draws_paper_size": paper_size,
}
