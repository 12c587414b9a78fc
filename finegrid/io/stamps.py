"""Time stamps from cells, headers or band labels: hours or years, or dates and times."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from finegrid.io.numbers import Locate
from finegrid.io.options import TableOptions
from finegrid.io.periods import kind_of
from finegrid.runtime.errors import InputError

STEP = re.compile(r"(?:h|hr|hour|t|y|year)?[ _]?(\d{1,4})(?:[.,]0+)?(?: ?h)?", re.IGNORECASE)
CLOCK = re.compile(r"(\d{1,2})(?::00){0,2} ?(?:([ap])\.?m\.?)?", re.IGNORECASE)
MINUTES = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)(?::[\d.]+)? ?(?:([ap])\.?m\.?)?", re.IGNORECASE)
YEAR_LAST = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})\b[.,]?(.*)")
YEAR_FIRST = re.compile(r"(\d{4})[./_年-] ?(\d{1,2})(?:[./_月-] ?(\d{1,2})日?|月)?(?!\d)(.*)")
COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)?(?:[T_ ]?(\d\d)(\d\d)?(\d\d)?)?")
DAY_OF_YEAR = re.compile(r"(?:19|20)\d\d[0-3]\d\d")
MONTH_NAME = re.compile(r"(?=.*\b\d{4}\b).*\b(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)", re.I)
EMBEDDED = re.compile(
    r"\d{4}(?:[-_./]\d\d){1,2}(?:[T _]\d\d(?::?\d\d){0,2})?(?![\da-z])|\d{8}[T_]\d{2,6}\b|\d+"
)
BAND_NUMBER = re.compile(r"(b|band|layer)[ _]?\d+", re.IGNORECASE)
ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:\d\d|)")
# CST and the like name several zones. Some versions of pandas drop them, or take the machine's.
ZONE_NAME = re.compile(
    r"(?<![A-Za-z])(?!UTC|GMT|[AP]M|JAN|FEB|MA[RY]|APR|JU[NL]|AUG|SEP|OCT|NOV|DEC"
    r"|MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]{2,5}(?![A-Za-z])"
)
EPOCHS = {"excel": ("D", "1899-12-30"), "unix": ("s", "1970-01-01")}


def is_stamp(label: str) -> bool:
    """Whether a header is spelled like an hour, a year or a date.

    >>> [is_stamp(label) for label in ("H6", "2017", "1/2/2024", "name", "zone2")]
    [True, True, True, False, False]
    """
    label = _plain(label)
    dated = any(form.match(label) for form in (YEAR_LAST, YEAR_FIRST, COMPACT, MONTH_NAME))
    return dated or _step(label) is not None or bool(MINUTES.fullmatch(label))


def times_in_labels(labels: list[str]) -> list[str]:
    """The first number or date that tells labels apart, unless they are times already.

    >>> times_in_labels(["v2_lights_2020-01_avg", "v2_lights_2020-02_avg"])
    ['2020-01', '2020-02']
    """
    bare = all(is_stamp(label) and not re.search(r"_\D", label) for label in labels)
    if bare or BAND_NUMBER.fullmatch(labels[0]):
        return labels
    parts = [list(part) for part in zip(*map(EMBEDDED.findall, labels), strict=False)]
    if len(labels) == 1:
        parts.sort(key=lambda part: -len(part[0]))
    return next((part for part in parts if len(set(part)) == len(labels)), labels)


def parse_stamps(
    values: ArrayLike,
    options: TableOptions,
    locate: Locate,
    within: ArrayLike | None = None,
    *,
    header: str = "",
) -> pd.Index:
    """A DatetimeIndex, or numbers such as 6.5 for 06:30, named for their kind if that is known.

    `locate` names the cell at a position. `within` gives the unit of each row: where clocks go
    back, a unit's two rows for one local time are taken in the order of the file. `header` is the
    name that the values stand under.
    """
    codes, distinct = pd.factorize(pd.Series(values))
    if (codes < 0).any():
        where = locate(int(codes.argmin()))
        raise InputError(f"{where}: the time is blank. Fill it in, or remove the row.")
    if not isinstance(distinct, pd.DatetimeIndex):
        labels = [_plain(value) for value in distinct]
        distinct = _parse(labels, options, lambda i: locate(int((codes == i).argmax())))
        if not isinstance(distinct, pd.DatetimeIndex):
            kind = kind_of(distinct, labels, header, options.time_kind, locate(0))
            return distinct.take(codes).rename(kind)
    stamps = distinct.take(codes).rename(None).as_unit("us")
    if options.timezone is None:
        return stamps
    if stamps.tz is not None:
        return stamps.tz_convert(options.timezone)
    return _localize(stamps, options.timezone, within, locate)


def distinct_stamps(stamps: pd.Index) -> tuple[NDArray[np.intp], pd.Index]:
    """Each stamp's position among the distinct ones, and those in order, with their kind."""
    codes, distinct = pd.factorize(stamps, sort=True)
    return codes, distinct.rename(stamps.name)


