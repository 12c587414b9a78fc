"""The posterior predictive mean and variance of the response, at any sites and times."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from finegrid.core.arrays import Floats, Ints, spans
from finegrid.models.bayes.field import BATCH
from finegrid.models.bayes.panel import moves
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
    uncertain = covariance.solve(panel.along(root))
    in_time = problem.course.kernels(targets.times, problem.times, hyper.rho)
    at_once = np.array(problem.course.kernels(targets.times, targets.times, hyper.rho))
    field, unit = np.square([hyper.field_sds, hyper.unit_sds])[:, : len(in_time)]
    mean, slopes = targets.expand(problem.by_step(state.coefficients, targets.times))
    variance = at_once.diagonal(0, 1, 2).T @ (field[:, None] + np.outer(unit, targets.scales**2))
    variance += np.outer(
        hyper.nugget_sd**2 + problem.course.unforeseen(targets.times), targets.scales**2
    )
    for batch in spans(len(targets.sites), BATCH):
        correlation = space.spread(space.to_knots(targets.sites[batch], hyper.range))
        same = space.scales**2 * (targets.fitted[batch, None] == np.arange(len(space.sites)))
        in_space = [f * correlation + u * same for f, u in zip(field, unit, strict=True)]
        parts = list(zip(in_space, in_time, strict=True))
        mean[:, batch] += _carried(parts, pull)
        direct = moves(slopes[:, :, batch], problem.course(targets.times), root)
        variance[:, batch] += ((direct - _carried(parts, uncertain)) ** 2).sum(axis=0)
        variance[:, batch] -= sum(covariance.explained(*part) for part in parts)
        for columns in covariance.gap_directions():
            variance[:, batch] += (_carried(parts, columns) ** 2).sum(axis=0)
    return mean, variance


def _carried(parts: list[tuple[Floats, Floats]], solved: Floats) -> Floats:
    """The targets' covariance with the data, times (..., steps, sites) values."""
    return np.sum([in_time @ (solved @ in_space.T) for in_space, in_time in parts], axis=0)
