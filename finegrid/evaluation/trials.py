"""Trials: what a model is trained on, and which units it then predicts."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from finegrid.core.arrays import Floats, Ints, ratio, sum_by
from finegrid.core.folds import Fold
from finegrid.core.region import Region
from finegrid.models.base import Model


class Trial(Protocol):
    def training(self, region: Region) -> Region:
        """All that the model may learn from."""
        ...

    def predict(self, model: Model, region: Region) -> tuple[Ints, Floats]:
        """The positions of the units to score, and their predicted counts."""
        ...


@dataclass(frozen=True)
class HeldOut:
    """Held-out units are predicted cell by cell and summed, and never rescaled."""

    fold: Fold

    def training(self, region: Region) -> Region:
        return region.subset(self.fold.train)

    def predict(self, model: Model, region: Region) -> tuple[Ints, Floats]:
        return self.fold.test, region.subset(self.fold.test).integrate(model.predict)


@dataclass(frozen=True)
class FromParents:
    """Parents' totals are allocated, and the result is scored on their children.

    With `train_on_children` the model has seen the counts that score it, as in the CSFC paper.
    That is not a held-out error.
    """

    train_on_children: bool = False

    def training(self, region: Region) -> Region:
        return region if self.train_on_children else region.merge(region.units.parents()).observed()

    def predict(self, model: Model, region: Region) -> tuple[Ints, Floats]:
        ids, parent = np.unique(region.units.parents(), return_inverse=True)
        known = np.isfinite(region.counts)

        def pooled(values: Floats) -> Floats:
            return sum_by(parent, np.where(known, values, 0), len(ids))[parent]

        weights = region.integrate(model.predict)
        weights = np.where(pooled(weights) > 0, weights, region.area[:, None])
        return np.arange(len(region)), pooled(region.counts) * ratio(weights, pooled(weights))
