"""The region: units, their cells and the layers on them. It is all that a model sees."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np

from finegrid.core.arrays import Bools, Floats, Ints, Labels, sum_by
from finegrid.core.blocks import Attributes, Block, plan_blocks
from finegrid.core.cells import Cells
from finegrid.core.families import FamilyName
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer, LayerSource
from finegrid.core.overlap import Overlap
from finegrid.core.parallel import run_tasks
from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.core.zonal import ZonalStatistics

T = TypeVar("T")
# A study with more values than this, at a guess of 32 layers and two timed ones, is not held whole.
RESIDENT_VALUES = 2**28
# Models predict on about this many cells at a time.
CHUNK = 2**17
TRACE = 1e-12


@dataclass(frozen=True, eq=False)
class Region:
    """A view on a study. Subsets, merges and selections are cheap, and share its cells.

    `member` gives, for each unit of the whole study, its position in `units`, or -1. A region
    with a `family` is of cases: its areas are exposures, and its densities rates.
    """

    units: Units
    grid: Grid
    layers: tuple[Layer, ...]
    zonal: ZonalStatistics
    member: Ints
    family: FamilyName | None = None

    @classmethod
    def build(
        cls,
        units: Units,
        grid: Grid,
        sources: Sequence[LayerSource] = (),
        *,
        attributes: Attributes | None = None,
        block_cells: int | None = None,
    ) -> Self:
        """Intersect units with a grid and lay the sources' layers on it, block by block."""
        units = replace(units, geometry=units.geometry.to_crs(grid.crs).make_valid())
        if block_cells is None:
            resident = RESIDENT_VALUES // (32 + 2 * len(units.times))
            block_cells = resident if grid.size <= resident else resident // 6
        plans = plan_blocks(
            units.geometry.to_numpy(), grid, tuple(sources), block_cells, attributes or {}
        )
        zonal = ZonalStatistics.from_plans(plans, units.ids)
        layers = tuple(layer for layer in zonal.statistics if not layer.detail_of)
        return cls(units, grid, layers, zonal, np.arange(len(units)))

    def __len__(self) -> int:
        return len(self.units)

    @property
    def times(self) -> Times:
        return self.units.times

    @property
    def study_ids(self) -> Labels:
        """The units of the whole study, however this region was subset or merged."""
        return self.zonal.ids

    @property
    def counts(self) -> Floats:
        """(units, time steps), NaN where unknown."""
        return self.units.counts

    @cached_property
    def area(self) -> Floats:
        """Habitable km2 per unit, or the exposure."""
        return self._sum(self.zonal.area)

    @property
    def land(self) -> Floats:
        """Habitable km2 per unit, with or without an exposure."""
        return self._sum(self.zonal.land)

    @property
    def density(self) -> Floats:
        """Counts per km2."""
        return self.counts / self.area[:, None]

    @cached_property
    def pieces(self) -> Ints:
        """The number of cells that each unit touches."""
        return self._sum(self.zonal.pieces.astype(float)).astype(int)

    @cached_property
    def xy(self) -> Floats:
        """Unit centres in metres, in the CRS of `Cells.xy`."""
        return self._mean(self.zonal.xy)

    @property
    def sets(self) -> list[str]:
        """The covariate sets, in the order written."""
        return list(dict.fromkeys(layer.set for layer in self.layers))

    @property
    def details(self) -> list[Layer]:
        """The finer layers, such as floor area by size of building, that come with these."""
        return [
            detail
            for detail in self.zonal.statistics
            if detail.detail_of
            and set(filter(detail.details, self.zonal.statistics)) <= set(self.layers)
        ]

    def column(self, layer: Layer) -> Floats:
        """A layer's mean (or other statistic) as (units, time steps), amounts per km2."""
        values = self.zonal.statistics[layer].T
        if layer.statistic == "max":
            merged = np.full((len(self), values.shape[1]), -np.inf)
            np.maximum.at(merged, self.member[self.member >= 0], values[self.member >= 0])
        else:
            merged = self._mean(values)
        return np.broadcast_to(merged, self.counts.shape)

    @cached_property
    def panel(self) -> Floats:
        """All layers as (units, time steps, layers)."""
        steps = len(self.times) if any(layer.timed for layer in self.layers) else 1
        panel = np.empty((len(self), steps, len(self.layers)))
        for index, layer in enumerate(self.layers):
            panel[:, :, index] = self.column(layer)[:, :steps]
        return np.broadcast_to(panel, (*self.counts.shape, len(self.layers)))

    def subset(self, units: Ints | Bools) -> Self:
        """Some of the units, still in the order of their ids."""
        keep = np.unique(np.arange(len(self))[units])
        position = np.full(len(self), -1)
        position[keep] = np.arange(len(keep))
        return self._regroup(self.units.take(keep), position)

    def observed(self) -> Self:
        """The units that have a count at some time step."""
        return self if self.units.observed.all() else self.subset(self.units.observed)

    def merge(self, labels: Labels) -> Self:
        """One unit per distinct label, such as `units.parent`."""
        return self._regroup(*self.units.merge(labels))

    def select(self, layers: Iterable[Layer]) -> Self:
        return replace(self, layers=tuple(layers))

    def with_counts(self, counts: Floats) -> Self:
        return replace(self, units=self.units.with_counts(counts))

    def exposed(self, overlap: Overlap, exposure: Floats, family: FamilyName) -> Self:
        """The whole study's region, with an exposure for each of its pieces in place of area."""
        totals = overlap.totals(exposure)
        # A unit with nobody at risk still has a rate, and so needs some weight.
        trace = (totals <= 0) * TRACE * (totals.mean() or 1) / self.pieces
        matrix = overlap.matrix(exposure + np.repeat(trace, self.pieces))
        return replace(self, zonal=self.zonal.exposed(matrix), family=family)

    def sample(self, max_cells: int = 100_000, extra: Iterable[Layer] = ()) -> Self:
        """This region on a weighted sample of its cells, or on all of them if they are few.

        Name in `extra` the neighbourhood averages (`Layer.around`) that will be asked for.
        """
        return replace(self, zonal=self.zonal.sample(max_cells, tuple(extra)))

    def at_unit_means(self) -> Self:
        """This region with one cell per unit: at its centre, with its area and layers' means."""
        return replace(self, zonal=self.zonal.at_unit_means())

    def cells(self) -> Cells:
        """All cells at once. This is for samples; otherwise go by `blocks`."""
        if len(self.zonal.blocks) > 1:
            raise ValueError("This region has several blocks. Use blocks(), or sample() first.")
        return self._cells(self.zonal.load(0))

    def blocks(self) -> Iterator[Cells]:
        """The cells in batches. Only an oversized or merged unit spans several."""
        for index in self._block_numbers():
            yield from self._chunks(index)

    def map_blocks(self, function: Callable[[Cells], T], label: str | None = None) -> Iterator[T]:
        """Apply a function to each of `blocks`, in parallel, and yield the results in order.

        The function may run on a cluster, so it returns what it finds and changes nothing.
        """
        if isinstance(self.zonal.blocks[0], Block):
            yield from run_tasks(function, self.blocks(), label=label, portable=True)
            return
        apply = partial(self._apply, function)
        for results in run_tasks(apply, self._block_numbers(), label=label, portable=True):
            yield from results

    def integrate(self, density: Callable[[Cells], Floats]) -> Floats:
        """Sum a density, such as a model's `predict`, cell by cell over each unit."""
        totals = self.map_blocks(lambda cells: cells.totals(density(cells)))
        return sum(totals, np.zeros(self.counts.shape))

    def _apply(self, function: Callable[[Cells], T], index: int) -> list[T]:
        return [function(cells) for cells in self._chunks(index)]

    def _block_numbers(self) -> list[int]:
        return [
            index
            for index, block in enumerate(self.zonal.blocks)
            if isinstance(block, Block) or (self.member[block.members] >= 0).any()
        ]

    def _chunks(self, index: int) -> Iterator[Cells]:
        cells = self._cells(self.zonal.load(index))
        size = max(CHUNK * 16 // max(len(self.times), 16), 1024)
        start = 0
        while start < len(cells):
            last = cells.unit[min(start + size, len(cells)) - 1]
            stop = int(np.searchsorted(cells.unit, last, side="right"))
            yield cells.take(slice(start, stop))
            start = stop

    def _cells(self, block: Block) -> Cells:
        member = self.member.astype(np.int32)[block.unit]
        rows = np.flatnonzero(block.own & (member >= 0))
        rows = rows[np.argsort(member[rows], kind="stable")]
        return Cells(
            block, rows, member[rows], self.units.ids, self.layers, self.times, self.study_ids
        )

    def _regroup(self, units: Units, position: Ints) -> Self:
        member = np.where(self.member >= 0, position[self.member], -1)
        return replace(self, units=units, member=member)

    def _sum(self, values: Floats) -> Floats:
        inside = self.member >= 0
        return sum_by(self.member[inside], values[inside], len(self))

    def _mean(self, values: Floats) -> Floats:
        return self._sum(values * self.zonal.area[:, None]) / self.area[:, None]
