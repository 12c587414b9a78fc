"""Fold splitters on plain arrays."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from finegrid.core.arrays import Floats, Ints, Labels
from finegrid.runtime.errors import NotApplicable


@dataclass(frozen=True, eq=False)
class Fold:
    """Positions of the units (or time steps) to train on and to hold out."""

    train: Ints
    test: Ints


def random_folds(units: int, folds: int = 10, *, seed: int = 0) -> list[Fold]:
    """Split units at random into folds whose sizes differ by at most one."""
    _require_splittable(units, folds)
    return folds_from_labels(np.random.default_rng(seed).permutation(units) % folds)


def stratified_folds(classes: Ints, folds: int = 10, *, seed: int = 0) -> list[Fold]:
    """As `random_folds`, with each class spread evenly over the folds."""
    _require_splittable(len(classes), folds)
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    return folds_from_labels(np.argsort(np.lexsort((shuffled, classes))) % folds)


def folds_from_labels(labels: Ints) -> list[Fold]:
    """Hold out each distinct label in turn."""
    return [
        Fold(np.flatnonzero(labels != label), np.flatnonzero(labels == label))
        for label in np.unique(labels)
    ]


def group_folds(groups: Labels, folds: int = 10, *, seed: int = 0) -> list[Fold]:
    """Keep each group whole, in folds of about equal size. There are no more folds than groups.

    >>> [fold.test.tolist() for fold in group_folds(np.array(list("aaabbc")), 2)]
    [[0, 1, 2], [3, 4, 5]]
    """
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    _require_splittable(len(sizes), min(folds, max(len(sizes), 2)), "groups")
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold, load = np.empty(len(sizes), int), np.zeros(folds)
    # Placing large groups first balances the folds. Those within a factor of two stay shuffled.
    for each in shuffled[np.argsort(-np.log2(sizes[shuffled] + 1).astype(int), kind="stable")]:
        fold[each] = load.argmin()
        load[fold[each]] += sizes[each]
    return folds_from_labels(fold[group])


def spatial_folds(
    xy: Floats, folds: int = 10, *, block_size: float | None = None, seed: int = 0
) -> list[Fold]:
    """Hold out one compact region at a time or, given their side in metres, square blocks."""
    _require_splittable(len(xy), folds)
    if block_size is None:
        return folds_from_labels(compact_groups(xy, folds, seed=seed))
    squares = (xy - xy.min(axis=0)) // block_size
    if not squares.any():
        raise NotApplicable(f"One block of {block_size:g} m holds every unit. Use smaller blocks.")
    return group_folds(np.unique(squares, axis=0, return_inverse=True)[1].ravel(), folds, seed=seed)


def compact_groups(xy: Floats, groups: int, *, seed: int = 0) -> Ints:
    """Label points by cutting them again and again across their longer side into equal groups."""
    angle = np.random.default_rng(seed).uniform(0, np.pi / 2)
    turned = xy @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    labels = np.zeros(len(xy), int)

    def cut(points: Ints, first: int, parts: int) -> None:
        if parts == 1:
            labels[points] = first
            return
        along = turned[points, turned[points].std(axis=0).argmax()]
        ordered, half = points[np.argsort(along, kind="stable")], parts // 2
        cut(ordered[: len(points) * half // parts], first, half)
        cut(ordered[len(points) * half // parts :], first + half, parts - half)

    cut(np.arange(len(xy)), 0, min(groups, len(xy)))
    return labels


def buffered(folds: list[Fold], xy: Floats, buffer: float | None = None) -> list[Fold]:
    """Drop from training whatever lies within `buffer` metres of a held-out point.

    The default is twice the median distance between nearest neighbours.
    """
    if buffer is None:
        buffer = 2 * float(np.median(KDTree(xy).query(xy, k=2)[0][:, 1]))
    thinned = [
        Fold(fold.train[KDTree(xy[fold.test]).query(xy[fold.train])[0] > buffer], fold.test)
        for fold in folds
    ]
    if not all(len(fold.train) for fold in thinned):
        raise NotApplicable(
            f"A buffer of {buffer:,.0f} m leaves a fold with nothing to train on. "
            "Use a smaller buffer, or more folds."
        )
    return thinned


def forward_folds(steps: int, folds: int = 10) -> list[Fold]:
    """Train on the earlier steps and hold out the next few, through the later half of time.

    >>> [(len(fold.train), fold.test.tolist()) for fold in forward_folds(7, 2)]
    [(4, [4, 5]), (6, [6])]
    """
    if steps < 2:
        raise NotApplicable("Folds forward in time need counts at two time steps or more.")
    later = np.arange((steps + 1) // 2, steps)
    return [
        Fold(np.arange(test[0]), test) for test in np.array_split(later, min(folds, len(later)))
    ]


def _require_splittable(items: int, folds: int, what: str = "units") -> None:
    if not 2 <= folds <= items:
        raise NotApplicable(
            f"{items} {what} with counts cannot be split into {folds} folds. "
            f"Use at least 2 folds, and no more folds than {what}."
        )
