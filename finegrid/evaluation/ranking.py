"""The score that ranks models: how well their predictions split the total of two neighbours.

That is the job of a map, one level up. Unlike R2 it gives no credit for a regional level, which
allocation fixes anyway, and it means the same where all units hold about equal counts.
"""

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints, ratio
from finegrid.core.metrics import on_wrong_side


def pair_losses(observed: Floats, predicted: Floats, neighbours: Ints) -> Floats:
    """The root of the count that lands on the wrong side, averaged over a unit's neighbours.

    The root keeps a few large or odd units from deciding. All are (units, time steps), and NaN
    where there is nothing to score.

    >>> pair_losses(np.array([[30.0], [12]]), np.array([[7.0], [7]]), np.array([[1], [0]])).tolist()
    [[3.0], [3.0]]
    """
    sums, pairs = np.zeros((2, *observed.shape))
    for other in neighbours.T:
        wrong = on_wrong_side(observed, observed[other], predicted, predicted[other])
        scored = np.isfinite(wrong + predicted + predicted[other])
        sums += np.sqrt(wrong, where=scored, out=np.zeros_like(sums))
        pairs += scored
    return ratio(sums, pairs, np.nan)


def pair_error(losses: Floats | pd.Series) -> float:
    """The typical count on the wrong side: the square of the mean of `pair_losses`."""
    return float(pd.Series(np.ravel(losses), dtype=float).mean() ** 2)


def skill(error: float, by_area: float) -> float:
    """The share of area weighting's pair error that a model removes."""
    return 1 - error / by_area if by_area > 0 else np.nan if np.isnan(error) else 0.0


def ranks(errors: pd.Series) -> pd.Series:
    """1 for the least error, and none for no error. Of equal ones, the earlier comes first."""
    order = errors.rank(method="first")
    return order if order.hasnans else order.astype(int)


def ranked(scores: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a score, the best first. Tables without ranks go by RMSE."""
    by = "rank" if "rank" in scores else "rmse"
    return scores.dropna(subset=by).sort_values(by, kind="stable")


def best_rows(scores: pd.DataFrame) -> pd.DataFrame:
    """Each model's best row, the best model first."""
    return ranked(scores).drop_duplicates("model")
