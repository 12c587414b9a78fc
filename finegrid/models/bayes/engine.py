"""The Bayesian space-time regression on plain arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator

from finegrid.core.arrays import Floats
from finegrid.models.bayes.field import draw_field, evaluate
from finegrid.models.bayes.kriging import Targets, predictive_moments
from finegrid.models.bayes.posterior import FastPosterior
from finegrid.models.bayes.priors import Priors
from finegrid.models.bayes.problem import Knots, LinearMean, Problem, Structure, TimeTerms
from finegrid.models.parameters import Count, require, require_valid
from finegrid.runtime.errors import InputError


class Prediction(NamedTuple):
    """Both are (sites, times)."""

    mean: Floats
    variance: Floats


class SpaceTimeRegression(BaseEstimator):
    """`y = intercept + X b + Matérn x AR(1) field + site term + nugget`.

    Sites are (n, 2), times (T,) and y (n, T), with NaN where it is missing. X is (n, p) or
    (n, T, p), without an intercept, or None. `noise_scale` multiplies the SD of each site's own
    term and nugget. `rho` is the correlation over the median time step.

    >>> rng = np.random.default_rng(0)
    >>> sites, X = rng.uniform(0, 10, (40, 2)), rng.normal(size=(40, 1))
    >>> y = 2 * X + np.sin(sites[:, :1] / 2) + rng.normal(0, 0.1, (40, 3))
    >>> fit = SpaceTimeRegression().fit(sites, [0, 1, 2], X, y)
    >>> print(fit.coefficients_.round(1))
    [2.]
    >>> fit.predict([[5, 5]], [0.5, 4], [[1.0]]).mean.shape
    (1, 2)
    """

    def __init__(
        self,
        *,
        smoothness: float = 1,
        unit_term: bool = True,
        time_terms: TimeTerms = 0,
        priors: Priors | Mapping[str, Any] | None = None,
        knots: Knots | None = None,
        seed: int = 0,
    ) -> None:
        self.smoothness = smoothness
        self.unit_term = unit_term
        self.time_terms = time_terms
        self.priors = priors
        self.knots = knots
        self.seed = seed

    def fit(
        self,
        sites: ArrayLike,
        times: ArrayLike,
        X: ArrayLike | None,
        y: ArrayLike,
        noise_scale: ArrayLike = 1.0,
    ) -> Self:
        require_valid(self)
        structure = Structure(
            self.smoothness, self.unit_term, self.time_terms, self.priors, self.knots
        )
        sites, times, X, scales = _checked(sites, times, X, noise_scale)
        y = np.asarray(y, float)
        y = y[:, None] if y.ndim == 1 else y
        if y.shape != X.shape[:2] or np.isinf(y).any() or np.isnan(y).all():
            raise InputError(
                f"y must hold numbers, or NaN where missing, in the shape {X.shape[:2]} of sites "
                f"by times. Its shape is {y.shape}, with {np.isfinite(y).sum()} finite values."
            )
        if len(np.unique(times)) < len(times):
            raise InputError("times must be distinct. Average the columns of y that share a time.")
        known = np.isfinite(y)
        _require_finite("X", X[known])
        self.y_, self.kept_ = y, np.ix_(known.any(axis=1), known.any(axis=0))
        site, step = (index.ravel() for index in self.kept_)
        self.step_ = float(np.median(np.diff(np.sort(times[step])))) if len(step) > 1 else 1.0
        self.centre_, sd = X[known].mean(axis=0), X[known].std(axis=0)
        self.sd_ = np.where(sd > 1e-12 * np.abs(self.centre_), sd, np.inf)
        design = self._design(np.where(known[:, :, None], X, self.centre_)[self.kept_])
        y = y[self.kept_].T
        mean = LinearMean(design, y)
        problem = Problem(sites[site], times[step] / self.step_, y, mean, scales[site], structure)
        self.posterior_ = FastPosterior(problem, self.seed)
        self.intercept_, self.coefficients_ = self._natural(self.posterior_.coefficients)
        return self

    def draws(self, size: int = 1000, seed: int = 0) -> pd.DataFrame:
        """Posterior draws of `intercept`, the slopes `x0`, `x1`... and the hyperparameters."""
        require("size", size, Count)
        draws = self.posterior_.draws(size, seed)
        intercept, slopes = self._natural(draws.coefficients)
        named = {f"x{column}": values for column, values in enumerate(slopes.T)}
        return pd.DataFrame({"intercept": intercept} | named | draws.hyper)

    def coefficients_at(self, times: ArrayLike) -> Floats:
        """The posterior mean of the coefficients as (times, p), which vary with `time_terms`."""
        steps = np.atleast_1d(np.asarray(times, float)) / self.step_
        return self.posterior_.problem.by_step(self.posterior_.coefficients, steps)[1:].T / self.sd_

    def predict(
        self,
        sites: ArrayLike,
        times: ArrayLike,
        X: ArrayLike | None = None,
        noise_scale: ArrayLike = 1.0,
    ) -> Prediction:
        """The mean and variance of new observations. A site of the fit keeps its own term."""
        targets = self._targets(sites, times, X, noise_scale)
        posterior = self.posterior_
        weighted = zip(posterior.states, posterior.weights, strict=True)
        mean, variance = predictive_moments(posterior, weighted, targets)
        return Prediction(mean.T, variance.T)

    def sample(
        self,
        sites: ArrayLike,
        times: ArrayLike,
        X: ArrayLike | None = None,
        noise_scale: ArrayLike = 1.0,
        *,
        draws: int = 100,
        seed: int = 0,
    ) -> Floats:
        """Joint draws of what `predict` summarises, as (draws, sites, times)."""
        require("draws", draws, Count)
        targets = self._targets(sites, times, X, noise_scale)
        posterior, problem = self.posterior_, self.posterior_.problem
        rng = np.random.default_rng(seed)
        steps, step = np.unique(targets.times, return_inverse=True)
        fields, rest = [], []
        for _ in range(draws):
            state = posterior.draw(rng)
            hyper = state.hyper
            field = draw_field(posterior, state, targets.times, rng)
            fresh = problem.course.paths(steps, hyper.rho, hyper.unit_sds, len(targets.sites), rng)
            fresh = fresh[step] * targets.scales
            noise = hyper.nugget_sd * targets.scales * rng.standard_normal(fresh.shape)
            own = np.where(targets.fitted >= 0, field.own[:, targets.fitted], fresh)
            fields.append(field)
            trend, _ = targets.expand(problem.by_step(state.coefficients, targets.times))
            rest.append(trend + own + noise)
        return (evaluate(fields, problem.space, targets.sites) + rest).transpose(0, 2, 1)

    def leave_one_out(self) -> tuple[Prediction, Floats]:
        """Predict each whole site from the others, and give the log density of its values."""
        left_out = self.posterior_.left_out()
        mean, variance = np.full((2, *self.y_.shape), np.nan)
        mean[self.kept_] = self.y_[self.kept_] - left_out.error.T
        variance[self.kept_] = left_out.variance.T
        log_density = np.full(len(self.y_), np.nan)
        log_density[self.kept_[0].ravel()] = left_out.log_density
        return Prediction(mean, variance), log_density

    def _design(self, X: Floats) -> Floats:
        return np.concatenate([np.ones((1, *X.shape[1::-1])), ((X - self.centre_) / self.sd_).T])

    def _natural(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The intercept and slopes in the units of X, averaged over time."""
        standard = (coefficients + self.posterior_.problem.prior_mean)[..., 0]
        slopes = standard[..., 1:] / self.sd_
        return standard[..., 0] - slopes @ self.centre_, slopes

    def _targets(
        self, sites: ArrayLike, times: ArrayLike, X: ArrayLike | None, noise_scale: ArrayLike
    ) -> Targets:
        sites, times, X, scales = _checked(sites, times, X, noise_scale)
        _require_finite("X", X)
        if X.shape[2] != len(self.sd_):
            raise InputError(f"X has {X.shape[2]} covariates, and the fit had {len(self.sd_)}.")
        space = self.posterior_.problem.space
        distance, nearest = KDTree(space.sites).query(sites)
        fitted = np.where(distance == 0, nearest, -1)
        scales = np.where(fitted >= 0, space.scales[fitted], scales)
        mean = LinearMean(self._design(X), self.posterior_.problem.y)
        return Targets(sites, times / self.step_, mean.expand, scales, fitted)


