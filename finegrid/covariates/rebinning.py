"""From the time stamps of an input to the time steps of a study."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, field_validator
from scipy import sparse

from finegrid.core.arrays import Floats, Ints
from finegrid.core.times import Times, in_window
from finegrid.covariates.site import StudyArea
from finegrid.io.options import TimeZone
from finegrid.runtime.errors import InputError, listing

DAY, HOUR = 1440, 60
HOUR_OF_DAY = "hour of day"
CALENDAR = {"day": "D", "month": "M", "year": "Y"}

ClockTime = Annotated[float, Field(ge=0, le=24)]
HourWindow = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Rebinning:
    """Steps x stamps: the weight of each stamp in each step. A static study has one step."""

    weights: sparse.csr_array
    timed: bool

    def shaped(self, steps: Floats) -> Floats:
        return steps if self.timed else steps[0]


class Timing(BaseModel):
    """The keys of an input with time stamps."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    hours: tuple[ClockTime, ClockTime] | None = Field(
        None, description="First and last hour to average to one layer. It may cross midnight."
    )
    step: str | None = Field(
        None,
        description='Length of a time step, such as "30min", "3h", "day", "month" or "year"; or '
        '"hour of day", which pools days. By default an hour, or what the stamps imply.',
    )
    timezone: TimeZone = None

    @field_validator("step")
    @classmethod
    def _known_step(cls, step: str | None) -> str | None:
        if step is None or (step := " ".join(step.lower().replace("_", " ").split())) in CALENDAR:
            return step
        if DAY % (_minutes(step) or DAY + 1):
            raise ValueError(
                'should divide a day, like "30min" or "3h", or be "day", "month", "year" or '
                '"hour of day"'
            )
        return step

    def own_steps(self, stamps: pd.Index, hours: HourWindow | None, name: str) -> Times:
        """The steps that some stamps fall into, within a window of hours."""
        stamps = stamps.unique()
        if hours:
            self._require_local(stamps, name)
            stamps = stamps[_within(stamps, hours, name)]
        if isinstance(stamps, pd.DatetimeIndex) and self.step == HOUR_OF_DAY:
            stamps = stamps.hour.rename("hour")
        own = "day" if _hours(stamps) is None else "hour"
        # A window of hours, or a step in minutes, says that plain numbers are hours.
        by_clock = _hours(stamps) is not None and (hours or _minutes(self.step or ""))
        kind: Any = "hour" if by_clock else stamps.name or "number"
        return Times.from_labels(_floor(stamps, self.step or own).unique(), kind)

    def rebinning(
        self, stamps: pd.Index, site: StudyArea, name: str, *, events: bool = False
    ) -> Rebinning:
        """Average distinct stamps over each step. Times with no record at all are left out.

        `events` are first summed within each hour, day or other step in which they fall.
        """
        if stamps.has_duplicates:
            raise InputError(
                f"{name}: the time {stamps[stamps.duplicated()][0]} repeats. Keep one, or set "
                "`timezone` if the clocks went back then."
            )
        static = site.times.kind == "static" or self.hours is not None
        if self.hours or (site.times.hours is not None and not site.times.zone):
            self._require_local(stamps, name)
        elif not (static or site.times.zone) and self._in_utc(stamps):
            site.warn(f"{name} has its times in UTC. Set `timezone` if the study's days are local.")
        if static:
            step, chosen = self._window(stamps, name)
        else:
            step = self.step or _step_of(site.times)
            stamps, chosen = _match(stamps, site.times, step, name)
        occasion = pd.factorize(_floor(stamps, step))[0] if events else np.arange(len(stamps))
        weights = [np.full(len(some), 1 / len(np.unique(occasion[some]))) for some in chosen]
        values, columns = np.concatenate(weights), np.concatenate(chosen)
        if static:
            values, starts = values / len(chosen), np.array([0, len(columns)])
        else:
            starts = np.cumsum([0, *map(len, chosen)])
        matrix = sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, len(stamps)))
        return Rebinning(matrix, timed=not static)

    def _in_utc(self, stamps: pd.Index) -> bool:
        return str(getattr(stamps, "tz", "")) == "UTC" and not self.timezone

    def _require_local(self, stamps: pd.Index, name: str) -> None:
        if self._in_utc(stamps):
            raise InputError(
                f"{name} has its times in UTC, and the study's hours may be local. Name their "
                'zone, as in `timezone = "Europe/Helsinki"`, or set `timezone = "UTC"`.'
            )

    def _window(self, stamps: pd.Index, name: str) -> tuple[str, list[Ints]]:
        """The stamps of each hour of the day, so that hours weigh the same whatever is missing."""
        hours = _hours(stamps)
        rows = _within(stamps, self.hours, name) if self.hours else np.arange(len(stamps))
        if hours is None:
            return self.step or "day", [rows]
        hour = np.floor(hours[rows])
        return "hour", [rows[hour == each] for each in np.unique(hour)]


