"""The statistical problem that both engines solve."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Protocol

import numpy as np
from pydantic import Field

from finegrid.core.arrays import Floats
from finegrid.models.bayes.course import Course, Rhythm
from finegrid.models.bayes.kernels import SMOOTHNESS
from finegrid.models.bayes.panel import Panel
from finegrid.models.bayes.priors import Hyper, Hyperprior, Priors
from finegrid.models.bayes.space import Space
from finegrid.runtime.errors import NotApplicable, require_choice

# Gaps are solved for exactly, at a cost that grows with the cube of their number.
MOST_GAPS = 3000
# Hyperparameters need at least this many sites to say anything.
FEWEST_SITES = 3
# As a share of the response's SD. It keeps the covariance invertible when the fit is exact.
JITTER_SD = 1e-3
TimeTerms = Annotated[int, Field(ge=0)]
Knots = Annotated[int, Field(ge=FEWEST_SITES)]


class Mean(Protocol):
    """The mean response of every site, from coefficients per step as (columns, steps)."""

    columns: int
    linear: bool
    # The intercept and the size of coefficient that would explain the response by themselves.
    level: float
    effect: float
    # The largest SD that the coefficients may learn to share, unless its prior is stated.
    widest: float
    # The precision with which the mean by itself must match the response on average.
    anchor: float

    def expand(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The mean as (steps, sites), and its derivatives as (columns, steps, sites)."""
        ...

    def averaged(self, covariance: Floats) -> "Mean":
        """The mean on average, if the coefficients scatter by (steps, columns, columns)."""
        ...

    def symbolic(self, coefficients: Any) -> Any:
        """The mean, for PyTensor."""
        ...


class LinearMean:
    """Linear in X (columns, steps, sites), whose first column is the intercept's."""

    linear, anchor, widest = True, 0.0, np.inf

    def __init__(self, X: Floats, y: Floats) -> None:
        self.X, self.columns = X, len(X)
        self.level, self.effect = float(np.nanmean(y)), spread_of(y)

    def expand(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return self.symbolic(coefficients), self.X

    def averaged(self, covariance: Floats) -> Mean:
        return self

    def symbolic(self, coefficients: Any) -> Any:
        return (coefficients[:, :, None] * self.X).sum(axis=0)


def spread_of(y: Floats) -> float:
    """The SD of a response, or 1 if it is constant."""
    spread = float(np.nanstd(y))
    return spread if spread > 1e-9 * np.nanmax(np.abs(y)) else 1.0


@dataclass(frozen=True)
class Structure:
    """The choices that shape the model, apart from its mean."""

    smoothness: float
    unit_term: bool
    time_terms: int
    priors: Priors | Mapping[str, Any] | None
    knots: int | None
    field: bool = True

    def __post_init__(self) -> None:
        require_choice("smoothness", self.smoothness, SMOOTHNESS)
        Priors.of(self.priors)


class Problem:
    """A response (steps, sites) with its mean, its covariance and their priors.

    Every step and site has an observation. Coefficients are (columns, curves), and count from
    the prior mean, which is zero but for the intercept's.
    """

    def __init__(
        self,
        sites: Floats,
        times: Floats,
        y: Floats,
        mean: Mean,
        scales: Floats,
        structure: Structure,
    ) -> None:
        if len(sites) < FEWEST_SITES:
            raise NotApplicable(
                f"The Bayesian model needs values for at least {FEWEST_SITES} units, and has "
                f"{len(sites)}. Use finer units, or area."
            )
        if (gaps := int(np.isnan(y).sum())) > MOST_GAPS:
            raise NotApplicable(
                f"{gaps:,} values are missing, and the Bayesian model takes {MOST_GAPS:,}. Leave "
                "out the emptiest units or time steps, or fit a shorter period."
            )
        self.times, self.y, self.mean = times, y, mean
        self.space = Space(sites, scales, structure.smoothness, structure.knots)
        self.course = Course.cosines(times, structure.time_terms)
        if self.course.terms and not mean.linear:
            rhythm = Rhythm.of(times, self.course.terms, y)
            # Counts that never change have no curves to learn.
            self.course = rhythm if rhythm.terms else self.course
        priors, swings = Priors.of(structure.priors), isinstance(self.course, Rhythm)
        self.shape = mean.columns, 1 + self.course.terms
        absent = {
            "rho": len(times) == 1,
            "unit_sd": len(times) == 1 or not structure.unit_term,
            "field_swing_sd": not swings,
            "unit_swing_sd": not swings or not structure.unit_term,
            "coefficient_sd": mean.columns == 1 or priors.fixed_sd,
            "drift_sd": mean.columns == 1 or not self.course.terms,
        }
        names = [name for name in Hyper._fields if not absent.get(name)]
        spread = spread_of(y)
        self.jitter_sd = JITTER_SD * spread
        widest = mean.widest if priors.coefficient_sd is None else np.inf
        priors = priors.completed(self.space.extent, spread, mean.effect, mean.level)
        self.prior = Hyperprior(priors, names, self.jitter_sd, widest)

    @cached_property
    def prior_mean(self) -> Floats:
        mean = np.zeros(self.shape)
        mean[0, 0] = self.prior.intercept_mean
        return mean

    def by_step(self, coefficients: Any, times: Floats | None = None) -> Any:
        """The coefficients in full, as (columns, steps)."""
        curves = self.course(self.times if times is None else times)
        return (coefficients + self.prior_mean) @ curves.T

    def residual(self, coefficients: Floats) -> Floats:
        return self.y - self.course.explainable(self.mean.expand(self.by_step(coefficients))[0])

    def linearised(self, coefficients: Floats) -> Panel:
        """The linear model that matches the mean and its slopes at these coefficients."""
        value, X = self.mean.expand(self.by_step(coefficients))
        value = value - np.einsum("cti,ct->ti", X, coefficients @ self.course(self.times).T)
        y = self.y - self.course.explainable(value)
        return Panel(self.space, self.course, X, y, self.prior, self.mean.anchor)

    def prior_draws(self, size: int, seed: int) -> tuple[Floats, dict[str, Floats]]:
        """Coefficients as (draws, columns, curves), and hyperparameters by name."""
        rng = np.random.default_rng(seed)
        scores = rng.standard_normal((size, len(self.prior.names)))
        sd = np.array([self.prior.coefficient_sd(self.prior.hyper(s), self.shape) for s in scores])
        return sd * rng.standard_normal(sd.shape), self.prior.values(scores)
