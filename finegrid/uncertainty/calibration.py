"""What draws of a map learn from its model: held-out errors, and a few posterior surfaces."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints, ratio, spans
from finegrid.core.cells import Cells
from finegrid.core.folds import random_folds
from finegrid.core.maps import CountMap
from finegrid.core.region import Region
from finegrid.models.base import Model, Predictive, Probabilistic
from finegrid.models.cross_fitting import FoldFit, cross_fit, if_applicable
from finegrid.runtime.scratch import scratch
from finegrid.uncertainty.dispersion import dispersion, unit_facts
from finegrid.uncertainty.draws import Draws, Kept
from finegrid.uncertainty.residuals import CHECKS, LEVELS, Errors, local_errors, quantile_checks

log = logging.getLogger(__name__)

FOLDS = 5
SURFACES = 32
# A posterior is sampled for about this many cells x time steps at once.
SAMPLE_VALUES = 2**19
FEW_UNITS = 10


class HeldOutCounts(NamedTuple):
    """Predictions as (units, time steps), and the checks of the model's own distributions."""

    predicted: Floats
    checks: Floats


def calibrated(
    counts: CountMap, model: Model, region: Region, size: int, seed: int, kept: Kept = "unit"
) -> tuple[Draws, HeldOutCounts]:
    """Draws around the map that a fitted model made of a region, and what set their scatter."""
    held_out, surfaces = held_out_counts(model, region.observed(), seed=seed), None
    if isinstance(model, Probabilistic):
        surfaces = posterior_surfaces(model, region, counts, min(size, SURFACES), seed=seed)
    errors, table = errors_of(region, held_out), dispersion(facts_of(counts, region, held_out))
    return Draws(counts, errors, size, seed, kept, surfaces, dispersion=table), held_out


def errors_of(region: Region, held_out: HeldOutCounts) -> Errors:
    observed = region.observed()
    known, predicted = observed.counts, held_out.predicted
    return Errors.from_held_out(known, predicted).in_space(known, predicted, observed.xy)


def facts_of(counts: CountMap, region: Region, held_out: HeldOutCounts) -> pd.DataFrame:
    """What sets the scatter in each unit of a region's map."""
    predicted = np.full(region.counts.shape, np.nan)
    predicted[region.units.observed] = held_out.predicted
    return unit_facts(counts, *local_errors(region.counts, predicted, region.xy))


def own_checks(model: Model, region: Region) -> Floats:
    """The `CHECKS` of each count under a model's own distribution, or NaN if it has none."""
    quantiles = model.count_quantiles(region, LEVELS) if isinstance(model, Predictive) else None
    if quantiles is None:
        return np.full((*region.counts.shape, len(CHECKS)), np.nan)
    return quantile_checks(region.counts, quantiles)


def held_out_counts(fitted: Model, region: Region, *, seed: int = 0) -> HeldOutCounts:
    """Each unit's counts as a fit without that unit predicts them, or NaN if none can.

    A model that has `held_out_` for the region of its fit is not fitted again.
    """
    predicted = np.full(region.counts.shape, np.nan)
    checks = np.full((*predicted.shape, len(CHECKS)), np.nan)
    if (own := getattr(fitted, "held_out_", None)) is not None:
        return HeldOutCounts(np.asarray(own, float), checks)
    unfitted = fitted.for_refits()
    # A stand-in's distributions would be passed off as the model's.
    itself = isinstance(fitted, Predictive) and _settings(unfitted) == _settings(fitted)

    def predict(model: Model, test: Region) -> tuple[Floats, Floats | float]:
        return test.integrate(model.predict), own_checks(model, test) if itself else np.nan

    folds = random_folds(len(region), min(FOLDS, len(region)), seed=seed) if len(region) > 1 else []
    fits = [FoldFit(unfitted, fold, predict) for fold in folds]
    results = cross_fit(region, fits, guard=if_applicable, label="Holding out")
    for fold, result in zip(folds, results, strict=True):
        predicted[fold.test], checks[fold.test] = result or (np.nan, np.nan)
    if (units := np.isfinite(predicted).any(axis=1).sum()) < FEW_UNITS:
        log.warning(
            "Only %d units could be held out to measure the model's errors, so the widths of the "
            "intervals are largely assumed.",
            units,
        )
    return HeldOutCounts(predicted, checks)


def posterior_surfaces(
    model: Probabilistic, region: Region, counts: CountMap, surfaces: int, *, seed: int = 0
) -> Floats:
    """How posterior draws move counts inside each unit, as (pieces, surfaces) factors on the map.

    They are taken over all time steps together, and each piece's factors average 1.
    """
    factors = scratch((len(counts.overlap), surfaces), np.float16)
    size = max(SAMPLE_VALUES // len(region.times), 1)

    def sample(cells: Cells) -> tuple[Ints, Floats]:
        parts = map(cells.take, spans(len(cells), size))
        sums = [np.einsum("kit->ik", model.sample(part, surfaces, seed)) for part in parts]
        return cells.unit, _relative(np.concatenate(sums))

    starts = counts.overlap.starts
    cursor = np.array(starts[:-1])
    for units, values in region.map_blocks(sample, label="Sampling the posterior"):
        runs = np.unique(units, return_index=True, return_counts=True)
        for unit, first, length in zip(*runs, strict=True):
            factors[cursor[unit] : cursor[unit] + length] = values[first : first + length]
            cursor[unit] += length
    # A unit's own level is no part of the pattern inside it.
    for span in map(slice, starts[:-1], starts[1:]):
        own, weights = factors[span].astype(np.float32), counts.counts[span].sum(axis=1)
        if weights.any():
            factors[span] = _relative(ratio(own, (weights / weights.sum()) @ own, otherwise=1.0))
    return factors


def _settings(model: Model) -> dict[str, object]:
    """The parameters of a model and of those that it wraps, to compare by value."""
    given = model.get_params().items()
    return {key: type(value) if isinstance(value, Model) else value for key, value in given}


def _relative(values: Floats) -> Floats:
    return ratio(values, values.mean(axis=1, keepdims=True, dtype=float), 1.0).astype(np.float16)
