import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn.tree import DecisionTreeRegressor

from finegrid.models.trees import from_sklearn, from_xgboost, grow_forest
from finegrid.models.trees.growing import grow_weighted
from finegrid.runtime.errors import InputError


def problem(rows, seed=0):
    """Smooth, tied and constant features."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(rows, 3)), rng.poisson(2, rows), np.ones(rows)])
    return X, 2 * X[:, 0] + X[:, 1] * X[:, 3] + rng.normal(size=rows)


def around(thresholds):
    """Rows at, just under and just over thresholds."""
    at = np.float32(thresholds)
    values = np.hstack([at, np.nextafter(at, np.float32(-9e9)), np.nextafter(at, np.float32(9e9))])
    return np.tile(values[:, None], 5)


@given(st.integers(1, 900), st.integers(1, 5000), st.booleans())
def test_predicts_as_scikit_learn(rows, cells, extra):
    kind = ensemble.ExtraTreesRegressor if extra else ensemble.RandomForestRegressor
    forest = kind(4, max_features=2, random_state=0).fit(*problem(rows))
    X = np.vstack([3 * problem(cells, 1)[0], around(forest[0].tree_.threshold)])
    np.testing.assert_allclose(from_sklearn(forest).predict(X), forest.predict(X), atol=1e-12)


@pytest.mark.parametrize("leaves", [255, 256, 257, 70_000])
def test_trees_of_any_number_of_leaves(leaves):
    x = np.arange(leaves, dtype=float)[:, None]
    tree = DecisionTreeRegressor().fit(x, x.ravel())
    assert tree.get_n_leaves() == leaves
    np.testing.assert_array_equal(from_sklearn(tree).predict(x[::-1]), x.ravel()[::-1])


@pytest.mark.parametrize(
    "settings",
    [
        {"tree_method": "exact", "gamma": 20},
        {"tree_method": "hist", "num_parallel_tree": 2, "subsample": 0.5},
        {"objective": "count:poisson"},
    ],
)
def test_predicts_as_xgboost(settings):
    X, y = problem(400)
    booster = xgboost.train(settings | {"nthread": 1}, xgboost.DMatrix(X, np.abs(y)), 20)
    thresholds = booster.trees_to_dataframe().Split.dropna().to_numpy()
    X = np.vstack([X, around(thresholds)])
    expected = booster.predict(xgboost.DMatrix(X), output_margin=True)
    trees = from_xgboost(booster)
    np.testing.assert_allclose(trees.predict(X), expected, atol=1e-5)
    gain = np.array(
        [booster.get_score(importance_type="total_gain").get(f"f{i}", 0) for i in range(5)]
    )
    np.testing.assert_allclose(trees.importance, gain / gain.sum(), atol=1e-5)


def test_other_models_and_bad_rows_are_refused():
    X, y = problem(30)
    for model in (
        ensemble.RandomForestRegressor(),
        ensemble.RandomForestClassifier(2).fit(X, y > 0),
        ensemble.RandomForestRegressor(2).fit(X, np.c_[y, y]),
        ensemble.GradientBoostingRegressor(n_estimators=2).fit(X, y),
        ensemble.BaggingRegressor(n_estimators=2).fit(X, y),
    ):
        with pytest.raises(InputError, match="not a fitted regression forest"):
            from_sklearn(model)
    with pytest.raises(InputError, match="objectives"):
        from_xgboost(xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(X, y > 0), 1))
    trees = from_sklearn(DecisionTreeRegressor().fit(X, y))
    assert trees.predict(X[:0]).shape == (0,)
    with pytest.raises(InputError, match="shape"):
        trees.predict(X[:, :3])
    with pytest.raises(InputError, match="missing"):
        trees.predict(np.where(X > 1, np.nan, X))


@given(st.integers(0, 1000), st.integers(1, 6))
def test_grows_the_tree_of_scikit_learn(seed, leaf):
    """Features that part a node alike tie, so the trees are compared on the rows they saw."""
    X, y = problem(150, seed)
    repeats = np.random.default_rng(seed).poisson(1, (1, 150))
    ours = grow_weighted(X, y, repeats, np.arange(150), 5, leaf, seed)
    theirs = DecisionTreeRegressor(min_samples_leaf=leaf).fit(X, y, sample_weight=repeats[0])
    seen = repeats[0] > 0
    predicted = ours.ensemble.predict(X)
    np.testing.assert_allclose(predicted[seen], theirs.predict(X[seen]), atol=1e-9)
    np.testing.assert_allclose(ours.out_of_bag, np.where(seen, np.nan, predicted), atol=1e-9)
    assert ours.nodes.threshold[0] == pytest.approx(theirs.tree_.threshold[0])


def test_forest_agrees_with_scikit_learn_within_its_own_randomness():
    (X, y), (unseen, _) = problem(200), problem(500, 1)
    ours = grow_forest(X, y, trees=300, split_features=2)
    first, second = (
        ensemble.RandomForestRegressor(300, max_features=2, oob_score=True, random_state=seed).fit(
            X, y
        )
        for seed in (0, 1)
    )
    noise = np.std(first.predict(unseen) - second.predict(unseen))
    assert np.std(ours.ensemble.predict(unseen) - first.predict(unseen)) < 1.2 * noise
    np.testing.assert_allclose(ours.ensemble.importance, first.feature_importances_, atol=0.02)
    assert np.std(ours.out_of_bag - y) == pytest.approx(np.std(first.oob_prediction_ - y), rel=0.04)


def test_out_of_bag_error_by_group_does_not_see_a_rows_twins():
    X, y = problem(60)
    X, y, group = X.repeat(5, axis=0), y.repeat(5), np.arange(60).repeat(5)
    by_row, by_group = (
        np.std(grow_forest(X, y, trees=50, split_features=2, groups=groups).out_of_bag - y)
        for groups in (None, group)
    )
    assert by_row < 0.3 and by_group > 1


def test_the_grower_refuses_bad_input():
    X, y = problem(30)
    for rows, response, leaf in ((np.where(X > 1, np.nan, X), y, 1), (X, y[1:], 1), (X, y, 0)):
        with pytest.raises(InputError):
            grow_forest(rows, response, trees=2, split_features=1, leaf_size=leaf)
