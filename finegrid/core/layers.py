"""Layers: what a covariate means, apart from its values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.runtime.shared import Shared

Nature = Literal["amount", "share", "level"]
Role = Literal[
    "poi", "poi_density", "footprint", "floor_area", "road", "activity", "distance", "mask"
]


@dataclass(frozen=True)
class Layer:
    """One covariate.

    An `amount` adds up over cells (floor area, POIs), a `share` lies from 0 to 1, and a `level`
    is averaged (altitude). `set` names the covariate set that enters an ablation as one. `role`
    lets a model find a particular input; the role `mask` marks the uninhabitable share of each
    cell, and is never a covariate. `statistic` summarises the layer over a unit.

    A layer that is a `detail_of` a role breaks down its set's layers of that role. It is no
    covariate itself, and only models that ask for details see it.
    """

    name: str
    nature: Nature = "level"
    set: str = "covariates"
    role: Role | None = None
    statistic: Literal["mean", "max"] = "mean"
    timed: bool = False
    source: "Layer | None" = None
    radius: float = 0.0
    detail_of: Role | None = None

    def details(self, other: "Layer") -> bool:
        """Whether this layer breaks down the other."""
        return self.detail_of is not None and (self.set, self.detail_of) == (other.set, other.role)

    def averaged(self) -> Self:
        """This layer's mean over the time steps."""
        return replace(self, timed=False, source=self, radius=0.0) if self.timed else self

    def around(self, radius: float) -> Self:
        """This layer averaged over the study area under a Gaussian whose SD is `radius` metres."""
        name = f"{self.name} within {radius:g} m"
        return replace(self, name=name, role=None, statistic="mean", source=self, radius=radius)


# Gives, for any window of the study's grid, the same layers: (rows, columns) arrays, or
# (time steps, rows, columns) for a timed one. Amounts are per cell, and NaN is nodata.
LayerSource = Callable[[Grid], Mapping[Layer, Floats]]


@dataclass(frozen=True, eq=False)
class ArrayLayers(Shared):
    """A layer source for arrays that already lie on the study's grid."""

    grid: Grid
    arrays: Mapping[Layer, Floats]

    def __call__(self, window: Grid) -> dict[Layer, Floats]:
        top, left = self.grid.offset(window)
        rows, columns = slice(top, top + window.shape[0]), slice(left, left + window.shape[1])
        return {layer: np.asarray(all_)[..., rows, columns] for layer, all_ in self.arrays.items()}
