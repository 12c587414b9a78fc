"""Finer counts to score a map against: polygons, and their counts in the same file or a table."""

from dataclasses import replace

import numpy as np

from finegrid.core.sentinels import impossible_counts, spelled
from finegrid.io.options import VECTOR_DEFAULTS, VectorOptions
from finegrid.io.panels import ValueTable, named_columns, read_panel, to_panel
from finegrid.io.tables import TableSource
from finegrid.io.vectors import Features, VectorSource, read_features
from finegrid.runtime.errors import InputError

ROW = "row of the file"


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
    """Polygons, and their counts in the same order. `count` is a column or a pattern like "H*"."""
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
