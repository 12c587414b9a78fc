"""Boosted trees trained on cells, with the loss taken on their sums over units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from sklearn.base import clone

from finegrid.core.arrays import Floats, Ints, ratio, sum_by
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.models.additive import FLOOR, SAMPLE_CELLS, Additive
from finegrid.models.area import Area
from finegrid.models.base import Model, matching_scale, mean_counts
from finegrid.models.parameters import Count, Share
from finegrid.models.registry import make_model
from finegrid.models.robust import Robust
from finegrid.models.trees import Ensemble, from_xgboost
from finegrid.runtime.errors import NotApplicable

POWER = 1.3
# Trees multiply the start, so a share of even weight lets them fill a cell that it left empty.
EVEN_SHARE = 0.01
BINS = 64


@dataclass(kw_only=True, eq=False, repr=False)
class Boosted(Robust):
    """Density is a starting map times the exponential of a sum of XGBoost trees.

    The trees are fitted once, to the mean over time. The start carries the change with time.

    Parameters
    ----------
    start
        The model whose map is corrected, by name or as an object. With `"flat"` the trees learn
        the whole pattern, and the change with time is that of `additive`.
    neighbourhoods
        Offer the trees Gaussian averages of each amount and share, with these SDs in cells.
    monotone
        From a flat start, more of an amount in a cell never lowers its density.
    rounds, learning_rate, max_depth
        As in XGBoost.
    robust
        Leave outliers out of the fit.
    """

    start: str | Model = "additive"
    neighbourhoods: Sequence[Annotated[float, Field(gt=0, le=20)]] = ()
    monotone: bool = True
    rounds: Count = 150
    learning_rate: Share = 0.3
    max_depth: Count = 4
    robust: bool = True
    seed: int = 0

    def features(self, region: Region) -> list[Layer]:
        """The layers that the trees split on."""
        own = [layer.averaged() for layer in region.layers]
        side = region.grid.cell_size[0]
        return own + [
            layer.around(cells * side)
            for cells in self.neighbourhoods
            for layer in own
            if layer.nature != "level" and not layer.detail_of
        ]

    def learn(self, region: Region) -> None:
        if not region.layers:
            raise NotApplicable("boosted needs at least one covariate. Add one, or use area.")
        self.features_ = self.features(region)
        self.start_ = self._fit_start(region)
        self.even_ = Area().fit(region).density_
        cells = region.sample(sample_size(region), self.features_).cells()
        start = self._start(cells)
        X, counts = self._matrix(cells, start), mean_counts(region, cells.totals(start))
        self.trees_ = self._grow(X, cells.area * start.mean(axis=1), cells.unit, counts)
        fitted = cells.totals(start * np.exp(self.trees_.predict(X))[:, None])
        self.scale_ = matching_scale(fitted, region)

    def density(self, cells: Cells) -> Floats:
        start = self._start(cells)
        factor = np.exp(self.trees_.predict(self._matrix(cells, start)))
        return start * factor[:, None] * self.scale_

    def check_parameters(self) -> None:
        if isinstance(self.start, str) and self.start != "flat":
            make_model(self.start)

    def _fit_start(self, region: Region) -> Model:
        if isinstance(self.start, Model):
            return clone(self.start).fit(region)
        if self.start not in ("flat", "additive"):
            return make_model(self.start, seed=self.seed).fit(region)
        has_amounts = any(layer.nature != "level" for layer in region.layers)
        return (Additive(robust=False) if has_amounts else Area()).fit(region)

    def _start(self, cells: Cells) -> Floats:
        density = (1 - EVEN_SHARE) * self.start_.predict(cells) + EVEN_SHARE * self.even_
        if self.start == "flat":
            density = ratio(density * self.even_.mean(), density.mean(axis=1, keepdims=True))
        return density

    def _matrix(self, cells: Cells, start: Floats) -> Floats:
        X = cells.matrix(0, self.features_)
        if self.start == "flat":
            return X
        return np.vstack([X.T, start.mean(axis=1).astype(np.float32)]).T

    def _grow(self, X: Floats, start: Floats, unit: Ints, counts: Floats) -> Ensemble:
        import xgboost

        units, average = len(counts), counts.mean() or 1.0
        start, counts = start / average, counts / average

        def newton(margin: Floats, _: object) -> tuple[Floats, Floats]:
            """A Tweedie loss on unit sums. Each cell takes its share of its unit's curvature."""
            amount = start * np.exp(margin)
            fitted = sum_by(unit, amount, units)
            weight, excess = (fitted + FLOOR) ** (1 - POWER), ratio(counts, fitted)
            curvature = weight * np.maximum(1, (1 + excess) / 2)
            return amount * (weight * (1 - excess))[unit], amount * curvature[unit]

        rising = [int(layer.nature == "amount" and not layer.radius) for layer in self.features_]
        settings = {
            "eta": self.learning_rate,
            "max_depth": self.max_depth,
            "max_bin": BINS,
            "colsample_bynode": 0.5,
            "min_child_weight": 0.005 * units,
            "reg_lambda": 0.005 * units,
            "max_delta_step": 1,
            "monotone_constraints": tuple(rising if self.monotone and self.start == "flat" else ()),
            "base_score": 0,
            "seed": self.seed,
            "seed_per_iteration": True,
            "nthread": 1,
        }
        rows = xgboost.QuantileDMatrix(X, max_bin=BINS, nthread=1)
        return from_xgboost(xgboost.train(settings, rows, self.rounds, obj=newton))


def sample_size(region: Region) -> int:
    """Enough cells to train on: about a hundred per unit of the whole study."""
    return int(np.clip(100 * len(region.study_ids), SAMPLE_CELLS, 10 * SAMPLE_CELLS))
