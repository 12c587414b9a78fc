"""Holdouts: what a model is trained on, and which units it then predicts."""

from dataclasses import dataclass
from typing import Literal, Protocol, get_args

import numpy as np

from finegrid.core.arrays import Floats, Ints, ratio, sum_by
from finegrid.core.folds import (
    Fold,
    buffered,
    forward_folds,
    group_folds,
    random_folds,
    spatial_folds,
)
from finegrid.core.region import Region
from finegrid.models.base import Model
from finegrid.runtime.errors import require_choice

Split = Literal["random", "spatial", "parent", "buffered", "forward"]


class Holdout(Protocol):
    def training(self, region: Region) -> Region:
        """All that the model may learn from."""
        ...

    def predict(self, model: Model, region: Region) -> tuple[Ints, Floats]:
        """The positions of the units to score, and their predicted counts, NaN if not scored."""
        ...


@dataclass(frozen=True)
class HeldOutUnits:
    """Held-out units are predicted cell by cell and summed, and never rescaled."""

    fold: Fold

    def training(self, region: Region) -> Region:
        return region.subset(self.fold.train)

    def predict(self, model: Model, region: Region) -> tuple[Ints, Floats]:
        return self.fold.test, _summed(model, region.subset(self.fold.test))


@dataclass(frozen=True)
class Forward:
    """Later counts are hidden, and the next time steps are predicted for every unit."""

    steps: Fold

    def training(self, region: Region) -> Region:
        return region.with_counts(_only(region.counts, self.steps.train)).observed()

    def predict(self, model: Model, region: Region) -> tuple[Ints, Floats]:
        return np.arange(len(region)), _only(_summed(model, region), self.steps.test)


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

        weights = _summed(model, region)
        weights = np.where(pooled(weights) > 0, weights, region.area[:, None])
        return np.arange(len(region)), pooled(region.counts) * ratio(weights, pooled(weights))


def make_holdouts(
    region: Region,
    split: Split = "random",
    folds: int = 10,
    *,
    repeats: int = 1,
    block_size: float | None = None,
    buffer: float | None = None,
    seed: int = 0,
) -> list[Holdout]:
    """The folds of each repeat in turn. Time splits in one way only, so it is not repeated."""
    require_choice("split", split, get_args(Split))
    if split == "forward":
        counted = np.flatnonzero(np.isfinite(region.counts).any(axis=0))
        return [
            Forward(Fold(counted[fold.train], counted[fold.test]))
            for fold in forward_folds(len(counted), folds)
        ]

    def partition(seed: int) -> list[Fold]:
        if split == "random":
            return random_folds(len(region), folds, seed=seed)
        if split == "parent":
            return group_folds(region.units.parents(), folds, seed=seed)
        blocks = spatial_folds(region.xy, folds, block_size=block_size, seed=seed)
        return buffered(blocks, region.xy, buffer) if split == "buffered" else blocks

    return [HeldOutUnits(fold) for repeat in range(repeats) for fold in partition(seed + repeat)]


def _summed(model: Model, region: Region) -> Floats:
    predicted = region.integrate(model.predict)
    if not np.isfinite(predicted).all():
        raise FloatingPointError("some predictions are not finite")
    return predicted


def _only(values: Floats, steps: Ints) -> Floats:
    kept = np.full(values.shape, np.nan)
    kept[:, steps] = values[:, steps]
    return kept
