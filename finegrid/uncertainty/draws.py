"""Draws of whole maps. They are never stored: any unit's are made again from a seed."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from finegrid.core.arrays import Bools, Floats, Ints, hold_under, ratio
from finegrid.core.gaps import between, common_course
from finegrid.core.maps import CountMap
from finegrid.runtime.errors import InputError
from finegrid.uncertainty import scatter
from finegrid.uncertainty.dispersion import dispersion, unit_facts
from finegrid.uncertainty.residuals import Errors

Kept = Literal["unit", "parent", "none"]
FEWEST_DRAWS, MOST_DRAWS = 2, 100_000
TOTALS, FIELD, PIECES, SPLITS, SHARED = range(5)


@dataclass(frozen=True, eq=False)
class Draws:
    """`size` maps that scatter around `map`, each with the totals that are `kept`.

    `surfaces` holds a few posterior draws as (pieces, surfaces) factors on the map, if the model
    has a posterior. Draw `k` lies on surface `k` modulo their number, in every unit. Where
    the map `interpolates` a unit's missing counts, they vary as units do from step to step.
    `dispersion` has each unit's `Scatter`, which by default follows from the errors alone.
    `levels` has the totals that are not kept, as (units, time steps, draws), if they are given.
    """

    map: CountMap
    errors: Errors
    size: int
    seed: int = 0
    kept: Kept = "unit"
    surfaces: Floats | None = None
    interpolates: bool = True
    dispersion: pd.DataFrame | None = None
    levels: Floats | None = None

    def __post_init__(self) -> None:
        require_draws(self.size)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, draw: int) -> CountMap:
        """One draw as a map. It takes as long to make as all of them."""
        draw, counts = range(self.size)[draw], np.empty(self.map.counts.shape)
        for unit in range(len(self.map.units)):
            for patch in self.patches(unit):
                for step, values in enumerate(patch.steps):
                    counts[patch.pieces, step] = values[:, draw]
            # Draws are float32, and a map's totals are exact.
            own = counts[self._span(unit)]
            own *= ratio(self.totals(unit)[:, draw], own.sum(axis=0))
            if self.map.is_bounded:
                hold_under(own, self.map.overlap.area[self._span(unit), None])
        return CountMap(self.map.units, self.map.overlap, counts, family=self.map.family)

    @cached_property
    def means(self) -> Floats:
        """The map's sum over each unit."""
        return self.map.unit_totals()

    @property
    def fullest_step(self) -> int:
        return int(self.means.sum(axis=0).argmax())

    @cached_property
    def parameters(self) -> Floats:
        """The fields of `Scatter`, a row per unit."""
        if self.dispersion is None:
            return dispersion(unit_facts(self.map, self.errors.spread)).to_numpy(float)
        return self.dispersion.to_numpy(float)

    @cached_property
    def fixed(self) -> Bools:
        """Which units have the same total in every draw."""
        return np.asarray(self._counted.all(axis=1) & (self.kept == "unit"))

    def totals(self, unit: int) -> Floats:
        """A unit's total as (time steps, draws)."""
        mean = np.repeat(self.means[unit, :, None], self.size, axis=1)
        if self.fixed[unit]:
            return mean
        held = self._counted[unit, :, None] & (self.kept != "none")
        loose = self._in_gaps(unit) if held.any() and self.interpolates else self._loose(unit, 1.0)
        if self.kept != "parent":
            return np.where(held, mean, loose)
        family = self._families[self.map.units.parents()[unit]]
        # Shapes in proportion to the means make the shares of a parent unbiased.
        sizes = self.means[family].mean(axis=1)
        sizes = ratio(sizes, sizes.mean(keepdims=True), otherwise=1.0)
        weights = np.array([self._loose(*each) for each in zip(family, sizes, strict=True)])
        own, counted = weights[np.searchsorted(family, unit)], self._counted[family]
        total = (self.means[family] * counted).sum(axis=0)[:, None]
        share = ratio(own, (weights * counted[:, :, None]).sum(axis=0))
        return np.where(held, total * share, loose)

    def patches(self, unit: int) -> Iterator[scatter.Patch]:
        """The draws of a unit's pieces, a few thousand pieces at a time."""
        overlap, span = self.map.overlap, self._span(unit)
        # In cell order, they are the same however the study was cut into blocks.
        pieces = span.start + np.argsort(overlap.cell[span], kind="stable")
        counts, area = self.map.counts[pieces], overlap.area[pieces]
        parameters = scatter.Scatter(*self.parameters[unit].tolist())
        rng, shape = self.stream(unit, FIELD), (2 * scatter.WAVES, self.size)
        amplitudes = self.errors.paths(self.map.times.positions, shape, rng)
        amplitudes += rng.standard_normal(shape, np.float32) * self.errors.persistent**0.5
        land = (
            len(pieces) * np.prod(overlap.grid.cell_size) if self.map.family else 1e6 * area.sum()
        )
        own = scatter.UnitScatter(
            counts,
            area,
            float(np.sqrt(land)),
            overlap.grid.xy(overlap.cell[pieces]),
            None if self.surfaces is None else self.surfaces[pieces],
            parameters,
            amplitudes,
            lambda key: self.stream(unit, PIECES, key),
        )
        # Cases come whole, also where a piece has half a person. Holding each piece would take the
        # chance out of every sum, so their ceiling is put on what is reported.
        is_held = self.map.is_bounded and np.isinf(parameters.people)
        ceiling = area.astype(np.float32) if is_held else None
        return own.patches(pieces, self.totals(unit), ceiling)

    def stream(self, unit: int, *purpose: int) -> np.random.Generator:
        """A generator that depends on the seed, the unit's id and a purpose, and nothing else."""
        name = hashlib.sha256(str(self.map.units.ids[unit]).encode()).digest()
        return np.random.default_rng([self.seed, int.from_bytes(name[:16]), *purpose])

    def _loose(self, unit: int, size: float) -> Floats:
        """A unit's total if nothing holds it: the map's, off by as much as held-out units were."""
        if self.levels is not None:
            return self.levels[unit][:, np.arange(self.size) % self.levels.shape[2]].astype(float)
        errors, rng = self.errors, self.stream(unit, TOTALS)
        # The log of a gamma variate has a variance of about 1 / (shape - 1/2).
        lasting = errors.persistent * errors.spread**2
        shape = size * (1 / max((1 - errors.shared) * lasting, 1e-5) + 0.5) + scatter.SMALLEST_SHAPE
        logs = errors.spread * errors.paths(self.map.times.positions, (self.size,), rng)
        logs += scatter.log_gamma(np.array(shape), self.size, rng) - np.log(shape)
        logs -= (1 - errors.persistent) * errors.spread**2 / 2
        if shared := errors.shared * lasting:
            common = np.random.default_rng([self.seed, SHARED])
            logs += shared**0.5 * errors.field(self.centres[unit], self.size, common) - shared / 2
        return self.means[unit, :, None] * np.exp(logs.clip(-scatter.LOG_LIMIT, scatter.LOG_LIMIT))

    def _in_gaps(self, unit: int) -> Floats:
        """A unit's total between steps at which it is known."""
        errors, positions = self._departures, self.map.times.positions
        logs = errors.spread * errors.paths(positions, (self.size,), self.stream(unit, TOTALS))
        factors = np.exp(logs - between(logs, self._counted[unit], positions))
        return self.means[unit, :, None] * factors / factors.mean(axis=1, keepdims=True)

    def _span(self, unit: int) -> slice:
        return slice(*self.map.overlap.starts[unit : unit + 2])

    @cached_property
    def centres(self) -> Floats:
        overlap = self.map.overlap
        cells = (overlap.cell[self._span(unit)] for unit in range(len(self.map.units)))
        return np.array([overlap.grid.xy(np.sort(each)).mean(axis=0) for each in cells])

    @cached_property
    def _counted(self) -> Bools:
        return np.isfinite(self.map.units.counts)

    @cached_property
    def _departures(self) -> Errors:
        """How units depart from their common course, which is what interpolation can miss."""
        counts = self.map.units.counts
        return Errors.from_held_out(counts, common_course(counts))

    @cached_property
    def _families(self) -> dict[str, Ints]:
        parents = self.map.units.parents()
        return pd.Series(parents).groupby(parents).indices


def require_draws(size: int) -> None:
    if not FEWEST_DRAWS <= size <= MOST_DRAWS:
        raise InputError(
            f"draws must be from {FEWEST_DRAWS} to {MOST_DRAWS:,}, not {size:,}. "
            "200 is enough for 90% intervals, and 0 makes none."
        )
