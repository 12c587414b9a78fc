"""Blocks: the pieces and layer values of some whole units, small enough to hold in memory."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import shapely
from scipy import ndimage, sparse

from finegrid.core.arrays import Bools, Floats, Ints, ratio, sum_by
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer, LayerSource
from finegrid.core.overlap import cell_shares
from finegrid.runtime.errors import InputError, NotApplicable, listing
from finegrid.runtime.shared import Shared

# A block sees this many cells beyond its own units, and no filter reaches further. Results
# are therefore the same however a study is cut into blocks.
HALO = 64
Box = tuple[int, int, int, int]
# Layers that are the same all over a unit, with a value for each.
Attributes = Mapping[Layer, Floats]


@dataclass(eq=False)
class Block(Shared):
    """Pieces in unit order, with (time steps or 1, pieces) values per layer, amounts per km2.

    Pieces that are not `own` belong to other blocks, and are here as neighbours.
    """

    grid: Grid
    unit: Ints
    cell: Ints
    area: Floats
    own: Bools
    columns: dict[Layer, Floats]
    is_sample: bool = False
    kernel_areas: dict[tuple[float, float | None], Floats] = field(default_factory=dict)

    def values(self, layer: Layer) -> Floats:
        if layer not in self.columns:
            if layer.source is None:
                raise InputError(f"There is no layer {layer.name!r}. Add it to the covariates.")
            steps = list(self.values(layer.source))
            if layer.source.timed and not layer.timed:
                steps = [self.values(layer.source).mean(axis=0)]
            if layer.radius:
                steps = [self.smooth(step, layer.radius) for step in steps]
            self.columns[layer] = np.array(steps, np.float32)
        return self.columns[layer]

    def exposed(self, exposure: sparse.csr_array) -> Self:
        """This block with a unit x cell matrix of exposure in place of its areas."""
        columns = {layer: values for layer, values in self.columns.items() if not layer.source}
        return replace(self, area=exposure[self.unit, self.cell], columns=columns, kernel_areas={})

    def smooth(self, values: Floats, sigma: float, reach: float | None = None) -> Floats:
        """Average one value per piece under a Gaussian, weighting by habitable area.

        The kernel has an SD of `sigma` metres, and is cut `reach` metres (three SDs by default)
        from its centre along each axis.
        """
        if self.is_sample:
            raise NotApplicable("A sample of cells has no neighbours to average over.")
        slot, shape = self.raster_slots
        sides = self.grid.cell_size
        radius = [min(math.floor((reach or 3 * sigma) / side + 1e-6), HALO) for side in sides]

        def spread(amounts: Floats) -> Floats:
            raster = sum_by(slot, amounts, shape[0] * shape[1]).reshape(shape)
            sigmas = [sigma / side for side in sides]
            blurred = ndimage.gaussian_filter(raster, sigmas, mode="constant", radius=radius)
            return blurred.ravel()[slot]

        if (sigma, reach) not in self.kernel_areas:
            self.kernel_areas[sigma, reach] = spread(self.area)
        return ratio(spread(self.area * values), self.kernel_areas[sigma, reach])

    @cached_property
    def raster_slots(self) -> tuple[Ints, tuple[int, int]]:
        """Each piece's flat position in the smallest raster that holds them all, and its shape."""
        row, column = np.divmod(self.cell, self.grid.shape[1])
        row, column = row - row.min(), column - column.min()
        shape = int(row.max()) + 1, int(column.max()) + 1
        return row.astype(np.intp) * shape[1] + column, shape


