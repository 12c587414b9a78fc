"""The random forest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints
from finegrid.models.parameters import Count, Share, require
from finegrid.models.regression import Response, UnitRegression, importance_table
from finegrid.models.trees import Ensemble, grow_forest
from finegrid.runtime.errors import InputError, require_choice

GRID: dict[str, Sequence[Any]] = {"max_features": (1 / 3, 2 / 3), "min_samples_leaf": (1, 3, 5)}
SETTINGS = {"max_features": Literal["sqrt"] | Share | Count, "min_samples_leaf": Count}
# Settings are compared on forests of at most this many trees and about this many rows.
TUNING_TREES, TUNING_ROWS = 100, 2000


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForest(UnitRegression):
    """A random forest of unit densities on unit means, tuned on its out-of-bag error.

    Parameters
    ----------
    trees
        The number of trees.
    grid
        Lists of `max_features` (a share, a whole number or "sqrt") and of `min_samples_leaf` to
        choose from. A single value fixes that setting.
    pooled
        Fit one forest to all time steps, drawing whole units into each tree.
    response
        Fit the density (`linear`) or its logarithm (`log`).
    robust
        Leave outliers out of the fit.
    """

    trees: Count = 250
    grid: Mapping[str, Any] | None = None
    pooled: bool = False
    response: Response = "log"
    robust: bool = True
    seed: int = 0
    is_local = True

    def check_parameters(self) -> None:
        self._settings(rows=1, features=1)

    def tune(self, X: Floats, y: Floats, unit: Ints) -> None:
        settings = self._settings(*X.shape)
        errors = np.full(len(settings), np.nan)
        if len(settings) > 1:
            units = np.random.default_rng(self.seed).permutation(np.unique(unit))
            kept = np.isin(unit, units[: max(len(units) * TUNING_ROWS // len(y), 20)])
            X, y, unit, trees = X[kept], y[kept], unit[kept], min(self.trees, TUNING_TREES)
            for index, (features, leaf) in enumerate(settings):
                size = {"split_features": features, "leaf_size": math.ceil(leaf * kept.mean())}
                forest = grow_forest(X, y, trees=trees, groups=unit, seed=self.seed, **size)
                missed = (forest.out_of_bag - y)[np.isfinite(forest.out_of_bag)]
                errors[index] = np.sqrt(np.mean(missed**2)) if len(missed) else np.nan
        best = np.argmin(np.nan_to_num(errors))
        self.settings_ = settings[best]
        self.tuning_ = pd.DataFrame(settings, columns=list(GRID)).assign(
            out_of_bag_rmse=errors, chosen=np.arange(len(settings)) == best
        )

    def fit_regressor(self, X: Floats, y: Floats, unit: Ints) -> Ensemble:
        size = {"split_features": self.settings_[0], "leaf_size": self.settings_[1]}
        return grow_forest(X, y, trees=self.trees, groups=unit, seed=self.seed, **size).ensemble

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        return {"gini_importance": importance_table(self), "tuning": self.tuning_}

    def _settings(self, rows: int, features: int) -> list[tuple[int, int]]:
        growth = leaf_growth(rows)
        grid = GRID | {"min_samples_leaf": [round(n * growth) for n in GRID["min_samples_leaf"]]}
        for key, values in (self.grid or {}).items():
            require_choice("setting in grid", key, GRID)
            grid[key] = list(values) if np.ndim(values) else [values]
            if not grid[key]:
                raise InputError(f"{key} in grid is empty. Give a value, or leave it out.")
            for value in grid[key]:
                require(key, value, SETTINGS[key])
        per_split = {_features_per_split(each, features) for each in grid["max_features"]}
        return sorted(product(per_split, set(grid["min_samples_leaf"])))


def leaf_growth(rows: int) -> float:
    """Leaves grow with the rows beyond 1,000, which bounds a forest's size and prediction time."""
    return max(rows / 1000, 1)


def _features_per_split(setting: Any, features: int) -> int:
    if setting == "sqrt":
        return math.isqrt(features)
    if isinstance(setting, float):
        return max(int(setting * features), 1)
    return min(setting, features)
