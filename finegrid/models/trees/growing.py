"""Grows Breiman's regression forest, with scikit-learn's rules and none of its cost per tree."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from finegrid.core.arrays import Floats, Ints, ratio
from finegrid.models.trees.ensemble import Ensemble, Nodes
from finegrid.runtime.errors import InputError

_lowest_bit: Any = trailing_zeros


@dataclass(frozen=True, eq=False)
class Forest:
    """`out_of_bag` predicts each row by the trees that did not see it, and is NaN if all did."""

    nodes: Nodes
    gain: Floats
    out_of_bag: Floats

    @cached_property
    def ensemble(self) -> Ensemble:
        return Ensemble.from_nodes(self.nodes, self.gain)


def grow_forest(
    X: Floats,
    y: Floats,
    *,
    trees: int,
    split_features: int,
    leaf_size: int = 1,
    groups: Ints | None = None,
    seed: int = 0,
) -> Forest:
    """Grow each tree on a bootstrap sample of the rows, or of whole `groups` of rows."""
    X, y = np.asarray(X, np.float32), np.asarray(y, float)
    if X.ndim != 2 or not X.size or y.shape != (len(X),) or not np.isfinite(np.c_[X, y]).all():
        raise InputError("A forest needs finite X as (rows, features), and one finite y per row.")
    if min(trees, split_features, leaf_size) < 1 or (groups is not None and len(groups) != len(y)):
        raise InputError(
            "trees, split_features and leaf_size must be at least 1, and groups as long as y."
        )
    rng = np.random.default_rng(seed)
    group = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    size = group.max() + 1
    repeats = bootstrap(rng, trees, size)
    return grow_weighted(X, y, repeats, group, split_features, leaf_size, int(rng.integers(2**62)))


def bootstrap(rng: np.random.Generator, trees: int, size: int) -> Ints:
    """How often each of `size` rows is drawn for each tree."""
    drawn = rng.integers(size, size=(trees, size)) + size * np.arange(trees)[:, None]
    return np.bincount(drawn.ravel(), minlength=trees * size).reshape(trees, size)


def grow_weighted(
    X: Floats,
    y: Floats,
    repeats: Ints,
    group: Ints,
    split_features: int,
    leaf_size: int,
    seed: int,
    classes: int = 0,
) -> Forest:
    """Grow one tree per row of `repeats`, which says how often it sees each group.

    With `classes`, `y` numbers them from 0, splits lower the Gini index, and the value of a node
    is its commonest class. Such trees vote, and are not to be summed.
    """
    columns = np.array(np.transpose(X), np.float32, order="C")
    order = np.argsort(columns, axis=1, kind="stable")
    place = np.argsort(order, axis=1).astype(np.uint32)
    trees = len(repeats)
    capacity = 2 * int(((repeats > 0) @ np.bincount(group)).sum()) // leaf_size + trees
    left, feature = np.empty((2, capacity), np.int32)
    threshold, value = np.empty((2, capacity))
    roots, gain = np.zeros(trees + 1, np.int32), np.zeros(len(columns))
    unseen_sum, unseen_trees = np.zeros((2, len(y)))
    state = np.array([seed], np.uint64)
    centre = 0.0 if classes else float(np.mean(y))
    _grow(
        columns, order.astype(np.uint32), place, np.asarray(y, float) - centre, repeats, group,
        split_features, leaf_size, state, roots, left, feature, threshold, value, gain,
        unseen_sum, unseen_trees, np.zeros((2, classes)) if classes else None,
    )  # fmt: skip
    used = slice(roots[-1])
    left, value = left[used], value[used] if classes else (value[used] + centre) / trees
    nodes = Nodes(roots[:-1], left, left + 1, feature[used], threshold[used], value)
    return Forest(nodes, gain, centre + ratio(unseen_sum, unseen_trees, np.nan))


@njit(inline="always")
def leaf_of(X: Floats, row: int, node: Any, left: Ints, feature: Ints, threshold: Floats) -> Any:
    """Where one row ends in one grown tree. `Ensemble` is quicker, but gives only sums of trees."""
    while left[node] >= 0:
        node = left[node] + (X[row, feature[node]] > threshold[node])
    return node


@njit(cache=True, nogil=True, error_model="numpy")
def _grow(
    columns: Floats, order: Ints, place: Ints, y: Floats, repeats: Ints, group: Ints,
    split_features: int, leaf_size: int, state: Ints, roots: Ints, left: Ints, feature: Ints,
    threshold: Floats, value: Floats, gain: Floats, unseen_sum: Floats, unseen_trees: Floats,
    tallies: Floats | None,
) -> None:  # fmt: skip
    """`order` lists the rows by each feature's value, and `place` is its inverse.

    `tallies` is room for the class shares of a node and the class masses left of a cut.
    """
    features, size = columns.shape
    candidates = np.arange(features)
    weight = np.empty(size)
    rows, ordered = np.empty(size, np.uint32), np.empty(size, np.uint32)
    spans = np.empty((2 * size, 2), np.int64)
    marks = np.zeros(size // 64 + 1, np.uint64)
    for tree in range(len(repeats)):
        seen = 0
        for row in range(size):
            weight[row] = repeats[tree, group[row]]
            rows[seen] = row
            seen += weight[row] > 0
        root = np.int64(roots[tree])
        spans[0, 0], spans[0, 1] = 0, seen
        node, end = root, root + 1
        while node < end:
            start, stop = spans[node - root, 0], spans[node - root, 1]
            count, mass, total, varies = stop - start, 0.0, 0.0, False
            for index in range(start, stop):
                mass += weight[rows[index]]
                total += weight[rows[index]] * y[rows[index]]
                varies |= y[rows[index]] != y[rows[start]]
            left[node], value[node] = -1, total / mass
            if tallies is not None:
                tallies[0] = 0
                for index in range(start, stop):
                    tallies[0, int(y[rows[index]])] += weight[rows[index]] / mass
                value[node], purity = tallies[0].argmax(), 0.0
                for share in tallies[0]:
                    purity += share * share
            best, best_feature, best_cut = -1.0, -1, 0.0
            for tried in range(features if varies and count >= 2 * leaf_size else 0):
                if tried >= split_features and best_feature >= 0:
                    break
                state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1)
                pick = tried + (np.int64(state[0] >> np.uint64(33)) * (features - tried) >> 31)
                candidates[tried], candidates[pick] = candidates[pick], candidates[tried]
                on: Any = np.uint64(candidates[tried])

                # Marking the rows' places in a bit set, and reading it back, sorts them.
                first, last = len(marks), 0
                for index in range(start, stop):
                    at = place[on, rows[index]]
                    marks[at >> 6] |= np.uint64(1) << np.uint64(at & 63)
                    first, last = min(first, at >> 6), max(last, at >> 6)
                found = 0
                for word in range(first, last + 1):
                    bits, marks[word] = marks[word], 0
                    while bits:
                        ordered[found] = order[on, np.uint64(64 * word) + _lowest_bit(bits)]
                        bits &= bits - np.uint64(1)
                        found += 1

                left_mass, left_sum, squares = 0.0, 0.0, 0.0
                if tallies is not None:
                    tallies[1] = 0
                for index in range(count - leaf_size):
                    this = ordered[index]
                    left_mass += weight[this]
                    if tallies is None:
                        left_sum += weight[this] * (y[this] - value[node])
                        excess = left_sum * left_sum
                    else:
                        # The Gini index is the same squared error, summed over class indicators.
                        kind = np.uint64(y[this])
                        squares += weight[this] * (2 * tallies[1, kind] + weight[this])
                        tallies[1, kind] += weight[this]
                        left_sum += weight[this] * tallies[0, kind]
                        excess = squares + left_mass * (left_mass * purity - 2 * left_sum)
                    drop = excess * mass / (left_mass * (mass - left_mass))
                    # The margin lets the first of equal splits win, whatever the rounding.
                    if drop > best * (1 + 1e-9) and index + 1 >= leaf_size:
                        below, above = columns[on, this], columns[on, ordered[index + 1]]
                        if below < above:
                            best, best_feature = drop, candidates[tried]
                            best_cut = (np.float64(below) + above) / 2
            if best_feature >= 0:
                middle = start
                for index in range(start, stop):
                    this = rows[index]
                    rows[index], rows[middle] = rows[middle], this
                    middle += columns[best_feature, this] <= best_cut
                left[node], feature[node], threshold[node] = end, best_feature, best_cut
                gain[best_feature] += best
                spans[end - root, 0], spans[end - root, 1] = start, middle
                spans[end - root + 1, 0], spans[end - root + 1, 1] = middle, stop
                end += 2
            node += 1
        roots[tree + 1] = end
        for row in range(size):
            if not weight[row]:
                unseen_sum[row] += value[leaf_of(columns.T, row, root, left, feature, threshold)]
                unseen_trees[row] += 1
