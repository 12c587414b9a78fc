"""Cells graded by natural breaks: the features that mean the same on units and on cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints, sum_by
from finegrid.core.breaks import natural_breaks
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.models.features import FeatureRows, distinct_rows

# A layer with more distinct values than this is rounded up to 11 binary digits for its breaks.
MOST_DISTINCT = 2**16
ROUNDED_BITS = 2**13 - 1


@dataclass(frozen=True, eq=False)
class Grades:
    """One feature per level of each graded layer, and then the `plain` layers as they are.

    A cell has 1 at its level, and a unit the share of its area at each. `limits` holds the
    largest value of each level, from 0 for the empty cells.
    """

    limits: dict[Layer, Floats]
    plain: tuple[Layer, ...] = ()

    @classmethod
    def learn(
        cls, region: Region, layers: Sequence[Layer], levels: int, plain: Sequence[Layer] = ()
    ) -> Self:
        """Find each layer's breaks over all cells and time steps of a region."""
        tallies = {layer: _Histogram() for layer in layers}
        for parts in region.map_blocks(partial(_tally, layers)):
            for layer, part in parts.items():
                tallies[layer].add(part.values, part.area, part.rounded)
        limits = {
            layer: np.append(0, natural_breaks(tally.values, levels - 1, tally.area))
            for layer, tally in tallies.items()
        }
        return cls({layer: each.astype(np.float32) for layer, each in limits.items()}, tuple(plain))

    @property
    def layers(self) -> tuple[Layer, ...]:
        return *self.limits, *self.plain

    def describe(self) -> pd.DataFrame:
        graded = [
            (layer.name, level, float(limit))
            for layer, limits in self.limits.items()
            for level, limit in enumerate(limits)
        ]
        plain = [(layer.name, None, np.nan) for layer in self.plain]
        table = pd.DataFrame([*graded, *plain], columns=["layer", "level", "up_to_per_km2"])
        return table.astype({"level": "Int64"})

    def level(self, cells: Cells, layer: Layer, step: int = 0) -> Ints:
        values, level = cells.column(layer, step), np.zeros(len(cells), np.uint8)
        limits = self.limits[layer]
        for limit in limits[:-1]:
            level += values > limit
        return level

    def of_units(self, region: Region) -> Floats:
        steps = len(region.times) if any(layer.timed for layer in self.layers) else 1
        panel = np.zeros((len(region), steps, sum(map(len, self.limits.values()))))
        for units, areas in region.map_blocks(partial(self._areas, steps)):
            panel[units] += areas
        panel /= region.area[:, None, None]
        panel = np.dstack([panel, *(region.column(layer)[:, :steps] for layer in self.plain)])
        return np.broadcast_to(panel, (*region.counts.shape, panel.shape[2]))

    def of_cells(self, cells: Cells) -> Iterator[FeatureRows]:
        def column(layer: Layer, step: int) -> np.ndarray:
            read = partial(self.level, cells) if layer in self.limits else cells.column
            return read(layer, step)

        columns = {layer: column(layer, 0) for layer in self.layers}
        timed = [layer for layer in self.layers if layer.timed]
        static = [values for layer, values in columns.items() if not layer.timed]
        if timed and static:
            static = [distinct_rows(static)[1]]
        for step in range(len(cells.times)):
            if step == 0 or timed:
                columns |= {layer: column(layer, step) for layer in timed if step}
                example, row = distinct_rows([*static, *(columns[layer] for layer in timed)])
                indicators = [
                    columns[layer][example] == np.arange(len(limits))[:, None]
                    for layer, limits in self.limits.items()
                ]
                plain = [columns[layer][example] for layer in self.plain]
                X = np.vstack([*indicators, *plain], dtype=np.float32).T
            yield X, row

    def _areas(self, steps: int, cells: Cells) -> tuple[Ints, Floats]:
        """The units of these cells, and their area at each level as (units, steps, features)."""
        unit, units = pd.factorize(cells.unit)
        parts = []
        for layer, limits in self.limits.items():
            first, size = unit * len(limits), len(units) * len(limits)
            areas = [
                sum_by(first + self.level(cells, layer, step), cells.area, size)
                for step in range(steps if layer.timed else 1)
            ]
            parts.append(np.broadcast_to(areas, (steps, size)).reshape(steps, len(units), -1))
        return units, np.dstack(parts).swapaxes(0, 1)


class _Histogram:
    """The area under each distinct positive value of a layer, whatever order they come in."""

    def __init__(self) -> None:
        self.values: Floats = np.empty(0, np.float32)
        self.area: Floats = np.empty(0)
        self.rounded = False

    def add(self, values: Floats, area: Floats, rounded: bool = False) -> None:
        self.rounded |= rounded
        bits, area = np.append(self.values, values).view(np.int32), np.append(self.area, area)
        position, distinct = pd.factorize(
            (bits + ROUNDED_BITS) & ~ROUNDED_BITS if self.rounded else bits
        )
        self.values, self.area = distinct.view(np.float32), sum_by(position, area, len(distinct))
        if len(distinct) > MOST_DISTINCT and not self.rounded:
            self.add(self.values[:0], self.area[:0], rounded=True)


def _tally(layers: Sequence[Layer], cells: Cells) -> dict[Layer, _Histogram]:
    tallies = {layer: _Histogram() for layer in layers}
    habitable = cells.area > 0
    for layer, tally in tallies.items():
        for step in range(len(cells.times) if layer.timed else 1):
            values = cells.column(layer, step)
            held = np.flatnonzero((values > 0) & habitable)
            tally.add(values[held], cells.area[held])
    return tallies
