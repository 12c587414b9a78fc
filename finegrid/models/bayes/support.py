"""How a density on cells relates to a count per unit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from finegrid.core.arrays import Floats, ratio
from finegrid.core.cells import Cells
from finegrid.core.offsets import log_offset
from finegrid.core.region import Region
from finegrid.models.bayes.problem import LinearMean, Mean

# The cells of a fit, times its time steps, stay near this number. With fewer, the luck of the
# sample gives a rough layer sums that it does not have.
SAMPLE_VALUES = 1_200_000
# The log offset, as a share of the mean count.
OFFSET = 0.2
# The density, as a share of the mean, at which softplus turns from exponential to linear.
BEND = 0.25
# Changes in logs from step to step that are too small to tell units apart by.
LEAST_SWING = 0.025


def softplus(values: Floats) -> Floats:
    """log(1 + exp(values)), which keeps float32 and never overflows.

    >>> softplus(np.array([-800.0, 0.0, 800.0])).round(3).tolist()
    [0.0, 0.693, 800.0]
    """
    result = np.abs(values)
    np.minimum(result, 60, out=result)
    np.exp(np.negative(result, out=result), out=result)
    np.log1p(result, out=result)
    result += np.maximum(values, 0)
    return result


class Design:
    """The standardised layers of some cells, after a column of ones."""

    def __init__(self, cells: Cells, support: "Support", steps: np.ndarray) -> None:
        self.timed = np.array([False, *(layer.timed for layer in support.layers)])
        self.fixed = np.ones((len(cells), (~self.timed).sum()), np.float32)
        self.moving = np.empty((self.timed.sum(), len(cells), len(steps)), np.float32)
        fixed, moving = iter(self.fixed.T[1:]), iter(self.moving)
        for index, layer in enumerate(support.layers):
            if layer.timed:
                next(moving).T[:] = [support.standardised(cells, index, step) for step in steps]
            else:
                next(fixed)[:] = support.standardised(cells, index)

    def predictor(self, coefficients: Floats) -> Floats:
        """(cells, steps), for coefficients (columns, steps)."""
        coefficients = coefficients.astype(np.float32)
        predictor = self.fixed @ coefficients[~self.timed]
        for values, coefficient in zip(self.moving, coefficients[self.timed], strict=True):
            predictor += values * coefficient
        return predictor

    def variance(self, covariance: Floats) -> Floats:
        """That of the predictor, for coefficients that scatter by (steps, columns, columns)."""
        order = np.argsort(self.timed, kind="stable")
        variance = np.empty((len(self.fixed), len(covariance)), np.float32)
        for step, matrix in enumerate(covariance[:, order][:, :, order].astype(np.float32)):
            X = np.hstack([self.fixed, self.moving[:, :, step].T])
            variance[:, step] = np.einsum("ic,ic->i", X @ matrix, X)
        return variance.clip(0)


class Support(ABC):
    """The response is `log(count + offset) - baseline`, as (steps, units)."""

    centre: Floats
    sd: Floats
    limits: Floats
    offset: Floats
    baseline: Floats
    # For each group of shares that add up to one, their positions, the reference class first.
    compositions: list[list[int]]

    def __init__(self, region: Region) -> None:
        self.layers = region.layers
        self.steps = np.flatnonzero(np.isfinite(region.counts).any(axis=0))
        self.counts = region.counts[:, self.steps].T
        self.mean_density = float(np.nanmean(self.counts) / region.area.mean()) or 1.0

    @property
    def response(self) -> Floats:
        return np.log(self.counts + self.offset) - self.baseline

    def moved_to(self, region: Region) -> Self:
        """This support on other units and all time steps. It keeps none of their counts."""
        moved = copy(self)
        moved.steps, moved.counts = np.arange(len(region.times)), np.ones(region.counts.T.shape)
        moved._place(region)
        return moved

    def to_counts(self, response: Floats) -> Floats:
        return np.maximum(np.exp(np.minimum(response + self.baseline, 100)) - self.offset, 0)

    def noise_scales(self) -> Floats:
        """Each unit's factor on the SDs of its own term and nugget."""
        return np.ones(self.counts.shape[1])

    def standardised(self, cells: Cells, index: int, step: int = 0) -> Floats:
        values = cells.column(self.layers[index], step).clip(*self.limits[index].tolist())
        return (values - float(self.centre[index])) / float(self.sd[index])

    @abstractmethod
    def mean(self, region: Region) -> Mean:
        """The mean of the response."""

    @abstractmethod
    def density(self, design: Design, coefficients: Floats, field: Floats) -> Floats:
        """Counts per km2 as (cells, steps). It may overwrite `field`, of the same shape."""

    @abstractmethod
    def _place(self, region: Region) -> None:
        """Set each unit's offset and baseline."""

    def _standardise(self, region: Region, values: list[Floats], weights: Floats) -> None:
        """Learn each layer's mean and SD from its values (steps, rows). A constant one is muted."""
        centre, sd = np.zeros(len(values)), np.zeros(len(values))
        weights = weights / weights.sum()
        for index, rows in enumerate(values):
            centre[index] = (rows @ weights).mean()
            sd[index] = np.sqrt(((rows - centre[index]) ** 2 @ weights).mean())
        self.centre, self.sd = centre, np.where(sd > 1e-6 * np.abs(centre), sd, np.inf)
        self.compositions = [
            varying
            for group in compositions(region)
            if len(varying := [index for index in group if np.isfinite(self.sd[index])]) > 1
        ]

    @property
    def contrasts(self) -> tuple[list[int], Floats]:
        """The columns that are reported, and the matrix that turns coefficients into theirs.

        Shares that add up to one are identified only against each other, so each is told as the
        effect of taking the place of the reference class.
        """
        matrix = np.eye(1 + len(self.layers))
        for reference, *others in self.compositions:
            matrix[np.add(others, 1), reference + 1] = -self.sd[others] / self.sd[reference]
        references = [group[0] + 1 for group in self.compositions]
        reported = [column for column in range(len(matrix)) if column not in references]
        return reported, matrix[reported]


