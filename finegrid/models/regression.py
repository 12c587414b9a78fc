"""What the models that regress unit densities on unit means have in common."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints
from finegrid.core.cells import Cells
from finegrid.core.offsets import log_offset
from finegrid.core.region import Region
from finegrid.models.base import nearest_observed_step, scale_to_totals
from finegrid.models.features import FeatureMap, LayerValues
from finegrid.models.robust import Robust
from finegrid.runtime.errors import NotApplicable

Response = Literal["linear", "log"]


class UnitRegression(Robust):
    """Fits one regressor per time step, or one for all steps, and applies it to cells.

    A pooled fit also sees the time, as columns after the layers. Predictions are scaled so that
    the training units add up to their total, which undoes the bias of a log response.
    """

    pooled: bool
    response: Response

    @abstractmethod
    def fit_regressor(self, X: Floats, y: Floats, unit: Ints) -> Any:
        """Fit something that has `predict(X)`. `unit` tells which rows to hold out together."""

    def tune(self, X: Floats, y: Floats, unit: Ints) -> None:
        """Choose settings once for all time steps: on the pooled rows, or on units' averages."""

    def features(self, region: Region) -> FeatureMap:
        if not region.layers:
            raise NotApplicable("This model needs at least one covariate. Add one, or use area.")
        return LayerValues(region.layers)

    def time_columns(self, region: Region) -> Floats:
        """(time steps, columns) that tell a pooled fit the time."""
        return region.times.positions[:, None]

    def learn(self, region: Region) -> None:
        self.features_ = self.features(region)
        self.layers_ = self.features_.layers
        self.step_ = nearest_observed_step(region)
        density, panel = region.density, self.features_.of_units(region)
        positive = density[density > 0]
        self.offset_ = log_offset(float(np.median(positive)) if len(positive) else 0, share=1 / 4)
        y = np.log(density + self.offset_) if self.response == "log" else density
        self.ceiling_ = float(np.nanmax(y))
        known = np.isfinite(y)
        if self.pooled:
            self.time_ = self.time_columns(region)
            unit, step = np.nonzero(known)
            X = np.hstack([panel[unit, step], self.time_[step]])
            self.tune(X, y[known], unit)
            regressor = self.fit_regressor(X, y[known], unit)
            self.regressors_ = dict.fromkeys(self.step_.tolist(), regressor)
        else:
            unit = np.flatnonzero(known.any(axis=1))
            self.tune(panel.mean(axis=1)[unit], np.nanmean(y[unit], axis=1), unit)
            self.regressors_ = {}
            for step in np.unique(self.step_).tolist():
                unit = np.flatnonzero(known[:, step])
                self.regressors_[step] = self.fit_regressor(panel[unit, step], y[unit, step], unit)
        self.scale_ = scale_to_totals(self._weights, region)

    def density(self, cells: Cells) -> Floats:
        weights = self._weights(cells)
        weights *= self.scale_
        return weights

    def _weights(self, cells: Cells) -> Floats:
        weights = np.empty((len(cells.times), len(cells)))
        for step, (X, row) in enumerate(self.features_.of_cells(cells)):
            fitted = self.step_[step]
            if self.pooled:
                time = np.repeat(self.time_[fitted, :, None].astype(np.float32), len(X), axis=1)
                X = np.vstack([X.T, time]).T
            y = self.regressors_[fitted].predict(X)
            if self.response == "log":
                # Cells range far wider than unit means, and an exponential would run away on them.
                y = np.exp(np.minimum(y, self.ceiling_ + np.log(3))) - self.offset_
            weights[step] = np.maximum(y, 0)[row]
        return weights.T


def importance_table(model: Any) -> pd.DataFrame:
    """Each feature's share of a tree model's drop in squared error, averaged over time steps."""
    table = model.features_.describe()
    if model.pooled:
        table = pd.concat([table, pd.DataFrame({"layer": ["(time)"]})], ignore_index=True)
    shares = [trees.importance for trees in model.regressors_.values()]
    return table.assign(importance=np.mean(shares, axis=0))
