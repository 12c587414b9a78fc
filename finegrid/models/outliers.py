"""Finds the units that would mislead a fit: a prison, a sliver, a district left unmapped.

A pilot fit gives each layer a non-negative rate. It is fitted in logs, where no unit has much
leverage, and ignores the units that it misses by far, even if they are half of all.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, optimize
from scipy.spatial import KDTree

from finegrid.core.arrays import Bools, Floats, Ints, Labels, ratio
from finegrid.core.cells import Cells
from finegrid.core.offsets import log_ratio
from finegrid.core.region import Region

# Among fewer units, none can be called the exception.
FEWEST_UNITS = 8
# The log offset, as a share of the typical count.
OFFSET = 0.05
# An outlier is missed by this many robust SDs.
LIMIT = 5.0
# A count is unexplained if the layers account for less than this share of it.
EXPLAINED = 1 / 3
# A miss that this many units that look as dense share is a pattern, which a model should learn.
SIMILAR = 10
# Ramps: over these quantiles of the units' densities, and these shares of a count.
THIN, NEXT_TO_NOTHING = (0.1, 0.3), (0.1, 0.15)
NEIGHBOURS = 6
# As a share of the median area. The density of a smaller unit is mostly an accident of its outline.
SLIVER = 0.01
ABOVE = "far above its layers"
ROUNDS = 10
# In logs: the misses that count as hits when the pilot picks its start, and the least SD.
TOLERANCE, LEAST_SPREAD = 0.2, 0.05


@dataclass(frozen=True, eq=False)
class Outliers:
    """`table` has a row for each, under its position in the region.

    `surplus` is the count per km2 that the layers leave unexplained, as (outliers, time steps).
    `row` gives each unit of the study its row there, or -1.
    """

    table: pd.DataFrame
    surplus: Floats
    row: Ints
    study_ids: Labels

    @classmethod
    def among(cls, region: Region, *, keep_thin: bool = False) -> Self:
        """With `keep_thin`, a low count makes an outlier only of a unit that looks dense."""
        counts = np.nanmean(region.counts, axis=1)
        if np.count_nonzero(counts) < FEWEST_UNITS:
            return cls.none(region)
        expected, reason = _screen(region, counts, keep_thin)
        odd = np.flatnonzero(reason != "")
        if len(region) - len(odd) < max(len(region) / 3, FEWEST_UNITS - 2):
            return cls.none(region)
        columns = {"unit": region.units.ids, "count": counts, "expected": expected}
        table = pd.DataFrame(columns | {"reason": reason}).iloc[odd]
        density = np.where(np.isnan(region.counts), counts[:, None], region.counts)
        explained = ratio(expected, counts).clip(1e-3)
        even = (1 - explained) * _unmapped(region, counts, expected, reason == ABOVE)
        # Beside what a model predicts for the explained part, this makes up the share `even`.
        density *= (explained * even / (1 - even) / region.area)[:, None]
        return cls(table, density[odd], table.index.get_indexer(region.member), region.study_ids)

    @classmethod
    def none(cls, region: Region) -> Self:
        table = pd.DataFrame(columns=["unit", "count", "expected", "reason"])
        return cls(table, np.empty((0, len(region.times))), np.empty(0, int), region.study_ids)

    def without(self, region: Region) -> Region:
        """The other units of the region in which these were found."""
        if self.table.empty:
            return region
        return region.subset(~np.isin(np.arange(len(region)), self.table.index))

    def add_surplus(self, density: Floats, cells: Cells) -> Floats:
        """Spread evenly what no layer places, in place on (..., cells, time steps)."""
        if self.surplus.any():
            row = cells.position_in(self.study_ids, self.row)
            density[..., row >= 0, :] += self.surplus[row[row >= 0]]
        return density


def _screen(region: Region, counts: Floats, keep_thin: bool) -> tuple[Floats, Labels]:
    """The count that the pilot expects of each unit, and why it is an outlier, if it is one."""
    typical = np.median(counts[counts > 0])
    X, y = _amounts(region), counts / typical
    fitted, spread = _pilot(X, y)
    error, density = _errors(y, fitted), fitted / region.area
    thin = density < np.median(y / region.area)
    # Small counts are noisier, for their size.
    noise = np.minimum(np.maximum(y, fitted) + OFFSET, 1) ** -0.25
    limit = noise * LIMIT * spread
    if not np.nansum(region.counts % 1):
        # Few whole things scatter widely by chance alone.
        limit[2 * np.abs(np.sqrt(counts) - np.sqrt(typical * fitted)) < LIMIT] = np.inf
    peak = _peaks(region.counts / typical)
    peak_limit = noise * LIMIT * max(spread, float(np.quantile(peak, 0.68)))
    reasons = {
        "a sliver": region.area < SLIVER * np.median(region.area),
        ABOVE: _alone(error, limit, density) | ((error > limit) & (fitted < EXPLAINED * y)),
        "a lone peak in time": _alone(peak, peak_limit, density),
        "far below its layers": _alone(-error, limit, density) & ~(keep_thin & thin),
    }
    return typical * fitted, np.select(list(reasons.values()), list(reasons), "")


def _amounts(region: Region) -> Floats:
    """Each unit's area and its amount of each layer.

    Levels serve only for want of other layers, counted up from their least and down.
    """
    columns = [np.ones(len(region))]
    for layer in [each for each in region.layers if each.nature != "level"] or region.layers:
        means = region.column(layer).mean(axis=1)
        is_level = layer.nature == "level"
        columns += [means - means.min(), means.max() - means] if is_level else [means.clip(0)]
    X = np.column_stack(columns) * region.area[:, None]
    X = X[:, X.any(axis=0)]
    return X / X.mean(axis=0)


def _pilot(X: Floats, y: Floats) -> tuple[Floats, float]:
    """Fitted counts under Tukey's biweight, and the robust SD of their errors in logs."""

    def alone(x: Floats) -> Floats:
        both = (x > 0) & (y > 0)
        weights = np.minimum(x[both], np.quantile(x[x > 0], 0.75))
        return x * _quantile(y[both] / x[both], 0.5, weights) if both.any() else 0 * x

    def hits(fitted: Floats) -> float:
        return float(y.clip(max=1) @ np.exp(-((_errors(y, fitted) / TOLERANCE) ** 2) / 2))

    def spread(fitted: Floats, terms: int) -> float:
        # A unit counts by as much as its count and its layers agree on.
        agreed = np.minimum(fitted, y).clip(1e-9, 1)
        size = _quantile(np.abs(_errors(y, fitted)), 0.5, agreed) / 0.6745
        return max(size * len(y) / max(len(y) - terms, 0.1), LEAST_SPREAD)

    fitted, terms = max(map(alone, X.T), key=hits), 1
    for _ in range(ROUNDS):
        error = _errors(y, fitted)
        root = (1 - (error / (LIMIT * spread(fitted, terms))) ** 2).clip(1e-3) / (fitted + OFFSET)
        design, target = X * root[:, None], (fitted + (fitted + OFFSET) * error) * root
        gram = design.T @ design
        factor = linalg.cholesky(gram + np.diag(1e-8 * gram.diagonal()))
        moments = linalg.solve_triangular(factor, design.T @ target, trans="T")
        rates = optimize.nnls(factor, moments, maxiter=50 * len(factor))[0]
        fitted, terms = (fitted + X @ rates) / 2, int(np.count_nonzero(rates))
    return fitted, spread(fitted, terms)


