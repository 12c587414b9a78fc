"""How many people each model misplaces, and whether its intervals hold."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks.cases import ALL, NAMES, PLANS, case, left_out_lessons, simulated_case
from benchmarks.harness import data_folder, row, timed_process
from benchmarks.intervals import scores
from finegrid.core.allocation import allocate
from finegrid.core.layers import ArrayLayers, Layer
from finegrid.core.region import Region
from finegrid.models.registry import MODELS, make_model
from finegrid.runtime.errors import NotApplicable

# What `auto` of release 0.1.0 scored: the misplaced share, and the interval score.
RELEASED = {
    "cambridge_ma": (22.86, 427.6),
    "flanders": (27.95, 2040),
    "iquique": (23.91, 468.9),
    "liverpool": (19.73, 741.4),
    "newport": (9.59, 373.5),
    "north_england_electricity": (7.82, 14250000),
    "oslo": (42.34, 246.9),
    "porto": (21.37, 228.1),
    "rio": (32.01, 3291),
    "sao_paulo": (8.15, 25670),
    "seoul_hourly": (15.64, 48830),
    "taipei": (20.11, 695.9),
    "tokyo_west": (4.88, 2477),
    "wellington": (24.07, 360.4),
    "kashiwa_25m": (15.25, 195.3),
    "kashiwa_coarse": (8.23, 1828),
    "helsinki": (28.71, 600.5),
    "helsinki_coarse": (8.72, 4148),
    "helsinki_hourly": (32.23, 339.3),
}
TABLES = Path("build/accuracy.md")


def all_cases(names=ALL):
    """Each case, with constants that were fitted without its city."""
    yield from ((name, case(name), left_out_lessons(name)) for name in names)
    with tempfile.TemporaryDirectory() as folder:
        yield from ((plan, simulated_case(plan, Path(folder) / plan), None) for plan in PLANS)


def accuracy():
    """Every model on every case. It also writes the manual's tables."""
    start, found = time.perf_counter(), {model: {} for model in MODELS.names()}
    for name, each, lessons in all_cases():
        for model, by_case in found.items():
            with suppress(NotApplicable):
                by_case[name] = scores(each, model, lessons)
    TABLES.parent.mkdir(exist_ok=True)
    TABLES.write_text("\n".join(map(_markdown, _tables(found))))
    return row(time.perf_counter() - start, scores=found)


def summary(by_case):
    """One model over the real cases. The ratios are geometric means, against `RELEASED`."""
    real = pd.DataFrame([by_case[name] for name in ALL if name in by_case])
    released = [RELEASED[name] for name in ALL if name in by_case]
    ratios = np.exp(np.log(real[["misplaced", "interval_score"]] / np.array(released)).mean())
    return {
        "cases": len(real),
        "misplaced": ratios["misplaced"],
        "interval score": ratios["interval_score"],
        "cases covered 85 to 95%": int(real["coverage"].between(85, 95).sum()),
        "least coverage": real["coverage"].min(),
        "quarters covered 80 to 97%": int(real["quarters"].explode().between(80, 97).sum()),
    }


def _tables(found):
    overall = pd.DataFrame([summary(by_case) for by_case in found.values()], list(found))
    overall = overall.sort_values("misplaced").round(2)
    yield overall.rename(index="`{}`".format)
    misplaced = {f"`{m}`": pd.DataFrame(found[m]).loc["misplaced"] for m in overall.index}
    yield pd.DataFrame(misplaced).reindex(list(found["area"])).astype(float).round(1)
    columns = {}
    for model in "auto", "bayes":
        table = pd.DataFrame(found[model]).T
        quarters = table["quarters"].map(lambda each: ", ".join(f"{x:.0f}" for x in each))
        score = table["interval_score"].map("{:,.10g}".format)
        columns |= {f"`{model}`": table["coverage"], f"`{model}`, by quarter": quarters}
        columns[f"`{model}`, score"] = score
    yield pd.DataFrame(columns)


def _markdown(table):
    rows = [["", *table], ["---"] * (1 + table.shape[1]), *table.fillna("").itertuples()]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in rows)


def useless_layers(grid, seed):
    """Noise that has nothing to do with any city: rough, smooth and sparse."""
    rng = np.random.default_rng(seed)

    def smooth(cells):
        field = ndimage.gaussian_filter(rng.normal(size=grid.shape), cells)
        return field / field.std()

    arrays = {
        Layer("rough", "amount"): rng.gamma(0.5, size=grid.shape),
        Layer("patchy", "amount"): np.exp(smooth(3)),
        Layer("points", "amount"): rng.poisson(0.02, grid.shape).astype(float),
        Layer("cover", "share"): (smooth(6) > 0).astype(float),
        Layer("relief", "level"): smooth(20),
    }
    return ArrayLayers(grid, arrays)


def useless_ratio(each, seed=0):
    """The error of `auto` with useless covariates, over that of area weighting."""
    real = each.study.region()
    region = Region.build(real.units, real.grid, [useless_layers(real.grid, seed)])
    counts = allocate(region, make_model("auto").fit(region.observed()).predict)
    return float(each.misplaced(counts) / each.score(make_model("area")))


def useless_covariates():
    start = time.perf_counter()
    ratios = {
        name: [useless_ratio(each, k) for k in range(2)] for name, each, _ in all_cases(NAMES)
    }
    return row(time.perf_counter() - start, auto_over_area=ratios)


def auto_kashiwa():
    """The whole command, report included."""
    with tempfile.TemporaryDirectory() as out:
        study = data_folder() / "kashiwa/study.toml"
        return row(**timed_process("-m", "finegrid", "map", study, "--out", out))


JOBS = {
    "accuracy": accuracy,
    "useless_covariates": useless_covariates,
    "auto_kashiwa": auto_kashiwa,
}
