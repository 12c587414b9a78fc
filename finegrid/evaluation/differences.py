"""Whether one model, or one covariate selection, really maps better than another."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial.distance import cdist

from finegrid.core.arrays import Floats, Labels
from finegrid.core.folds import compact_groups
from finegrid.core.neighbours import nearest_others
from finegrid.evaluation.ablation import Selection

LEVEL = 0.95
FEWEST_CLUSTERS, CLUSTERS = 5, 12
# Errors are taken to correlate over this share of the study's width, and scores also over this
# share of the distance to a unit's furthest neighbour, with which it is scored.
REACH, SHARED = 0.12, 0.7
MOST_UNITS = 1500
COLUMNS = ["first", "second", "error_first", "error_second", "change", "low", "high", "significant"]


@dataclass(frozen=True, eq=False)
class Clusters:
    """Compact groups of units, by unit id.

    Errors cross their borders too, so a standard error from them is too small by `inflation`.
    """

    labels: pd.Series
    inflation: float

    @classmethod
    def of(cls, ids: Labels, xy: Floats, *, seed: int = 0) -> Self:
        labels = compact_groups(xy, CLUSTERS, seed=seed)
        width, radius = np.sqrt(12 * xy.var(axis=0).mean()), np.median(nearest_others(xy)[0][:, -1])
        reach = math.hypot(REACH * width, SHARED * radius) or 1.0
        some = np.random.default_rng(seed).permutation(len(xy))[:MOST_UNITS]
        member = np.eye(size := labels.max() + 1)[labels[some]]
        covariance = member.T @ np.exp(-((cdist(xy[some], xy[some]) / reach) ** 2)) @ member
        estimated = (size * np.trace(covariance) - covariance.sum()) / (size - 1)
        inflation = math.sqrt(covariance.sum() / estimated) if estimated > 1e-9 else math.inf
        return cls(pd.Series(labels, ids), max(inflation, 1.0))

    def __len__(self) -> int:
        return self.labels.nunique()


def paired_differences(
    predictions: pd.DataFrame,
    by: str,
    clusters: Clusters,
    pairs: Iterable[tuple[str, str]] | None = None,
    *,
    families: int = 1,
    by_rmse: bool = False,
) -> pd.DataFrame:
    """The relative change in pair error (or RMSE) from the second of a pair to the first.

    Pairs are values of the column `by`: by default all of them, the better one first. The
    intervals of all pairs, and of as many in each of the other `families`, hold together at 95%.
    """
    # Either error is a power of a mean loss.
    losses = (
        (predictions["predicted"] - predictions["observed"]) ** 2
        if by_rmse
        else predictions["pair_loss"]
    )
    power = 0.5 if by_rmse else 2
    cluster = predictions["unit"].map(clusters.labels)
    sums = losses.groupby([cluster, predictions[by]]).sum().unstack()
    if (size := len(sums)) < FEWEST_CLUSTERS:
        return pd.DataFrame(columns=COLUMNS)
    sums += np.finfo(float).eps * (sums.to_numpy().max() or 1)
    errors = (losses.groupby(predictions[by]).mean() ** power).sort_values(kind="stable")
    pairs = combinations(errors.index, 2) if pairs is None else pairs
    pairs = [(first, second) for first, second in pairs if first in sums and second in sums]
    tail = (1 - LEVEL) / 2 / max(families * len(pairs), 1)
    shares, rows = sums / sums.sum(), []
    for first, second in pairs:
        change = power * math.log(sums[first].sum() / sums[second].sum())
        sd = power * math.sqrt(size / (size - 1) * ((shares[first] - shares[second]) ** 2).sum())
        # Where a few clusters hold most of the error, the others hardly count.
        effective = 4 / ((shares[first] + shares[second]) ** 2).sum()
        margin = (
            -special.stdtrit(max(effective - 1, 1), tail) * clusters.inflation * sd if sd else 0
        )
        low, high = np.expm1(np.minimum([change - margin, change + margin], 99)).round(6)
        both = first, second, errors[first], errors[second]
        rows.append((*both, math.expm1(change), low, high, low * high > 0))
    return pd.DataFrame(rows, columns=COLUMNS)


def model_differences(
    predictions: pd.DataFrame, selection: Selection, clusters: Clusters
) -> pd.DataFrame:
    """Every pair of models under one selection."""
    rows = predictions[predictions["covariates"] == selection.name]
    return paired_differences(rows, "model", clusters)


def set_differences(
    predictions: pd.DataFrame, selections: Sequence[Selection], clusters: Clusters
) -> pd.DataFrame:
    """For each model and set, the largest selection that was tried both with and without it.

    A model that ignores its covariates is left out.
    """
    names = {each.sets: each.name for each in selections}
    pairs = {}
    for sets in sorted(names, key=len):
        for name in sets:
            if (rest := tuple(each for each in sets if each != name)) in names:
                pairs[name] = names[sets], names[rest]
    added = {pair: name for name, pair in pairs.items()}
    models = [
        (model, own)
        for model, own in predictions.groupby("model", sort=False)
        if own.groupby("covariates")["pair_loss"].sum().nunique() > 1
    ]
    rows = [
        (model, added[row[:2]], *row)
        for model, own in models
        for table in [paired_differences(own, "covariates", clusters, added, families=len(models))]
        for row in table.itertuples(index=False)
    ]
    return pd.DataFrame(rows, columns=["model", "set", *COLUMNS])


def shapley_shares(scores: pd.DataFrame, selections: Sequence[Selection]) -> pd.DataFrame:
    """Each set's mean gain in skill, and in R2, over all orders of entry. No covariates count as 0.

    The gains add up to the score of all sets, and `share` is that of the skill. A model needs a
    score for every subset, and one that ignores its covariates has no shares.
    """
    sets, rows = selections[-1].sets if selections else (), []
    for model, own in scores.groupby("model", sort=False) if sets else ():
        table = own.set_index("covariates")[["skill", "r2"]].dropna(subset="skill")
        named = {frozenset(each.sets): each.name for each in selections if each.name in table.index}
        value = {subset: table.loc[name].to_numpy() for subset, name in named.items()}
        value[frozenset()] = np.zeros(2)
        if table["skill"].nunique() < 2 or len(value) < 2 ** len(sets):
            continue
        for name in sets:
            gains = np.zeros(2)
            for others in (each for each in value if name not in each):
                orders = len(sets) * math.comb(len(sets) - 1, len(others))
                gains += (value[others | {name}] - value[others]) / orders
            total = value[frozenset(sets)][0]
            rows.append((model, name, *gains, gains[0] / total if total > 0 else np.nan))
    return pd.DataFrame(rows, columns=["model", "set", "skill_gain", "r2_gain", "share"])
