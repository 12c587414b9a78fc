"""Numbers that stand for "no data" by custom, and that no measurement or count would be."""

import numpy as np
from numpy.typing import NDArray

HUGE = 9e18  # The ends of 64 bits, 1e20, 9.97e36 and -3.4e38 are spelled in many ways.
NINES = [10**digits - 1 for digits in range(4, 16)]
# Runs of one digit are the codes of statistical offices, such as -666666666.
RUNS = [digit * nines // 9 for digit in range(1, 9) for nines in NINES[3:]]
LOW_CODES = -np.array(
    [999, 999.3, 999.9, 999.99, 9999.9, 9999.99, 2**15 - 1, 2**15, 2**31, *NINES, *RUNS]
)
# A price or a count may be one of these, so they are codes only far above all other values.
HIGH_CODES = np.array([2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1, 9999.9, *NINES])
FAR = 1000
SINGLE_PRECISION = 1e-7


def find_sentinel(values: NDArray[np.floating], top: int | None = None) -> np.floating | None:
    """The lowest or highest of some values, if it is a mark for missing data. NaN is ignored.

    `top` is the largest value that the values' integer type can store, if they had one.

    >>> [find_sentinel(np.array([80.0, last])) for last in (-999.9, 99_999, 9999)]
    [np.float64(-999.9), np.float64(99999.0), None]
    """
    if not values.size:
        return None
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if low < -HUGE or (np.abs(float(low) / LOW_CODES - 1) < SINGLE_PRECISION).any():
        return low
    if high > HUGE:
        return high
    if high not in HIGH_CODES and high not in HIGH_CODES.astype(np.float32):
        return None
    rest = float(np.abs(values[values < high]).max(initial=0))
    # Saturated pixels have bright company, and a fill value stands alone.
    alone = 2 * rest <= high if high == top else 0 < FAR * rest < high
    return high if alone else None


def impossible_counts(counts: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Which counts are negative, infinite or a mark for missing data."""
    return (counts < 0) | np.isinf(counts) | (counts == find_sentinel(counts))


def spelled(value: float | np.floating) -> str:
    """A number as a key or an option must spell it to match it exactly.

    >>> [spelled(value) for value in (-666666666.0, np.float32(-999.9), -3.4e38)]
    ['-666666666', '-999.9', '-3.4e+38']
    """
    if abs(float(value)) > HUGE:
        return np.format_float_scientific(value, trim="-")
    return np.format_float_positional(value, trim="-")
