"""The linear trend of each cell and unit, graded by natural breaks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints
from finegrid.core.breaks import natural_breaks
from finegrid.core.maps import CountMap
from finegrid.core.times import Times
from finegrid.runtime.errors import NotApplicable

GRADES = (
    "decline",
    "no change",
    "slow growth",
    "medium growth",
    "fairly fast growth",
    "fast growth",
)
MOST_GRADED = 200_000


@dataclass(frozen=True, eq=False)
class Trends:
    """Least-squares slopes of the count per `period`.

    `cells` is a raster, NaN outside the units, and `breaks` are the upper slopes of its grades of
    growth. `units` has each unit's slope, its slope per km2, and the grade of that.
    """

    period: str
    cells: Floats
    breaks: Floats
    units: pd.DataFrame

    def cell_grades(self) -> Floats:
        """Each cell's position in `GRADES`, NaN outside the units."""
        return np.where(np.isnan(self.cells), np.float32("nan"), grade(self.cells, self.breaks))


def trends(counts: CountMap) -> Trends:
    if len(counts.times) < 2:
        raise NotApplicable("A trend needs a map of two time steps or more.")
    period, elapsed = _elapsed(counts.times)
    centred = elapsed - elapsed.mean()
    weights = centred / (centred @ centred)

    def slopes(values: Floats) -> Floats:
        slope = values @ weights
        # What is left of a constant series by rounding is no trend.
        slope[np.abs(slope) <= 1e-9 * (values @ np.abs(weights))] = 0
        return slope

    cells = counts.rasterise(slopes(counts.counts))
    slope = slopes(counts.unit_totals())
    per_km2 = slope / counts.overlap.totals(counts.overlap.area)
    grades = np.array(GRADES)[grade(per_km2, growth_breaks(per_km2))]
    columns = {"slope": slope, "slope_per_km2": per_km2, "grade": grades}
    units = pd.DataFrame(columns, pd.Index(counts.units.ids, name="unit"))
    return Trends(period, cells, growth_breaks(cells), units)


def growth_breaks(slopes: Floats) -> Floats:
    """The upper ends of at most four natural classes of the positive slopes."""
    growing = slopes[slopes > 0]
    if not len(growing):
        return growing
    return natural_breaks(growing[:: len(growing) // MOST_GRADED + 1], len(GRADES) - 2)


def grade(slopes: Floats, breaks: Floats) -> Ints:
    """Positions in `GRADES`.

    >>> grade(np.array([-1.0, 0.0, 2.0, 2.5, 99.0]), np.array([2.0, 4.0, 6.0, 8.0])).tolist()
    [0, 1, 2, 3, 5]
    """
    grades = (slopes >= 0).astype(np.int8)
    for edge in (0, *breaks[:-1]):
        grades += slopes > edge
    return grades


def _elapsed(times: Times) -> tuple[str, Floats]:
    if times.kind != "date":
        period = "step" if times.kind == "number" else times.kind
        return period, np.array(times.labels, float)
    days = np.asarray((times.index - times.index[0]) / pd.Timedelta(days=1))
    return ("year", days / 365.25) if days[-1] >= 365 else ("day", days)
