"""What a fitted predictor relies on, from plain arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finegrid.core.arrays import Floats, spans

Array = NDArray[Any]
# Altered copies of X are predicted together, up to this many values, since a call has overhead.
BATCH_VALUES = 2**22


def permutation_importance(
    predict: Callable[[Array], Array],
    X: Array,
    loss: Callable[[Array], Any],
    *,
    groups: Sequence[Sequence[int]] | None = None,
    repeats: int = 5,
    seed: int = 0,
) -> tuple[Floats, Floats]:
    """The loss as it is, and its increase when a group of columns is shuffled between rows.

    `loss` turns the predictions for all rows into a number or an array, and the increases are
    (groups, repeats, ...). By default each column is a group. The rows should be held out.

    >>> X = np.arange(20.0).reshape(10, 2)
    >>> error = lambda predicted: np.mean((predicted - X[:, 0]) ** 2)
    >>> base, increase = permutation_importance(lambda X: X[:, 0], X, error)
    >>> float(base), (increase.mean(axis=1) > 0).tolist()
    (0.0, [True, False])
    """
    groups = [[column] for column in range(X.shape[1])] if groups is None else groups
    rng = np.random.default_rng(seed)
    # All groups get the same shuffles, so that luck does not reorder them.
    orders = [rng.permutation(len(X)) for _ in range(repeats)]
    changes: list[tuple[list[int], Array]] = [([], X[:, []])]
    changes += [(list(group), X[:, list(group)][order]) for group in groups for order in orders]
    losses = np.array([loss(each) for each in _predict_changed(predict, X, changes)], float)
    return losses[0], (losses[1:] - losses[0]).reshape(len(groups), repeats, *losses.shape[1:])


def partial_dependence(
    predict: Callable[[Array], Array],
    X: Array,
    column: int,
    values: Floats | None = None,
    *,
    weights: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Values of a column, and the mean prediction as (values, ...) when all rows have each.

    >>> X = np.array([[0.0, 1.0], [5.0, 3.0]])
    >>> partial_dependence(lambda X: X.prod(axis=1), X, 0)
    (array([0., 5.]), array([ 0., 10.]))
    """
    values = typical_values(X[:, column]) if values is None else values
    predicted = _predict_changed(predict, X, [([column], value) for value in values])
    return values, np.array([np.average(each, axis=0, weights=weights) for each in predicted])


def typical_values(values: Floats, points: int = 12) -> Floats:
    """Even steps over the central 96% of the distinct values, or all of these if they are few."""
    distinct = np.unique(values[np.isfinite(values)]).astype(float)
    if len(distinct) <= points:
        return distinct
    low, high = np.quantile(distinct, [0.02, 0.98])
    return np.linspace(low if (values == distinct[0]).mean() < 0.02 else distinct[0], high, points)


def _predict_changed(
    predict: Callable[[Array], Array], X: Array, changes: Sequence[tuple[list[int], Any]]
) -> list[Array]:
    predictions = []
    for span in spans(len(changes), BATCH_VALUES // X.size):
        batch = changes[span]
        copies = np.repeat(X[None], len(batch), axis=0)
        for copy, (columns, values) in zip(copies, batch, strict=True):
            copy[:, columns] = values
        predictions += np.split(predict(copies.reshape(-1, X.shape[1])), len(batch))
    return predictions
