"""What the covariates leave unexplained, as a smooth factor that crosses unit borders."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from finegrid.core.arrays import Floats, Ints, sum_by
from finegrid.core.offsets import log_offset

# The smoothing SD, as a share of the side of a typical unit.
REACH = 0.3
MOST_NODES = 1024
ROUNDS = 3


@dataclass(frozen=True, eq=False)
class ResidualField:
    """A factor on a lattice. Without it, allocation would jump at every border."""

    origin: Floats
    spacing: float
    factor: Floats

    @classmethod
    def fit(
        cls, xy: Floats, expected: Floats, unit: Ints, counts: Floats, unit_area: Floats
    ) -> Self:
        """Smooth the ratio of `counts` per unit to what is `expected` in their cells."""
        reach = REACH * 1000 * np.sqrt(np.median(unit_area))
        spacing = max(reach / 2, np.ptp(xy, axis=0).max() / MOST_NODES)
        origin = xy.min(axis=0) - 4 * reach
        nodes = np.rint((xy - origin) / spacing).astype(int).T
        shape = tuple(nodes.max(axis=1) + int(4 * reach / spacing) + 2)
        node = np.ravel_multi_index(tuple(nodes), shape)

        def blurred(values: Floats) -> Floats:
            lattice = sum_by(node, values, shape[0] * shape[1]).reshape(shape)
            return ndimage.gaussian_filter(lattice, reach / spacing, mode="constant")

        # Far from any count, the factor falls back to one.
        mass = blurred(expected)
        prior = 0.01 * mass[mass > 0].mean() if mass.any() else 1.0
        offset, factor = log_offset(counts.mean()), np.ones(shape)
        for _ in range(ROUNDS):
            fitted = sum_by(unit, expected * factor.ravel()[node], len(counts))
            excess = ((counts + offset) / (fitted + offset))[unit]
            factor *= (blurred(expected * excess) + prior) / (mass + prior)
        return cls(origin, spacing, factor)

    def __call__(self, xy: Floats) -> Floats:
        position = ((xy - self.origin) / self.spacing).T
        return ndimage.map_coordinates(self.factor, position, order=1, mode="nearest")