def compositions(region: Region) -> Iterator[list[int]]:
    """The shares of one covariate, if they add up to one, by how much of the count they hold."""
    groups: dict[str, list[int]] = {}
    for index, layer in enumerate(region.layers):
        if layer.nature == "share" and not layer.timed:
            groups.setdefault(layer.name.partition(".")[0], []).append(index)
    for group in groups.values():
        shares = region.panel[:, 0, group]
        if np.allclose(shares.sum(axis=1), 1, atol=0.01):
            yield [group[at] for at in np.argsort(-np.nanmean(region.counts, axis=1) @ shares)]


class UnitSupport(Support):
    """The paper's form: log density is linear in unit means, and is then applied to cells."""

    def __init__(self, region: Region) -> None:
        super().__init__(region)
        density = self.counts / region.area
        # Only zeros call for an offset: half the lowest density that was seen.
        lowest = np.min(density[density > 0], initial=2 * self.mean_density)
        self.offset_per_km2 = lowest / 2 if (density == 0).any() else 0
        self._place(region)
        # The form explodes on extreme cells. This only keeps the numbers finite.
        self.ceiling = float(np.nanmax(self.response) + np.log(1e4))
        self._standardise(region, list(region.panel[:, self.steps].T), np.ones(len(region)))
        self.limits = np.tile([-np.inf, np.inf], (len(self.layers), 1))

    def mean(self, region: Region) -> Mean:
        X = ((region.panel[:, self.steps] - self.centre) / self.sd).T
        return LinearMean(np.concatenate([np.ones((1, *self.counts.shape)), X]), self.response)

    def density(self, design: Design, coefficients: Floats, field: Floats) -> Floats:
        return np.exp(np.minimum(design.predictor(coefficients) + field, self.ceiling))

    def _place(self, region: Region) -> None:
        self.offset, self.baseline = region.area * self.offset_per_km2, np.log(region.area)


