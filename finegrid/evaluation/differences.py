"""Whether one model, or one covariate selection, really predicts better than another."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from finegrid.core.arrays import Floats
from finegrid.core.folds import compact_groups
from finegrid.core.region import Region
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.ranking import SKILL, squared_errors

RESAMPLES = 4000
LEVEL = 0.95
FEWEST_CLUSTERS = 5
COLUMNS = ["first", "second", "rmse_first", "rmse_second", "change", "low", "high", "significant"]


def unit_clusters(region: Region, *, seed: int = 0) -> pd.Series:
    """Compact groups of units, by unit id. Their number and their size both grow with the study."""
    # Few, large clusters lose a little power, and raise fewer false alarms where errors cluster.
    groups = max(math.ceil(0.7 * math.sqrt(len(region))), 8)
    return pd.Series(compact_groups(region.xy, groups, seed=seed), region.units.ids)


def paired_differences(
    predictions: pd.DataFrame,
    by: str,
    clusters: pd.Series,
    pairs: Iterable[tuple[str, str]] | None = None,
    *,
    seed: int = 0,
) -> pd.DataFrame:
    """The relative change in RMSE from the second of a pair to the first, with a 95% interval.

    Pairs are values of the column `by`: by default all of them, the better one first. Whole
    clusters of units are resampled, since neighbours, and the time steps of a unit, err alike.
    """
    squared = squared_errors(predictions)
    cluster = predictions["unit"].map(clusters)
    sse = squared.groupby([cluster, predictions[by]]).sum().unstack()
    if len(sse) < FEWEST_CLUSTERS:
        return pd.DataFrame(columns=COLUMNS)
    rmse = np.sqrt(squared.groupby(predictions[by]).mean()).sort_values(kind="stable")
    size = len(sse)
    drawn = np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), RESAMPLES)
    tiny = np.finfo(float).eps * (sse.to_numpy().max() or 1)
    rows = []
    for first, second in combinations(rmse.index, 2) if pairs is None else pairs:
        if first in sse and second in sse:
            top, bottom = sse[first].to_numpy() + tiny, sse[second].to_numpy() + tiny
            changes = np.sqrt((drawn @ top) / (drawn @ bottom)) - 1
            tail = _tail((top / top.sum() + bottom / bottom.sum()) / 2)
            low, high = np.quantile(changes, [tail, 1 - tail]).round(6)
            change = math.sqrt(top.sum() / bottom.sum()) - 1
            rows.append(
                (first, second, rmse[first], rmse[second], change, low, high, low * high > 0)
            )
    return pd.DataFrame(rows, columns=COLUMNS)


def _tail(shares: Floats) -> float:
    """The share of resamples to leave out at each end, given each cluster's share of the error.

    Percentiles of few clusters are too narrow, so they are widened as a t interval would be.
    Where a few clusters hold most of the error, the others hardly count.
    """
    effective = max(1 / float(shares @ shares), 2.0)
    t = special.stdtrit(effective - 1, (1 - LEVEL) / 2)
    return special.ndtr(t * math.sqrt(effective / (effective - 1)))


def model_differences(
    predictions: pd.DataFrame, selection: Selection, clusters: pd.Series, *, seed: int = 0
) -> pd.DataFrame:
    """Every pair of models under one selection."""
    rows = predictions[predictions["covariates"] == selection.name]
    return paired_differences(rows, "model", clusters, seed=seed)


def set_differences(
    predictions: pd.DataFrame,
    selections: Sequence[Selection],
    clusters: pd.Series,
    *,
    seed: int = 0,
) -> pd.DataFrame:
    """For each model and set, the largest selection that was tried both with and without it."""
    names = {each.sets: each.name for each in selections}
    pairs = {}
    for sets in sorted(names, key=len):
        for name in sets:
            if (rest := tuple(each for each in sets if each != name)) in names:
                pairs[name] = names[sets], names[rest]
    added = {pair: name for name, pair in pairs.items()}
    rows = [
        (model, added[row[:2]], *row)
        for model, own in predictions.groupby("model", sort=False)
        for table in [paired_differences(own, "covariates", clusters, added, seed=seed)]
        for row in table.itertuples(index=False)
    ]
    return pd.DataFrame(rows, columns=["model", "set", *COLUMNS])


def shapley_shares(scores: pd.DataFrame, selections: Sequence[Selection]) -> pd.DataFrame:
    """Each set's mean gain in R2 over all orders of entry, counting no covariates as R2 = 0.

    The gains add up to the R2 of all sets. A model needs a score for every subset, and one that
    ignores its covariates has no shares.
    """
    sets, rows = selections[-1].sets if selections else (), []
    for model, own in scores.groupby("model", sort=False):
        r2 = own.set_index("covariates")[SKILL].dropna()
        value = {frozenset(each.sets): r2[each.name] for each in selections if each.name in r2}
        value[frozenset()] = 0.0
        if r2.nunique() < 2 or len(value) < 2 ** len(sets):
            continue
        for name in sets:
            gain = sum(
                (value[others | {name}] - value[others])
                / (len(sets) * math.comb(len(sets) - 1, len(others)))
                for others in value
                if name not in others
            )
            total = value[frozenset(sets)]
            rows.append((model, name, gain, gain / total if total > 0 else np.nan))
    return pd.DataFrame(rows, columns=["model", "set", "r2_gain", "share"])
