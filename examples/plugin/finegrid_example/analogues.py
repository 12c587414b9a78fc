import numpy as np
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from finegrid import Model, NotApplicable
from finegrid.models.base import scale_to_totals


class Analogues(Model):
    """A cell is as dense as the units whose covariates are most like its own."""

    def __init__(self, *, neighbours: int = 5):
        self.neighbours = neighbours

    def fit(self, region):
        if not region.layers or len(region) < self.neighbours:
            raise NotApplicable(f"It needs a covariate, and at least {self.neighbours} units.")
        self.nearest_ = make_pipeline(StandardScaler(), KNeighborsRegressor(self.neighbours))
        self.nearest_.fit(region.panel.mean(axis=1), np.nanmean(region.density, axis=1))
        self.scale_ = scale_to_totals(self._weights, region)  # a factor per time step
        return self

    def predict(self, cells):
        return self._weights(cells) * self.scale_

    def _weights(self, cells):
        means_over_time = cells.matrix(layers=[layer.averaged() for layer in cells.layers])
        return self.nearest_.predict(means_over_time)[:, None]
