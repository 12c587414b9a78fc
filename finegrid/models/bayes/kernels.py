"""The Matérn correlation, and its spectrum."""

from collections.abc import Callable
from typing import Any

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
