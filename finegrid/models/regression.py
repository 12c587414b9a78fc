"""What the models that regress unit densities on unit means have in common."""

from abc import abstractmethod
from typing import Literal, Protocol, Self

import numpy as np

from finegrid.core.arrays import Floats, Ints
from finegrid.core.cells import Cells
from finegrid.core.errors import NotApplicable, require_choice
from finegrid.core.region import Region
from finegrid.models.base import Model, nearest_observed_step, scale_to_totals

Response = Literal["linear", "log"]


class Regressor(Protocol):
    def predict(self, X: Floats) -> Floats: ...


class UnitRegression(Model):
    """Fits one regressor per time step, or one for all steps, and applies it to cells.

    A pooled fit also sees the time, as columns after the layers. Predictions are scaled so that
    the training units add up to their total, which undoes the bias of a log response.
    """

    pooled: bool
    response: Response

    @abstractmethod
    def fit_regressor(self, X: Floats, y: Floats, unit: Ints) -> Regressor:
        """Fit rows of covariates to responses. `unit` tells which rows to hold out together."""

    def time_columns(self, region: Region) -> Floats:
        """(time steps, columns) that tell a pooled fit the time."""
        return region.times.positions[:, None]

    def fit(self, region: Region) -> Self:
        require_choice("response", self.response, ("linear", "log"))
        if not region.layers:
            raise NotApplicable("This model needs at least one covariate. Add one, or use area.")
        self.layers_ = region.layers
        self.step_ = nearest_observed_step(region)
        density = region.density
        # Keeps empty units in a log fit, at a density well below most others.
        positive = density[density > 0]
        self.offset_ = float(np.quantile(positive, 0.05)) if len(positive) else 1.0
        y = np.log(density + self.offset_) if self.response == "log" else density
        self.ceiling_ = float(np.nanmax(y))
        known = np.isfinite(y)
        if self.pooled:
            self.time_ = self.time_columns(region)
            unit, step = np.nonzero(known)
            X = np.hstack([region.panel[unit, step], self.time_[step]])
            regressor = self.fit_regressor(X, y[known], unit)
            self.regressors_ = dict.fromkeys(self.step_.tolist(), regressor)
        else:
            self.regressors_ = {}
            for step in np.unique(self.step_).tolist():
                unit = np.flatnonzero(known[:, step])
                X = region.panel[unit, step]
                self.regressors_[step] = self.fit_regressor(X, y[unit, step], unit)
        self.scale_ = scale_to_totals(self._weights, region)
        return self

    def predict(self, cells: Cells) -> Floats:
        return self._weights(cells) * self.scale_

    def _weights(self, cells: Cells) -> Floats:
        X = cells.matrix(0, self.layers_)
        if self.pooled:
            X = np.vstack([X.T, np.empty((self.time_.shape[1], len(cells)), np.float32)]).T
        y = np.empty((len(cells.times), len(cells)))
        for step, fitted in enumerate(self.step_):
            for index, layer in enumerate(self.layers_):
                if layer.timed and step:
                    X[:, index] = cells.column(layer, step)
            if self.pooled:
                X[:, len(self.layers_) :] = self.time_[fitted]
            y[step] = self.regressors_[fitted].predict(X)
        if self.response == "log":
            # Cells range far wider than unit means, and an exponential would run away on them.
            y = np.exp(np.minimum(y, self.ceiling_ + np.log(3))) - self.offset_
        return np.maximum(y, 0).T
