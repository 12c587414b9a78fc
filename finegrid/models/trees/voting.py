"""A random forest that classifies by votes, on plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from finegrid.core.arrays import Bools, Floats, Ints, ratio
from finegrid.models.trees.ensemble import Nodes
from finegrid.models.trees.growing import bootstrap, grow_weighted, leaf_of

Entropy = int | Sequence[int]


@dataclass(frozen=True, eq=False)
class VotingForest:
    """Fully grown Gini trees. Classes are numbered from 0, and NaN ranks below every value.

    >>> X, y = np.arange(20.0)[:, None], np.arange(20) // 10
    >>> VotingForest.grow(X, y, 2, trees=50, mtry=1).probabilities(np.array([[np.nan], [30]]))
    array([[1., 0.],
           [0., 1.]])
    """

    nodes: Nodes
    classes: int
    X: Floats
    y: Ints
    unseen: Bools  # (trees, training rows)

    @classmethod
    def grow(
        cls, X: Floats, y: Ints, classes: int, *, trees: int, mtry: int, seed: Entropy = 0
    ) -> Self:
        """Each split chooses among `mtry` attributes, or all if there are fewer."""
        rng, X = np.random.default_rng(seed), _comparable(X)
        repeats, rows = bootstrap(rng, trees, len(y)), np.arange(len(y))
        state = int(rng.integers(2**62))
        forest = grow_weighted(X, y.astype(float), repeats, rows, mtry, 1, state, classes)
        return cls(forest.nodes, classes, X, y.astype(np.int64), repeats == 0)

    def probabilities(self, X: Floats) -> Floats:
        """The share of the trees that vote for each class, as (rows, classes)."""
        return self.staged(X, [len(self.unseen)])[0]

    def staged(self, X: Floats, sizes: Sequence[int]) -> Floats:
        """The probabilities from the first so many trees, for each of some increasing sizes."""
        X, roots = _comparable(X), self.nodes.roots
        votes = [
            _votes(self.nodes, roots[start:stop], X, self.classes, self.unseen[:0])
            for start, stop in zip([0, *sizes], sizes, strict=False)
        ]
        return np.cumsum(votes, axis=0) / np.reshape(sizes, (-1, 1, 1))

    def out_of_bag(self) -> Floats:
        """The probabilities of the training rows, each from the trees that did not see it."""
        votes = _votes(self.nodes, self.nodes.roots, self.X, self.classes, self.unseen)
        return ratio(votes, votes.sum(axis=1, keepdims=True), 1 / self.classes)

    def out_of_bag_accuracy(self) -> float:
        return float(np.mean(self.out_of_bag().argmax(axis=1) == self.y))

    def accuracy_decrease(self, seed: Entropy = 0) -> Floats:
        """What a tree's accuracy on its unseen rows loses if an attribute is permuted among them.

        This is Breiman's mean over trees. Unlike permuting for the forest as a whole, it gives
        credit to each of several attributes that can stand in for one another.
        """
        turns = np.random.default_rng(seed).random((len(self.unseen), self.X.shape[1]))
        return _accuracy_decrease(self.nodes, self.X, self.y, self.unseen, turns)


def _comparable(X: Floats) -> Floats:
    lowest = float(np.finfo(np.float32).min)
    return np.nan_to_num(np.array(X, np.float32, order="C"), copy=False, nan=lowest)


@njit(cache=True, nogil=True)
def _votes(nodes: Nodes, roots: Ints, X: Floats, classes: int, asked: Bools) -> Floats:
    """An empty `asked` puts every row to every tree."""
    _, left, _, feature, threshold, value = nodes
    votes = np.zeros((len(X), classes))
    for tree in range(len(roots)):
        for row in range(len(X)):
            if len(asked) == 0 or asked[tree, row]:
                votes[row, int(value[leaf_of(X, row, roots[tree], left, feature, threshold)])] += 1
    return votes


@njit(cache=True, nogil=True)
def _accuracy_decrease(nodes: Nodes, X: Floats, y: Ints, unseen: Bools, turns: Floats) -> Floats:
    """Only the attributes on a row's path can change its leaf. `turns` rotate each one's values."""
    roots, left, _, feature, threshold, value = nodes
    decrease, met_on = np.zeros(X.shape[1]), np.full(X.shape[1], -1)
    path, walk = np.empty(X.shape[1], np.int64), 0
    for tree in range(len(roots)):
        rows = np.flatnonzero(unseen[tree])
        for position, row in enumerate(rows):
            node, forks, walk = roots[tree], 0, walk + 1
            while left[node] >= 0:
                if met_on[feature[node]] != walk:
                    met_on[feature[node]], path[forks] = walk, node
                    forks += 1
                node = left[node] + (X[row, feature[node]] > threshold[node])
            right = int(value[node] == y[row])
            for node in path[:forks]:
                permuted = feature[node]
                donor = rows[(position + int(turns[tree, permuted] * len(rows))) % len(rows)]
                while left[node] >= 0:
                    source = donor if feature[node] == permuted else row
                    node = left[node] + (X[source, feature[node]] > threshold[node])
                decrease[permuted] += (right - int(value[node] == y[row])) / len(rows)
    return decrease / len(roots)
