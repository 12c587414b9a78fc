"""Natural breaks: Fisher's exact division of numbers into classes of least squared deviation."""

import numpy as np
from numba import njit

from finegrid.core.arrays import Floats, Ints
from finegrid.runtime.errors import InputError


def natural_breaks(values: Floats, classes: int, weights: Floats | None = None) -> Floats:
    """The largest value in each class. There are fewer classes if the distinct values are.

    >>> natural_breaks(np.array([1, 1, 2, 10, 11, 30]), 3)
    array([ 2., 11., 30.])
    """
    values = np.ravel(values)
    if classes < 1 or not np.isfinite(values).all():
        raise InputError("Natural breaks need at least one class, and finite values.")
    if weights is None:
        distinct, mass = np.unique(values, return_counts=True)
    else:
        weights = np.ravel(weights)
        if len(weights) != len(values) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("Natural breaks need one finite weight of 0 or more per value.")
        distinct, position = np.unique(values[weights > 0], return_inverse=True)
        mass = np.bincount(position, weights[weights > 0])
    distinct = distinct.astype(float)
    if len(distinct) <= classes:
        return distinct
    centred = distinct - np.average(distinct, weights=mass)
    running_mass, running_sum = (np.append(0.0, np.cumsum(each)) for each in (mass, mass * centred))
    return distinct[_class_ends(running_mass, running_sum, classes) - 1]


@njit(cache=True, nogil=True)
def _class_ends(mass: Floats, total: Floats, classes: int) -> Ints:
    """Maximise the sum of squares between classes, which minimises that within them.

    The best start of the last class never moves left as its end moves right, so each further
    class is found by bisection in n log n steps.
    """
    size = len(mass) - 1
    best, extended = np.zeros(size + 1), np.zeros(size + 1)
    for end in range(1, size + 1):
        best[end] = total[end] ** 2 / mass[end]
    starts = np.zeros((classes, size + 1), np.int32)
    for before in range(1, classes):
        stack = [(size if before == classes - 1 else before + 1, size, before, size - 1)]
        while stack:
            first_end, last_end, first_start, last_start = stack.pop()
            end = (first_end + last_end) // 2
            top, chosen = -1.0, first_start
            for start in range(first_start, min(last_start, end - 1) + 1):
                score, between = best[start], mass[end] - mass[start]
                if between > 0:
                    score += (total[end] - total[start]) ** 2 / between
                if score > top:
                    top, chosen = score, start
            extended[end], starts[before, end] = top, chosen
            if first_end < end:
                stack.append((first_end, end - 1, first_start, chosen))
            if end < last_end:
                stack.append((end + 1, last_end, chosen, last_start))
        best, extended = extended, best
    ends = np.full(classes, size)
    for index in range(classes - 1, 0, -1):
        ends[index - 1] = starts[index, ends[index]]
    return ends
