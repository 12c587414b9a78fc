"""How far a model misses units that it has not seen, and the intervals that follow."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special, stats

from finegrid.core.arrays import Floats, Ints, ratio
from finegrid.core.autoregression import autoregressive_paths
from finegrid.core.neighbours import nearest_others
from finegrid.core.offsets import log_offset, log_ratio

# Before any unit is seen the spread is taken as this, with the weight of so many units.
PRIOR_SPREAD, PRIOR_UNITS = 0.5, 2
LEVELS = np.arange(1, 100) / 100
FEWEST_UNITS = 5
# The neighbours whose errors are contrasted with a unit's, and correlated with it.
CONTRASTED, CORRELATED = 4, 30
FIELD_WAVES = 32
CHECKS = ("q05", "q95", "crps", "pit")


@dataclass(frozen=True)
class Errors:
    """`spread` is the SD of log(observed / predicted) over held-out units.

    The share `persistent` of its variance is constant in time, and the rest correlates by `rho`
    from one step to the next. Units d metres apart share `shared` x exp(-d / `reach`) of the
    constant part.
    """

    spread: float = PRIOR_SPREAD
    persistent: float = 1.0
    rho: float = 0.0
    shared: float = 0.0
    reach: float = 1.0

    @classmethod
    def from_held_out(cls, observed: Floats, predicted: Floats) -> Self:
        """Measure (units, time steps) predictions. Either may be NaN in places."""
        known = np.isfinite(observed + predicted)
        if not known.any() or not observed[known].any():
            return cls()
        error = _log_errors(observed, predicted)
        error = np.where(known, error - error[known].mean(), 0)
        units, variance = known.any(axis=1).sum(), np.mean(error[known] ** 2)
        # For normal errors this is the variance, but a few wild units sway it less.
        steady = np.pi / 2 * np.mean(np.abs(error[known])) ** 2
        pooled = (units * steady + PRIOR_UNITS * PRIOR_SPREAD**2) / (units - 1 + PRIOR_UNITS)
        passing = known * (error - (error.sum(axis=1) / known.sum(axis=1).clip(1))[:, None])
        if (changing := np.mean(passing[known] ** 2)) <= 1e-12:
            return cls(float(np.sqrt(pooled)))
        rho = np.sum(passing[:, 1:] * passing[:, :-1]) / np.sum(passing**2)
        return cls(float(np.sqrt(pooled)), float(1 - changing / variance), max(float(rho), 0.0))

    def in_space(self, observed: Floats, predicted: Floats, xy: Floats) -> Self:
        """These errors, with the correlation between units that fits their neighbours' best."""
        error = pd.DataFrame(_log_errors(observed, predicted)).mean(axis=1).to_numpy()
        error, xy = error[np.isfinite(error)], xy[np.isfinite(error)]
        if len(error) < FEWEST_UNITS or not error.std() > 1e-9:
            return self
        scores = special.ndtri(stats.rankdata(error) / (len(error) + 1))
        distance, nearest = nearest_others(xy, CORRELATED)
        products = (scores[:, None] * scores[nearest]).ravel() / scores.var()
        reaches = max(float(np.median(distance[:, 0])), 1) * 2.0 ** np.arange(-1, 6)
        curves = np.exp(-distance.ravel() / reaches[:, None])
        shares = ratio(curves @ products, (curves**2).sum(axis=1)).clip(0, 1)
        best = ((products - shares[:, None] * curves) ** 2).sum(axis=1).argmin()
        return replace(self, shared=float(shares[best]), reach=float(reaches[best]))

    def field(self, xy: Floats, draws: int, rng: np.random.Generator) -> Floats:
        """The shared part at one place, with variance 1. Equal generators give one field.

        It sums waves with random frequencies from the spectrum of the exponential correlation.
        """
        shape = FIELD_WAVES, draws
        frequency = rng.standard_normal((*shape, 2)) / np.abs(rng.standard_normal((*shape, 1)))
        phase = frequency @ xy / self.reach + rng.uniform(0, 2 * np.pi, shape)
        return np.cos(phase).sum(axis=0) * np.sqrt(2 / FIELD_WAVES)

    def paths(self, positions: Floats, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """The changing part: (time steps, *shape) normal values of variance 1 - persistent."""
        paths = autoregressive_paths(positions, self.rho, math.prod(shape), rng, np.float32)
        return paths.reshape(-1, *shape) * np.float32(np.sqrt(max(1 - self.persistent, 0)))


def local_errors(observed: Floats, predicted: Floats, xy: Floats) -> tuple[float, Floats]:
    """The SD of the errors that neighbours do not share: overall, and around each unit.

    Allocation mends what they share, so only this part tells of the errors inside a unit.
    """
    error = _log_errors(observed, predicted)
    rows, nearby = np.flatnonzero(np.isfinite(error).any(axis=1)), np.full(len(xy), np.nan)
    contrasts = pd.DataFrame()
    if len(rows) > 1:
        own, nearest = error[rows], nearest_others(xy[rows], CONTRASTED)[1]
        contrasts = pd.DataFrame(np.abs(own[:, None] - own[nearest]).reshape(len(rows), -1))
        nearby[rows] = np.sqrt((contrasts**2).mean(axis=1) / 2)
    sizes = contrasts.mean(axis=1).dropna()
    # For normal errors this is the variance, but a few wild units sway it less.
    steady = np.pi / 4 * sizes.mean() ** 2 if len(sizes) else 0.0
    pooled = (len(sizes) * steady + PRIOR_SPREAD**2) / (len(sizes) + 1)
    return float(np.sqrt(pooled)), np.nan_to_num(nearby, nan=np.sqrt(pooled))


def _log_errors(observed: Floats, predicted: Floats) -> Floats:
    known = np.isfinite(observed + predicted)
    return log_ratio(observed, predicted, log_offset(observed[known].mean() if known.any() else 0))


def predictive_checks(
    observed: Floats, predicted: Floats, unit: Ints, fold: Ints
) -> dict[str, Floats]:
    """Each prediction's 90% interval, its CRPS, and the share of its distribution below the count.

    The distribution is the prediction times the errors of the other folds. It is NaN where
    those have too few units.
    """
    checks = np.full((len(observed), len(CHECKS)), np.nan)
    for own in (fold == each for each in np.unique(fold)):
        if len(np.unique(unit[~own])) < FEWEST_UNITS:
            continue
        offset = log_offset(observed[~own].mean())
        errors = log_ratio(observed[~own], predicted[~own], offset)
        factors = np.exp(np.quantile(errors, LEVELS, method="weibull"))
        quantiles = ((predicted[own, None] + offset) * factors - offset).clip(0)
        checks[own] = quantile_checks(observed[own], quantiles, tie=1e-9 * offset)
    return dict(zip(CHECKS, checks.T, strict=True))


def quantile_checks(observed: Floats, quantiles: Floats, tie: float = 0.0) -> Floats:
    """The `CHECKS` on a last axis, from quantiles that have the `LEVELS` on theirs."""
    miss = observed[..., None] - quantiles
    # Rounding in the logs must not put a count outside an interval that ends on it.
    tied = np.abs(miss) <= tie
    quantiles = np.where(tied, observed[..., None], quantiles)
    crps = 2 * (miss * (LEVELS - (miss < 0))).mean(axis=-1)
    pit = (np.where(tied, 0.5, miss > 0).sum(axis=-1) + 0.5) / 100
    return np.stack([quantiles[..., 4], quantiles[..., 94], crps, pit], axis=-1)
