"""The linear model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints, ratio, sum_by
from finegrid.core.region import Region
from finegrid.models.base import Weighting, unit_weights
from finegrid.models.parameters import NonNegative
from finegrid.models.regression import Response, UnitRegression

# Shares that add up to one are collinear only to float32's precision.
RANK_TOLERANCE = 1e-5
# Layers whose unit means nearly repeat each other would get huge slopes of opposite sign. Those
# cancel in units, where no score sees them, but not in cells.
RIDGE = 0.01


@dataclass(frozen=True)
class Plane:
    """With several intercepts, a last column after the layers numbers each row's own."""

    intercepts: Floats
    slopes: Floats

    def predict(self, X: Floats) -> Floats:
        which = X[:, -1].astype(int) if len(self.intercepts) > 1 else 0
        return self.intercepts[which] + X[:, : len(self.slopes)] @ self.slopes


@dataclass(kw_only=True, eq=False, repr=False)
class Linear(UnitRegression):
    """Least squares of unit densities on unit means.

    Parameters
    ----------
    pooled
        Share the slopes between time steps, with an intercept for each.
    response
        Fit the density (`linear`) or its logarithm (`log`).
    weighting
        Weight each unit by its `area`, or give all an `equal` weight (ordinary least squares).
    ridge
        The penalty on standardised slopes, per unit of weight. By default it is 0.01, or 0 if the
        weights are `equal`.
    robust
        Leave outliers out of the fit. By default it does, unless the weights are `equal`.
    """

    pooled: bool = False
    response: Response = "linear"
    weighting: Weighting = "area"
    ridge: NonNegative | None = None
    robust: bool | None = None

    @property
    def is_plain_form(self) -> bool:
        return self.weighting == "equal"

    def learn(self, region: Region) -> None:
        self.unit_weights_ = unit_weights(region, self.weighting)
        super().learn(region)

    def time_columns(self, region: Region) -> Floats:
        return np.arange(len(region.times), dtype=float)[:, None]

    def fit_regressor(self, X: Floats, y: Floats, unit: Ints) -> Plane:
        step = X[:, -1].astype(int) if self.pooled else np.zeros(len(y), int)
        rows, weight = np.c_[X[:, : len(self.layers_)], y], self.unit_weights_[unit, None]
        steps = step.max() + 1
        means = ratio(sum_by(step, weight * rows, steps), sum_by(step, weight, steps))
        X, y = np.hsplit(rows - means[step], [-1])
        spread, root = X.std(axis=0), np.sqrt(weight)
        spread[spread <= RANK_TOLERANCE * np.abs(means[:, :-1]).max(axis=0)] = np.inf
        X, y = X / spread * root, y * root
        ridge = (0 if self.is_plain_form else RIDGE) if self.ridge is None else self.ridge
        penalty = np.diag(np.sqrt(ridge) * np.linalg.norm(X, axis=0))
        X, y = np.r_[X, penalty], np.append(y, np.zeros(len(penalty)))
        slopes = np.linalg.lstsq(X, y, RANK_TOLERANCE)[0] / spread
        return Plane(means[:, -1] - means[:, :-1] @ slopes, slopes)

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        names = [layer.name for layer in self.layers_]
        rows = [
            [step, plane.intercepts[step if self.pooled else 0], *plane.slopes]
            for step, plane in self.regressors_.items()
        ]
        return {"coefficients": pd.DataFrame(rows, columns=["step", "intercept", *names])}
