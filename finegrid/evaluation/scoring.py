"""A map against finer counts."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from finegrid.core.arrays import Bools, Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.metrics import misplaced_share, scores
from finegrid.core.overlap import cell_shares


def zone_weights(grid: Grid, zones: gpd.GeoSeries, units: gpd.GeoSeries) -> sparse.csr_array:
    """The share of each cell's count in each zone, as a zone x cell matrix.

    A cell's count is taken as uniform over the part of the cell that lies inside the units.
    """
    area = shapely.union_all(units.to_crs(grid.crs).make_valid().to_numpy())
    shapely.prepare(area)
    shapes = zones.to_crs(grid.crs).make_valid().to_numpy().copy()
    straddling = ~shapely.contains_properly(area, shapes)
    shapes[straddling] = shapely.intersection(shapes[straddling], area)
    weights = cell_shares(shapes, grid)
    inside = cell_shares([area], grid).toarray()[0]
    weights.data = ratio(weights.data, inside[weights.indices]).clip(max=1)
    return weights


def score_table(
    truth: Floats,
    mapped: Floats,
    density: Floats,
    *,
    outside: float = 0.0,
    interval: tuple[Floats, Floats] | None = None,
    rates: tuple[Floats, dict[str, Floats]] | None = None,
    tolerance: float = 0.0,
) -> pd.DataFrame:
    """Scores of (zones, time steps) arrays, pooled over time: for all zones, then by `density`.

    `outside` is the sum over time of what is mapped beyond all zones, which `misplaced` counts and
    `misplaced_inside` does not. A 90% `interval` covers a truth that misses it by no more than
    `tolerance`. Unknown truths are left out. `rates` has the exposure and some mapped rates by
    name, for each of which the mean absolute error over the exposure is given.
    """

    people, mapped_rates = rates or (truth, {})

    def row(name: str, zones: Bools, outside: float = 0.0) -> dict[str, Any]:
        used = np.isfinite(truth) & zones[:, None]
        seen, made = truth[used], mapped[used]
        share = misplaced_share(seen, made, outside) if seen.any() else np.nan
        figures = {
            "density_class": name,
            "zones": used.any(axis=1).sum(),
            "truth": seen.sum() / truth.shape[1],
            "mapped": made.sum() / truth.shape[1],
            "misplaced": share,
        }
        figures |= scores(seen, made)
        if interval is not None:
            figures |= interval_scores(seen, interval[0][used], interval[1][used], tolerance)
        for name, rate in mapped_rates.items():
            among = used & np.isfinite(rate + people)
            error = np.abs(rate * people - truth)[among].sum()
            figures[f"{name}_error"] = float(ratio(error, people[among].sum(), np.nan))
        return figures | {"misplaced_inside": misplaced_share(seen, made) if seen.any() else np.nan}

    known = np.count_nonzero(np.isfinite(truth), axis=1) > 0
    rows = [row("all", known, outside)]
    rows += [row(name, zones & known) for name, zones in density_classes(density).items()]
    return pd.DataFrame([each for each in rows if each["zones"]])


def interval_scores(truth: Floats, low: Floats, high: Floats, tolerance: float) -> dict[str, float]:
    """The coverage of 90% intervals, and their mean width plus 20 times any miss.

    >>> interval_scores(np.array([1.0, 5.0]), np.zeros(2), np.array([2.0, 4.0]), 0.5)
    {'coverage': 0.5, 'interval_score': 13.0}
    """
    if not len(truth):
        return {}
    miss = np.maximum(low - truth, truth - high).clip(0)
    return {
        "coverage": float(np.mean(miss <= tolerance + 1e-9 * truth)),
        "interval_score": float(np.mean(high - low + 20 * miss)),
    }


def density_classes(density: Floats) -> dict[str, Bools]:
    """Classes between powers of ten, the highest of which holds at least 1% of the zones.

    >>> list(density_classes(np.array([0, 50, 500, 50_000])))
    ['under 100', '100 to 1,000', '1,000 to 10,000', '10,000 and over']
    """
    if not (density > 0).any():
        return {}
    top = np.floor(np.log10(np.quantile(density[density > 0], 0.99)))
    edges = 10.0 ** (top - np.arange(3)[::-1])
    a, b, c = (f"{edge:,.12g}" for edge in edges)
    names = f"under {a}", f"{a} to {b}", f"{b} to {c}", f"{c} and over"
    classes = np.digitize(np.nan_to_num(density), edges)
    return {name: classes == index for index, name in enumerate(names)}
