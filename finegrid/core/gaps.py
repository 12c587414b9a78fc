"""A unit's missing counts, from its own counts at the other time steps."""

import numpy as np

from finegrid.core.arrays import Bools, Floats, ratio

ROUNDS = 20


def fill_gaps(counts: Floats, positions: Floats, predicted: Floats) -> Floats:
    """Interpolate each unit's share of the course that all units follow together.

    At a step with no count at all, that course follows the `predicted` total. A unit with no
    count at all stays NaN.

    >>> counts = np.array([[10, np.nan, 30], [100, 400, 300]])
    >>> fill_gaps(counts, np.arange(3.0), np.ones(3)).round().tolist()
    [[10.0, 40.0, 30.0], [100.0, 400.0, 300.0]]
    """
    known = np.isfinite(counts)
    gappy = np.flatnonzero(known.any(axis=1) & ~known.all(axis=1))
    if not len(gappy):
        return counts
    given, seen = np.nan_to_num(counts), known.sum(axis=0) > 0
    course = common_course(counts).sum(axis=0)
    course = np.where(seen, course, _follow(course, seen, predicted, positions))
    filled = counts.copy()
    for unit in gappy:
        gaps = ~known[unit]
        filled[unit, gaps] = _follow(given[unit], known[unit], course, positions)[gaps]
    return filled


def common_course(counts: Floats) -> Floats:
    """The nearest table in which all units rise and fall together: a level times a course."""
    known, given = np.isfinite(counts), np.nan_to_num(counts)
    course: Floats = np.ones(counts.shape[1])
    for _ in range(ROUNDS):
        level = ratio(given.sum(axis=1), known @ course)
        course = ratio(given.sum(axis=0), level @ known)
    return np.outer(level, course)


def between(values: Floats, known: Bools, positions: Floats) -> Floats:
    """Values (time steps, ...) as straight lines through the known steps, and level beyond them."""
    steps = np.flatnonzero(known)
    place = np.interp(positions, positions[steps], np.arange(len(steps)))
    before, after = (
        values[steps[np.floor(place).astype(int)]],
        values[steps[np.ceil(place).astype(int)]],
    )
    return before + ((after - before).T * (place % 1)).T


def _follow(values: Floats, known: Bools, course: Floats, positions: Floats) -> Floats:
    """Values at every step, as an interpolated multiple of a course."""
    usable = known & (course > 0)
    if not usable.any():
        return between(values, known, positions)
    return course * between(ratio(values, course), usable, positions)