class CellSupport(Support):
    """Density is a softplus of each cell's layers, and is summed over the unit.

    The predictor counts in multiples of the mean density, and is the density itself above BEND.
    """

    def __init__(self, region: Region) -> None:
        super().__init__(region)
        self.offset_per_unit = log_offset(self.mean_density, OFFSET) * region.area.mean()
        self._place(region)
        self.scale = BEND * self.mean_density
        cells = self.sample(region)
        steps = self.steps.tolist()
        values: list[Floats] = [
            np.array([cells.column(layer, s) for s in (steps if layer.timed else [0])], np.float64)
            for layer in self.layers
        ]
        self._standardise(region, values, cells.area)
        # A layer that the training cells barely have says nothing about far larger values.
        ends = np.array([(rows.min(), rows.max()) for rows in values]).reshape(-1, 2)
        self.limits = 2 * ends - ends[:, ::-1]

    def noise_scales(self) -> Floats:
        """Units that swing more than others from step to step are noisier, and count for less."""
        changes = np.diff(self.response, axis=0)
        known = np.isfinite(changes)
        changes -= ratio(np.nansum(changes, axis=1), known.sum(axis=1))[:, None]
        swing = ratio(np.nansum(changes**2, axis=0), known.sum(axis=0), np.nan)
        usual = np.nanmedian(swing) if known.any() else 0.0
        usual = max(usual, LEAST_SWING**2)
        return np.sqrt((3 + np.nan_to_num(swing / usual, nan=1)) / 4)

    def mean(self, region: Region) -> Mean:
        cells = self.sample(region)
        return SummedMean(cells, Design(cells, self, self.steps), self.scale, self.offset)

    def density(self, design: Design, coefficients: Floats, field: Floats) -> Floats:
        density = softplus(design.predictor(coefficients / BEND))
        field += np.float32(np.log(self.scale))
        density *= np.exp(field, out=field)
        return density

    def sample(self, region: Region) -> Cells:
        return region.sample(int(np.clip(SAMPLE_VALUES / len(self.steps), 20_000, 200_000))).cells()

    def _place(self, region: Region) -> None:
        self.offset = np.full(len(region), self.offset_per_unit)
        self.baseline = np.zeros(len(region))


class SummedMean:
    """`log(offset + sum over the unit's cells of area x scale x softplus(predictor / BEND))`."""

    linear, level, effect = False, 1.0, 1.0
    # Huge opposite coefficients of similar layers cancel in units but not in cells. Left free,
    # the SD that they share grows until it excuses them.
    widest = effect
    # Left free, the field takes over the overall level, and the offset then poses as a count.
    anchor = 0.05**-2
    # The factor that widens the bend of each cell and step.
    blur: Floats | None = None

    def __init__(self, cells: Cells, design: Design, scale: float, offset: Floats) -> None:
        self.design, self.offset, self.columns = design, offset, len(design.timed)
        self.unit, self.weight = cells.unit, (scale * cells.area).astype(np.float32)
        self.starts = np.searchsorted(cells.unit, np.arange(len(offset) + 1))
        entries = self.weight.astype(float), np.arange(len(cells)), self.starts
        self.summing = sparse.csr_array(entries, shape=(len(offset), len(cells)))

    def expand(self, coefficients: Floats) -> tuple[Floats, Floats]:
        design = self.design
        predictor = design.predictor(coefficients / BEND)
        density = softplus(predictor if self.blur is None else predictor / self.blur)
        rise = -np.expm1(-density)
        if self.blur is not None:
            density *= self.blur
        slopes = np.empty((self.columns, coefficients.shape[1], len(self.offset)))
        for column, values in zip(np.flatnonzero(design.timed), design.moving, strict=True):
            slopes[column] = (self.summing @ (rise * values)).T
        rise *= self.weight[:, None]
        rows = map(slice, self.starts[:-1], self.starts[1:])
        slopes[~design.timed] = np.stack([design.fixed[r].T @ rise[r] for r in rows], axis=-1)
        totals = (self.summing @ density).T + self.offset
        return np.log(totals), slopes / (BEND * totals)

    def averaged(self, covariance: Floats) -> Mean:
        """Over a normal predictor, softplus averages to nearly a softplus with a wider bend."""
        averaged = copy(self)
        averaged.blur = np.sqrt(1 + self.design.variance(np.pi / 8 * covariance / BEND**2))
        return averaged

    def symbolic(self, coefficients: Any) -> Any:
        import pytensor.tensor as pt

        design = self.design
        predictor = pt.dot(design.fixed.astype(float), coefficients[np.flatnonzero(~design.timed)])
        for column, values in zip(np.flatnonzero(design.timed), design.moving, strict=True):
            predictor += coefficients[column] * values
        counts = pt.softplus(predictor / BEND) * self.weight[:, None]
        totals = pt.zeros((len(self.offset), design.moving.shape[2]))
        return pt.log(pt.inc_subtensor(totals[self.unit], counts).T + self.offset)
