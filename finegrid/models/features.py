"""How a regression sees units and cells: as the same columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.region import Region

# Rows of features, and the row of each cell.
FeatureRows = tuple[Floats, Ints | slice]
# From this many time steps on, finding the cells that are alike costs less than it saves.
MANY_STEPS = 6


class FeatureMap(Protocol):
    @property
    def layers(self) -> tuple[Layer, ...]: ...

    def describe(self) -> pd.DataFrame:
        """One row per feature."""

    def of_units(self, region: Region) -> Floats:
        """(units, time steps, features)."""

    def of_cells(self, cells: Cells) -> Iterator[FeatureRows]:
        """The rows of each time step in turn, valid until the next are asked for."""


@dataclass(frozen=True)
class LayerValues:
    """Layers as they are: a unit has their means."""

    layers: tuple[Layer, ...]

    def describe(self) -> pd.DataFrame:
        return pd.DataFrame({"layer": [layer.name for layer in self.layers]})

    def of_units(self, region: Region) -> Floats:
        return region.select(self.layers).panel

    def of_cells(self, cells: Cells) -> Iterator[FeatureRows]:
        X, steps = cells.matrix(0, self.layers), len(cells.times)
        timed = [index for index, layer in enumerate(self.layers) if layer.timed]
        row: Ints | slice = slice(None)
        if not timed and steps >= MANY_STEPS:
            example, row = distinct_rows(X.T)
            X = X.T.take(example, axis=1).T
        yield X, row
        for step in range(1, steps):
            for index in timed:
                X[:, index] = cells.column(self.layers[index], step)
            yield X, row


def distinct_rows(columns: Iterable[np.ndarray]) -> tuple[Ints, Ints]:
    """One example of each distinct row of some columns, and each row's number among those.

    >>> distinct_rows([np.array([5, 5, 7, 5]), np.array([1, 2, 1, 1])])
    (array([3, 1, 2]), array([0, 1, 2, 0]))
    """
    key, kinds = np.zeros(1, np.int64), 1
    for column in columns:
        if column.dtype.kind == "f":
            column = pd.factorize(column)[0]
        if kinds > 2**30:
            key, seen = pd.factorize(key)
            kinds = len(seen)
        radix = int(column.max(initial=0)) + 1
        key, kinds = key * radix + column, kinds * radix
    row, seen = pd.factorize(key)
    example = np.empty(len(seen), np.int64)
    example[row] = np.arange(len(row))
    return example, row