def _peaks(counts: Floats) -> Floats:
    """How far each unit's highest step lies above its usual one, in logs, less what all share."""
    logs = np.log(counts[:, np.isfinite(counts).any(axis=0)] + OFFSET)
    logs -= np.nanmedian(logs, axis=1, keepdims=True)
    return np.nanmax(logs - np.nanmedian(logs, axis=0), axis=1)


def _alone(error: Floats, limit: Floats, density: Floats) -> Bools:
    """Errors beyond the limit, unless the units that look as dense share them."""
    order, size = np.argsort(density, kind="stable"), min(SIMILAR + 1, len(error))
    medians = np.median(sliding_window_view(error[order], size), axis=1)
    shared = medians[(np.argsort(order) - size // 2).clip(0, len(medians) - 1)]
    return (error > limit) & (shared < np.minimum(error - limit, limit / 2))


def _unmapped(region: Region, counts: Floats, expected: Floats, above: Bools) -> Floats:
    """From 0 to 1: how surely an excess lies on what the layers lack, and not on what they show.

    A tower crowds ordinary layers. An unmapped district has few, or they explain next to nothing,
    there or next door.
    """
    low, high = np.quantile(counts / region.area, THIN)
    few = 1 - ratio(expected / region.area - low, high - low, 1.0)
    nothing = above * np.interp(ratio(expected, counts), NEXT_TO_NOTHING, (1, 0))
    nearby = nothing[KDTree(region.xy).query(region.xy[above], NEIGHBOURS + 1)[1]]
    sure = np.zeros(len(region))
    sure[above] = np.maximum(few[above], nearby.max(axis=1)).clip(0, 1)
    return sure


def _errors(y: Floats, fitted: Floats) -> Floats:
    return log_ratio(y, fitted, OFFSET)


def _quantile(values: Floats, level: float, weights: Floats) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
