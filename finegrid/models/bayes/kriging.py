"""The posterior predictive mean and variance of the response, at any sites and times."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from finegrid.core.arrays import Floats, Ints, spans
from finegrid.core.autoregression import autoregressive
from finegrid.models.bayes.field import BATCH
from finegrid.models.bayes.posterior import FastPosterior, Posterior, State


class Targets(NamedTuple):
    """`expand` is as in `Mean`, and `fitted` is each site's number in the fit, or -1."""

    sites: Floats
    times: Floats
    expand: Callable[[Floats], tuple[Floats, Floats]]
    scales: Floats
    fitted: Ints


def predictive_moments(
    posterior: Posterior, weighted: Iterable[tuple[State, float]], targets: Targets
) -> tuple[Floats, Floats]:
    """Both as (steps, sites), over states whose weights add up to 1."""
    mean, variance = np.zeros((2, len(targets.times), len(targets.sites)))
    total = 0.0
    for state, weight in weighted:
        own_mean, own_variance = _moments(posterior, state, targets)
        total += weight
        change = own_mean - mean
        mean += weight / total * change
        variance += weight * (own_variance + change * (own_mean - mean))
    return mean, variance


def _moments(posterior: Posterior, state: State, targets: Targets) -> tuple[Floats, Floats]:
    """Universal kriging at one setting of the hyperparameters."""
    problem, panel, hyper = posterior.problem, posterior.panel, state.hyper
    covariance, space = posterior.covariance(state), problem.space
    # A state of a Markov chain fixes the coefficients too, so they have no spread of their own.
    integrated = isinstance(posterior, FastPosterior)
    root = panel.given(hyper).root() if integrated else np.zeros((*problem.shape, 1))
    pull = covariance.solve(posterior.residual(state))
    uncertain = covariance.solve(panel.along(panel.X, panel.curves, root))
    in_time = autoregressive(targets.times, problem.times, hyper.rho)
    mean, slopes = targets.expand(problem.by_step(state.coefficients, targets.times))
    noise = (hyper.unit_sd**2 + hyper.nugget_sd**2) * targets.scales**2
    variance = np.zeros_like(mean) + hyper.field_sd**2 + noise
    for batch in spans(len(targets.sites), BATCH):
        in_space = space.spread(space.to_knots(targets.sites[batch], hyper.range))
        in_space *= hyper.field_sd**2
        old = np.flatnonzero(targets.fitted[batch] >= 0)
        site = targets.fitted[batch][old]
        in_space[old, site] += (hyper.unit_sd * space.scales[site]) ** 2
        mean[:, batch] += in_time @ (pull @ in_space.T)
        direct = panel.along(slopes[:, :, batch], problem.curves(targets.times), root)
        variance[:, batch] += ((direct - in_time @ (uncertain @ in_space.T)) ** 2).sum(axis=0)
        variance[:, batch] -= covariance.explained(in_space, in_time)
        for columns in covariance.gap_directions():
            variance[:, batch] += ((in_time @ (columns @ in_space.T)) ** 2).sum(axis=0)
    return mean, variance
