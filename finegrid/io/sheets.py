"""Finding the table in a text file or a workbook, as people and spreadsheets save them.

Both give a frame of raw cells whose index is the row number that the user sees.
"""

import csv
import io
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from finegrid.io.names import find, fold, reading
from finegrid.io.options import TableOptions
from finegrid.runtime.errors import InputError, listing

Rows = Sequence[Sequence[Any]]

SEPARATORS = "\t;|,"
HEAD_ROWS = 100
HEAD_CHARACTERS = 1_000_000


def read_delimited(
    path: Path, columns: Sequence[str], options: TableOptions
) -> tuple[pd.DataFrame, str]:
    """The cells of a CSV or similar file, and its separator."""
    text = _decode(path, options.encoding)
    declared = re.match(r'"?sep=(.)"?\n', text, flags=re.IGNORECASE)
    if declared:
        text = text[declared.end() - 1 :]
    head = text[:HEAD_CHARACTERS].split("\n")[:HEAD_ROWS]
    try:
        separator = options.separator or (declared[1] if declared else _separator(head, columns))
        rows = _split(head, separator)
        top = _header_row(rows, columns, path.name)
        header = [cell.strip() for cell in rows[top]]
        lines = io.StringIO(text[:HEAD_CHARACTERS])
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        list(islice(reader, top + 1))
        body, first = text[lines.tell() :], reader.line_num + 1
        cells = _regular_cells(body, separator, len(header))
        if cells is None:
            cells = _ragged_cells(body, separator, len(header), first, path.name)
    except csv.Error as error:
        raise InputError(
            f"{path.name}: a quotation mark is misplaced or never closed ({error}). "
            "Mend it, or save the file again as CSV."
        ) from None
    frame = pa.Table.from_arrays(
        [pc.utf8_trim_whitespace(column) for column in cells], [str(i) for i in range(len(cells))]
    ).to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)
    frame.index += first
    return _tidy(frame.mask(frame == ""), header), separator


def read_workbook(path: Path, columns: Sequence[str], options: TableOptions) -> pd.DataFrame:
    """The cells of the sheet that is named, or of the only one that has the columns."""
    sheets = _load_sheets(path, options.sheet)
    matches = {
        name: max(_matches(row, columns) for row in rows[:HEAD_ROWS])
        for name, rows in sheets.items()
        if any(_filled(row) for row in rows)
    }
    if not matches:
        raise InputError(f"{path.name} holds no table. Check the keys `path` and `sheet`.")
    best = [name for name, count in matches.items() if count == max(matches.values())]
    if len(best) > 1 and matches[best[0]] == len({fold(column) for column in columns}):
        raise InputError(f"{path.name} has the sheets {listing(best)}. Set `sheet` to one of them.")
    rows = sheets[best[0]]
    top = _header_row(rows[:HEAD_ROWS], columns, path.name)
    width = max(map(len, rows))
    header, *body = ([*row, *[None] * (width - len(row))] for row in rows[top:])
    frame = pd.DataFrame(body, range(top + 2, len(rows) + 1), range(width), dtype=object)
    return _tidy(frame, ["" if cell is None else str(cell) for cell in header])


def _decode(path: Path, encoding: str | None) -> str:
    remedy = 'Save it as UTF-8, or set `encoding`, for example to "cp1252", "cp932" or "utf-16".'
    try:
        text = path.read_text(encoding=encoding or "utf-8-sig")
    except LookupError:
        raise InputError(f"{path.name}: unknown encoding {encoding!r}. {remedy}") from None
    except UnicodeError:
        raise InputError(f"{path.name} is not {encoding or 'UTF-8'} text. {remedy}") from None
    if "\0" in text:
        raise InputError(f"{path.name} holds NUL characters, which text does not. {remedy}")
    return text.removeprefix("\ufeff")


