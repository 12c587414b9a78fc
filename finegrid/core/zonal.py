"""One pass over a study's blocks, for what all of its folds and selections share."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from finegrid.core.arrays import Floats, Ints, Labels, ratio
from finegrid.core.blocks import Block, BlockPlan
from finegrid.core.layers import Layer
from finegrid.core.parallel import run_tasks
from finegrid.core.sampling import cells_per_unit, join_samples, sample_block
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)
_sampling = threading.Lock()
# A pass over this many pieces is slow, so small samples are drawn from one larger first sample.
MANY_PIECES, FIRST_SAMPLE = 4_000_000, 300_000


@dataclass(frozen=True, eq=False)
class ZonalStatistics:
    """Per unit: pieces, habitable area, centre, and (time steps or 1, units) layer statistics.

    A study of one block keeps it. Larger ones keep plans, and build each block when asked.
    `land` stays in km2 where exposure takes the place of `area`.
    """

    blocks: Sequence[Block | BlockPlan]
    ids: Labels
    pieces: Ints
    area: Floats
    xy: Floats
    statistics: dict[Layer, Floats]
    missing: dict[Layer, float]
    land: Floats
    samples: dict[Any, "ZonalStatistics"] = field(default_factory=dict)

    @classmethod
    def from_plans(cls, plans: Sequence[BlockPlan], ids: Labels) -> Self:
        return cls._tallied(plans, plans[0].build() if len(plans) == 1 else None, ids)

    def exposed(self, exposure: sparse.csr_array) -> Self:
        """With a unit x cell matrix of exposure in place of area."""
        plans = [replace(x, exposure=exposure) for x in self.blocks if isinstance(x, BlockPlan)]
        kept = None if plans else (self.load(0).exposed(exposure), np.empty(0, int))
        return replace(self._tallied(plans, kept, self.ids), missing=self.missing, land=self.land)

    @classmethod
    def _tallied(
        cls, plans: Sequence[BlockPlan], kept: tuple[Block, Ints] | None, ids: Labels
    ) -> Self:
        tallies = run_tasks(_tally, plans, label="Building covariates", portable=True)
        parts = [_Tally.of(*kept)] if kept else list(tallies)
        total = reduce(_Tally.add, parts, parts[0].blank(len(ids)))
        if (empty := total.area <= 0).any():
            raise InputError(
                f"Units {listing(ids[empty])} hold no habitable cell. Check that the grid "
                "covers them, and that the mask does not."
            )
        if len(total.masked):
            log.warning(
                "Units %s lie wholly under the mask. Their counts are kept, unmasked.",
                listing(ids[total.masked]),
            )
        zonal = cls(
            [kept[0]] if kept else plans,
            ids,
            total.pieces,
            total.area,
            total.moment / total.area[:, None],
            {layer: total.statistic(layer) for layer in total.sums},
            {layer: total.missing(layer) for layer in total.sums if not layer.detail_of},
            total.area,
        )
        if kept:
            zonal._fill(kept[0])
        return zonal

    def load(self, index: int) -> Block:
        block = self.blocks[index]
        return block if isinstance(block, Block) else self._fill(block.build()[0])

    def sample(self, max_cells: int, extra: tuple[Layer, ...]) -> "ZonalStatistics":
        """One block of about `max_cells` weighted cells, drawn once for all folds."""
        held = self.blocks[0] if isinstance(self.blocks[0], Block) else None
        if held and self.pieces.sum() <= max_cells:
            return self
        is_sample = held and held.is_sample
        if self.pieces.sum() > MANY_PIECES and max_cells < FIRST_SAMPLE and not is_sample:
            return self.sample(FIRST_SAMPLE, extra).sample(max_cells, extra)
        with _sampling:
            # Which cells are drawn does not depend on `extra`.
            for (size, layers), sample in self.samples.items():
                if size == max_cells and layers.issuperset(extra):
                    return sample
            sample = self.samples[max_cells, frozenset(extra)] = self._draw(max_cells, extra)
            return sample

    def at_unit_means(self) -> "ZonalStatistics":
        cells = self.sample(FIRST_SAMPLE, ()).load(0)
        distance = np.linalg.norm(cells.grid.xy(cells.cell) - self.xy[cells.unit], axis=1)
        order = np.lexsort((distance, cells.unit))
        unit, first = np.unique(cells.unit[order], return_index=True)
        means = {layer: values.astype(np.float32) for layer, values in self.statistics.items()}
        own = np.ones(len(unit), bool)
        block = Block(cells.grid, unit, cells.cell[order[first]], self.area, own, means, True)
        return replace(self, blocks=[block], pieces=own.astype(int), samples={})

    def _draw(self, max_cells: int, extra: tuple[Layer, ...]) -> "ZonalStatistics":
        quota, layers = cells_per_unit(self.pieces, max_cells), (*self.statistics, *extra)

        def draw(index: int) -> Block:
            block = self.load(index)
            return sample_block(block, layers, quota, self.pieces, self.area, self.statistics)

        parts = run_tasks(draw, range(len(self.blocks)), portable=True)
        block = join_samples(list(parts), self.area)
        pieces = np.bincount(block.unit, minlength=len(self.ids))
        return replace(self, blocks=[block], pieces=pieces, samples={})

    def _fill(self, block: Block) -> Block:
        """Give nodata its unit's value, which leaves unit means as they were."""
        for layer, values in block.columns.items():
            if (gaps := ~np.isfinite(values)).any():
                step, piece = np.nonzero(gaps)
                values[gaps] = self.statistics[layer][step, block.unit[piece]]
        return block