def _checked(
    sites: ArrayLike, times: ArrayLike, X: ArrayLike | None, noise_scale: ArrayLike
) -> tuple[Floats, Floats, Floats, Floats]:
    """The arrays, with X as (sites, times, covariates)."""
    sites, times = np.asarray(sites, float), np.atleast_1d(np.asarray(times, float))
    if sites.ndim != 2 or sites.shape[1] != 2 or times.ndim != 1:
        raise InputError(f"sites must be (n, 2) and times (T,), not {sites.shape}, {times.shape}.")
    _require_finite("sites", sites)
    _require_finite("times", times)
    given = np.empty((len(sites), 0)) if X is None else np.asarray(X, float)
    X = given[:, None, :] if given.ndim == 2 else given
    if X.ndim != 3 or len(X) != len(sites) or X.shape[1] not in (1, len(times)):
        raise InputError(
            f"X must be ({len(sites)}, p) or ({len(sites)}, {len(times)}, p), not {given.shape}."
        )
    scales = np.asarray(noise_scale, float)
    if scales.shape not in ((), (len(sites),)) or not (np.isfinite(scales) & (scales > 0)).all():
        raise InputError("noise_scale must be a positive number, or one for each site.")
    X = np.broadcast_to(X, (len(sites), len(times), X.shape[2]))
    return sites, times, X, np.broadcast_to(scales, len(sites))


def _require_finite(name: str, values: Floats) -> None:
    if bad := int((~np.isfinite(values)).sum()):
        raise InputError(f"{name} has {bad:,} missing or infinite values. Fill them or drop them.")
