"""Results on disk: dataclasses as JSON, with a file for each table, array and map in them.

Nothing is pickled. A record is only ever made into one of the classes that its reader names.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields, is_dataclass
from itertools import count
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from finegrid.core.maps import CountMap
from finegrid.core.times import Times
from finegrid.io.stored_map import read_array, read_map, save_map
from finegrid.io.writers import write_array
from finegrid.models.base import Model

INDEX = "index.json"


def unsaved() -> Any:
    """A field that is not plain data. A loaded result has None."""
    return field(default=None, repr=False, metadata={"saved": False})


def save_record(folder: Path, result: Any, elsewhere: Mapping[str, Any]) -> None:
    """Store a result. Its parts that have files of their own are named in `elsewhere`."""
    folder.mkdir(parents=True)
    numbers, names = count(), {id(part): name for name, part in elsewhere.items()}

    def file(suffix: str, write: Callable[[Path], object]) -> str:
        write(path := folder / f"{next(numbers)}{suffix}")
        return path.name

    def encode(value: Any) -> Any:
        match value:
            case None | str() | int() | float() | np.generic():
                return _cell(value)
            case _ if id(value) in names:
                return ["elsewhere", names[id(value)]]
            case pd.DataFrame():
                columns, layout = _flatten(value)
                return ["table", file(".parquet", columns.to_parquet), layout]
            case gpd.GeoSeries():
                return ["shapes", file(".parquet", value.to_frame("geometry").to_parquet)]
            case np.ndarray() if value.dtype == object:
                return ["labels", value.tolist()]
            case np.ndarray():
                return ["array", file(".npy", lambda path: write_array(path, value))]
            case CountMap():
                return ["map", file("", lambda path: save_map(path, value))]
            case Times():
                return ["times", value.names, value.zone, value.kind]
            case Model():
                pass  # A dataclass too, but its fields leave out what it learned.
            case _ if is_dataclass(value) or hasattr(value, "_fields"):
                parts = {name: encode(getattr(value, name)) for name in _saved_fields(value)}
                return ["record", type(value).__name__, parts]
            case Mapping():
                return ["dict", [[encode(key), encode(each)] for key, each in value.items()]]
            case list() | tuple():
                return [type(value).__name__, list(map(encode, value))]
        raise TypeError(f"A {type(value).__name__} is not plain data, and cannot be saved.")

    (folder / INDEX).write_text(json.dumps(encode(result)), "utf-8")


def load_record(folder: Path, classes: Iterable[type], elsewhere: Mapping[str, Any]) -> Any:
    """The inverse of `save_record`. Arrays stay on disk."""
    known = {each.__name__: each for each in classes}

    def decode(value: Any) -> Any:
        match value:
            case ["elsewhere", name]:
                return elsewhere[name]
            case ["table", name, layout]:
                return _unflatten(pd.read_parquet(folder / Path(name).name), **layout)
            case ["shapes", name]:
                return gpd.read_parquet(folder / Path(name).name).geometry
            case ["labels", labels]:
                return np.array(labels, object)
            case ["array", name]:
                return read_array(folder / Path(name).name)
            case ["map", name]:
                return read_map(folder / Path(name).name)
            case ["times", *description]:
                return Times.from_names(*description)
            case ["record", name, parts]:
                # A later version may have added fields.
                kept = parts.keys() & _saved_fields(known[name])
                return known[name](**{key: decode(parts[key]) for key in kept})
            case ["dict", items]:
                return {decode(key): decode(each) for key, each in items}
            case ["list", items]:
                return list(map(decode, items))
            case ["tuple", items]:
                return tuple(map(decode, items))
        return value

    return decode(json.loads((folder / INDEX).read_text("utf-8")))


def _saved_fields(record: Any) -> list[str]:
    if not is_dataclass(record):
        return list(record._fields)
    return [each.name for each in fields(record) if each.metadata.get("saved", True)]


def _flatten(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The columns that Parquet takes, by position, and all else. A plug-in's may hold anything."""
    flat = table.set_axis(range(table.shape[1]), axis=1).rename_axis([None] * table.index.nlevels)
    flat = flat.reset_index()
    flat.columns = pd.Index(map(str, range(flat.shape[1])))
    objects = [at for at in flat if flat[at].dtype == object]
    mixed = {
        at: list(map(_cell, column))
        for at, column in flat.items()
        if column.dtype.kind not in "biufmM"
        and pd.api.types.infer_dtype(column) not in ("string", "empty")
    }
    labels = {"index": table.index.names, "columns": table.columns, "axis": [table.columns.name]}
    layout = {key: list(map(_cell, names)) for key, names in labels.items()}
    return flat.assign(**dict.fromkeys(mixed, 0)), layout | {"objects": objects, "mixed": mixed}


def _unflatten(
    flat: pd.DataFrame, *, index: list, columns: list, axis: list, objects: list, mixed: dict
) -> pd.DataFrame:
    flat = flat.astype(dict.fromkeys(objects, object))
    flat = flat.assign(**{at: pd.Series(cells, dtype=object) for at, cells in mixed.items()})
    table = flat.set_index(list(flat.columns[: len(index)])).rename_axis(index)
    return table.set_axis(pd.Index(columns, name=axis[0]), axis=1)


def _cell(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value is pd.NA:
        return None
    return value if isinstance(value, str | int | float) else str(value)
