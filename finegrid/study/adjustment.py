"""Counts derived from a census: by hourly activity, or by a yearly rate per head."""

import logging
from collections.abc import Mapping

import numpy as np

from finegrid.core.arrays import Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.limits import require_map_within_limit
from finegrid.core.region import Region
from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.covariates.activity import Activity
from finegrid.covariates.base import Covariate
from finegrid.runtime.errors import InputError, listing
from finegrid.study.settings import AdjustSettings

log = logging.getLogger(__name__)


def adjusted_units(census: Units, grid: Grid, source: Covariate, settings: AdjustSettings) -> Units:
    """The units with a count for each time step of the activity in `source`."""
    if len(census.times) > 1:
        raise InputError(
            f"[adjust] needs one census, but the counts have {len(census.times)} time steps. "
            "Leave [adjust] out, or give one count per unit."
        )
    assert isinstance(source, Activity)
    times = source.steps(settings.hours)
    require_map_within_limit(grid.size, len(times))
    blank = census.with_counts(np.zeros((len(census), len(times))), times)
    region = Region.build(blank, grid, [source.bind(settings.activity, blank, grid, times)])
    activity = sum(region.column(layer) for layer in region.layers) * region.area[:, None]

    def adjusted(counts: Floats) -> Floats:
        return adjust_census(counts[:, 0], activity, keep_total=settings.keep_total)

    log.info(
        "The counts are a census adjusted by %r, which is also a covariate. That flatters it, "
        "and intervals treat the adjusted totals as exact.",
        settings.activity,
    )
    groups = {name: adjusted(counts) for name, counts in census.groups.items()}
    return census.with_counts(adjusted(census.counts), times, groups=groups)


def adjust_census(census: Floats, activity: Floats, *, keep_total: bool = True) -> Floats:
    """Scale each census count by how its unit's share of activity departs from its usual share.

    `census` is (units,) and `activity` (units, time steps). A unit with no activity at all keeps
    its census count. With `keep_total`, every step adds up to the census total.

    >>> adjust_census(np.array([100.0, 100.0]), np.array([[1.0, 3.0], [3.0, 1.0]]))
    array([[ 50., 150.],
           [150.,  50.]])
    """
    if activity.min() < 0 or not activity.any(axis=0).all():
        raise InputError(
            "The activity that adjusts the census is negative, or zero in every unit at some "
            "time step. Narrow `hours` under [adjust] to the steps that have data."
        )
    silent = ~activity.any(axis=1)
    if still := np.count_nonzero(silent & (census > 0)):
        log.warning("%d units show no activity at any time, and keep their census counts.", still)
    if emptied := np.count_nonzero(~silent & ~activity.all(axis=1) & (census > 0)):
        log.info("%d units show no activity at some time steps, and are empty then.", emptied)
    usual = activity.sum(axis=1, keepdims=True) / activity.sum()
    counts = census[:, None] * ratio(activity / activity.sum(axis=0), usual, otherwise=1.0)
    if keep_total:
        moving = np.nansum(counts[~silent], axis=0)
        scaled = counts[~silent] * ratio(np.nansum(census[~silent], keepdims=True), moving)
        # A small group may live only in units without activity at some step. It then stays put.
        counts[~silent] = np.where(moving > 0, scaled, census[~silent, None])
    return counts


def apply_rates(units: Units, rates: Mapping[int, float]) -> Units:
    """Multiply each year's counts by its rate. One count per unit serves for all of the years."""
    times = Times.from_labels(rates) if units.times.kind == "static" else units.times
    if (years := times.years) is None:
        raise InputError(
            f"[rates] needs years, but the time steps are {listing(times.names)}. Write rates "
            "as in 2013 = 515.0, and give counts for those years or one count per unit."
        )
    if absent := sorted(set(years.tolist()) - set(rates)):
        raise InputError(
            f"[rates] has nothing for {listing(absent)}. Add those years, or leave them out of "
            "the counts."
        )
    log.info(
        "The response is derived: it is a population times one rate per year. Scores "
        "show how well that population is placed, not how the rate varies between places."
    )
    rate = np.array([rates[year] for year in years])
    groups = {name: counts * rate for name, counts in units.groups.items()}
    return units.with_counts(units.counts * rate, times, groups=groups)
