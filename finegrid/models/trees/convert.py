"""Fitted scikit-learn and XGBoost models as ensembles."""

import json
from typing import Any

import numpy as np

from finegrid.core.arrays import Ints
from finegrid.models.trees.ensemble import Ensemble, Nodes
from finegrid.runtime.errors import InputError

IDENTITY_LINK = ("reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror")
LOG_LINK = ("count:poisson", "reg:gamma", "reg:tweedie")


def from_sklearn(forest: Any) -> Ensemble:
    """A fitted random forest, extra-trees forest or single tree that regresses one response."""
    members = getattr(forest, "estimators_", [forest])
    averaged = all(hasattr(member, "tree_") for member in members) and not any(
        hasattr(forest, name) for name in ("classes_", "learning_rate", "estimators_features_")
    )
    if not averaged or getattr(forest, "n_outputs_", 0) != 1:
        raise InputError(
            f"This {type(forest).__name__} is not a fitted regression forest with one response."
        )
    trees = [member.tree_ for member in members]
    nodes = Nodes(
        *_link([tree.children_left for tree in trees], [tree.children_right for tree in trees]),
        np.hstack([tree.feature for tree in trees]),
        np.hstack([tree.threshold for tree in trees]),
        np.hstack([tree.value.ravel() for tree in trees]) / len(trees),
    )
    gain = np.sum([tree.compute_feature_importances() for tree in trees], axis=0)
    return Ensemble.from_nodes(nodes, gain)


def from_xgboost(booster: Any) -> Ensemble:
    """All trees of a `Booster`. It predicts the margin, as `output_margin=True` does."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    shape, objective = learner["learner_model_param"], learner["objective"]["name"]
    trees = learner["gradient_booster"].get("model", {}).get("trees")
    if (
        not trees
        or objective not in IDENTITY_LINK + LOG_LINK
        or shape["num_target"] != "1"
        or any(tree["categories"] for tree in trees)
    ):
        raise InputError(
            "This booster must be a trained gbtree with one response, no categorical feature "
            f"and one of the objectives {', '.join(IDENTITY_LINK + LOG_LINK)}."
        )

    def joined(key: str, dtype: type) -> np.ndarray:
        return np.array([value for tree in trees for value in tree[key]], dtype)

    roots, left, right = _link(
        [tree["left_children"] for tree in trees], [tree["right_children"] for tree in trees]
    )
    # One field holds thresholds and leaf values, and a row at the threshold goes right.
    feature, value = joined("split_indices", int), joined("split_conditions", np.float32)
    nodes = Nodes(roots, left, right, feature, np.nextafter(value, np.float32(-np.inf)), value)
    gain = np.bincount(
        feature[left >= 0], joined("loss_changes", float)[left >= 0], int(shape["num_feature"])
    )
    base = float(shape["base_score"].strip("[]"))
    return Ensemble.from_nodes(
        nodes, gain.astype(float), np.log(base) if objective in LOG_LINK else base
    )


def _link(left: list[Ints], right: list[Ints]) -> tuple[Ints, Ints, Ints]:
    """Roots and children, numbered through all trees."""
    sizes = [len(children) for children in left]
    roots = np.cumsum(sizes) - sizes
    offset, lefts = np.repeat(roots, sizes), np.concatenate(left)
    return roots, np.where(lefts < 0, -1, lefts + offset), np.concatenate(right) + offset
