"""Draws of maps: whether their intervals hold, and what they cost at the paper's size."""

import tempfile
from functools import cache
from pathlib import Path

import geopandas as gpd
import pandas as pd

from benchmarks.cases import case
from benchmarks.harness import Row, data_folder, row, timed, timed_process
from finegrid.experiments import city
from finegrid.experiments.mapping import make_map
from finegrid.experiments.scoring import score
from finegrid.experiments.study import load_study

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
    "draws_daily_means": coverage_of_daily_means,
    "draws_paper_size": paper_size,
}
