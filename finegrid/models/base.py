"""The Model interface."""

from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from finegrid.core.arrays import Bools, Floats, ratio
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.models.scope import guard

if TYPE_CHECKING:
    import xarray as xr

Weighting = Literal["area", "equal"]


@dataclass(frozen=True, eq=False)
class Flag:
    """A caution about some cells. `meaning` completes the words "cells that"."""

    name: str
    meaning: str
    applies: Callable[[Cells], Bools]

    def cells(self, region: Region) -> Bools:
        """Whether it applies, for each cell of a region's grid."""
        flagged = np.zeros(region.grid.size, bool)
        for cell in region.map_blocks(lambda cells: cells.cell[self.applies(cells)]):
            flagged[cell] = True
        return flagged


class Model(BaseEstimator, ABC):
    """Learns a density from counts per unit. A subclass writes `fit` and `predict`.

    Constructors only store their keyword arguments, and what is learned ends in an underscore.
    Allocation, cross-validation and writing happen outside. A fitted model refuses another grid,
    other time steps and missing layers, with no code in the subclass.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        guard(cls)

    @abstractmethod
    def fit(self, region: Region) -> Self:
        """Learn from a region's counts, or raise `NotApplicable`.

        Every unit has a count at some time step. Others may be NaN, even a whole step.
        """

    @abstractmethod
    def predict(self, cells: Cells) -> Floats:
        """A finite, non-negative count per km2 as (cells, time steps), held to no total.

        The cells have the grid, layers and time steps of the fit, but may lie in other units.
        """

    def check_parameters(self) -> None:
        """Raise `InputError` for parameters that contradict each other, whatever the data.

        It is called when a study is read and before every fit, once each parameter has been
        checked against its annotation.
        """

    def for_refits(self) -> Self:
        """An unfitted copy, or a quicker stand-in, whose held-out errors calibrate draws."""
        return clone(self)

    def tables(self) -> dict[str, pd.DataFrame]:
        """What the fit learned or chose. Each is saved as NAME.csv and shown in the report."""
        return {}

    def summary(self) -> str:
        """A sentence or two for the report on what the fit chose, and why."""
        return ""

    def flags(self) -> list[Flag]:
        """Cautions about cells. Each is saved as NAME.tif and mapped in the report."""
        return []

    def datasets(self) -> dict[str, "xr.DataTree"]:
        """Labelled arrays of the fit, each saved as NAME.nc."""
        return {}


class _Offer(ABCMeta):
    """`isinstance` asks the object for the methods, as a wrapper has them only if its model does.

    A `Protocol` would ask its class.
    """

    def __instancecheck__(cls, model: Any) -> bool:
        if methods := cls.__abstractmethods__:
            return all(callable(getattr(model, name, None)) for name in methods)
        return super().__instancecheck__(model)


class Probabilistic(metaclass=_Offer):
    """A model with a posterior."""

    @abstractmethod
    def sample(self, cells: Cells, draws: int, seed: int = 0) -> Floats:
        """Draws of the smooth density as (draws, cells, time steps).

        Draw `k` of one seed is one coherent surface, whichever cells it is asked for.
        """


class Predictive(metaclass=_Offer):
    """A model with a distribution of its own for the count of a whole unit."""

    @abstractmethod
    def count_quantiles(self, region: Region, levels: Floats) -> Floats | None:
        """As (units, time steps, levels), without reading the region's counts, or else None."""


class Counting(metaclass=_Offer):
    """A model that may have a likelihood of counts."""

    @abstractmethod
    def unit_draws(self, region: Region, draws: int, seed: int = 0) -> tuple[Floats, Floats] | None:
        """Draws of expected and of new cases, as (units, time steps, draws), or else None."""


def unit_weights(region: Region, weighting: Weighting) -> Floats:
    """How much each unit's density counts in a least-squares fit.

    A density is a mean over the unit's cells, so its variance falls with their area. With equal
    weights, a small error in the density of a huge empty unit becomes a huge error in its count.
    """
    return region.area if weighting == "area" else np.ones(len(region))


def scale_to_totals(
    weights: Callable[[Cells], Floats], region: Region, extra: Iterable[Layer] = ()
) -> Floats:
    """The factor per time step that makes weights add up to the training units' total."""
    return matching_scale(region.sample(20_000, extra).integrate(weights), region)


def matching_scale(predicted: Floats, region: Region) -> Floats:
    """The factor per time step that makes predicted unit totals add up to the known ones."""
    known = np.isfinite(region.counts)
    factor = ratio(np.nansum(region.counts, axis=0), (predicted * known).sum(axis=0), 1.0)
    return factor[nearest_observed_step(region)]


def mean_counts(region: Region, expected: Floats) -> Floats:
    """Each unit's mean count over time. Where one is missing, it follows `expected` totals."""
    seen = (expected * np.isfinite(region.counts)).sum(axis=1)
    return ratio(np.nansum(region.counts, axis=1), seen) * expected.mean(axis=1)


def nearest_observed_step(region: Region) -> np.ndarray:
    """For each time step, itself if any unit has a count then, or else the nearest such step."""
    observed = np.flatnonzero(np.isfinite(region.counts).any(axis=0))
    positions = region.times.positions
    after = np.searchsorted((positions[observed][1:] + positions[observed][:-1]) / 2, positions)
    return observed[after]
