"""How many people each model misplaces, on real studies and on simulated cities."""

import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.cases import NAMES, PLANS, case, simulated_case
from benchmarks.harness import data_folder, row, timed_process
from finegrid.core.allocation import allocate
from finegrid.core.layers import ArrayLayers, Layer
from finegrid.core.region import Region
from finegrid.models.registry import MODELS, make_model


def all_cases():
    yield from ((name, case(name)) for name in NAMES)
    with tempfile.TemporaryDirectory() as folder:
        yield from ((plan, simulated_case(plan, Path(folder) / plan)) for plan in PLANS)


def accuracy():
    """Misplaced share in percent, by model and study."""
    start, table = time.perf_counter(), {name: {} for name in MODELS.names()}
    for study, each in all_cases():
        for name, scores in table.items():
            scores[study] = round(float(each.score(make_model(name))), 2)
    return row(time.perf_counter() - start, misplaced=table)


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
    ratios = {name: [useless_ratio(each, seed) for seed in range(2)] for name, each in all_cases()}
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
