"""Tables from text files, workbooks, Parquet files and data frames."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from finegrid.io.names import FilePath, existing, find, fold, reading
from finegrid.io.numbers import Locate, parse_numbers
from finegrid.io.options import TABLE_DEFAULTS, TableOptions
from finegrid.io.sheets import read_delimited, read_workbook
from finegrid.io.stamps import parse_stamps
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)

TableSource: TypeAlias = FilePath | pd.DataFrame
Column = str | int

WORKBOOK = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".geoparquet", ".pq")
OTHER_WORKBOOK = (".xls", ".xlsb", ".ods", ".numbers")
TABLES = (".csv", ".tsv", ".tab", ".txt", *WORKBOOK, *OTHER_WORKBOOK)


@dataclass(eq=False, repr=False)
class InputTable:
    """Raw cells, read as ids, text, numbers or times on request.

    A column is given by its name, in any letter case, or by its position. The index of `frame`
    holds the row numbers that messages give. `plain_csv` is false for sources in which 1.234 is
    as likely to mean thousands as not.

    >>> table = read_table(pd.DataFrame({"Code": ["007", 8.0], "People": ["1,5", "NA"]}))
    >>> table.ids("code").tolist(), table.numbers("people").tolist()
    (['007', '8'], [1.5, nan])
    """

    frame: pd.DataFrame
    name: str
    options: TableOptions
    plain_csv: bool = True

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return [str(column) for column in self.frame.columns]

    def position(self, column: Column) -> int:
        """Where a column stands. An unknown name is refused, with the nearest known one."""
        if isinstance(column, int):
            return column
        return find("column", column, self.columns, self.name)

    def take(self, rows: ArrayLike) -> Self:
        """The rows at some positions, or where a mask is true."""
        return replace(self, frame=self.frame.iloc[np.asarray(rows)])

    def ids(self, column: Column) -> NDArray[np.object_]:
        """Identifiers as text, with their leading zeros. None may be blank."""
        ids = self._words(column, blank=set())
        for row in np.flatnonzero(pd.isna(ids))[:1]:
            raise InputError(
                f"{self._locator(column)(row)}: the id is blank. Fill it in, or remove the row."
            )
        return ids

    def unique_ids(self, column: Column, remedy: str) -> NDArray[np.object_]:
        """As `ids`, where none may repeat."""
        ids = self.ids(column)
        if (repeated := ids[pd.Index(ids).duplicated()]).size:
            raise InputError(f"{self.name}: ids repeat: {listing(pd.unique(repeated))}. {remedy}")
        return ids

    def text(self, column: Column) -> NDArray[np.object_]:
        """Text without stray spaces, and None where it is blank or declared missing.

        Spellings that differ only in letter case or width, shop and SHOP, become the commonest.
        """
        words = self._words(column, blank={_word(value) for value in self.options.missing})
        codes, distinct = pd.factorize(words)
        uses = np.bincount(codes + 1, minlength=1)[1:]
        ranked = sorted(zip(uses, map(str.isascii, distinct), distinct, strict=True))
        usual = {fold(word): word for *_, word in ranked}
        if len(usual) == len(distinct):
            return words
        spellings = [usual[fold(word)] for word in distinct]
        odd = sorted(set(distinct) - set(spellings))
        log.warning("%s: read %s in their usual spelling.", self.name, listing(odd))
        return np.array([*spellings, None], dtype=object)[codes]

    def numbers(self, column: Column, *, labels: ArrayLike | None = None) -> NDArray[np.float64]:
        """Numbers, with NaN where they are not known. `labels` name the rows in messages."""
        locate = self._locator(column, labels)
        return parse_numbers(self._cells(column), self.options, locate, plain_csv=self.plain_csv)

    def stamps(self, column: Column, *, within: ArrayLike | None = None) -> pd.Index:
        """Dates and times, or numbers named for their kind: hours, months or years, say.

        `within` gives each row's unit, to tell apart the two hours that share a name when clocks
        go back.
        """
        cells, locate = self._cells(column), self._locator(column)
        return parse_stamps(cells, self.options, locate, within, header=str(cells.name))

    def _cells(self, column: Column) -> pd.Series:
        return self.frame.iloc[:, self.position(column)]

    def _words(self, column: Column, blank: set[str]) -> NDArray[np.object_]:
        cells = self._cells(column)
        try:
            codes, distinct = pd.factorize(cells)
        except TypeError:  # GeoJSON properties may be lists.
            codes, distinct = pd.factorize(cells.map(str, na_action="ignore"))
        words = [_word(value) for value in distinct.tolist()]
        kept = [word if word and word not in blank else None for word in words]
        return np.array([*kept, None], dtype=object)[codes]

    def _locator(self, column: Column, labels: ArrayLike | None = None) -> Locate:
        def locate(row: int) -> str:
            label = "" if labels is None else f" ({str(np.asarray(labels)[row])!r})"
            header = self.columns[self.position(column)]
            return f"{self.name}, row {self.frame.index[row]}{label}, column {header!r}"

        return locate


def read_table(
    source: TableSource, *, columns: Sequence[str] = (), options: TableOptions = TABLE_DEFAULTS
) -> InputTable:
    """Read a table that must have `columns`. They also locate its header under any title rows."""
    if isinstance(source, pd.DataFrame):
        table = InputTable(numbered(source), "the data frame", options)
    else:
        path = existing(source)
        with reading(path.name, "a table", OSError, pa.ArrowException):
            table = _read_file(path, columns, options)
    for column in columns:
        table.position(column)
    if not len(table):
        raise InputError(f"{table.name} has no rows of values. Check the key `path`.")
    return table


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """A plain frame with its rows numbered from 1, and any named index among its columns."""
    frame = pd.DataFrame(frame)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def to_frame(cells: pa.Table) -> pd.DataFrame:
    """Arrow columns as a frame, in which long integer ids stay exact beside nulls."""
    integers = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return numbered(cells.to_pandas(types_mapper=integers.get))


def _read_file(path: Path, columns: Sequence[str], options: TableOptions) -> InputTable:
    suffix = path.suffix.lower()
    if suffix in WORKBOOK:
        frame = read_workbook(path, columns, options)
        return InputTable(frame, path.name, options, plain_csv=False)
    if suffix in OTHER_WORKBOOK:
        raise InputError(f"{path.name}: {suffix} files cannot be read. Save it as .xlsx or CSV.")
    if suffix in PARQUET:
        return InputTable(to_frame(pq.read_table(path)), path.name, options)
    frame, separator = read_delimited(path, columns, options)
    return InputTable(frame, path.name, options, plain_csv=separator == ",")


def _word(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    word = str(value).strip()
    if not word.isascii():
        return unicodedata.normalize("NFC", word)
    return word[:-2] if word.endswith(".0") and word[:-2].isdigit() else word
