"""A sum of regression trees, laid out for prediction on many rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from finegrid.core.arrays import Floats, Ints
from finegrid.models.trees.bitmasks import ALL_ROWS, FIRST_FREE, NO_ROWS, SPLIT, sum_trees
from finegrid.runtime.errors import InputError


class Nodes(NamedTuple):
    """The nodes of all trees in a row. A leaf has `left` below zero.

    A row goes right where its feature, as float32, is above the threshold.
    """

    roots: Ints
    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    value: Floats


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Predicts `base` plus one leaf of each tree. `importance` adds up to one, or is all zero.

    >>> stump = Nodes([0], [1, -1, -1], [2, -1, -1], [0, 0, 0], [0.5, 0, 0], [0, 10, 20])
    >>> Ensemble.from_nodes(stump, gain=np.ones(1)).predict([[0.5], [0.6]])
    array([10., 20.])
    """

    splits: np.ndarray
    split_starts: Ints
    leaves: Floats
    leaf_starts: Ints
    cuts: Floats
    cut_starts: Ints
    base: float
    importance: Floats

    @classmethod
    def from_nodes(cls, nodes: Nodes, gain: Floats, base: float = 0.0) -> Self:
        """`gain` is what the splits on each feature gained in all."""
        roots, left, right = (np.asarray(each, np.int32) for each in nodes[:3])
        splits, node, split_starts, leaves, leaf_starts = _lay_out(
            roots, left, right, np.asarray(nodes.value, float), np.empty(len(left) // 2, SPLIT)
        )
        feature = np.asarray(nodes.feature)[node]
        threshold = _round_down(np.asarray(nodes.threshold)[node])
        cuts = []
        for index in range(len(gain)):
            uses = np.flatnonzero(feature == index)
            distinct, rank = np.unique(threshold[uses], return_inverse=True)
            splits["cut"][uses] = rank
            cuts.append(distinct)
        splits["feature"] = feature
        cut_starts = np.cumsum([0, *map(len, cuts)])
        importance = gain / (gain.sum() or 1.0)
        return cls(
            splits, split_starts, leaves, leaf_starts, np.hstack(cuts), cut_starts, base, importance
        )

    def __len__(self) -> int:
        return len(self.split_starts) - 1

    def predict(self, X: Floats) -> Floats:
        """One value per row. Float32 stored column by column is read without a copy."""
        X, features = np.asarray(X), len(self.importance)
        if X.ndim != 2 or X.shape[1] != features:
            raise InputError(f"X has the shape {X.shape}, but the trees need (rows, {features}).")
        columns = np.require(X.T, np.float32, ["C", "W"])
        if len(X) and np.isnan(columns.min()):
            raise InputError("X has missing values, which these trees do not take. Fill them.")
        trees = self.splits, self.split_starts, self.leaves, self.leaf_starts
        return self.base + sum_trees(columns, self.cuts, self.cut_starts, *trees)


def _round_down(threshold: Floats) -> Floats:
    """The float32 thresholds that split float32 values as these do."""
    nearest = threshold.astype(np.float32)
    return np.where(nearest > threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@njit(cache=True, nogil=True)
def _lay_out(
    roots: Ints, left: Ints, right: Ints, value: Floats, splits: np.ndarray
) -> tuple[np.ndarray, Ints, Ints, Floats, Ints]:
    """List each tree's splits from the top down, and file its leaves under their Gray codes."""
    node_of = np.empty(len(splits), np.int64)
    leaves = np.zeros(len(left) + len(roots))
    split_starts = np.zeros(len(roots) + 1, np.int64)
    leaf_starts = np.zeros(len(roots) + 1, np.int64)
    count = 0
    for tree in range(len(roots)):
        leaf = 0
        stack = [(np.int64(roots[tree]), FIRST_FREE, ALL_ROWS, NO_ROWS, -1)]
        while stack:
            node, mask, lower, upper, right_of = stack.pop()
            if right_of >= 0:
                # The codes of the leaves on either side of that split differ in this bit.
                bit = 0
                while not leaf >> bit & 1:
                    bit += 1
                splits[right_of].bit = bit
            if left[node] < 0:
                leaves[leaf_starts[tree] + (leaf ^ leaf >> 1)] = value[node]
                leaf += 1
                continue
            split = splits[count]
            split.mask, split.lower, split.upper, node_of[count] = mask, lower, upper, node
            stack.append((np.int64(right[node]), mask + 1, mask, upper, count))
            stack.append((np.int64(left[node]), mask + 1, lower, mask, -1))
            count += 1
        codes = 1
        while codes < leaf:
            codes *= 2
        split_starts[tree + 1], leaf_starts[tree + 1] = count, leaf_starts[tree] + codes
    return splits[:count], node_of[:count], split_starts, leaves[: leaf_starts[-1]], leaf_starts
