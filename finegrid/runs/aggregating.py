"""`finegrid aggregate`: a finished map summed over any polygons."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from finegrid.analysis.zones import Zones
from finegrid.core.arrays import Bools, Floats
from finegrid.core.maps import CountMap
from finegrid.io.documents import validate
from finegrid.io.options import VectorOptions
from finegrid.io.vectors import VectorSource, read_features
from finegrid.runs.map_run import MapRun
from finegrid.runs.reopening import load_map
from finegrid.runtime.errors import InputError, listing
from finegrid.uncertainty.summaries import zone_summaries

log = logging.getLogger(__name__)


def aggregate(
    run: MapRun | str | Path,
    zones: VectorSource,
    *,
    id: str | None = None,
    over_time: bool = False,
    **reading: Any,
) -> pd.DataFrame:
    """Sum a map over polygons: one row per zone and time step, in the zones' order.

    The columns are `zone` (the column `id`, or else a position from 0), `time` if there are
    several steps, `mean`, and with draws `sd`, `q05` and `q95`. With `over_time`, they describe
    each zone's mean over all steps. A study with groups adds `mean_GROUP` for each.
    `reading` takes the keys of a vector file, such as `layer`.
    """
    run = run if isinstance(run, MapRun) else load_map(Path(run))
    features = read_features(
        zones,
        columns=[id] if id else (),
        options=validate(reading, VectorOptions, source="the zones' options", folder=Path()),
        geometry="polygon",
        keep_empty=True,
    )
    names = features.ids(id) if id else np.arange(len(features))
    laid = Zones.on(run.map, features.geometry)
    require_meeting(laid.on_map, features.name, "the map")
    if (off := ~laid.on_map).any():
        log.warning(
            "%s: %d of %d zones lie off the map, and hold 0: %s.",
            *(features.name, off.sum(), len(off), listing(names[off])),
        )
    columns = zone_statistics(run, laid, over_time=over_time)
    for group in run.map.groups:
        columns[f"mean_{group}"] = _sums(run.map.group(group), laid, over_time)
    steps = columns["mean"].shape[1]
    table = pd.DataFrame({"zone": names.repeat(steps)})
    if steps > 1:
        table["time"] = run.map.times.index[np.tile(np.arange(steps), len(names))]
    return table.assign(**{name: values.ravel() for name, values in columns.items()})


def require_meeting(on_map: Bools, zones: str, map: str) -> None:
    if not on_map.any():
        raise InputError(
            f"{zones}: no polygon meets {map}. Check that it covers the same place, and its "
            "CRS, which --crs overrides."
        )


def zone_statistics(run: MapRun, zones: Zones, *, over_time: bool = False) -> dict[str, Floats]:
    """`mean`, and with draws `sd`, `q05` and `q95`, each as (zones, time steps or 1)."""
    columns = {"mean": _sums(run.map, zones, over_time)}
    if run.draws is not None:
        columns |= zone_summaries(run.draws, zones, over_time=over_time)
    return columns


def _sums(counts: CountMap, zones: Zones, over_time: bool) -> Floats:
    sums = zones.sums(counts)
    return sums.mean(axis=1, keepdims=True) if over_time else sums
