"""What people of each age do at each hour. Hours count from the start of a Monday."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from numbers import Integral

import numpy as np
from scipy.special import expit

from finegrid.core.arrays import Floats
from finegrid.runtime.errors import InputError

PURPOSES = ("office", "factory", "school", "shop", "dining", "park", "travel")
MONDAY = datetime(2024, 6, 3)

# Purpose, from, until, and the share of children, adults and seniors who take part.
_WEEKDAY = (
    ("office", 8.5, 17.5, (0, 0.33, 0.03)),
    ("factory", 6.5, 16, (0, 0.11, 0.01)),
    ("factory", 15, 23, (0, 0.025, 0)),
    ("factory", 22, 30, (0, 0.008, 0)),
    ("school", 8, 15.5, (0.8, 0.06, 0)),
    ("shop", 9, 21, (0, 0.08, 0.01)),
    ("shop", 10, 16, (0.02, 0.04, 0.16)),
    ("shop", 17.5, 21, (0.1, 0.17, 0.06)),
    ("dining", 11.5, 13.5, (0, 0.06, 0.05)),
    ("dining", 18.5, 22.5, (0.04, 0.13, 0.04)),
    ("park", 9, 19, (0.03, 0.015, 0.07)),
    ("park", 16, 19.5, (0.15, 0.03, 0)),
    ("travel", 6, 22, (0.02, 0.03, 0.03)),
    ("travel", 6.8, 8.8, (0.15, 0.16, 0.01)),
    ("travel", 16.3, 18.5, (0.05, 0.14, 0.01)),
)
_WEEKEND = (
    ("office", 9.5, 16, (0, 0.025, 0)),
    ("factory", 6.5, 16, (0, 0.03, 0)),
    ("factory", 22, 30, (0, 0.008, 0)),
    ("shop", 10.5, 19.5, (0.18, 0.27, 0.14)),
    ("dining", 12, 14.5, (0.07, 0.09, 0.07)),
    ("dining", 18, 23.5, (0.06, 0.18, 0.05)),
    ("park", 10, 18.5, (0.22, 0.13, 0.12)),
    ("travel", 9, 22, (0.05, 0.06, 0.03)),
)
_PUNCTUALITY = 0.4  # hours over which a crowd arrives or leaves


def away_shares(hour: int) -> Floats:
    """The share of each age group (rows) that is out for each purpose (columns)."""
    shares = np.zeros((3, len(PURPOSES)))
    # Yesterday's night shift is still at work.
    for day in (hour // 24 - 1, hour // 24):
        clock = hour - 24 * day
        for purpose, start, end, takers in _WEEKEND if day % 7 >= 5 else _WEEKDAY:
            there = expit((clock - start) / _PUNCTUALITY) * expit((end - clock) / _PUNCTUALITY)
            shares[:, PURPOSES.index(purpose)] += there * np.array(takers)
    return shares


def checked_hours(hours: Iterable[int]) -> tuple[int, ...]:
    """The distinct hours, in order."""
    hours = tuple(hours)
    if not hours or not all(isinstance(hour, Integral) and hour >= 0 for hour in hours):
        raise InputError(
            f"hours must be whole numbers from 0, counted from the start of a Monday, not {hours}. "
            "Use range(6, 24) for a day or range(168) for a week."
        )
    return tuple(sorted({int(hour) for hour in hours}))


def time_labels(hours: tuple[int, ...]) -> list[str]:
    """Hours of the day if all fall on the first day, else time stamps.

    >>> time_labels((6, 7)), time_labels((23, 24))
    (['6', '7'], ['2024-06-03T23:00:00', '2024-06-04T00:00:00'])
    """
    if max(hours) < 24:
        return [str(hour) for hour in hours]
    return [(MONDAY + timedelta(hours=hour)).isoformat() for hour in hours]
