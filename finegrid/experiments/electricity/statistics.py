"""The paper's tables: correlations, and errors by year."""

import numpy as np
import pandas as pd
from scipy import stats

from finegrid.core.arrays import Floats
from finegrid.core.metrics import scores
from finegrid.core.region import Region


def correlation_tests(region: Region) -> pd.DataFrame:
    """Pearson's r of each layer with the density, and its p-value.

    A unit's years are not independent, so each unit counts once, with its means over them.
    """
    known = np.isfinite(region.counts)
    density, rows = region.density.mean(axis=1, where=known), []
    for layer in region.layers:
        values = region.column(layer).mean(axis=1, where=known)
        varies = all(each.std() > 1e-6 * abs(each.mean()) for each in (values, density))
        r, p = stats.pearsonr(values, density) if varies else (np.nan, np.nan)
        rows.append({"layer": layer.name, "set": layer.set, "r": r, "p_value": p})
    return pd.DataFrame(rows)


def errors_by_year(predictions: pd.DataFrame) -> pd.DataFrame:
    """Errors of one model's held-out units at each time step, and over all of them."""
    steps = {str(time): rows for time, rows in predictions.groupby("time")}
    rows = []
    for name, some in ((steps if len(steps) > 1 else {}) | {"all": predictions}).items():
        observed, predicted = some["observed"].to_numpy(), some["predicted"].to_numpy()
        spreads = {"rsd_predicted": rsd(predicted), "rsd_observed": rsd(observed)}
        rows.append({"time": name} | scores(observed, predicted) | spreads)
    return pd.DataFrame(rows)


def rsd(values: Floats) -> float:
    """The standard deviation as a percentage of the mean.

    >>> rsd(np.array([1.0, 3.0]))
    50.0
    """
    return float(100 * values.std() / values.mean()) if values.any() else np.nan
