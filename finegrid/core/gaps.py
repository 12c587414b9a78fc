"""A unit's missing counts, from its own counts at the other time steps."""

import numpy as np

from finegrid.core.arrays import Bools, Floats, ratio

ROUNDS = 10
# Fewer units than this set no course for the others, unless they are half of all.
WITNESSES = 3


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
    given, reports = np.nan_to_num(counts), known.sum(axis=0)
    seen = reports >= min(WITNESSES, reports.max() / 2)
    course = common_course(counts).sum(axis=0)
    course = between(course, seen, positions)
    course = np.where(reports > 0, course, _follow(course, seen, predicted, positions))
    filled = counts.copy()
    for unit in gappy:
        gaps = ~known[unit]
        filled[unit, gaps] = _follow(given[unit], known[unit], course, positions)[gaps]
    return filled


def common_course(counts: Floats) -> Floats:
    """A table in which all units rise and fall together: each one's level times their median."""
    known, given = np.isfinite(counts), np.nan_to_num(counts)
    course: Floats = np.ones(counts.shape[1])
    for _ in range(ROUNDS):
        level = ratio(given.sum(axis=1), known @ course)
        relative = np.ma.array(ratio(given, level[:, None]), mask=~known | (level == 0)[:, None])
        # Where most units are empty, the median says nothing of the others.
        course = np.ma.filled(np.ma.median(relative, axis=0), 0)
        course = np.where(course > 0, course, ratio(given.sum(axis=0), level @ known))
    return np.outer(level, course)


def between(values: Floats, known: Bools, positions: Floats) -> Floats:
    """Values (time steps, ...) as straight lines through the known steps, and level beyond them."""
    steps = np.flatnonzero(known)
    place = np.interp(positions, positions[steps], np.arange(len(steps)))
    before, after = (values[steps[side(place).astype(int)]] for side in (np.floor, np.ceil))
    return before + ((after - before).T * (place % 1)).T


def _follow(values: Floats, known: Bools, course: Floats, positions: Floats) -> Floats:
    """Values at every step, as an interpolated multiple of a course."""
    usable = known & (course > 0)
    if not usable.any():
        return between(values, known, positions)
    return course * between(ratio(values, course), usable, positions)
