"""Values by id and time, from long or wide tables, and the join of two files' ids."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints, Labels
from finegrid.core.limits import require_counts_within_limit
from finegrid.core.times import STATIC, Times
from finegrid.io.names import existing, fold, words
from finegrid.io.options import TABLE_DEFAULTS, TableOptions, VectorOptions
from finegrid.io.periods import ages_or_times, could_be_ages
from finegrid.io.stamps import distinct_stamps, is_stamp, parse_stamps
from finegrid.io.tables import InputTable, TableSource, read_table
from finegrid.io.vectors import open_vectors
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)

Counts = str | Sequence[str] | None

VECTOR = (".gpkg", ".shp", ".zip", ".geojson", ".json", ".fgb")
NEW_BOUNDARIES = "If the boundaries change between years, run one study per set of boundaries."


@dataclass(frozen=True, eq=False)
class ValueTable:
    """For each column of values, an array of (ids, time steps) with NaN where none is given."""

    name: str
    ids: Labels
    times: Times
    columns: Mapping[str, Floats]

    @property
    def total(self) -> Floats:
        """The sum of the columns."""
        return np.sum(list(self.columns.values()), axis=0)

    def onto(self, ids: Labels, name: str, *, strict: bool = True) -> "ValueTable":
        """The values in the order of another file's ids.

        Rows that match none of them are refused if `strict`, as their values would be lost.
        """
        rows = join_ids(self.ids, ids)
        found = rows >= 0
        if (twice := found & pd.Index(rows).duplicated(keep=False)).any():
            raise InputError(
                f"{self.name}: {listing(self.ids[twice])} spell the same id of {name} in several "
                "ways. Use one spelling."
            )
        known = np.any([np.isfinite(values) for values in self.columns.values()], axis=0)
        lost = ~found & known.any(axis=1)
        absent = np.delete(ids, rows[found])
        if not found.any() or (strict and lost.any()):
            cause = "Check `id` on both sides, and remove totals and rows from other areas."
            if known[lost].any() and (known[lost] != known[found].any(axis=0)).any():
                cause += f" {NEW_BOUNDARIES}"
            other = f" Without a row there: {listing(absent)}." if len(absent) else ""
            raise InputError(
                f"{self.name}: these ids are not in {name}: {listing(self.ids[~found])}.{other} "
                f"{cause}"
            )
        if not found.all():
            log.warning("%s: ignored %s, not in %s.", self.name, listing(self.ids[~found]), name)
        if len(absent):
            log.warning("%s has no row for %s of %s.", self.name, listing(absent), name)
        require_counts_within_limit(len(ids), len(self.times), self.name)
        columns = {}
        for column, values in self.columns.items():
            columns[column] = np.full((len(ids), len(self.times)), np.nan)
            columns[column][rows[found]] = values[found]
        return ValueTable(self.name, ids, self.times, columns)


def join_ids(ids: Labels, onto: Labels) -> Ints:
    """The position of each id among others, or -1.

    An id with no exact match may differ in leading zeros or letter case, if only one fits.

    >>> join_ids(np.array(["7", "a1", "9"]), np.array(["A1", "007"]))
    array([ 1,  0, -1])
    """
    index = pd.Index(onto)
    if index.has_duplicates:
        raise InputError(
            f"Rows cannot be joined to ids that repeat: {listing(index[index.duplicated()])}. "
            "Choose a column of unique ids."
        )
    rows = index.get_indexer(ids)
    if (unmatched := np.flatnonzero(rows < 0)).size:
        loose = pd.Series(range(len(onto)), [_loosely(id_) for id_ in onto])
        unique = loose[~loose.index.duplicated(keep=False)]
        rows[unmatched] = unique.reindex([_loosely(id_) for id_ in ids[unmatched]], fill_value=-1)
    return rows


def read_panel(
    source: TableSource,
    *,
    id: str,
    count: Counts = None,
    time: str | None = None,
    options: TableOptions = TABLE_DEFAULTS,
) -> ValueTable:
    """Read a long table (with `time`), a wide one, or one with a single value per id.

    A wide table has hours, years or dates as headers: bare if `count` is absent, or in the place
    of the star in a pattern such as "pop_*". Several columns in `count` are groups.
    """
    columns = [id, *([time] if time else []), *named_columns(count)]
    if not isinstance(source, pd.DataFrame) and existing(source).suffix.lower() in VECTOR:
        reading = VectorOptions(**options.model_dump(include=set(VectorOptions.model_fields)))
        table = open_vectors(source, (), reading, None)[0]
    else:
        table = read_table(source, columns=columns, options=options)
    return to_panel(table, id=id, count=count, time=time)


def named_columns(count: Counts) -> list[str]:
    """The columns that `count` names in full."""
    return [name for name in _as_list(count) if "*" not in name]


def to_panel(
    table: InputTable, *, id: str, count: Counts = None, time: str | None = None
) -> ValueTable:
    """As `read_panel`, for a table that is already read."""
    names = _as_list(count)
    if len({fold(name) for name in names}) < len(names):
        raise InputError(f"{table.name}: `count` names a column twice, which would double it.")
    if time is not None:
        return _long(table, id, names, time)
    remedy = "Keep one row for each, or set `time` to the column that tells their rows apart."
    ids = table.unique_ids(id, remedy)
    if names and names == named_columns(count):
        values = {name: table.numbers(name, labels=ids)[:, None] for name in names}
        return ValueTable(table.name, ids, STATIC, values)
    wide = {name: _wide(table, id, ids, name) for name in names or ["*"]}
    times = {times for times, _ in wide.values()}
    if len(times) > 1:
        raise InputError(
            f"{table.name}: {listing(names)} do not cover the same time steps. Check `count`."
        )
    columns = {name.replace("*", "").strip("_ ") or "count": v for name, (_, v) in wide.items()}
    return ValueTable(table.name, ids, times.pop(), columns)


def _as_list(count: Counts) -> list[str]:
    return [count] if isinstance(count, str) else list(count or ())


def _loosely(id_: str) -> str:
    text = fold(id_)
    return text.lstrip("0") if text.isdigit() else text


def _long(table: InputTable, id: str, names: list[str], time: str) -> ValueTable:
    if not names:
        keys = table.position(id), table.position(time)
        names = [name for i, name in enumerate(table.columns) if i not in keys]
        if len(names) != 1:
            raise InputError(
                f"{table.name}: set `count` to the column of values. It has {listing(names)}."
            )
    # Notes under a table have neither a time nor a value.
    cells = table.frame.iloc[:, [table.position(name) for name in (time, *names)]]
    table = table.take(cells.notna().any(axis=1))
    ids = table.ids(id)
    rows, distinct = pd.factorize(ids)
    steps, stamps = distinct_stamps(table.stamps(time, within=rows))
    times = _times(stamps, table.name)
    require_counts_within_limit(len(distinct), len(times), table.name)
    for row in np.flatnonzero(pd.Index(rows * len(times) + steps).duplicated())[:1]:
        raise InputError(
            f"{table.name}, row {table.frame.index[row]}: {ids[row]!r} has a second row for the "
            f"time {stamps[steps[row]]}. Keep one row for each id and time.{_clock_hint(stamps)}"
        )
    if gaps := len(distinct) * len(times) - len(table):
        log.warning("%s: %d pairs of id and time have no row, and so no value.", table.name, gaps)
    columns = {}
    for name in names:
        columns[name] = np.full((len(distinct), len(times)), np.nan)
        columns[name][rows, steps] = table.numbers(name, labels=ids)
    return ValueTable(table.name, distinct, times, columns)


def _wide(table: InputTable, id: str, ids: Labels, pattern: str) -> tuple[Times, Floats]:
    form = re.compile("(.+)".join(map(re.escape, pattern.split("*", 1))), re.IGNORECASE)
    key = table.position(id)
    labels = {
        i: match[1]
        for i, header in enumerate(table.columns)
        if i != key and form.groups and (match := form.fullmatch(header.strip()))
        if (table.options.date_format and match[1][0].isdigit()) or is_stamp(match[1])
    }
    if not labels:
        fits = "" if pattern == "*" else f" in the place of the star in {pattern!r}"
        raise InputError(
            f"{table.name}: no header has an hour, a year or a date{fits}. Set `count` to a column "
            f'or to a pattern such as "pop_*". The columns are {listing(table.columns, limit=20)}.'
        )
    positions = list(labels)
    others = [name for i, name in enumerate(table.columns) if i != key and i not in labels]
    if others and pattern == "*":
        log.info("%s: the columns %s are not time steps.", table.name, listing(others))
    stamps = parse_stamps(
        list(labels.values()),
        table.options,
        lambda i: f"{table.name}, header {table.columns[positions[i]]!r}",
        header=_word_at_star(pattern),
    )
    untold = not isinstance(stamps, pd.DatetimeIndex) and stamps.name is None
    if untold and could_be_ages(stamps, pattern):
        raise ages_or_times(f"{table.name}, headers", stamps)
    if stamps.has_duplicates:
        raise InputError(
            f"{table.name}: several columns stand for the time {stamps[stamps.duplicated()][0]}. "
            f"Keep one column for each time.{_clock_hint(stamps)}"
        )
    values = [table.numbers(positions[i], labels=ids) for i in stamps.argsort()]
    return _times(stamps, table.name), np.column_stack(values)


def _word_at_star(pattern: str) -> str:
    """The word that may say what a star counts. In "weekday_*" and "*_month" none does."""
    before, _, after = pattern.partition("*")
    word = "h" if words(after)[:1] == ["h"] else "".join(words(before)[-1:])
    return "" if word in ("day", "weekday") else word


def _times(stamps: pd.Index, name: str) -> Times:
    times = Times.from_labels(stamps, stamps.name or "number")
    if stamps.name is None and times.unless_hours and len(times) > 1:
        log.info(
            "%s: nothing tells what the times %s to %s count, so they are plain steps. Set "
            '`time_kind` to "hour" or "month", say, to have them reported as such.',
            *(name, times.names[0], times.names[-1]),
        )
    return times


def _clock_hint(stamps: pd.Index) -> str:
    naive = isinstance(stamps, pd.DatetimeIndex) and stamps.tz is None and not stamps.is_normalized
    return " If the clocks went back then, set `timezone`." if naive else ""
