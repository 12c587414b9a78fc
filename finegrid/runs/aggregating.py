"""`finegrid aggregate`: a finished map summed over any polygons."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from finegrid.analysis.zones import Zones
from finegrid.core.arrays import Bools, Floats, ratio
from finegrid.core.maps import CountMap
from finegrid.io.documents import validate
from finegrid.io.options import VectorOptions
from finegrid.io.vectors import VectorSource, read_features
from finegrid.runs.map_run import MapRun
from finegrid.runs.reopening import load_map
from finegrid.runtime.errors import InputError, listing
from finegrid.uncertainty.rates import group_draws
from finegrid.uncertainty.summaries import QUANTILES, zone_summaries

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
    each zone's mean over all steps. A study with groups adds `mean_GROUP` and so on for each.
    One with an exposure adds `exposure` and the underlying `rate`, `rate_q05` and `rate_q95`.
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
        if run.draws is not None:
            found = zone_summaries(group_draws(run.draws, group), laid, over_time=over_time)
            columns |= {f"{name}_{group}": values for name, values in found.items()}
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
    """`mean`, with draws `sd`, `q05` and `q95`, and any rates, as (zones, time steps or 1)."""
    columns = {"mean": _sums(run.map, zones, over_time)}
    if run.draws is not None:
        columns |= zone_summaries(run.draws, zones, over_time=over_time)
    if run.map.family:
        exposure = zones.sums(replace(run.map, counts=run.map.overlap.area[:, None]))
        columns["exposure"] = np.broadcast_to(exposure, columns["mean"].shape)
        expected = {"rate": _sums(run.map.risk, zones, over_time)}
        if run.risk is not None:
            found = zone_summaries(run.risk, zones, over_time=over_time)
            expected |= {f"rate_{name}": found[name] for name in QUANTILES}
        columns |= {name: ratio(values, exposure, np.nan) for name, values in expected.items()}
        # Cases come whole, so a small zone may be drawn more of them than it has people.
        for name in columns.keys() & QUANTILES if run.map.is_bounded else ():
            columns[name] = np.minimum(columns[name], exposure)
    return columns


def _sums(counts: CountMap, zones: Zones, over_time: bool) -> Floats:
    sums = zones.sums(counts)
    return sums.mean(axis=1, keepdims=True) if over_time else sums
