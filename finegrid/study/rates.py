"""Counts that are a population times a rate per head."""

import logging
from collections.abc import Mapping

import numpy as np

from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)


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
