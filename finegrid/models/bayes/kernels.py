"""Correlation in space, and the curves along which coefficients may drift."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from finegrid.core.arrays import Floats

SMOOTHNESS = (0.5, 1, 1.5, 2.5)


def matern(
    distance: Any,
    range_: Any,
    smoothness: float,
    exp: Callable[[Any], Any] = np.exp,
    bessel: Callable[[Any], Any] = special.k1,
) -> Any:
    """The Matérn correlation, about 0.14 at the range. Symbolic callers pass their functions.

    >>> matern(np.array([0.0, 10.0]), 10.0, 1).round(2)
    array([1.  , 0.14])
    """
    scaled = distance * ((8 * smoothness) ** 0.5 / range_)
    if smoothness == 1:
        scaled = scaled + 1e-12
        return scaled * bessel(scaled)
    if smoothness == 0.5:
        return exp(-scaled)
    return (1 + scaled if smoothness == 1.5 else 1 + scaled + scaled**2 / 3) * exp(-scaled)


def matern_frequencies(
    size: int, range_: float, smoothness: float, rng: np.random.Generator
) -> Floats:
    """Draws from the Matérn spectrum in the plane, which is a bivariate Student-t."""
    spread = np.sqrt(8 * smoothness / rng.chisquare(2 * smoothness, (size, 1))) / range_
    return rng.standard_normal((size, 2)) * spread


@dataclass(frozen=True)
class Curves:
    """A constant and a few cosines over the observed period, level outside it.

    The cosines shrink as 1 / frequency, so their sum is a random walk less its fast part. Their
    mean square over the period is 1.
    """

    first: float
    last: float
    terms: int

    @classmethod
    def over(cls, times: Floats, terms: int) -> Self:
        return cls(times.min() - 0.5, times.max() + 0.5, min(terms, len(times) - 1))

    def __call__(self, times: Floats) -> Floats:
        """(times, 1 + terms)."""
        phase = np.pi * ((times - self.first) / (self.last - self.first)).clip(0, 1)
        order = np.arange(1, self.terms + 1)
        size = np.sqrt(2) / order / np.linalg.norm(1 / order)
        return np.column_stack([np.ones(len(times)), size * np.cos(phase[:, None] * order)])
