import numpy as np
import pytest
from sklearn import inspection
from sklearn.tree import DecisionTreeRegressor

from finegrid.core import importance
from finegrid.core.importance import partial_dependence, permutation_importance, typical_values

X = np.random.default_rng(0).normal(size=(2000, 3))
SLOPES = np.array([2.0, 1.0, 0.0])


def squared_error(predicted):
    return np.mean((predicted - X @ SLOPES) ** 2)


def test_shuffling_a_linear_term_adds_twice_its_variance():
    groups = [[0], [1], [2], [0, 1]]
    base, rise = permutation_importance(lambda X: X @ SLOPES, X, squared_error, groups=groups)
    assert base == pytest.approx(0)
    np.testing.assert_allclose(rise.mean(axis=1), [8, 2, 0, 10], rtol=0.08, atol=1e-12)


def test_batches_do_not_change_the_result(monkeypatch):
    whole = permutation_importance(lambda X: X @ SLOPES, X, squared_error)[1]
    monkeypatch.setattr(importance, "BATCH_VALUES", 2 * X.size)
    cut = permutation_importance(lambda X: X @ SLOPES, X, squared_error)[1]
    np.testing.assert_allclose(cut, whole, atol=1e-12)


def test_partial_dependence_equals_scikit_learns():
    tree = DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, X[:, 0] * X[:, 1] + X[:, 0])
    reference = inspection.partial_dependence(tree, X, [0], grid_resolution=7, method="brute")
    _, curve = partial_dependence(tree.predict, X, 0, reference["grid_values"][0])
    np.testing.assert_allclose(curve, reference["average"][0])


def test_a_mostly_empty_column_is_traced_from_zero_into_its_values():
    values = typical_values(np.append(np.zeros(5000), np.arange(50.0, 100)))
    assert values[0] == 0
    assert 90 < values[-1] < 99
