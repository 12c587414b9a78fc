"""A linear model on a panel, with its coefficients integrated out."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from finegrid.core.arrays import Floats
from finegrid.models.bayes.course import Course
from finegrid.models.bayes.covariance import Covariance, Layout, times_matrix
from finegrid.models.bayes.memo import Memo
from finegrid.models.bayes.priors import Hyper, Hyperprior
from finegrid.models.bayes.space import Space


class Conditional(NamedTuple):
    """The evidence for one setting of the hyperparameters, and the coefficients given it."""

    log_evidence: float
    mean: Floats
    prior_sd: Floats
    factor: Floats

    def root(self) -> Floats:
        """R with R R' the coefficients' covariance, as (columns, curves, columns x curves)."""
        inverse = linalg.solve_triangular(self.factor, np.eye(len(self.factor)), lower=True)
        return self.prior_sd[..., None] * inverse.T.reshape(*self.mean.shape, -1)

    def distance(self, coefficients: Floats) -> float:
        """How far other coefficients move the fitted values, as a sum of squares in noise SDs."""
        move = ((coefficients - self.mean) / self.prior_sd).ravel()
        whitened = move @ self.factor
        return float(whitened @ whitened - move @ move)

    def draw(self, rng: np.random.Generator) -> Floats:
        normal = rng.standard_normal(self.mean.size)
        scatter = linalg.blas.dtrsv(self.factor, normal, lower=True, trans=1)
        return self.mean + self.prior_sd * scatter.reshape(self.mean.shape)


class Panel:
    """`y[t, i] = sum over c of X[c, t, i] (coefficients[c] . curves[t]) + field + noise`.

    Of that sum, the part counts that the course lets covariates explain.
    The coefficients are (columns, curves), with normal priors around zero. NaN in `y` is a gap.
    `anchor` is the precision of one more prior statement: that the mean residual is zero.
    """

    def __init__(
        self,
        space: Space,
        course: Course,
        X: Floats,
        y: Floats,
        prior: Hyperprior,
        anchor: float = 0.0,
    ) -> None:
        observed = np.isfinite(y)
        data = np.concatenate([X, np.nan_to_num(y)[None]])
        self.X, self.y, self.curves, self.prior = data[:-1], y, course(course.times), prior
        self.course, self.layout = course, Layout(space, course, observed, data)
        self._projected = self.layout.project(data)
        sums = (self.X * course.explainable(1.0 * observed)).sum(axis=2) @ self.curves
        sums = np.append(sums, data[-1].sum()) / observed.sum()
        self._anchor = anchor * np.outer(sums, sums)
        self._constant = observed.sum() * np.log(2 * np.pi)
        self._in_space, self._rotated, self._products = Memo(3), Memo(3), Memo(64)

    def covariance(self, hyper: Hyper) -> Covariance:
        return Covariance(self.layout, hyper)

    def residual(self, coefficients: Floats) -> Floats:
        mean = np.einsum("cti,ct->ti", self.X, coefficients @ self.curves.T)
        return self.y - self.course.explainable(mean)

    def given(self, hyper: Hyper) -> Conditional:
        key = hyper._replace(coefficient_sd=0, drift_sd=0)
        products, log_determinant = self._products.get(key, lambda: self._summarise(key))
        prior_sd = self.prior.coefficient_sd(hyper, (len(self.X), self.curves.shape[1]))
        sd = prior_sd.ravel()
        precision = sd[:, None] * products[:-1, :-1] * sd + np.eye(len(sd))
        factor = np.linalg.cholesky(precision)
        half = linalg.blas.dtrsv(factor, sd * products[-1, :-1], lower=True)
        mean = sd * linalg.blas.dtrsv(factor, half, lower=True, trans=1)
        deviance = products[-1, -1] - half @ half + 2 * np.log(factor.diagonal()).sum()
        log_evidence = -0.5 * (deviance + log_determinant + self._constant)
        return Conditional(log_evidence, mean.reshape(prior_sd.shape), prior_sd, factor)

    def along(self, directions: Floats) -> Floats:
        """How the mean moves along each of some directions (columns, curves, any)."""
        return self.course.explainable(moves(self.X, self.curves, directions))

    def _summarise(self, hyper: Hyper) -> tuple[Floats, float]:
        covariance = self.covariance(hyper)
        rotated = self._rotated.get((hyper.range, hyper.rho), lambda: self._rotate(covariance))
        return covariance.products(rotated) + self._anchor, covariance.log_determinant

    def _rotate(self, covariance: Covariance) -> Floats:
        """Curves depend on time alone, so columns multiply only after the costly spatial turn."""
        data = self._in_space.get(
            covariance.hyper.range, lambda: times_matrix(self._projected, covariance.spatial)
        )
        turn = covariance.temporal.T
        explained = self.course.explainable(covariance.temporal).T
        by_curve = (explained * self.curves.T[:, None, :]).reshape(-1, len(turn))
        rotated = np.empty((len(self.X) * self.curves.shape[1] + 1, *data.shape[1:]))
        np.matmul(by_curve, data[:-1], out=rotated[:-1].reshape(len(self.X), len(by_curve), -1))
        rotated[-1] = turn @ data[-1]
        return rotated


def moves(X: Floats, curves: Floats, directions: Floats) -> Floats:
    """The change in a linear mean along each direction, as (any, steps, sites)."""
    by_step = np.einsum("tk,ckd->tdc", curves, directions, optimize=True)
    return (by_step @ X.transpose(1, 0, 2)).transpose(1, 0, 2)
