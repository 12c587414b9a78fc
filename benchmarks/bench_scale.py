"""Whole commands on the simulated city and country: wall time, CPU time and peak memory."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio

from benchmarks.harness import Row, row, timed_process

# Simulated inputs are kept here between runs.
CITIES = Path("build/cities")
TWO_CORES = "--workers", 2


def command(*arguments: object, compiled: bool = True) -> Row:
    """The cost of `finegrid ARGUMENTS` with no layer cached. `load` tells if it had the machine."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {"FINEGRID_CACHE": empty} | ({} if compiled else {"NUMBA_CACHE_DIR": empty})
        cost = timed_process("-m", "finegrid", *arguments, **caches)
    return row(**cost, load=os.getloadavg()[1])


def simulated(name: str, *options: object) -> Path:
    if not (CITIES / name / "study.toml").exists():
        timed_process("-m", "finegrid", "simulate", "--out", CITIES / name, *options)
    return CITIES / name / "study.toml"


def mapped(study: Path, model: str) -> Row:
    """The cost of a map whose totals hold, per unit and in the raster."""
    with tempfile.TemporaryDirectory() as out:
        cost = command("map", study, "--out", out, "--model", model, *TWO_CORES)
        totals = pd.read_csv(Path(out, "totals.csv"))
        np.testing.assert_allclose(totals["mapped"], totals["count"], rtol=1e-9)
        with rasterio.Env(GDAL_CACHEMAX=2**27), rasterio.open(Path(out, "map.tif")) as raster:
            tiles = (raster.read(window=window) for _, window in raster.block_windows())
            total = sum(np.nansum(tile, dtype=float) for tile in tiles)
        np.testing.assert_allclose(total, totals["count"].sum(), rtol=1e-6)
    return cost


def national(model: str) -> Row:
    """100 M cells, and a tenth of them. `growth` is the ratio of their CPU times."""
    tenth = mapped(simulated("national_tenth", "--size", "national", "--scale", 0.1), model)
    whole = mapped(simulated("national", "--size", "national"), model)
    costs = {key: tenth[key] for key in ("seconds", "cpu_seconds", "peak_gb")}
    return whole | {"tenth": costs, "growth": whole["cpu_seconds"] / tenth["cpu_seconds"]}


def week() -> Row:
    """168 hours at the paper's size, by the default model."""
    if not (study := CITIES / "week" / "study.toml").exists():
        code = "import finegrid, sys; finegrid.simulate(sys.argv[1], 'paper', hours=range(168))"
        timed_process("-c", code, study.parent)
    return mapped(study, "auto")


def compare_paper() -> Row:
    """Six models and area, five sets, ten folds and the report, compiling included."""
    study = simulated("paper", "--size", "paper")
    with tempfile.TemporaryDirectory() as out:
        cost = command("compare", study, "--out", out, *TWO_CORES, compiled=False)
        scores = pd.read_csv(Path(out, "scores.csv"))
    assert len(scores) == 35 and (scores["status"] == "ok").all()
    return cost


def demo() -> Row:
    """The demo as first run, compiling included."""
    with tempfile.TemporaryDirectory() as out:
        return command("demo", "--out", out, *TWO_CORES, compiled=False)


def show_help() -> Row:
    cost = min((command("--help") for _ in range(5)), key=lambda cost: cost["seconds"])
    # A child's peak starts from its parent's, which is larger here.
    del cost["peak_gb"]
    return cost


JOBS = {
    "help": show_help,
    "demo": demo,
    "compare_paper": compare_paper,
    "week": week,
    "national_rf": lambda: national("rf"),
    "national_auto": lambda: national("auto"),
}
