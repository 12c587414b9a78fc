"""Fold splitters on plain arrays."""

from dataclasses import dataclass

import numpy as np

from finegrid.core.arrays import Ints
from finegrid.core.errors import NotApplicable


@dataclass(frozen=True, eq=False)
class Fold:
    """Positions of the units to train on and to hold out."""

    train: Ints
    test: Ints


def random_folds(units: int, folds: int = 10, *, seed: int = 0) -> list[Fold]:
    """Split units at random into folds whose sizes differ by at most one."""
    if not 2 <= folds <= units:
        raise NotApplicable(
            f"{units} units with counts cannot be split into {folds} folds. "
            "Use at least 2 folds, and no more folds than units."
        )
    return folds_from_labels(np.random.default_rng(seed).permutation(units) % folds)


def folds_from_labels(labels: Ints) -> list[Fold]:
    """Hold out each distinct label in turn."""
    return [
        Fold(np.flatnonzero(labels != label), np.flatnonzero(labels == label))
        for label in np.unique(labels)
    ]
