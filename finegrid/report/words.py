"""Numbers, times and lists as a reader would write them."""

import math
from collections.abc import Iterable

import pandas as pd

from finegrid.core.times import Times, clock_time


def number(value: float) -> str:
    """Three significant digits, or a whole number.

    >>> [number(value) for value in (12345.6, 12.345, 0.012345, 2.0)]
    ['12,346', '12.3', '0.0123', '2']
    """
    if math.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e13 else f"{value + 0.0:.3g}"
    return text.replace("-", "−")


def decimals(score: float) -> str:
    return "–" if math.isnan(score) else f"{score:,.2f}".replace("-", "−")


def percent(share: float) -> str:
    """
    >>> percent(0.256), percent(0.0312)
    ('26%', '3.1%')
    """
    return f"{share:,.{0 if abs(share) >= 0.0995 else 1}%}".replace("-", "−")


def joined(names: Iterable[object], limit: int = 6) -> str:
    """
    >>> joined("abc"), joined("abcd", limit=2)
    ('a, b and c', 'a, b and 2 more')
    """
    words = [str(name) for name in names]
    if len(words) > limit:
        words = [*words[:limit], f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def step_labels(times: Times) -> list[str]:
    """
    >>> step_labels(Times.from_labels([6, 7.5]))
    ['06:00', '07:30']
    """
    if times.kind == "hour":
        return list(map(clock_time, times.labels))
    if times.hours is not None:
        return [f"{label:%a %d %b %H:%M}" for label in times.labels]
    return times.names


def cell_text(column: pd.Series) -> list[str]:
    """A table column as text. Whole-number columns may be years or ids, so they are left alone."""
    if column.dtype.kind == "b":
        return ["–" if pd.isna(value) else "yes" if value else "no" for value in column]
    if column.dtype.kind == "f":
        return [number(value) for value in column.to_numpy(float, na_value=math.nan)]
    return [
        "" if value is None or value is pd.NA or value != value else str(value) for value in column
    ]