def _match(stamps: pd.Index, times: Times, step: str, name: str) -> tuple[pd.Index, list[Ints]]:
    """The stamps on the study's clock, and those that fall in each of its steps."""
    labels: Any = times.index
    dated = isinstance(stamps, pd.DatetimeIndex)
    _require_same_kind(stamps, times, name)
    if dated and times.kind == "date" and stamps.tz and labels.tz:
        stamps = stamps.tz_convert(labels.tz)
        theirs, ours = _floor(stamps, step), _floor(labels, step)
    elif dated and times.kind == "date":
        theirs, ours = (_floor(each.tz_localize(None), step) for each in (stamps, labels))
    elif dated and times.kind in ("year", "quarter", "month"):
        theirs, ours = getattr(stamps, times.kind), labels
    elif not dated and times.kind == "date" and stamps.name in ("quarter", "month"):
        theirs, ours = stamps, getattr(labels, stamps.name)
    elif (hours := _hours(stamps)) is not None and times.hours is not None and _minutes(step):
        theirs, ours = (np.rint(each * HOUR) // _minutes(step) for each in (hours, times.hours))
    else:
        theirs, ours = stamps, labels.year if times.kind == "date" and not dated else labels
    codes, distinct = pd.factorize(pd.Index(theirs))
    wanted = distinct.get_indexer(ours)
    if absent := [label for label, code in zip(times.names, wanted, strict=True) if code < 0]:
        other = "choose one `band`, or leave out `time`, to use one layer at every step"
        if _hours(stamps) is not None:
            other = "widen `step`, or set `hours` to use one average at every step"
        raise InputError(
            f"{name} has nothing for the time steps {listing(absent)}: its times run from "
            f"{stamps.min()} to {stamps.max()}. Add them or leave them out of the counts. Or "
            f"{other}.{times.unless_hours}"
        )
    rows = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())
    return stamps, [rows[code] for code in wanted]


def _require_same_kind(stamps: pd.Index, times: Times, name: str) -> None:
    """Month 6 is not 06:00, and 06:30 lies in step 6 only if the steps are hours."""
    kinds = {stamps.name, times.kind} - {None, "number", "date"}
    if len(kinds) > 1 or (stamps.dtype.kind == "f" and times.unless_hours):
        raise InputError(
            f"{name} has its times in {stamps.name}s, but the counts have theirs in "
            f"{times.kind}s. Correct `time_kind`, or choose one `band` or leave out `time` to use "
            f"one layer at every step.{times.unless_hours}"
        )


def _step_of(times: Times) -> str:
    """The stretch of time that each of a study's steps stands for."""
    if times.hours is not None:
        minutes = np.rint(times.hours * HOUR).astype(int)
        return f"{np.gcd.reduce(np.append(minutes, HOUR))}min"
    if times.kind != "date":
        return "year"
    if len(times) > 1 and times.index.is_month_start.all():
        return "year" if times.index.is_year_start.all() else "month"
    return "day"


def _minutes(step: str) -> int:
    """The length of a step shorter than a calendar day, or 0."""
    match = re.fullmatch(r"(\d*) ?(h|hours?|hour of day|min|minutes?)", step)
    return int(match[1] or 1) * (HOUR if match[2][0] == "h" else 1) if match else 0


def _floor(stamps: Any, step: str) -> pd.Index:
    """The start of the step that holds each stamp, by the local clock."""
    if not isinstance(stamps, pd.DatetimeIndex):
        if _hours(stamps) is None or not _minutes(step):
            return stamps
        minutes = np.rint(np.asarray(stamps) * HOUR).astype(int) // _minutes(step) * _minutes(step)
        hours, rest = np.divmod(minutes, HOUR)
        return pd.Index(hours + rest / HOUR if rest.any() else hours)
    clock = stamps.tz_localize(None)
    if step in CALENDAR:
        return clock.to_period(CALENDAR[step]).to_timestamp()
    start = clock.floor(f"{_minutes(step)}min")
    if stamps.tz is None or _minutes(step) <= HOUR:
        return stamps - (clock - start)  # The hour that repeats in autumn stays two hours.
    summer = np.ones(len(start), bool)
    return start.tz_localize(stamps.tz, ambiguous=summer, nonexistent="shift_forward")


def _hours(stamps: Any) -> Floats | None:
    """The hour of day of each stamp, if they have one."""
    if isinstance(stamps, pd.DatetimeIndex):
        return None if stamps.is_normalized else np.asarray(stamps.hour + stamps.minute / HOUR)
    could_be = stamps.name in ("hour", "number", None) and 0 <= stamps.min() <= stamps.max() <= 24
    return np.asarray(stamps, float) % 24 if could_be else None


def _within(stamps: pd.Index, window: HourWindow, name: str) -> Ints:
    hours = _hours(stamps)
    if hours is None or not (inside := in_window(hours, window)).any():
        raise InputError(
            f"{name} has no time within hours = [{window[0]:g}, {window[1]:g}]: its times run "
            f"from {stamps.min()} to {stamps.max()}. Change `hours`, or leave it out."
        )
    return np.flatnonzero(inside)
