"""A non-negative additive model: so many people per square metre of housing, or per POI."""

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from finegrid.core.arrays import Floats, ratio
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.offsets import log_offset
from finegrid.core.region import Region
from finegrid.models.base import nearest_observed_step
from finegrid.models.parameters import NonNegative
from finegrid.models.robust import Robust
from finegrid.runtime.errors import NotApplicable

# A count's variance is taken to grow as (mean + FLOOR x the average count) ** POWER.
POWER, FLOOR = 1.5, 0.05
ROUNDS = 12
SAMPLE_CELLS = 30_000


class Additive(Robust):
    """Density is a constant plus a non-negative rate times each amount and share.

    Being linear, it means the same for a cell as for a unit. Levels, such as altitude, are not
    used. With several time steps, the rates are fitted to the mean over time and then to each
    step, allowing for how much each unit departs from that first fit.

    Parameters
    ----------
    penalty
        How strongly to shrink rates that would pile a count into few cells.
    robust
        Leave outliers out of the fit.
    """

    def __init__(self, *, penalty: NonNegative = 0.03, robust: bool = True) -> None:
        self.penalty = penalty
        self.robust = robust

    def learn(self, region: Region) -> None:
        self.layers_ = [layer for layer in region.layers if layer.nature != "level"]
        if not self.layers_:
            raise NotApplicable("additive needs a layer of amounts or shares. Add one.")
        self.names_ = region.times.names
        cells = region.sample(SAMPLE_CELLS).cells()
        means = [_unit_means(region, cells, layer) for layer in self.layers_]
        counts, known = region.counts, np.isfinite(region.counts)

        def amounts(step: int) -> Floats:
            columns = np.ones(len(region)), *(each[:, step] for each in means)
            return np.column_stack(columns).clip(0)

        steps: list[int] = np.flatnonzero(known.any(axis=0)).tolist()
        usual = sum(amounts(step) * known[:, [step]] for step in steps)
        usual = usual * (region.area / known.sum(axis=1))[:, None]
        mean_count = np.nanmean(counts, axis=1)
        penalties = self.penalty * self._spikiness(region, cells, mean_count)
        rates = _fit_rates(usual, mean_count, penalties, np.zeros(len(penalties)))

        self.rates_ = np.tile(rates, (len(region.times), 1))
        if len(steps) > 1:
            offset = log_offset(mean_count.mean())
            departure = ratio(mean_count + offset, usual @ rates + offset, 1.0) * region.area
            for step in steps:
                rows = known[:, step]
                design, y = (amounts(step) * departure[:, None])[rows], counts[rows, step]
                start = rates * ratio(y.sum(), (design @ rates).sum(), 1.0)
                self.rates_[step] = _fit_rates(design, y, penalties, start)
        for step in steps:
            rows = known[:, step]
            fitted = np.dot(region.area[rows], amounts(step)[rows]) @ self.rates_[step]
            self.rates_[step] *= ratio(counts[rows, step].sum(), fitted, 1.0)
        self.rates_ = self.rates_[nearest_observed_step(region)]

    def density(self, cells: Cells) -> Floats:
        density = np.tile(self.rates_[:, 0], (len(cells), 1))
        rated = dict(zip(self.layers_, self.rates_.T[1:], strict=True))
        used = [layer for layer in self.layers_ if rated[layer].any()]
        if static := [layer for layer in used if not layer.timed]:
            density += cells.matrix(0, static).clip(0) @ np.array([rated[each] for each in static])
        for layer in used:
            for step, rate in enumerate(rated[layer] if layer.timed else ()):
                density[:, step] += rate * cells.column(layer, step).clip(0)
        return density

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        """Counts per unit of an amount, per km2 of a share, and per km2 of any land."""
        rows = [("any land", "km2")]
        rows += [(each.name, "km2" if each.nature == "share" else "1") for each in self.layers_]
        index = pd.MultiIndex.from_tuples(rows, names=["layer", "per"])
        columns = self.names_ if len(self.names_) > 1 else ["count"]
        return {"rates": pd.DataFrame(self.rates_.T, index, columns)}

    def _spikiness(self, region: Region, cells: Cells, counts: Floats) -> Floats:
        """The chi-squared distance that a unit rate of each layer would put between cells.

        Unit totals cannot tell a smooth layer from a spiky one with the same sums, yet a wrong
        rate on the spiky one misplaces far more.
        """
        density = counts / region.area + FLOOR * counts.sum() / region.area.sum()
        weight = ratio(cells.area, density[cells.unit] * counts.sum())
        columns = (cells.column(layer.averaged()).clip(0).astype(float) for layer in self.layers_)
        return np.array([0, *(weight @ values**2 for values in columns)])


def _unit_means(region: Region, cells: Cells, layer: Layer) -> Floats:
    """Unit means of what `predict` sees in cells: never a maximum, and nothing below zero."""
    steps = range(len(region.times) if layer.timed else 1)
    if layer.statistic == "mean" and all(cells.column(layer, step).min() >= 0 for step in steps):
        return region.column(layer)
    totals = np.column_stack([cells.totals(cells.column(layer, step).clip(0)) for step in steps])
    return np.broadcast_to(totals / region.area[:, None], region.counts.shape)


def _fit_rates(design: Floats, counts: Floats, penalties: Floats, centre: Floats) -> Floats:
    """Non-negative rates by a robust (pseudo-Huber) loss, with a ridge towards `centre`."""
    rates, average = np.zeros(len(centre)), counts.mean()
    used = design.any(axis=0)
    if not average > 0:
        return rates
    scale = average / design[:, used].mean(axis=0)
    X, y = design[:, used] * scale / average, counts / average
    ridge = penalties[used] * scale**2 + 1e-6
    fitted, scaled = (y + 1) / 2, np.zeros(len(scale))
    for done in range(ROUNDS):
        variance = (fitted + FLOOR) ** POWER
        squares = (y - fitted) ** 2 / variance
        # A unit with a dormitory or a stale count should not set the rates for all the others.
        weighted = X.T / (variance * np.sqrt(1 + squares / (2 * np.median(squares) + 1e-9)))
        root = linalg.cholesky(weighted @ X + np.diag(ridge))
        moments = weighted @ y + ridge * centre[used] / scale
        target = linalg.solve_triangular(root, moments, trans="T")
        step = optimize.nnls(root, target, maxiter=50 * len(root))[0]
        # Half steps, since the weights of nearly empty units would make full ones oscillate.
        scaled = (scaled + step) / 2 if done else step
        fitted = X @ scaled
    rates[used] = np.where(step > 0, scaled, 0) * scale
    return rates
