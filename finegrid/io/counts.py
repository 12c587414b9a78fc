"""Units and their counts, from one file or from two that share ids."""

import logging

import numpy as np

from finegrid.core.units import Units
from finegrid.io.options import TABLE_DEFAULTS, VECTOR_DEFAULTS, TableOptions, VectorOptions
from finegrid.io.panels import (
    NEW_BOUNDARIES,
    Counts,
    ValueTable,
    join_ids,
    named_columns,
    read_panel,
    to_panel,
)
from finegrid.io.tables import TableSource
from finegrid.io.vectors import VectorSource, read_features
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)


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
    return _with_counts(units, panel.take(join_ids(units.ids, ids)))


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
