"""Time steps: numbered hours, months or years, dates and times, or the one of a static study."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from finegrid.core.arrays import Bools, Floats, Ints
from finegrid.core.limits import require_within_limit
from finegrid.runtime.errors import InputError, listing

Kind = Literal["static", "date", "hour", "day", "week", "month", "quarter", "year", "number"]


@dataclass(frozen=True)
class Times:
    """Distinct steps in time order: numbers, or timestamps. `kind` says what numbers count.

    >>> times = Times.from_labels([6, 8, 12])
    >>> times.kind, times.positions, times.within((11, 7))
    ('hour', array([0., 1., 3.]), array([ True, False,  True]))
    """

    labels: tuple[Any, ...] = (None,)
    kind: Kind = "static"

    def __post_init__(self) -> None:
        first, last = self.labels[0], self.labels[-1]
        if isinstance(first, pd.Timestamp):
            object.__setattr__(self, "kind", "date")
        elif first is not None and self.kind == "static":
            yearly = "year" if first >= 1000 and last <= 3000 else "number"
            object.__setattr__(self, "kind", "hour" if first >= 0 and last <= 24 else yearly)

    @classmethod
    def from_labels(cls, labels: Iterable[Any], kind: Kind | None = None) -> Self:
        """Without a `kind`, numbers from 0 to 24 are hours, and from 1000 to 3000 years."""
        index = pd.Index(list(labels))
        if index.has_duplicates:
            raise InputError(f"Time steps repeat: {listing(index[index.duplicated()].unique())}.")
        require_within_limit("time steps", len(index), "The study", "Map a shorter period.")
        return cls(tuple(index.sort_values().tolist()), kind or "static")

    @classmethod
    def from_names(
        cls, names: list[str], timezone: str | None = None, kind: Kind | None = None
    ) -> Self:
        """The inverse of `names`."""
        if names == ["static"]:
            return cls()
        if all(name[2:3] == ":" for name in names):
            return cls.from_labels(int(name[:2]) + int(name[3:]) / 60 for name in names)
        numbers = pd.to_numeric(pd.Index(names), errors="coerce")
        if not numbers.hasnans:
            return cls.from_labels(numbers, kind)
        stamps = pd.to_datetime(names, format="ISO8601", utc=timezone is not None)
        return cls.from_labels(stamps.tz_convert(timezone) if timezone else stamps)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.labels, name="time")

    @property
    def zone(self) -> str | None:
        """The name of the steps' time zone, if they have one."""
        zone = getattr(self.labels[0], "tzinfo", None)
        return zone and str(zone)

    def during(self, steps: slice) -> Self:
        return type(self)(self.labels[steps], self.kind)

    @property
    def names(self) -> list[str]:
        """The steps as text, for band descriptions and tables."""
        if self.kind == "static":
            return ["static"]
        if self.kind == "hour" and any(label % 1 for label in self.labels):
            return list(map(clock_time, self.labels))
        if self.kind != "date":
            return [str(label) for label in self.labels]
        whole_days = self.index.tz is None and self.index.is_normalized
        return [(label.date() if whole_days else label).isoformat() for label in self.labels]

    @property
    def positions(self) -> Floats:
        """Time since the first step, in units of the shortest gap. Real gaps are kept."""
        if len(self) == 1:
            return np.zeros(1)
        elapsed = self.index - self.index[0]
        elapsed = np.asarray(elapsed.total_seconds() if self.kind == "date" else elapsed, float)
        return elapsed / np.diff(elapsed).min()

    @property
    def hours(self) -> Floats | None:
        """The local hour of day of each step, if the steps have one."""
        if self.kind == "hour":
            return np.asarray(self.labels, float) % 24
        if self.kind == "date" and not self.index.is_normalized:
            return np.asarray(self.index.hour + self.index.minute / 60, float)
        return None

    @property
    def years(self) -> Ints | None:
        """The year of each step, if the steps have one."""
        if self.kind not in ("year", "date"):
            return None
        return np.asarray(self.index.year if self.kind == "date" else self.index, int)

    @property
    def unless_hours(self) -> str:
        """For a message: how to say that plain numbers are hours, where they could be."""
        could_be = self.kind == "number" and self.labels[-1] <= 24
        return ' If the steps are hours, set `time_kind = "hour"` beside their `path`.' * could_be

    def within(self, window: tuple[float, float]) -> Bools:
        """Which steps fall in a window of hours."""
        if self.hours is None:
            raise InputError(
                f"hours = {list(window)} needs hourly steps, not {listing(self.names, 3)}. "
                f"Leave it out.{self.unless_hours}"
            )
        return in_window(self.hours, window)


def clock_time(hour: float) -> str:
    return f"{int(hour):02d}:{round(hour % 1 * 60):02d}"


def in_window(hours: Floats, window: tuple[float, float]) -> Bools:
    """Which hours lie from a first hour through a last one. The window may cross midnight."""
    first, last = window
    whole = np.floor(hours)
    after, before = whole >= first, whole <= last
    return after & before if first <= last else after | before


STATIC = Times()
