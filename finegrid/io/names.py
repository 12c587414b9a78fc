"""Names of files, columns and layers, matched as people type them."""

import glob
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from os import PathLike
from pathlib import Path

from finegrid.runtime.errors import InputError, unknown

FilePath = str | PathLike[str]


def fold(name: object) -> str:
    """Reduce a name to what is left without letter case, underscores and stray spaces.

    >>> fold(" Unit  ID") == fold("unit_id")
    True
    """
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return " ".join(re.sub("[_\ufeff\u200b]", " ", text).split())


def words(name: str) -> list[str]:
    """The words of a name, without its digits and marks.

    >>> words("totalPop_2020 (EST)")
    ['total', 'pop', 'est']
    """
    return re.findall(r"[^\W\d]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def find(what: str, name: object, among: Sequence[object], where: str) -> int:
    """The position of a name. An exact match comes before a loose one."""
    found = [i for i, other in enumerate(among) if other == name]
    found = found or [i for i, other in enumerate(among) if fold(other) == fold(name)]
    if not found:
        raise InputError(f"{where}: {unknown(what, name, among)}")
    if len(found) > 1:
        raise InputError(f"{where}: {len(found)} {what}s are named {name!r}. Rename all but one.")
    return found[0]


def needed(columns: Sequence[str], fields: list[str], where: str) -> list[str]:
    """The fields that some columns name, in their own order. All, if none is named."""
    wanted = {find("column", column, fields, where) for column in columns}
    return [fields[i] for i in sorted(wanted)] or fields


def existing(source: FilePath) -> Path:
    """The path of a file or folder that is there."""
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"`path` is a {type(source).__name__}, which this input cannot be read from. Give one "
            "file; or in Python a GeoDataFrame of shapes, a DataFrame or an xarray raster."
        )
    path = Path(source)
    if path.exists():
        return path
    others = [other.name for other in path.parent.glob("*")]
    nearest = get_close_matches(path.name, others, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "Check the key `path`."
    raise InputError(f"{path} does not exist. {hint}")


@contextmanager
def reading(name: str, kind: str, *faults: type[Exception]) -> Iterator[None]:
    """Turn the errors that a library raises for a bad file into one that names the file."""
    try:
        yield
    except InputError:
        raise
    except faults as error:
        raise damaged(name, kind, error.__cause__ or error) from None


def damaged(name: str, kind: str, cause: object) -> InputError:
    reason = str(cause).partition("\n")[0].rstrip(".")
    return InputError(
        f"{name} cannot be read as {kind}: {reason}. Check the key `path`, and that the file is "
        "whole and not damaged."
    )


def expand(source: FilePath) -> list[Path]:
    """The files that a path or pattern names, with h2 before h10."""
    path = Path(source)
    if path.exists() or not glob.has_magic(str(path)):
        return [existing(path)]
    # The folders above a pattern may have brackets in their names.
    root = next(parent for parent in path.parents if parent.exists())
    paths = list(root.glob(str(path.relative_to(root))))
    if not paths:
        raise InputError(f"No file matches {path}. Check the key `path`.")
    return sorted(paths, key=lambda p: re.sub(r"\d+", lambda m: m[0].zfill(20), str(p)))
