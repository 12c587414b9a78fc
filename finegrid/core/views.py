"""Cells and regions seen otherwise: with altered values, or at some of their time steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from finegrid.core.arrays import Floats
from finegrid.core.blocks import Block
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer, LayerSource
from finegrid.core.region import Region


@dataclass(eq=False)
class BlockView(Block):
    """A block that fetches each layer when a model first asks for it."""

    fetch: Callable[[Layer], Floats] = field(kw_only=True)

    def values(self, layer: Layer) -> Floats:
        if layer not in self.columns:
            self.columns[layer] = self.fetch(layer)
        return self.columns[layer]


def cells_during(cells: Cells, steps: slice) -> Cells:
    times = cells.times.during(steps)
    return replace(cells, block=_block_during(cells.block, steps), times=times)


def region_during(region: Region, steps: slice) -> Region:
    """The region at some consecutive time steps. It shares the values of its cells."""

    def source_during(source: LayerSource) -> LayerSource:
        return lambda window: _during(source(window), steps)

    blocks = [
        _block_during(each, steps)
        if isinstance(each, Block)
        else replace(each, sources=[source_during(source) for source in each.sources])
        for each in region.zonal.blocks
    ]
    statistics = _during(region.zonal.statistics, steps)
    zonal = replace(region.zonal, blocks=blocks, statistics=statistics, samples={})
    units = region.units.with_counts(region.counts[:, steps], region.times.during(steps))
    return replace(region, units=units, zonal=zonal)


def _during(layers: Mapping[Layer, Floats], steps: slice) -> dict[Layer, Floats]:
    return {layer: all_[steps] if layer.timed else all_ for layer, all_ in layers.items()}


def _block_during(block: Block, steps: slice) -> Block:
    def fetch(layer: Layer) -> Floats:
        return block.values(layer)[steps if layer.timed else np.s_[:]]

    pieces = block.grid, block.unit, block.cell, block.area, block.own
    return BlockView(*pieces, _during(dict(block.columns), steps), block.is_sample, fetch=fetch)
