"""Whether a comparison's ranks, its tests and a posterior's intervals can be believed."""

import time

import numpy as np
import pandas as pd
from scipy import ndimage, stats
from scipy.spatial.distance import cdist

from benchmarks.cases import STATIC, case
from benchmarks.harness import row
from finegrid.core.grid import Grid
from finegrid.core.layers import ArrayLayers, Layer
from finegrid.core.neighbours import nearest_others
from finegrid.core.region import Region
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.differences import Clusters, paired_differences
from finegrid.evaluation.holdouts import make_holdouts
from finegrid.evaluation.ranking import pair_losses
from finegrid.models.bayes import Bayes
from finegrid.models.registry import COMPARED, make_model


def agreement(name, seeds=(0,)):
    """Per measure and seed of the folds: the rank correlation with the maps' true accuracy, and
    how far the winner's map lies behind the best."""
    each = case(name)
    region = each.study.region().observed()
    models, rows, truth = {model: make_model(model) for model in (*COMPARED, "area")}, [], None
    for seed in seeds:
        holdouts = make_holdouts(region, seed=seed)
        scores = cross_validate(region, models, [Selection(tuple(region.sets))], holdouts).scores
        scores = scores.dropna(subset="rank")
        truth = truth or {model: each.score(models[model]) for model in scores["model"]}
        true = scores["model"].map(truth)
        for measure in ("rank", "rmse", "mae"):
            correlation = stats.spearmanr(scores[measure], true).statistic
            behind = true[scores[measure].idxmin()] / true.min() - 1
            rows.append((name, seed, measure, correlation, 100 * behind))
    return pd.DataFrame(rows, columns=["case", "seed", "measure", "correlation", "behind"])


def ranking():
    start, table = time.perf_counter(), pd.concat(agreement(name, (0, 1, 2)) for name in STATIC)
    means = table.groupby(["measure", "seed"])[["correlation", "behind"]].mean().round(3)
    by_case = table.query("measure == 'rank'").groupby("case")["correlation"].mean().round(2)
    means = means.reset_index().to_dict("records")
    return row(time.perf_counter() - start, means=means, by_case=by_case.to_dict())


def false_alarms(units, reach, families, models=6, seed=0):
    """The share of families of equally good models in which some pair is called significant.

    Their simulated errors correlate over the share `reach` of the study's width.
    """
    rng = np.random.default_rng(seed)
    xy, alarms = rng.uniform(0, 1, (units, 2)), 0
    root = np.linalg.cholesky(np.exp(-((cdist(xy, xy) / reach) ** 2)) + 0.01 * np.eye(units))
    clusters, neighbours = Clusters.of(np.arange(units), xy), nearest_others(xy)[1]
    labels = {"unit": np.arange(units).repeat(models), "model": np.tile(range(models), units)}
    for _ in range(families):
        counts = np.tile(rng.lognormal(7, 0.5, (units, 1)), models)
        predicted = counts * np.exp(0.3 * root @ rng.normal(size=counts.shape))
        rows = pd.DataFrame(
            labels | {"pair_loss": pair_losses(counts, predicted, neighbours).ravel()}
        )
        alarms += paired_differences(rows, "model", clusters)["significant"].any()
    return alarms / families


def differences():
    start = time.perf_counter()
    shares = {
        f"{units} units, reach {reach:.2f}": float(false_alarms(units, reach, 1000))
        for units in (25, 72, 300)
        for reach in (0.001, 0.08, 0.15)
    }
    return row(time.perf_counter() - start, families_with_an_alarm=shares)


def with_noise(name, seeds):
    """For each layer of noise: whether its 90% interval excludes zero, and the most SDs by which
    it moves another coefficient. Even seeds give white noise, and odd ones smooth."""
    inputs = case(name).study.inputs
    noise = {}
    for seed in seeds:
        values = np.random.default_rng(seed).normal(size=inputs.grid.shape)
        values = ndimage.gaussian_filter(values, seed % 2 * (3, 10, 30, 10)[seed // 2 % 4])
        noise[Layer(f"noise {seed}")] = (values / values.std()).astype(np.float32)
    sources = [*inputs.covariates.values(), ArrayLayers(inputs.grid, noise)]
    region = Region.build(inputs.units, inputs.grid, sources)
    real = [layer for layer in region.layers if layer not in noise]
    before = Bayes().fit(region.select(real)).draws(400)
    before = before.filter(["intercept", *(layer.name for layer in real)])
    rows = []
    for layer in noise:
        after = Bayes().fit(region.select([*real, layer])).draws(400)
        moved = ((after[before.columns].mean() - before.mean()) / before.std()).abs().max()
        rows.append((after[layer.name].quantile([0.05, 0.95]).prod() > 0, moved))
    return pd.DataFrame(rows, columns=["significant", "moved"])


def noise_layers():
    start, found = time.perf_counter(), {}
    for name in ("helsinki_hourly", "seoul_hourly", "helsinki", "taipei", "liverpool"):
        table = with_noise(name, range(40))
        found[name] = {"of_40": int(table["significant"].sum()), "moved": table["moved"].max()}
    return row(time.perf_counter() - start, **found)


def nuts_on_hours():
    """Both engines on 40 central units of Helsinki at every third hour, with roads and stops."""
    start, study = time.perf_counter(), case("helsinki_hourly").study
    xy = study.region().xy
    central = np.argsort(np.linalg.norm(xy - np.median(xy, axis=0), axis=1))[:40]
    units, hours = study.region().units.take(np.sort(central)), slice(0, 24, 3)
    units = units.with_counts(units.counts[:, hours], units.times.during(hours))
    grid = Grid.covering(units.geometry, 250)
    sources = [study.covariates[x].bind(x, units, grid, units.times) for x in ("roads", "stops")]
    part, options = Region.build(units, grid, sources), {"smoothness": 1.5, "time_terms": 2}
    nuts = {"draws": 300, "tune": 300, "target_accept": 0.85}
    ours = Bayes(**options).fit(part).draws(2000)
    theirs = Bayes(**options, engine="pymc", nuts=nuts).fit(part).draws(600)
    shift = ((ours.median() - theirs.median()) / theirs.std()).round(2).to_dict()
    widths = (ours.std() / theirs.std()).round(2).to_dict()
    return row(time.perf_counter() - start, shift_in_sds=shift, ratio_of_sds=widths)


JOBS = {job.__name__: job for job in (ranking, differences, noise_layers, nuts_on_hours)}
