"""How a map changes through the day: means over windows of time, and the centre's rhythm."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely

from finegrid.core.arrays import Bools, Floats
from finegrid.core.maps import CountMap
from finegrid.core.times import Times
from finegrid.runtime.errors import InputError, listing

Windows = Mapping[str, tuple[float, float]]
CENTRE_SHARE = 0.1
CENTRE_CANDIDATES = 200


def window_steps(times: Times, windows: Windows | None = None) -> dict[str, Bools]:
    """The time steps in each window of hours. By default, the three-hour bins that hold any.

    >>> list(window_steps(Times.from_labels([6, 7, 13])))
    ['06:00–08:59', '12:00–14:59']
    """
    if windows is None:
        bins = {f"{hour:02d}:00–{hour + 2:02d}:59": (hour, hour + 2) for hour in range(0, 24, 3)}
        return {name: steps for name, hours in bins.items() if (steps := times.within(hours)).any()}
    chosen = {name: times.within(hours) for name, hours in windows.items()}
    if empty := [name for name, steps in chosen.items() if not steps.any()]:
        raise InputError(
            f"The windows {listing(empty)} hold none of the time steps {listing(times.names)}. "
            "Widen them, or leave them out."
        )
    return chosen


def window_mean(counts: CountMap, steps: Bools | None = None) -> Floats:
    """The mean count per piece over some time steps, or all. `counts.rasterise` makes it a map."""
    steps = np.ones(len(counts.times), bool) if steps is None else steps
    return counts.counts @ (steps / steps.sum()).astype(counts.counts.dtype)


def departure(counts: CountMap, steps: Bools) -> Floats:
    """The mean count per piece over some time steps, less the mean over all."""
    return counts.counts @ (steps / steps.sum() - 1 / len(steps)).astype(counts.counts.dtype)


@dataclass(frozen=True, eq=False)
class Centre:
    """The tightest circle of units that holds a tenth of their peak counts.

    It has a `radius` in metres around the unit of id `around`. `inside` and `outside` are the
    totals per time step.
    """

    units: Bools
    around: str
    radius: float
    inside: Floats
    outside: Floats


def find_centre(counts: CountMap) -> Centre:
    totals = counts.unit_totals()
    # Peaks favour neither the day nor the night.
    peak = totals.max(axis=1)
    shapes = counts.units.geometry.to_crs(counts.grid.metric_crs).to_numpy()
    xy = shapely.get_coordinates(shapely.centroid(shapes))
    candidates = np.argsort(-peak / shapely.area(shapes), kind="stable")[:CENTRE_CANDIDATES]
    distance = np.linalg.norm(xy[candidates, None] - xy, axis=2)
    nearest = np.argsort(distance, axis=1)
    enough = (peak[nearest].cumsum(axis=1) >= CENTRE_SHARE * peak.sum()).argmax(axis=1)
    rows = np.arange(len(candidates))
    radii = distance[rows, nearest[rows, enough]]
    best = radii.argmin()
    units = distance[best] <= radii[best]
    around = counts.units.ids[candidates[best]]
    return Centre(units, around, radii[best], totals[units].sum(axis=0), totals[~units].sum(axis=0))
