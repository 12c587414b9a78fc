"""Which units lie nearest to each other."""

import numpy as np
from scipy.spatial import KDTree

from finegrid.core.arrays import Floats, Ints

NEIGHBOURS = 12


def nearest_others(xy: Floats, neighbours: int = NEIGHBOURS) -> tuple[Floats, Ints]:
    """Each unit's distances to its neighbours, and their positions."""
    size = min(neighbours + 1, len(xy))
    distance, nearest = KDTree(xy).query(xy, range(1, size + 1))
    # Among units with one centre, a unit need not come first.
    itself = nearest == np.arange(len(xy))[:, None]
    others = np.argsort(itself, axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(distance, others, 1), np.take_along_axis(nearest, others, 1)
