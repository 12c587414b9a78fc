"""The range of each layer that the training units can vouch for."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from finegrid.core.arrays import Bools, Floats, cumsum_by, ratio, sum_by
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer

WITNESSES, SHARE = 3, 0.05


@dataclass(frozen=True, eq=False)
class Envelope:
    """A value is vouched for if, in three units, cells at least as extreme make up a twentieth
    of the area or of the fitted count. Rarer cells hardly move any total, so no total tests them.
    """

    bounds: dict[Layer, tuple[float, float]]

    @classmethod
    def fit(cls, cells: Cells, density: Floats, layers: list[Layer]) -> Self:
        units = len(cells.unit_ids)
        shares = [
            ratio(weight, sum_by(cells.unit, weight, units)[cells.unit])
            for weight in (cells.area, cells.area * density)
        ]
        starts = np.flatnonzero(np.diff(cells.unit, prepend=-1))

        def highest(values: Floats) -> float:
            order = np.lexsort((-values, cells.unit))
            reached = np.full(len(starts), -np.inf)
            for share in shares:
                running = cumsum_by(cells.unit, share[order])
                common = np.where(running >= SHARE, values[order], -np.inf)
                reached = np.maximum(reached, np.maximum.reduceat(common, starts))
            return float(np.sort(reached)[-min(WITNESSES, len(reached))])

        columns = {layer: cells.column(layer) for layer in layers}
        return cls({layer: (-highest(-x), highest(x)) for layer, x in columns.items()})

    def __call__(self, cells: Cells) -> Bools:
        """Whether some layer lies outside its range."""
        outside = np.zeros(len(cells), bool)
        for layer, (low, high) in self.bounds.items():
            values = cells.column(layer)
            outside |= (values < low) | (values > high)
        return outside
