"""Leave one whole site out, in closed form."""

from typing import NamedTuple

import numpy as np
from scipy import special

from finegrid.core.arrays import Floats
from finegrid.models.bayes.covariance import Covariance


class LeftOut(NamedTuple):
    """Observed less predicted and its variance, as (steps, sites), and a log density per site."""

    error: Floats
    variance: Floats
    log_density: Floats


def leave_sites_out(
    covariance: Covariance, residual: Floats, uncertain: Floats | None = None
) -> LeftOut:
    """Predict all values of each site from the other sites, at fixed hyperparameters.

    `uncertain` holds the mean's change along a root of the coefficients' posterior covariance.
    With it, the coefficients are in effect refitted without each site.
    """
    observed = covariance.layout.observed.T
    blocks = covariance.site_blocks()
    if uncertain is not None:
        solved = covariance.solve(uncertain)
        blocks -= np.ascontiguousarray(solved.T) @ np.ascontiguousarray(solved.transpose(2, 0, 1))
    blocks = np.where(observed[:, :, None] & observed[:, None, :], blocks, np.eye(len(residual)))
    pull = covariance.solve(residual).T * observed
    variance = np.linalg.inv(blocks)
    error = (variance @ pull[:, :, None])[:, :, 0]
    deviance = (error * pull).sum(axis=1) - np.linalg.slogdet(blocks)[1]
    return LeftOut(
        np.where(observed, error, np.nan).T,
        np.where(observed, variance.diagonal(axis1=1, axis2=2), np.nan).T,
        -0.5 * (deviance + observed.sum(axis=1) * np.log(2 * np.pi)),
    )


def mix_left_out(parts: list[LeftOut], weights: Floats) -> LeftOut:
    """Average over hyperparameters, reweighted as if each site had not been seen."""
    error, variance, log_density = map(np.array, zip(*parts, strict=True))
    log_weights = np.log(weights)[:, None] - log_density
    without = special.softmax(log_weights, axis=0)[:, None, :]
    mean = (without * error).sum(axis=0)
    spread = (without * (variance + (error - mean) ** 2)).sum(axis=0)
    return LeftOut(mean, spread, -special.logsumexp(log_weights, axis=0))