def _split(lines: Sequence[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _filled(row: Sequence[Any]) -> int:
    return sum(cell is not None and str(cell).strip() != "" for cell in row)


def _matches(row: Sequence[Any], columns: Sequence[str]) -> int:
    return len({fold(cell) for cell in row} & {fold(column) for column in columns})


def _separator(head: Sequence[str], columns: Sequence[str]) -> str:
    """The character that shows the most wanted columns, then the most rows of one width."""

    def merit(separator: str) -> tuple[int, int]:
        rows = _split(head, separator)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        found = max((_matches(row, columns) for row in rows), default=0)
        return found, max(widths.values(), default=0)

    return max(SEPARATORS, key=merit)


def _header_row(rows: Rows, columns: Sequence[str], name: str) -> int:
    """The first row with the most wanted columns that is about as wide as the table."""
    filled = [_filled(row) for row in rows]
    if not any(filled):
        raise InputError(f"{name} is empty. It needs a header row and rows of values.")
    widths = Counter(count for count in filled if count > 1)
    usual = max(widths, key=lambda count: (widths[count], count), default=1)
    # A header may leave its first cell blank, above row labels.
    wide = [n + (n > 1 and not row[0]) >= usual for n, row in zip(filled, rows, strict=True)]
    return max(range(len(rows)), key=lambda i: (_matches(rows[i], columns), wide[i]))


def _regular_cells(body: str, separator: str, width: int) -> list[pa.ChunkedArray] | None:
    """Columns by Arrow, which is faster than pandas, or None if the rows need a closer look."""
    if body.count('"') % 2 or f'{separator} "' in body:
        return None
    names = [str(i) for i in range(width)]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns
    except pa.ArrowInvalid:
        return None


def _ragged_cells(body: str, separator: str, width: int, first: int, name: str) -> list[pa.Array]:
    """Columns of a file with comment lines, short rows or trailing separators."""
    rows, lengths = [], []
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(body))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    for row in reader:
        if row and len(row) != width and row[0].startswith("#"):
            row = []
        if _filled(row[width:]):
            raise InputError(
                f"{name}, row {first + reader.line_num - 1}: {len(row)} cells under a header of "
                f"{width}. Put quotes around values that hold {separator!r}, or set `separator`."
            )
        lengths.append(len(row))
        rows.append(row + [""] * (width - len(row)))
    # A note under a table is one cell, or has words in its first.
    short = set(lengths[:-1]) == {width} and 1 < lengths[-1] < width and " " not in rows[-1][0]
    if short and not body.endswith("\n"):
        raise InputError(
            f"{name} looks damaged: it ends in the middle of row {first + reader.line_num - 1}. "
            "Copy or download it again. If it is whole, end it with a line break."
        )
    return [pa.array([row[i] for row in rows], pa.string()) for i in range(width)]


def _load_sheets(path: Path, sheet: str | None) -> dict[str, Rows]:
    import openpyxl
    from openpyxl.utils.exceptions import InvalidFileException

    sheets: dict[str, Rows] = {}
    faults = BadZipFile, InvalidFileException, KeyError, SyntaxError, zlib.error
    # openpyxl warns of styles and extensions that it drops, none of which holds values.
    quiet = warnings.catch_warnings(action="ignore", category=UserWarning)
    with quiet, reading(path.name, "an .xlsx workbook", *faults), path.open("rb") as file:
        pages = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        if sheet is not None:
            pages = [pages[find("sheet", sheet, [page.title for page in pages], path.name)]]
        for page in pages:
            page.reset_dimensions()  # Some programs write a wrong size, which cuts rows off.
            sheets[page.title] = [[_cell(value) for value in row] for row in page.values]
    return sheets


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip() or None
    return value.isoformat() if isinstance(value, datetime | time) else value


def _tidy(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Name the columns. Drop blank rows, blank nameless columns and repeats of the header."""
    filled = frame.notna().to_numpy()
    keep = filled.any(axis=1)
    named = [i for i, name in enumerate(header) if name]
    suspects = frame.iloc[:, named[0]].isin([header[named[0]]]).to_numpy().nonzero()[0]
    for row in suspects:
        keep[row] = any(str(frame.iat[row, i]) != header[i] for i in named)
    used = [i for i, name in enumerate(header) if name or filled[:, i].any()]
    return frame.iloc[keep, used].set_axis([header[i] for i in used], axis=1)
