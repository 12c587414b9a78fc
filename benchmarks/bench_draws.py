"""Draws of maps: whether their intervals hold, and what they cost at the paper's size."""

import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from benchmarks.cases import PLANS, Case, case, few_units, left_out_lessons
from benchmarks.harness import Row, row, timed, timed_process
from benchmarks.intervals import scores
from finegrid.experiments import city
from finegrid.runs.mapping import make_map
from finegrid.runs.scoring import score

DRAWS = 200
MODELS = ("bayes", "auto", "area")
FINE = [
    "cambridge_ma",
    "iquique",
    "kashiwa_25m",
    "liverpool",
    "oslo",
    "rio",
    "taipei",
    "wellington",
]


def all_of_helsinki() -> Case:
    """Its truth lists only 250 m cells of five residents or more. Here the others are empty."""
    listed = case("helsinki")
    land = listed.study.region().units.geometry.to_crs(listed.zones.crs)
    corners = shapely.bounds(listed.zones.to_numpy())[:, :2].round()
    west, south, east, north = land.total_bounds
    x0, y0 = corners[0] + (np.array([west, south]) - corners[0]) // 250 * 250
    x, y = np.meshgrid(np.arange(x0, east + 250, 250), np.arange(y0, north + 250, 250))
    people = np.zeros(x.shape)
    column, row = ((corners + 125 - [x0, y0]) // 250).astype(int).T
    np.add.at(people, (row, column), listed.truth[:, 0])
    cells = gpd.GeoSeries(shapely.box(x, y, x + 250, y + 250).ravel(), crs=land.crs)
    met = np.unique(cells.sindex.query(land, "intersects")[1])
    return Case(listed.study, cells.iloc[met], people.reshape(-1, 1)[met])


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


def coverage_in_helsinki() -> Row:
    cells, lessons = all_of_helsinki(), left_out_lessons("helsinki")
    seconds, found = timed(lambda: {model: scores(cells, model, lessons) for model in MODELS})
    return row(seconds, **found)


def coverage_with_few_units() -> Row:
    """Cases merged into twelve units, on which no constant of the scatter is fitted."""
    seconds, found = timed(
        lambda: {name: scores(few_units(name), "auto", left_out_lessons(name)) for name in FINE}
    )
    return row(seconds, **found)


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


def _figures(tables: dict[tuple[str, str], pd.DataFrame]) -> Row:
    return {
        f"{name}, {model}": {
            "interval_score": round(float(table["interval_score"][0]), 1),
            "coverage": table.set_index("density_class")["coverage"].round(3).to_dict(),
        }
        for (name, model), table in tables.items()
    }


JOBS = {
    "draws_helsinki": coverage_in_helsinki,
    "draws_few_units": coverage_with_few_units,
    "draws_daily_means": coverage_of_daily_means,
    "draws_paper_size": paper_size,
}