def _plain(value: object) -> str:
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def _step(label: str) -> int | None:
    if match := STEP.fullmatch(label):
        return int(match[1])
    if match := CLOCK.fullmatch(label):
        return _hour(match[1], match[2])
    return None


def _hour(digits: str, half: str | None) -> int:
    return int(digits) % 12 + 12 * (half.lower() == "p") if half else int(digits)


def _parse(labels: list[str], options: TableOptions, locate: Locate) -> pd.Index:
    spelling = options.date_format
    if spelling in EPOCHS:
        unit, origin = EPOCHS[spelling]
        numbers = pd.to_numeric(pd.Index(labels), errors="coerce")
        stamps = pd.to_datetime(numbers, unit=unit, origin=origin, errors="coerce").round("s")
        if spelling == "unix" and options.timezone:
            stamps = stamps.tz_localize("UTC")
    elif spelling:
        try:
            stamps = pd.to_datetime(labels, format=spelling, errors="coerce", utc="%z" in spelling)
        except (ValueError, re.error) as error:
            raise InputError(f"{locate(0)}: `date_format` cannot be used: {error}") from None
    elif (stamps := _iso_stamps(labels)) is None:
        steps = [_step(label) for label in labels]
        if None not in steps:
            return _hours_or_years(pd.Index(steps, dtype="int64"), labels, locate)
        clocks = [match for label in labels if (match := MINUTES.fullmatch(label))]
        if len(clocks) == len(labels):
            return pd.Index([_hour(each[1], each[3]) + int(each[2]) / 60 for each in clocks])
        if steps.count(None) < len(steps) / 2:
            raise _unreadable(labels, steps.index(None), locate)
        if len(labels) > 1 and all(_spans_two_years(label) for label in labels):
            raise InputError(
                f"{locate(0)}: {labels[0]!r} may be a month or a fiscal year. Write a fiscal year "
                'as one year, such as 2010, or set `date_format = "%Y-%m"` for months.'
            )
        return _dates(labels, options.dayfirst, locate)
    if stamps.hasnans:
        at = int(stamps.isna().argmax())
        raise InputError(
            f'{locate(at)}: {labels[at]!r} does not fit `date_format = "{spelling}"`. '
            "Correct the value or the key."
        )
    return stamps


def _iso_stamps(labels: list[str]) -> pd.DatetimeIndex | None:
    """Times as programs write them, read at once. None if any needs a closer look."""
    offsets = {match[1] if (match := ISO.fullmatch(label)) else None for label in labels}
    if None in offsets or (len(offsets) > 1 and "" in offsets):
        return None
    stamps = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=len(offsets) > 1)
    return None if stamps.hasnans else stamps


def _spans_two_years(label: str) -> bool:
    match = re.fullmatch(r"(\d{4})[-/](\d\d)", label)
    return match is not None and (int(match[1]) + 1) % 100 == int(match[2])


def _hours_or_years(steps: pd.Index, labels: Sequence[str], locate: Locate) -> pd.Index:
    """A year among hours is another column or row, such as a census, and not one more step."""
    years = (steps >= 1900) & (steps <= 2100)
    if years.any() and not years.all() and steps[~years].max() <= 24:
        year, hour = int(years.argmax()), int(years.argmin())
        raise InputError(
            f"{locate(year)}: {labels[year]!r} is a year, but {labels[hour]!r} is an hour. Remove "
            'one kind, or choose the columns with a pattern such as `count = "H*"`.'
        )
    return steps


