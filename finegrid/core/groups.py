"""Maps of groups, such as ages, that keep their own totals and add up to the map of everyone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Labels, ratio
from finegrid.core.maps import CountMap

# A group is at most this many times more, or less, common in a cell than in its unit. Without a
# bound, the two sets of totals could contradict each other.
CONTRAST = 20
TOLERANCE = 1e-12


def reconcile(total: CountMap, zones: Labels) -> CountMap:
    """Adjust, in place, groups that were mapped one by one, so that they add up to the total.

    Each group keeps its total over the units of each of `zones`. Where a group has no count,
    neither has the total, and there the total map becomes the sum of the groups' own.
    """
    units, starts = total.units, total.overlap.starts
    for members in pd.DataFrame({"zone": zones}).groupby("zone").indices.values():
        for step in range(len(units.times)):
            known = members[np.isfinite(units.counts[members, step])]
            if len(known):
                rows = np.concatenate([np.arange(starts[u], starts[u + 1]) for u in known])
                alone = np.array([each[rows, step] for each in total.groups.values()])
                shared = _fit_margins(alone, total.counts[rows, step])
                for each, counts in zip(total.groups.values(), shared, strict=True):
                    each[rows, step] = counts
    return replace(total, counts=sum(total.groups.values(), np.zeros(total.counts.shape)))


def _fit_margins(alone: Floats, total: Floats) -> Floats:
    """Iterative proportional fitting of (groups, pieces) to its row sums and to a total map."""
    groups = alone.sum(axis=1)
    cells = total * ratio(groups.sum(), total.sum()) if total.any() else alone.sum(axis=0)
    expected = np.outer(ratio(groups, groups.sum()), cells)
    shared = expected * ratio(alone, expected, 1.0).clip(1 / CONTRAST, CONTRAST)
    for _ in range(10_000):
        shared *= ratio(cells, shared.sum(axis=0))
        factors = ratio(groups, shared.sum(axis=1), 1.0)
        shared *= factors[:, None]
        if np.abs(factors - 1).max() < TOLERANCE:
            break
    return shared
