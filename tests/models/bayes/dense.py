"""The model written out with one dense covariance matrix, as a reference, and simulated data."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist


def matern(first, second, range_, smoothness):
    scaled = np.sqrt(8 * smoothness) * np.maximum(cdist(first, second), 1e-12) / range_
    factor = 2 ** (1 - smoothness) / special.gamma(smoothness)
    return factor * scaled**smoothness * special.kv(smoothness, scaled)


def covariance(in_space, times, scales, hyper):
    """Of all values, with time varying fastest."""
    in_time = hyper.rho ** np.abs(np.subtract.outer(times, times))
    noise = np.diag(scales**2)
    persistent = hyper.field_sd**2 * in_space + hyper.unit_sd**2 * noise
    return np.kron(persistent, in_time) + hyper.nugget_sd**2 * np.kron(noise, np.eye(len(times)))


def condition(mean, joint, y, given, wanted):
    """The mean and covariance of some values given others."""
    gain = np.linalg.solve(joint[np.ix_(given, given)], joint[np.ix_(given, wanted)]).T
    spread = joint[np.ix_(wanted, wanted)] - gain @ joint[np.ix_(given, wanted)]
    return mean[wanted] + gain @ (y[given] - mean[given]), spread


def log_density(mean, spread, y):
    return stats.multivariate_normal(mean, spread).logpdf(y)


@dataclass
class Case:
    """Sites and times of a fit. The last sites and the last times are never observed."""

    sites: np.ndarray
    times: np.ndarray
    X: np.ndarray
    y: np.ndarray
    scales: np.ndarray

    @classmethod
    def simulate(cls, seed, sites=12, steps=4, gaps=0.0):
        rng = np.random.default_rng(seed)
        xy = rng.uniform(0, 10, (sites + 3, 2))
        times = np.append(np.cumsum(rng.uniform(0.5, 3, steps)), [0.3, 3.1])
        X = rng.normal(3, 2, (len(xy), len(times), 2))
        y = X @ [1, -0.5] + np.sin(xy[:, :1] / 3 + times / 4) - 7 + rng.normal(0, 0.3, (len(xy), 1))
        y += rng.normal(0, 0.2, y.shape)
        y[sites:], y[:, steps:] = np.nan, np.nan
        missing = rng.random(y.shape) < gaps
        missing[0], missing[:, 0] = False, False
        y[missing] = np.nan
        return cls(xy, times, X, y, rng.uniform(0.5, 2, len(xy)))

    def fit(self, engine):
        return engine.fit(self.sites, self.times, self.X, self.y, self.scales)

    def prior(self, fit, hyper):
        """The mean and covariance of all values, with the coefficients integrated out."""
        problem = fit.posterior_.problem
        space, times = problem.space, self.times / fit.step_
        # At low rank, the sites of the fit see the field through the knots.
        fitted = len(space.sites)
        points = np.vstack([space.knots, self.sites[fitted:]])
        loading = np.zeros((len(self.sites), len(points)))
        loading[:fitted, : len(space.knots)] = space.spread(np.eye(len(space.knots))).T
        loading[fitted:, len(space.knots) :] = np.eye(len(self.sites) - fitted)
        in_space = loading @ matern(points, points, hyper.range, fit.smoothness) @ loading.T
        known = self.X[np.isfinite(self.y)]
        X = np.insert((self.X - known.mean(axis=0)) / known.std(axis=0), 0, 1, axis=2)
        design = X[..., None] * problem.course(times)[:, None, :]
        design = (design * problem.prior.coefficient_sd(hyper, problem.shape)).reshape(
            self.y.size, -1
        )
        joint = covariance(in_space, times, self.scales, hyper) + design @ design.T
        return np.full(self.y.size, problem.prior.intercept_mean), joint