@dataclass(frozen=True, eq=False)
class BlockPlan:
    """The recipe of a block. It owns the pieces of the units `members` that lie in `box`."""

    grid: Grid
    sources: Sequence[LayerSource]
    members: Ints
    box: Box
    window: Box
    nearby: Ints
    polygons: Any
    is_split: bool
    attributes: Attributes
    exposure: sparse.csr_array | None = None

    def build(self) -> tuple[Block, Ints]:
        """The block, and those of its units that lie wholly under the mask."""
        window = self.grid.window(*self.window)
        shares = cell_shares(self.polygons, window)
        slot = shares.indices.astype(np.intp)
        unit = np.repeat(self.nearby.astype(np.int32), np.diff(shares.indptr))
        row, column = np.divmod(shares.indices, window.shape[1])
        row, column = row + self.window[0], column + self.window[1]
        cell_area = self.grid.cell_areas()[row, 0]
        area = shares.data * cell_area
        top, left, bottom, right = self.box
        own = np.isin(unit, self.members)
        own &= (row >= top) & (row < bottom) & (column >= left) & (column < right)

        columns = {each: x[None, unit].astype(np.float32) for each, x in self.attributes.items()}
        layers, habitable = [each.name for each in columns], area
        for source in self.sources:
            for layer, raster in source(window).items():
                layers.append(layer.name)
                values = raster.reshape(-1, window.size).take(slot, axis=1)
                values = values.astype(np.float32, copy=False)
                if layer.role == "mask":
                    habitable = habitable * (1 - np.nan_to_num(values[0]).clip(0, 1))
                    continue
                if layer.nature == "amount":
                    values /= cell_area.astype(np.float32)
                columns[layer] = values
        if repeated := [name for name, times in Counter(layers).items() if times > 1]:
            raise InputError(f"Two layers are named {listing(repeated)}. Rename a covariate.")

        # A count must go somewhere, so the mask yields in a unit that it covers entirely.
        masked = np.empty(0, int)
        if habitable is not area and not self.is_split:
            units = self.nearby[-1] + 1
            covered = sum_by(unit, habitable, units) <= 1e-6 * sum_by(unit, area, units)
            masked = self.members[covered[self.members]]
            habitable = np.where(np.isin(unit, masked), area, habitable)
        cell = (row * self.grid.shape[1] + column).astype(np.int32)
        block = Block(self.grid, unit, cell, habitable, own, columns)
        return (
            (block, masked) if self.exposure is None else (block.exposed(self.exposure), masked[:0])
        )


def plan_blocks(
    polygons: Any,
    grid: Grid,
    sources: Sequence[LayerSource],
    max_cells: int,
    attributes: Attributes,
) -> list[BlockPlan]:
    """Cut units into neighbourly groups whose bounding boxes hold at most `max_cells` cells."""
    height, width = grid.shape
    spans = np.array([grid.span(tuple(bounds)) for bounds in shapely.bounds(polygons)])
    spans = np.clip(spans + np.array([-1, -1, 1, 1]), 0, grid.shape * 2)
    plans = []
    for members, box, is_split in _bisect(np.arange(len(polygons)), spans, max_cells):
        top, left = max(box[0] - HALO, 0), max(box[1] - HALO, 0)
        bottom, right = min(box[2] + HALO, height), min(box[3] + HALO, width)
        touches = (spans[:, :2] < (bottom, right)) & (spans[:, 2:] > (top, left))
        nearby = np.union1d(np.flatnonzero(touches.all(axis=1)), members)
        window = top, left, bottom, right
        plans.append(
            BlockPlan(
                grid, sources, members, box, window, nearby, polygons[nearby], is_split, attributes
            )
        )
    return plans


def _bisect(members: Ints, spans: Ints, max_cells: int) -> Iterator[tuple[Ints, Box, bool]]:
    top, left = spans[members, :2].min(axis=0).tolist()
    bottom, right = spans[members, 2:].max(axis=0).tolist()
    if (bottom - top) * (right - left) <= max_cells:
        yield members, (top, left, bottom, right), False
    elif len(members) == 1:
        side = math.isqrt(max_cells)
        for row, column in product(range(top, bottom, side), range(left, right, side)):
            yield members, (row, column, min(row + side, bottom), min(column + side, right)), True
    else:
        axis = int(right - left > bottom - top)
        order = np.argsort(spans[members, axis] + spans[members, axis + 2], kind="stable")
        for half in np.array_split(members[order], 2):
            yield from _bisect(np.sort(half), spans, max_cells)
