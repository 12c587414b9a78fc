"""The linear model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints
from finegrid.core.region import Region
from finegrid.models.base import nearest_observed_step
from finegrid.models.regression import Response, UnitRegression

# Shares that add up to one are collinear only to float32's precision.
RANK_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Plane:
    intercept: float
    slopes: Floats

    def predict(self, X: Floats) -> Floats:
        return self.intercept + X @ self.slopes


class Linear(UnitRegression):
    """Ordinary least squares of unit densities on unit means.

    Parameters
    ----------
    pooled
        Share the slopes between time steps, with an intercept for each.
    response
        Fit the density (`linear`) or its logarithm (`log`).
    """

    def __init__(self, *, pooled: bool = False, response: Response = "linear") -> None:
        self.pooled = pooled
        self.response = response

    def time_columns(self, region: Region) -> Floats:
        return np.eye(len(region.times))[:, np.unique(nearest_observed_step(region))[1:]]

    def fit_regressor(self, X: Floats, y: Floats, unit: Ints) -> Plane:
        centre, spread = X.mean(axis=0), X.std(axis=0)
        spread[spread <= RANK_TOLERANCE * np.abs(centre)] = np.inf
        slopes = np.linalg.lstsq((X - centre) / spread, y - y.mean(), RANK_TOLERANCE)[0] / spread
        return Plane(float(y.mean() - centre @ slopes), slopes)

    def tables(self) -> dict[str, pd.DataFrame]:
        names = [layer.name for layer in self.layers_]
        rows = [
            {
                "step": step,
                "intercept": plane.intercept,
                **dict(zip(names, plane.slopes, strict=False)),
            }
            for step, plane in self.regressors_.items()
            if isinstance(plane, Plane)
        ]
        return {"coefficients": pd.DataFrame(rows[:1] if self.pooled else rows)}
