"""Scores on plain arrays. Pairs whose observation is unknown are left out."""

import numpy as np

from finegrid.core.arrays import Floats, ratio


def scores(observed: Floats, predicted: Floats) -> dict[str, float]:
    """R2 as 1 - SSE/SST, RMSE and MAE. R2 is NaN where the observations do not vary.

    >>> scores(np.array([0.0, 4.0, np.nan]), np.array([1.0, 3.0, 9.0]))
    {'r2': 0.75, 'rmse': 1.0, 'mae': 1.0}
    """
    known = np.isfinite(observed)
    if not known.any():
        return dict.fromkeys(("r2", "rmse", "mae"), np.nan)
    error = predicted[known] - observed[known]
    variance, squared = observed[known].var(), np.mean(error**2)
    return {
        "r2": float(1 - squared / variance) if variance > 0 else np.nan,
        "rmse": float(np.sqrt(squared)),
        "mae": float(np.abs(error).mean()),
    }


def on_wrong_side(first: Floats, second: Floats, weight: Floats, other_weight: Floats) -> Floats:
    """The count that is misplaced if the total of two counts is split by two weights."""
    return np.abs(first - (first + second) * ratio(weight, weight + other_weight, 0.5))


def misplaced_share(truth: Floats, mapped: Floats, outside: float = 0.0) -> float:
    """The share of the count that would have to move. `outside` is mapped beyond all truth zones.

    >>> misplaced_share(np.array([60.0, 40.0]), np.array([50.0, 40.0]), outside=10)
    0.1
    """
    return float((np.abs(mapped - truth).sum() + outside) / (2 * truth.sum()))
