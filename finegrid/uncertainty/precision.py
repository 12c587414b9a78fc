"""At what size of zone a map can be trusted."""

from dataclasses import dataclass, fields

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from finegrid.analysis.zones import Zones
from finegrid.core.arrays import Floats, ratio
from finegrid.uncertainty.draws import Draws
from finegrid.uncertainty.summaries import zone_summaries

PLACES = 48
# Squares grow until they are this many typical units wide.
WIDEST = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class _OneStep(Draws):
    """Draws of one time step, whose totals still know the counts at the steps around it."""

    whole: Draws
    step: int

    def totals(self, unit: int) -> Floats:
        return self.whole.totals(unit)[[self.step]]


def precision(draws: Draws, step: int) -> pd.DataFrame:
    """The 90% intervals of squares of 1, 2, 4, ... cells a side, where a typical person lives.

    The squares lie around cells that are picked in proportion to their count. Each figure is the
    median over those of one size. `relative_width` is the interval's width over the mapped count.
    """
    counts = draws.map.at(step)
    grid, overlap, running = counts.grid, counts.overlap, np.cumsum(counts.counts[:, 0])
    pieces = np.searchsorted(running, (np.arange(PLACES) + 0.5) / PLACES * running[-1])
    sizes = np.diff(overlap.starts)[np.searchsorted(overlap.starts, pieces, side="right") - 1]
    cells = 2 ** np.arange(int(np.log2(WIDEST * np.sqrt(np.median(sizes)))) + 1)[:, None]
    row, column = (each // cells * cells for each in np.divmod(overlap.cell[pieces], grid.shape[1]))
    corners = grid.transform * (column, row + cells), grid.transform * (column + cells, row)
    squares = gpd.GeoSeries(shapely.box(*corners[0], *corners[1]).ravel(), crs=grid.crs)
    zones = Zones.on(counts, squares)
    settings = {each.name: getattr(draws, each.name) for each in fields(draws)}
    settings["map"] = counts
    found = zone_summaries(_OneStep(**settings, whole=draws, step=step), zones)
    mean, low, high = (
        each.reshape(len(cells), -1) for each in (zones.sums(counts), found["q05"], found["q95"])
    )
    typical = np.median(mean, axis=1)
    columns = {"side_m": cells[:, 0] * grid.cell_size[0], "count": typical}
    columns["q05"], columns["q95"] = typical * np.median(ratio(np.array([low, high]), mean), axis=2)
    return pd.DataFrame(columns | {"relative_width": np.median(ratio(high - low, mean), axis=1)})