def _dates(labels: Sequence[str], dayfirst: bool | None, locate: Locate) -> pd.DatetimeIndex:
    if dayfirst is None:
        dayfirst = _day_comes_first(labels, locate)
    stamps = []
    for at, label in enumerate(labels):
        try:
            stamps.append(_date(label, dayfirst))
        except (ValueError, OverflowError):
            raise _unreadable(labels, at, locate) from None
    offsets = [stamp.utcoffset() for stamp in stamps]
    if len(set(offsets)) == 1:
        return pd.DatetimeIndex(stamps)
    if None in offsets:
        at = offsets.index(None)
        raise InputError(
            f"{locate(at)}: {labels[at]!r} has no UTC offset, but other times have. "
            "Give one for all, or for none and set `timezone`."
        )
    return pd.to_datetime(stamps, utc=True)


def _date(label: str, dayfirst: bool) -> pd.Timestamp:
    if ZONE_NAME.search(label):
        raise ValueError(label)
    if match := YEAR_LAST.fullmatch(label):
        day, month, year, clock = match.groups()
        if not dayfirst:
            day, month = month, day
    elif match := YEAR_FIRST.fullmatch(label):
        year, month, day, clock = match.groups()
        if day is None and clock:
            raise ValueError(label)
    elif match := COMPACT.fullmatch(label):
        year, month, day, *parts = match.groups()
        clock = ":".join(part or "00" for part in parts)
    elif DAY_OF_YEAR.fullmatch(label):
        return pd.to_datetime(label, format="%Y%j")
    elif MONTH_NAME.match(label):
        return pd.Timestamp(label)
    else:
        raise ValueError(label)
    # Building the date first keeps pandas from swapping a month of 13 with the day.
    date = pd.Timestamp(int(year), int(month), int(day or 1))
    clock = re.sub(r"(?:UTC|GMT) ?(?=[+-])", "", clock.lstrip(" T_"))
    if re.fullmatch("24(:00)+", clock):
        return date + pd.Timedelta(days=1)
    return pd.Timestamp(f"{date:%Y-%m-%d} {clock}") if clock else date


def _day_comes_first(labels: Sequence[str], locate: Locate) -> bool:
    """Whether the dates prove that the day comes first. A date that both orders fit stops us."""
    dated = {at: match for at, label in enumerate(labels) if (match := YEAR_LAST.fullmatch(label))}
    if any(int(match[1]) > 12 for match in dated.values()):
        return True
    if not any(int(match[2]) > 12 for match in dated.values()):
        for at, match in dated.items():
            if int(match[1]) != int(match[2]):
                raise InputError(
                    f"{locate(at)}: in {labels[at]!r} the day or the month may come first. "
                    "Set `dayfirst = true` or `dayfirst = false`."
                )
    return False


def _unreadable(labels: Sequence[str], at: int, locate: Locate) -> InputError:
    return InputError(
        f"{locate(at)}: {labels[at]!r} is not an hour, a year or a date like the others. Write all "
        "as 6, 06:30, 2017 or 2024-01-31 06:30, or set `date_format`, for example to "
        '"%d.%m.%y", "excel" or "unix".'
    )


def _localize(
    stamps: pd.DatetimeIndex, zone: str, within: ArrayLike | None, locate: Locate
) -> pd.DatetimeIndex:
    summer: NDArray[np.bool_] = np.ones(len(stamps), dtype=bool)
    twice = stamps.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
    if twice.any():
        units = 0 if within is None else np.asarray(within)[twice]
        rows = pd.DataFrame({"unit": units, "stamp": stamps[twice]})
        summer[twice] = ~rows.duplicated(keep="first" if stamps[0] <= stamps[-1] else "last")
    local = stamps.tz_localize(zone, ambiguous=summer, nonexistent="NaT")
    if local.hasnans:
        at = int(local.isna().argmax())
        raise InputError(
            f"{locate(at)}: {stamps[at]} does not exist in {zone}, where the clocks went forward. "
            "Check `timezone`, or remove that time."
        )
    return local
