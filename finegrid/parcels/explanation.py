"""What a classification rests on: single attributes, groups of them, and their effects."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from finegrid.core.importance import partial_dependence
from finegrid.core.parallel import run_tasks
from finegrid.models.trees.voting import VotingForest
from finegrid.parcels.accuracy import Confusion
from finegrid.parcels.classification import Classification
from finegrid.parcels.vsurf import vsurf

ALL_CLASSES = "all classes"
CURVES_PER_CLASS, CURVE_POINTS, CURVE_PARCELS = 3, 20, 500


def attribute_importance(result: Classification) -> pd.DataFrame:
    """VSURF's table on the training parcels, for all classes and for each against the rest."""
    train, protocol = result.split.train, result.protocol
    X, y = result.X[train], result.y[train]
    targets = [(ALL_CLASSES, y)]
    targets += [(name, (y == number) * 1) for number, name in enumerate(result.classes)]
    # Averages over many forests are steady even if each is the smallest on offer.
    size = {"mtry": result.best["mtry"], "trees": protocol.trees[0], "forests": protocol.runs}
    names = result.attributes.columns.to_frame(index=False, name=["group", "attribute"])
    tables = []
    for name, target in targets:
        label = f"Selecting attributes for {name}"
        table = vsurf(X, target, target.max() + 1, seed=result.seed, label=label, **size)
        tables.append(names.loc[table.index].join(table).assign(target=name))
    importance = pd.concat(tables, ignore_index=True)
    return importance[["target", *importance.columns[:-1]]]


def group_accuracy(result: Classification, combinations: Sequence[Sequence[str]]) -> pd.DataFrame:
    """Test accuracies with some groups of attributes only, as means over repeated forests.

    A combination tries as large a share of its attributes at each split as the tuned forest does,
    but at least the square root of their number.
    """
    train, test, runs = result.split.train, result.split.test, result.protocol.runs
    group, classes = result.attributes.columns.get_level_values(0), result.classes

    def scored(task: tuple[Sequence[str], int]) -> dict[str, float]:
        groups, run = task
        X = result.X[:, group.isin(groups)]
        share = result.best["mtry"] * X.shape[1] / len(group)
        mtry = round(max(share, min(X.shape[1] ** 0.5, result.best["mtry"])))
        size = {"mtry": mtry, "trees": result.best["trees"]}
        seed = (result.seed, run)
        forest = VotingForest.grow(X[train], result.y[train], len(classes), seed=seed, **size)
        found = Confusion.of(result.y[test], result.choose(forest.probabilities(X[test])), classes)
        scores = {"accuracy": found.accuracy, "balanced_accuracy": found.balanced_accuracy}
        for name, producers, users in zip(classes, found.producers, found.users, strict=True):
            scores |= {f"{name} PA": producers, f"{name} UA": users}
        return scores

    tasks = [(groups, run) for groups in combinations for run in range(runs)]
    index = pd.Index([" + ".join(groups) for groups, _ in tasks], name="groups")
    scores = pd.DataFrame(run_tasks(scored, tasks, label="Combining groups"), index)
    repeated = scores.groupby("groups", sort=False)
    table = repeated.mean()
    table.insert(1, "accuracy_sd", repeated["accuracy"].std())
    return table


def dependence_curves(result: Classification, importance: pd.DataFrame) -> pd.DataFrame:
    """How each class's probability follows the three attributes that matter most to a `target`."""
    names = result.attributes.columns.get_level_values(-1)
    X = np.random.default_rng(result.seed).permutation(result.X[result.split.train])[:CURVE_PARCELS]
    varying = names[result.attributes.iloc[result.split.train].nunique() > 1]
    usable = importance[
        importance["target"].isin(result.classes) & importance["attribute"].isin(varying)
    ]
    leading = usable.groupby("target", sort=False).head(CURVES_PER_CLASS)[["target", "attribute"]]
    forest = result.forest

    def curves(name: str) -> list[tuple[object, ...]]:
        column = names.get_loc(name)
        # Quantiles put the points where the parcels are, however skewed the attribute.
        shares = np.linspace(0.02, 0.98, CURVE_POINTS)
        known = result.X[result.split.train, column]
        values = np.unique(np.nanquantile(known, shares, method="nearest"))
        _, means = partial_dependence(forest.probabilities, X, column, values)
        points = product(values, result.classes)
        return [(name, *point, mean) for point, mean in zip(points, means.ravel(), strict=True)]

    rows = [row for some in run_tasks(curves, leading["attribute"].unique()) for row in some]
    table = pd.DataFrame(rows, columns=["attribute", "value", "class", "probability"])
    return leading.merge(table, on="attribute")
