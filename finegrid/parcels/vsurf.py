"""Which attributes matter: the thresholding and interpretation steps of VSURF."""

import math

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints
from finegrid.core.folds import random_folds
from finegrid.core.parallel import run_tasks
from finegrid.models.trees.voting import VotingForest

MOST_STEPS = 8  # of the step function that is fitted to the importances' SDs


def vsurf(
    X: Floats,
    y: Ints,
    classes: int,
    *,
    mtry: int,
    trees: int,
    forests: int,
    seed: int = 0,
    label: str | None = None,
) -> pd.DataFrame:
    """A row per column of X, indexed by its position, from the most important down.

    `importance` and `sd` describe the mean decrease in accuracy over `forests` forests. Attributes
    that stand out from its noise are `above_noise`. Half as many forests are then grown on each
    prefix of those, and the shortest whose `error` is within one SD of the least is `selected`.
    """

    def importance(run: int) -> Floats:
        forest = VotingForest.grow(X, y, classes, trees=trees, mtry=mtry, seed=(seed, 0, run))
        return forest.accuracy_decrease((seed, 1, run))

    runs = np.array(list(run_tasks(importance, range(forests))))
    table = pd.DataFrame({"importance": runs.mean(axis=0), "sd": runs.std(axis=0, ddof=1)})
    table = table.sort_values("importance", ascending=False, kind="stable")
    # An attribute that no tree used has no noise either, and would pull the floor to zero.
    floor = _noise_floor(table["sd"].to_numpy()[table["sd"] > 0], seed)
    table["above_noise"] = table["importance"] > floor

    def errors(size: int) -> list[float]:
        best, tried = X[:, table.index[:size]], math.isqrt(size)
        grown = (
            VotingForest.grow(best, y, classes, trees=trees, mtry=tried, seed=(seed, 2, size, run))
            for run in range(max(forests // 2, 2))
        )
        return [1 - forest.out_of_bag_accuracy() for forest in grown]

    kept, enough = int(table["above_noise"].sum()), 0
    table["error"] = np.nan
    if kept:
        nested = np.array(list(run_tasks(errors, range(1, kept + 1), label=label)))
        mean = table.loc[table["above_noise"], "error"] = nested.mean(axis=1)
        enough = 1 + int(np.argmax(mean <= mean.min() + nested[mean.argmin()].std(ddof=1)))
    return table.assign(selected=np.arange(len(table)) < enough)


def _noise_floor(sds: Floats, seed: int) -> float:
    """The lowest step of a regression tree of the SDs on their rank, sized by cross-validation."""
    from sklearn.tree import DecisionTreeRegressor

    if len(sds) < 4:
        return float(min(sds, default=0))
    rank = np.arange(len(sds))[:, None]

    def steps(leaves: int, rows: Ints) -> Floats:
        tree = DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=0)
        return tree.fit(rank[rows], sds[rows] / sds.max()).predict(rank) * sds.max()

    folds = random_folds(len(sds), min(len(sds), 5), seed=seed)
    leaves = min(
        range(2, MOST_STEPS + 1),
        key=lambda size: sum(np.sum((steps(size, f.train) - sds)[f.test] ** 2) for f in folds),
    )
    return float(steps(leaves, rank[:, 0]).min())
