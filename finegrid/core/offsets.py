"""The log offset: what is added to counts or densities before they are compared in logs.

It admits zeros, and keeps nearly empty units from steering a fit or setting a spread.
"""

import numpy as np

from finegrid.core.arrays import Floats


def log_offset(typical: float, share: float = 0.05) -> float:
    """A share of a typical value, such as the mean count, or 1 where all are zero."""
    return share * typical or 1.0


def log_ratio(top: Floats, bottom: Floats, offset: float) -> Floats:
    """The log of a ratio, with the offset added on both sides.

    >>> log_ratio(np.array([0.0, 3.0]), np.array([0.0, 1.0]), offset=1).round(2)
    array([0.  , 0.69])
    """
    return np.log((top + offset) / (bottom + offset))
