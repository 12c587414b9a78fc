"""A geographically and temporally weighted regression at a given kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from finegrid.models.gtwr.kernel import Kernel
from finegrid.models.gtwr.observations import Observations, Places, finite_array
from finegrid.models.gtwr.solve import LocalSystems
from finegrid.models.gtwr.sums import LocalSums, local_sums


@dataclass(frozen=True)
class LocalRegression:
    """Local coefficients anywhere, intercept first, and diagnostics at the observations.

    Everything is computed when it is first asked for. Methods that take `xy` and `times` pair them
    row by row, or with `product=True` give every site at every time: (sites, times, terms).
    """

    data: Observations
    kernel: Kernel
    ridge: float = 0.0

    def coefficients(
        self, xy: ArrayLike, times: ArrayLike | None = None, *, product: bool = False
    ) -> np.ndarray:
        targets, shape = _targets(xy, times, product)
        found = np.empty((len(targets), self.data.terms))
        for sums, systems in self._systems(targets):
            found[sums.rows] = systems.coefficients().T @ self.data.unscale.T
        return found.reshape(*shape, self.data.terms)

    def standard_errors(
        self,
        xy: ArrayLike,
        times: ArrayLike | None = None,
        *,
        product: bool = False,
        persistence: float | None = None,
    ) -> np.ndarray:
        """`persistence` is the correlation of a site's errors, by default that of its residuals."""
        targets, shape = _targets(xy, times, product)
        persistence = self.persistence if persistence is None else persistence
        found = np.empty((len(targets), self.data.terms))
        for sums, systems in self._systems(targets, persistence=persistence):
            assert sums.spread is not None
            found[sums.rows] = systems.variances(sums.spread, self.data.unscale[None])
        return np.sqrt(self.error_variance * found).reshape(*shape, self.data.terms)

    def predict(self, xy: ArrayLike, times: ArrayLike | None, X: ArrayLike) -> np.ndarray:
        coefficients = self.coefficients(xy, times)
        covariates = finite_array("X", X, (len(coefficients), self.data.terms - 1))
        return coefficients[:, 0] + np.einsum("ij,ij->i", coefficients[:, 1:], covariates)

    def at_rows(
        self, rows: np.ndarray, *, leave_unit_out: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The residuals of some observations, and their entries in the hat matrix's diagonal."""
        fitted, leverage = np.empty((2, len(rows)))
        targets = self.data.places.take(rows)
        for sums, systems in self._systems(targets, leave_unit_out=leave_unit_out):
            design = self.data.design[:, rows[sums.rows]]
            fitted[sums.rows], leverage[sums.rows] = systems.fitted_and_leverage(design)
        own_weight = 0 if leave_unit_out else 1 + self.kernel.floor
        return self.data.response[rows] - fitted, own_weight * leverage

    @property
    def residuals(self) -> np.ndarray:
        return self._in_sample[0]

    @property
    def influence(self) -> np.ndarray:
        """The diagonal of the hat matrix. Its sum is the effective number of parameters."""
        return self._in_sample[1]

    @property
    def r2(self) -> float:
        root, response = self.data.design[0], self.data.response
        variance = np.mean((response - root * np.mean(root * response)) ** 2)
        return float(1 - np.mean(self.residuals**2) / variance) if variance else np.nan

    @property
    def aicc(self) -> float:
        return corrected_aic(self.residuals, self.influence, len(self.residuals))

    @cached_property
    def error_variance(self) -> float:
        """The residual sum of squares over n - 2 tr S + tr S'S."""
        freedom = len(self.residuals) - 2 * self.influence.sum()
        for sums, systems in self._systems(self.data.places, persistence=0):
            assert sums.spread is not None
            freedom += systems.variances(sums.spread, self.data.design.T[sums.rows, None]).sum()
        return float(self.residuals @ self.residuals / freedom) if freedom > 1e-3 else np.nan

    @cached_property
    def persistence(self) -> float:
        """The correlation between two residuals of one site."""
        site, squares = self.data.places.site, self.residuals**2
        pairs = np.sum(np.bincount(site) ** 2) - len(site)
        if not pairs or not squares.any():
            return 0.0
        crossed = np.sum(np.bincount(site, self.residuals) ** 2) - squares.sum()
        return float(np.clip(crossed / pairs / squares.mean(), 0, 1))

    @cached_property
    def _in_sample(self) -> tuple[np.ndarray, np.ndarray]:
        return self.at_rows(np.arange(len(self.data.places)))

    def _systems(
        self, targets: Places, *, leave_unit_out: bool = False, persistence: float | None = None
    ) -> Iterator[tuple[LocalSums, LocalSystems]]:
        for sums in local_sums(self.data, self.kernel, targets, leave_unit_out, persistence):
            yield sums, LocalSystems(self.data, sums.normal, self.ridge)


def corrected_aic(residuals: np.ndarray, influence: np.ndarray, count: int) -> float:
    """The AICc of a fit to `count` rows, from all of them or from a sample."""
    trace = count * influence.mean()
    if trace >= count - 2:
        return np.inf
    variance = max(np.mean(residuals**2), np.finfo(float).tiny)
    return float(count * (np.log(2 * np.pi * variance) + (count + trace) / (count - 2 - trace)))


def _targets(
    xy: ArrayLike, times: ArrayLike | None, product: bool
) -> tuple[Places, tuple[int, ...]]:
    if product:
        targets = Places.of_product(xy, [0] if times is None else times)
        return targets, (len(targets.xy), len(targets.times))
    targets = Places.of_rows(xy, times)
    return targets, (len(targets),)
