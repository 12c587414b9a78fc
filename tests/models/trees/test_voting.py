import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from finegrid.models.trees.growing import grow_weighted
from finegrid.models.trees.voting import VotingForest

# Columns 0 to 3 are informative, and the rest are noise.
X, Y = make_classification(
    500, 16, n_informative=4, n_redundant=0, n_classes=3, shuffle=False, random_state=3
)


@given(st.integers(0, 10**6))
def test_a_split_lowers_the_gini_index_as_much_as_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.normal(size=(40, 3)), rng.integers(4, size=40), rng.integers(1, 4, 40)
    nodes = grow_weighted(x, y.astype(float), weights[None], np.arange(40), 3, 1, 0, 4).nodes
    stump = DecisionTreeClassifier(max_depth=1).fit(x, y, weights).tree_

    def impurity(tree):
        right = x[:, tree.feature[0]] > tree.threshold[0]
        masses = [np.bincount(y[side], weights[side]) for side in (right, ~right)]
        return sum(mass.sum() - mass @ mass / mass.sum() for mass in masses)

    assert impurity(nodes) == pytest.approx(impurity(stump))


def test_probabilities_and_out_of_bag_accuracy_agree_with_scikit_learn():
    ours = VotingForest.grow(X[::2], Y[::2], 3, trees=1000, mtry=4)
    theirs = RandomForestClassifier(300, max_features=4, oob_score=True, random_state=0)
    theirs.fit(X[::2], Y[::2])
    assert np.abs(ours.probabilities(X[1::2]) - theirs.predict_proba(X[1::2])).mean() < 0.03
    assert np.abs(ours.out_of_bag() - theirs.oob_decision_function_).mean() < 0.05
    assert ours.out_of_bag_accuracy() == pytest.approx(theirs.oob_score_, abs=0.04)


def first_trees(forest, trees):
    nodes = forest.nodes._replace(roots=forest.nodes.roots[trees])
    return VotingForest(nodes, forest.classes, forest.X, forest.y, forest.unseen[trees])


def test_staged_probabilities_are_those_of_the_first_trees():
    forest = VotingForest.grow(X, Y, 3, trees=30, mtry=4)
    for size, staged in zip((5, 12, 30), forest.staged(X, (5, 12, 30)), strict=True):
        np.testing.assert_allclose(staged, first_trees(forest, slice(size)).probabilities(X))


def test_importance_is_the_mean_loss_of_each_tree_on_its_unseen_rows():
    forest, rng = VotingForest.grow(X, Y, 3, trees=200, mtry=4), np.random.default_rng(0)
    expected = np.zeros(6)
    for number, unseen in enumerate(forest.unseen):
        tree, x = first_trees(forest, [number]), X[unseen]
        before = np.mean(tree.probabilities(x).argmax(axis=1) == Y[unseen])
        for column in range(6):
            shuffled = x.copy()
            shuffled[:, column] = rng.permutation(x[:, column])
            after = np.mean(tree.probabilities(shuffled).argmax(axis=1) == Y[unseen])
            expected[column] += (before - after) / 200
    np.testing.assert_allclose(forest.accuracy_decrease()[:6], expected, atol=0.008)
    assert expected.max() > 0.1


def test_being_missing_can_itself_tell_classes_apart():
    x = np.where(Y == 0, np.nan, X[:, 9])[:, None]
    assert VotingForest.grow(x, (Y == 0) * 1, 2, trees=30, mtry=1).out_of_bag_accuracy() > 0.99
