"""Array types, and sums over labelled rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Labels = NDArray[Any]
# Long arrays are worked through in stretches of this many values.
STRETCH = 2**22


def sum_by(group: Ints, values: Floats, groups: int) -> Floats:
    """Sum the rows of a vector or matrix per group, in float64.

    >>> sum_by(np.array([0, 2, 2]), np.array([1.0, 2.0, 3.0]), 3)
    array([1., 0., 5.])
    """
    if values.ndim == 1:
        return np.bincount(group, values, groups).astype(float, copy=False)
    sums = np.empty((groups, values.shape[1]))
    for index, column in enumerate(values.T):
        sums[:, index] = np.bincount(group, column, groups)
    return sums


def cumsum_by(group: Ints, values: Floats) -> Floats:
    """A running sum that starts again with each group. The groups are sorted.

    >>> cumsum_by(np.array([0, 0, 2]), np.array([1.0, 2.0, 4.0]))
    array([1., 3., 4.])
    """
    running, starts = np.cumsum(values), np.flatnonzero(np.diff(group, prepend=-1))
    return running - np.repeat((running - values)[starts], np.diff(starts, append=len(group)))


def spans(count: int, size: int) -> Iterator[slice]:
    """Slices that cover `count` rows, `size` at a time but never fewer than one.

    >>> [(each.start, each.stop) for each in spans(5, 2)]
    [(0, 2), (2, 4), (4, 5)]
    """
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def stretches(length: int) -> Iterator[slice]:
    """Slices over `length` values, so that temporary arrays stay small."""
    return spans(length, STRETCH)


def ratio(top: Floats, bottom: Floats, otherwise: float = 0.0) -> Floats:
    """Divide where the divisor is positive.

    >>> ratio(np.array([1.0, 1.0]), np.array([2.0, 0.0]))
    array([0.5, 0. ])
    """
    quotient = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), otherwise)
    return np.divide(top, bottom, out=quotient, where=np.asarray(bottom) > 0)


def hold_under(values: Floats, ceiling: Floats) -> Floats:
    """Move, in place, what is over a ceiling to the room that is left in the same column.

    >>> hold_under(np.array([5.0, 1, 0]), np.array([2.0, 3, 4]))
    array([2., 2., 2.])
    """
    room = ceiling - values
    if (excess := -room.clip(max=0).sum(axis=0, dtype=float)).any():
        room = room.clip(0, out=room)
        np.minimum(values, ceiling, out=values)
        values += room * ratio(excess, room.sum(axis=0, dtype=float)).clip(max=1)
    return values
