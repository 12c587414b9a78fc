"""Numbers from cells of text, without ever guessing what a comma or a point means."""

import json
import logging
from collections.abc import Callable
from numbers import Number

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from finegrid.core.sentinels import find_sentinel, spelled
from finegrid.io.options import TableOptions
from finegrid.runtime.errors import InputError

log = logging.getLogger(__name__)

NOT_KNOWN = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>")
# 1.234 or 12,500: three decimals, or thousands.
TWO_READINGS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"

Locate = Callable[[int], str]


def parse_numbers(
    cells: pd.Series, options: TableOptions, locate: Locate, *, plain_csv: bool
) -> NDArray[np.float64]:
    """Read a column as float64, with NaN where a value is not known.

    `locate` names the cell at a position. `plain_csv` says that the text comes from a source
    whose custom is a decimal point.
    """
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan, copy=True)
    elif isinstance(cells.dtype, pd.StringDtype):
        values = _from_text(pa.array(cells, pa.large_string()), options, locate, plain_csv)
    else:
        # The true numbers of a workbook are not open to doubt, whatever its text cells hold.
        cells = cells.astype(object)
        numeric = np.array(
            [isinstance(cell, Number) and not isinstance(cell, bool) for cell in cells], dtype=bool
        )
        text = pa.array(cells.mask(numeric).astype("string"), pa.large_string())
        values = _from_text(text, options, locate, plain_csv)
        values[numeric] = cells[numeric].to_numpy(np.float64)
    for codes, meaning in ((options.missing, np.nan), (options.zero, 0)):
        declared = pd.to_numeric(pd.Series(codes, dtype=object), errors="coerce")
        values[np.isin(values, declared.to_numpy(np.float64))] = meaning
    for position in np.flatnonzero(np.isinf(values))[:1]:
        raise _not_a_number(locate(position), str(cells.iloc[position]), 1)
    return values


def refuse_fill_values(values: NDArray[np.floating], name: str, column: str) -> None:
    """Refuse a column that holds marks for missing data, and name them all in one remedy."""
    marks = []
    while (mark := find_sentinel(values)) is not None:
        marks.append(spelled(mark))
        values = values[values != mark]
    if marks:
        raise InputError(
            f"{name}: {column!r} holds {marks[0]}, which looks like a mark for missing data. "
            f"Declare it with `missing = [{', '.join(marks)}]`."
        )


def _from_text(
    raw: pa.Array, options: TableOptions, locate: Locate, plain_csv: bool
) -> NDArray[np.float64]:
    text = pc.utf8_trim_whitespace(raw)
    if options.zero:
        text = _replace(text, options.zero, "0")
    text = _replace(text, (*NOT_KNOWN, *options.missing), None)
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), "’", "'")

    mark = options.decimal or {",": ".", ".": ","}.get(options.thousands or "")
    values, unread = _read(text, mark or ".")
    if mark is None:
        _refuse_doubt(text, locate, plain_csv)
        if unread.any():
            other, other_unread = _read(text, ",")
            if other_unread.sum() < unread.sum():
                values, unread = other, other_unread
    for position in np.flatnonzero(unread)[:1]:
        raise _not_a_number(locate(position), raw[position].as_py(), int(unread.sum()))
    return values


def _replace(text: pa.Array, signs: tuple[object, ...], meaning: str | None) -> pa.Array:
    words = pa.array([str(sign).strip().lower() for sign in signs], text.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), words), pa.scalar(meaning, text.type), text)


def _read(text: pa.Array, decimal: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The values under one decimal mark, and which cells do not fit it."""
    if decimal == ".":
        try:
            return _floats(text), np.zeros(len(text), dtype=bool)
        except pa.ArrowInvalid:
            pass
    group = "[, ']" if decimal == "." else "[. ']"
    # Groups of two before the last are the custom of South Asia.
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    pattern = rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"
    fits = pc.match_substring_regex(text, pattern)
    plain = pc.replace_substring_regex(pc.if_else(fits, text, None), group, "")
    return _floats(pc.replace_substring(plain, ",", ".")), ~np.asarray(fits.fill_null(True))


def _floats(text: pa.Array) -> NDArray[np.float64]:
    return np.asarray(pc.cast(text, pa.float64()).fill_null(np.nan)).copy()


def _refuse_doubt(text: pa.Array, locate: Locate, plain_csv: bool) -> None:
    """Stop if some values can be read in two ways and no other value settles which."""
    doubtful = np.asarray(pc.match_substring_regex(text, TWO_READINGS).fill_null(False))
    if not doubtful.any():
        return
    rest = text.filter(~doubtful).drop_null()
    if pc.any(pc.match_substring_regex(rest, r"^[+-]?[\d ']*[.,][\d.,eE+-]*$")).as_py():
        return
    commas = pc.any(pc.match_substring(text, ",")).as_py()
    position = int(doubtful.argmax())
    value = text[position].as_py()
    # Programs write fixed decimals, 60.125 and 24.500. Beside 987, though, 1.234 may be thousands.
    if plain_csv and not commas and not pc.any(pc.not_equal(rest, "0")).as_py():
        log.warning(
            '%s: %r and the like are read as decimals. Confirm that with `decimal = "."`, or set '
            '`thousands = "."`.',
            *(locate(position), value),
        )
        return
    mark = value[-4]
    raise InputError(
        f"{locate(position)}: {value!r} may mean {value.replace(mark, '')} or "
        f'{value.replace(mark, ".")}. Set `thousands = "{mark}"` for the first, '
        f'or `decimal = "{mark}"` for the second.'
    )


def _not_a_number(where: str, value: str, count: int) -> InputError:
    others = f" (nor are {count - 1:,} more values)" if count > 1 else ""
    sign = json.dumps(value, ensure_ascii=False)
    marks = " Check `decimal` and `thousands` too." if set(value) & set(".,") else ""
    return InputError(
        f"{where}: {value!r} is not a number{others}. Correct it, or declare what it stands for: "
        f"`missing = [{sign}]` for an unknown value, or `zero = [{sign}]` for exactly zero.{marks}"
    )
