"""The AR(1) process, at times that may be unevenly spaced."""

from typing import Any

import numpy as np

from finegrid.core.arrays import Floats


def autoregressive(first: Floats, second: Floats, rho: Any) -> Any:
    """The correlation between two sets of times."""
    return rho ** np.abs(first[:, None] - second)


def autoregressive_paths(
    times: Floats, rho: float, size: int, rng: np.random.Generator, dtype: Any = np.float64
) -> Floats:
    """Stationary paths of unit variance at sorted times, as (times, size)."""
    paths = rng.standard_normal((len(times), size), dtype)
    for step, kept in enumerate(rho ** np.diff(times), 1):
        paths[step] = kept * paths[step - 1] + np.sqrt(1 - kept**2) * paths[step]
    return paths
