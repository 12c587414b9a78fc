"""Polygons and their counts, from one file or from two that share ids: units, or the truth."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.sentinels import impossible_counts, spelled
from finegrid.core.units import Units
from finegrid.io.numbers import refuse_fill_values
from finegrid.io.options import TABLE_DEFAULTS, VECTOR_DEFAULTS, TableOptions, VectorOptions
from finegrid.io.panels import (
    NEW_BOUNDARIES,
    Counts,
    ValueTable,
    named_columns,
    read_panel,
    to_panel,
)
from finegrid.io.tables import TableSource
from finegrid.io.vectors import Features, VectorSource, read_features
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)
ROW = "row of the file"


def read_units(
    source: VectorSource,
    *,
    id: str,
    count: Counts = None,
    parent: str | None = None,
    options: VectorOptions = VECTOR_DEFAULTS,
) -> Units:
    """Read polygons. `count` is a column, several (groups), or a pattern such as "pop_*"."""
    columns = [id, *named_columns(count), *([parent] if parent else [])]
    if "*" in "".join(count or ()):
        columns = []  # All are read, since the pattern may match any.
    features = read_features(
        source, columns=columns, options=options, geometry="polygon", keep_empty=True
    )
    remedy = "Choose a column of unique ids, or dissolve the rows of each unit into one."
    ids = features.unique_ids(id, f"{remedy} {NEW_BOUNDARIES}")
    panel = to_panel(features, id=id, count=count) if count else None
    empty = features.geometry.is_empty.to_numpy()
    if panel is not None:
        counted = np.any([np.nan_to_num(v).any(axis=1) for v in panel.columns.values()], axis=0)
        if (empty & counted).any():
            raise InputError(
                f"{features.name}: units {listing(ids[empty & counted])} have a count but no "
                "polygon, so it would be lost. Give them a polygon, or remove them."
            )
    if empty.any():
        log.warning("%s: dropped %s, which have no polygon.", features.name, listing(ids[empty]))
        features = features.take(~empty)
    parents = features.ids(parent) if parent else None
    units = Units.create(ids[~empty], features.geometry, parent=parents, source=features.name)
    if panel is None:
        return units
    rows = pd.Index(ids).get_indexer(units.ids)
    values = {name: column[rows] for name, column in panel.columns.items()}
    return _with_counts(units, replace(panel, ids=units.ids, columns=values))


def read_attributes(
    source: VectorSource, units: Units, id: str, columns: list[str], options: VectorOptions
) -> dict[str, Floats]:
    """Columns of numbers in the units' own file, in the order of the units."""
    if not columns:
        return {}
    features = read_features(source, columns=[id, *columns], options=options, geometry="polygon")
    rows = pd.Index(features.ids(id)).get_indexer(units.ids)
    found = {name: features.numbers(name)[rows] for name in columns}
    for name, values in found.items():
        refuse_fill_values(values, features.name, name)
    return found


def read_counts(
    units: Units,
    source: TableSource,
    *,
    id: str,
    count: Counts = None,
    time: str | None = None,
    options: TableOptions = TABLE_DEFAULTS,
) -> Units:
    """The same units with the counts of a long or wide table. See `read_panel`."""
    panel = read_panel(source, id=id, count=count, time=time, options=options)
    return _with_counts(units, panel.onto(units.ids, units.source))


def read_truth(
    source: VectorSource,
    *,
    count: str | None = None,
    table: TableSource | None = None,
    id: str | None = None,
    table_id: str | None = None,
    time: str | None = None,
    options: VectorOptions = VECTOR_DEFAULTS,
) -> tuple[Features, ValueTable]:
    """Finer polygons to score a map against, and their counts in the same order."""
    if table is None and (time or table_id):
        raise InputError("--time and --table-id name columns of a table. Give it with --table.")
    if table is None and not count:
        raise InputError("Name the column of true counts with --count.")
    if table is not None and not id:
        raise InputError("A table of counts is joined to the polygons by id. Name it with --id.")
    columns = [str(id)] if table is not None else named_columns(count)
    features = read_features(source, columns=columns, options=options, geometry="polygon")
    if table is None:
        features.frame = features.frame.assign(**{ROW: features.frame.index})
        panel = to_panel(features, id=ROW, count=count)
    else:
        panel = read_panel(table, id=table_id or str(id), count=count, time=time, options=options)
        panel = panel.onto(features.ids(str(id)), features.name, strict=False)
    total = panel.total
    for row, step in np.argwhere(impossible_counts(total))[:1]:
        value = spelled(total[row, step])
        raise InputError(
            f"{panel.name}: {panel.ids[row]!r} has the count {value}. Correct it or, "
            f"if it stands for no data, declare it with --missing={value}."
        )
    if not (total > 0).any():
        raise InputError(f"{panel.name} holds no count above zero. Check --count.")
    return features, replace(panel, columns={"count": total})


def _with_counts(units: Units, panel: ValueTable) -> Units:
    groups = panel.columns if len(panel.columns) > 1 else None
    units = units.with_counts(panel.total, panel.times, groups=groups, source=panel.name)
    if not units.observed.any():
        raise InputError(f"{panel.name}: no unit has a count. Check the key `count`.")
    if not units.observed.all():
        log.warning(
            "%s: no count for %s. They are left out of fitting, and the model predicts them.",
            *(panel.name, listing(units.ids[~units.observed])),
        )
    return units