@dataclass
class _Tally:
    """Sums over the pieces of some units. `known` is the area where a layer has data."""

    units: Ints
    pieces: Ints
    area: Floats
    moment: Floats
    masked: Ints
    sums: dict[Layer, Floats]
    known: dict[Layer, Floats]

    @classmethod
    def of(cls, block: Block, masked: Ints) -> Self:
        own = slice(None) if block.own.all() else block.own
        unit, area = block.unit[own], block.area[own]
        starts = np.flatnonzero(np.diff(unit, prepend=-1))

        def total(values: Floats) -> Floats:
            return np.add.reduceat(values * area, starts, axis=-1)

        unit_area = total(np.ones(1))
        sums, known = {}, {}
        for layer, all_values in block.columns.items():
            steps = []
            for values in all_values[:, own]:
                valid = np.isfinite(values)
                if layer.statistic == "max":
                    summary = np.maximum.reduceat(np.where(valid, values, -np.inf), starts)
                else:
                    summary = total(values if valid.all() else np.where(valid, values, 0))
                steps.append((summary, unit_area if valid.all() else total(valid)))
            sums[layer], known[layer] = np.swapaxes(steps, 0, 1)
        pieces = np.diff(starts, append=len(unit))
        moment = total(block.grid.xy(block.cell[own]).T).T
        return cls(unit[starts], pieces, unit_area, moment, masked, sums, known)

    def blank(self, units: int) -> "_Tally":
        def filled(layer: Layer, value: float) -> Floats:
            return np.full((len(self.sums[layer]), units), value)

        return _Tally(
            np.arange(units),
            np.zeros(units, int),
            np.zeros(units),
            np.zeros((units, 2)),
            np.empty(0, int),
            {each: filled(each, -np.inf if each.statistic == "max" else 0.0) for each in self.sums},
            {each: filled(each, 0.0) for each in self.sums},
        )

    def add(self, part: "_Tally") -> Self:
        at = part.units
        self.pieces[at] += part.pieces
        self.area[at] += part.area
        self.moment[at] += part.moment
        self.masked = np.append(self.masked, part.masked)
        for layer, sums in self.sums.items():
            combine = np.maximum if layer.statistic == "max" else np.add
            sums[:, at] = combine(sums[:, at], part.sums[layer])
            self.known[layer][:, at] += part.known[layer]
        return self

    def statistic(self, layer: Layer) -> Floats:
        """A unit with no data at all takes the mean of the others."""
        known = self.known[layer]
        if not known.any(axis=1).all():
            raise InputError(
                f"Layer {layer.name!r} has no data inside the units"
                f"{' at some time steps' if known.any() else ''}. Check its CRS and extent."
            )
        values = self.sums[layer] if layer.statistic == "max" else ratio(self.sums[layer], known)
        values = np.where(known > 0, values, 0)
        typical = (values * known).sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True)
        return np.where(known > 0, values, typical)

    def missing(self, layer: Layer) -> float:
        return max(0.0, float(1 - self.known[layer].sum(axis=1).mean() / self.area.sum()))


def _tally(plan: BlockPlan) -> _Tally:
    return _Tally.of(*plan.build())
