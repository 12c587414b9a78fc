"""Cells: what a model predicts on. They carry covariates and never counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from finegrid.core.arrays import Bools, Floats, Ints, Labels, sum_by
from finegrid.core.blocks import Block
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.times import Times


@dataclass(frozen=True, eq=False)
class Cells:
    """One row per piece, in unit order: a cell that two units share has two rows.

    `unit` indexes `unit_ids`, the units of the region that the cells came from. `rows` are
    their positions in `block`. Values are float32 and never missing, with amounts per km2.
    """

    block: Block
    rows: Ints
    unit: Ints
    unit_ids: Labels
    layers: tuple[Layer, ...]
    times: Times
    study_ids: Labels

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def grid(self) -> Grid:
        return self.block.grid

    @cached_property
    def cell(self) -> Ints:
        """The number of each row's cell in the grid."""
        return self.block.cell[self.rows]

    @cached_property
    def area(self) -> Floats:
        """Habitable km2: zero under the mask. In a sample, the area that a row stands for."""
        return self.block.area[self.rows]

    @cached_property
    def xy(self) -> Floats:
        """Cell centres in metres."""
        return self.grid.xy(self.cell)

    @property
    def study_unit(self) -> Ints:
        """Each row's position in `study_ids`, however the region was subset or merged."""
        return self.block.unit[self.rows]

    def position_in(self, study_ids: Labels, member: Ints) -> Ints:
        """Each row's unit in the region with these `study_ids` and `member`, or -1."""
        is_same_study = np.array_equal(self.study_ids, study_ids)
        return member[self.study_unit] if is_same_study else np.full(len(self), -1)

    @property
    def is_sample(self) -> bool:
        """Whether the rows stand for more cells than themselves, and so have no neighbours."""
        return self.block.is_sample

    @property
    def raster_slots(self) -> tuple[Ints, tuple[int, int]]:
        """Each row's flat position in a raster that also holds its neighbours, and that shape."""
        slot, shape = self.block.raster_slots
        return slot[self.rows], shape

    def column(self, layer: Layer, step: int = 0) -> Floats:
        return self.block.values(layer)[step if layer.timed else 0].take(self.rows)

    def matrix(self, step: int = 0, layers: Sequence[Layer] | None = None) -> Floats:
        """(rows, layers) at one time step, stored column by column."""
        layers = self.layers if layers is None else layers
        matrix = np.empty((len(layers), len(self)), np.float32)
        for index, layer in enumerate(layers):
            matrix[index] = self.column(layer, step)
        return matrix.T

    def totals(self, density: Floats) -> Floats:
        """Integrate densities, (rows,) or (rows, any), over each of `unit_ids`."""
        return sum_by(self.unit, (density.T * self.area).T, len(self.unit_ids))

    def take(self, index: Ints | Bools | slice) -> Self:
        return replace(self, rows=self.rows[index], unit=self.unit[index])

    def within(self, chosen: Bools) -> Self:
        """The pieces of any unit that lie where a raster of `raster_slots` is true."""
        rows = np.flatnonzero(chosen.ravel()[self.block.raster_slots[0]])
        return replace(self, rows=rows, unit=self.block.unit[rows], unit_ids=self.study_ids)
