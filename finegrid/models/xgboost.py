"""Gradient-boosted trees, by XGBoost."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints
from finegrid.models.parameters import Count, Share
from finegrid.models.regression import Response, UnitRegression, importance_table
from finegrid.models.trees import Ensemble, from_xgboost

STOPPING_SHARE = 0.1
# A few odd units set aside could stop a fit at once, and leave a flat map. So no fit stops before
# its learning rates add up to this.
FEWEST_STEPS = 2
# Sorting every value is quicker than histograms up to about this many rows.
EXACT_ROWS = 2000


@dataclass(kw_only=True, eq=False, repr=False)
class XGBoost(UnitRegression):
    """Boosted trees of unit densities on unit means, stopped early on a tenth of the units.

    Parameters
    ----------
    rounds
        The most trees to grow.
    patience
        Stop when this many trees in a row have not improved on the units set aside.
    learning_rate, max_depth, subsample, min_child_weight
        As in XGBoost.
    pooled
        Fit one booster to all time steps.
    response
        Fit the density (`linear`) or its logarithm (`log`).
    robust
        Leave outliers out of the fit.
    """

    rounds: Count = 300
    patience: Count = 10
    learning_rate: Share = 0.15
    max_depth: Count = 4
    subsample: Share = 0.7
    min_child_weight: Count = 2
    pooled: bool = False
    response: Response = "log"
    robust: bool = True
    seed: int = 0
    is_local = True

    def fit_regressor(self, X: Floats, y: Floats, unit: Ints) -> Ensemble:
        import xgboost

        units = np.random.default_rng(self.seed).permutation(np.unique(unit))
        aside = np.isin(unit, units[: max(round(STOPPING_SHARE * len(units)), 1)])
        fitted = ~aside if len(units) > 1 else aside
        train = xgboost.DMatrix(X[fitted], y[fitted], nthread=1)
        watched = xgboost.DMatrix(X[aside], y[aside], nthread=1)
        settings = {
            "eta": self.learning_rate,
            "max_depth": self.max_depth,
            "subsample": self.subsample,
            "min_child_weight": self.min_child_weight,
            "tree_method": "exact" if len(y) <= EXACT_ROWS else "hist",
            "base_score": float(y[fitted].mean()),
            "seed": self.seed,
            "seed_per_iteration": True,
            "nthread": 1,
        }
        booster = xgboost.Booster(settings, [train, watched])
        least, best = np.inf, min(math.ceil(FEWEST_STEPS / self.learning_rate), self.rounds) - 1
        for index in range(self.rounds):
            booster.update(train, index)
            if index < best:
                continue
            error = float(booster.eval(watched).rpartition(":")[2])
            if error < least:
                least, best = error, index
            elif index - best >= self.patience:
                break
        return from_xgboost(booster[: best + 1])

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        rounds = [{"step": step, "trees": len(trees)} for step, trees in self.regressors_.items()]
        stopping = pd.DataFrame(rounds[:1] if self.pooled else rounds)
        return {"gini_importance": importance_table(self), "early_stopping": stopping}
