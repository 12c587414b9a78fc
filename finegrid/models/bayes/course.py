"""How things change with time: the curves of the coefficients, and the correlation of the rest."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from finegrid.core.arrays import Floats, ratio
from finegrid.core.autoregression import autoregressive, autoregressive_paths
from finegrid.core.gaps import between

# A curve this much fainter than the strongest is rounding.
FAINT = 1e-6


@dataclass(frozen=True, eq=False)
class Course:
    """Coefficients drift along `curves`, and all else is one AR(1) process.

    Curves are (times, terms) at the `times` of a fit, straight between them and level outside.
    Their mean square is 1.
    """

    times: Floats
    curves: Floats

    @classmethod
    def cosines(cls, times: Floats, terms: int) -> "Course":
        """They shrink as 1 / frequency, so their sum is a random walk less its fast part."""
        phase = np.pi * (times - times.min() + 0.5) / (np.ptp(times) + 1)
        order = np.arange(1, min(terms, len(times) - 1) + 1)
        size = np.sqrt(2) / order / np.linalg.norm(1 / order)
        return Course(times, size * np.cos(phase[:, None] * order))

    @property
    def terms(self) -> int:
        return self.curves.shape[1]

    def __call__(self, times: Floats) -> Floats:
        """A constant and the curves, as (times, 1 + terms)."""
        return np.column_stack([np.ones(len(times)), self._at(times, self.curves)])

    def explainable(self, values: Any) -> Any:
        """The part of (..., steps, any) values that covariates may explain."""
        return values

    def kernels(self, first: Floats, second: Floats, rho: Any) -> list[Any]:
        """The covariance between two sets of times, for each part that has SDs of its own.

        Over the times of the fit the parts are orthogonal, so they share their eigenvectors.
        """
        return [autoregressive(first, second, rho)]

    def covariance(self, times: Floats, rho: float, sds: tuple[float, ...]) -> Floats:
        """Between some times and those of the fit."""
        parts = zip(self.kernels(times, self.times, rho), sds, strict=False)
        return np.sum([sd**2 * kernel for kernel, sd in parts], axis=0)

    def paths(
        self, times: Floats, rho: float, sds: tuple[float, ...], size: int, rng: np.random.Generator
    ) -> Floats:
        """Draws at sorted times, as (times, size)."""
        return sds[0] * autoregressive_paths(times, rho, size, rng)

    def unforeseen(self, times: Floats) -> Floats:
        """The variance of a site's value at other times that the kernels know nothing of."""
        return np.zeros(len(times))

    def _at(self, times: Floats, columns: Floats) -> Floats:
        order = np.argsort(self.times)
        every, values = np.r_[self.times[order], times], columns[order]
        known = np.arange(len(every)) < len(order)
        return between(np.pad(values, [(0, len(times)), (0, 0)]), known, every)[~known]


@dataclass(frozen=True, eq=False)
class Rhythm(Course):
    """A level, and swings around it: amounts of the curves, plus AR(1) less its own mean.

    Real units rise and fall smoothly, each by its own amount. AR(1) alone would take every step
    of that for new evidence, and would judge the levels by the swings. `shapes` are the curves
    at a mean square of 1 each, and `spreads` say how much units differ in them. `variogram` is
    the mean square by which the curves change a unit over each number of steps.
    """

    shapes: Floats
    spreads: Floats
    variogram: Floats

    @classmethod
    def of(cls, times: Floats, terms: int, y: Floats) -> Self:
        """The leading principal components of the swings of `y`, which is (steps, sites)."""
        swings = np.nan_to_num(y - np.nanmean(y, axis=0))
        shapes, sizes, amounts = np.linalg.svd(swings, full_matrices=False)
        # The last components of a short series are its finest wiggles.
        kept = np.flatnonzero(sizes > FAINT * max(sizes[0], 1))[: min(terms, len(times) // 2)]
        shapes, sizes = shapes[:, kept] * np.sqrt(len(times)), sizes[kept]
        spreads = sizes * amounts[kept].std(axis=1)
        curves = shapes * sizes / np.linalg.norm(sizes)
        smooth = shapes * sizes / np.sqrt(y.size)
        variogram = [
            np.sum((smooth[lag:] - smooth[: len(y) - lag]) ** 2) / (len(y) - lag)
            for lag in range(len(y))
        ]
        spreads = ratio(spreads, np.sqrt(spreads @ spreads))
        return cls(times, curves, shapes, spreads, np.maximum.accumulate(variogram))

    def explainable(self, values: Any) -> Any:
        """A curved mean has faint wiggles beyond the curves, and would bend far to fit them."""
        basis = np.column_stack([np.ones(len(self.times)), self.shapes])
        return basis @ (basis.T / len(basis) @ values)

    def kernels(self, first: Floats, second: Floats, rho: Any) -> list[Any]:
        def with_mean(times: Floats) -> Any:
            return autoregressive(times, self.times, rho).mean(axis=1)

        swing = autoregressive(first, second, rho) - with_mean(first)[:, None] - with_mean(second)
        swing += with_mean(self.times).mean() + self._own(first) @ self._own(second).T
        return [np.ones((len(first), len(second))), swing]

    def paths(
        self, times: Floats, rho: float, sds: tuple[float, ...], size: int, rng: np.random.Generator
    ) -> Floats:
        every = np.union1d(times, self.times)
        swing = autoregressive_paths(every, rho, size, rng)
        swing = swing[every.searchsorted(times)] - swing[every.searchsorted(self.times)].mean(
            axis=0
        )
        swing += self._own(times) @ rng.standard_normal((self.terms, size))
        return sds[0] * rng.standard_normal(size) + sds[1] * swing

    def unforeseen(self, times: Floats) -> Floats:
        """The curves are known only where they were learned."""
        away = np.abs(times[:, None] - self.times).min(axis=1)
        return np.interp(away, np.sort(self.times) - self.times.min(), self.variogram)

    def _own(self, times: Floats) -> Floats:
        return self._at(times, self.shapes * self.spreads)
