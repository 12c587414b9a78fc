"""Which covariate sets a comparison tries together."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.runtime.errors import InputError

Mode = Literal["incremental", "leave_one_out", "all_subsets", "full"]
MOST_SETS_FOR_SUBSETS = 8


@dataclass(frozen=True)
class Displacement:
    layer: str
    by: str
    correlation: float


@dataclass(frozen=True)
class Selection:
    """Covariate sets in their order of entry.

    With a `threshold`, an entering set displaces earlier layers that correlate with it above that.
    """

    sets: tuple[str, ...]
    threshold: float | None = None

    @property
    def name(self) -> str:
        return " + ".join(self.sets) or "none"

    def layers(self, training: Region) -> tuple[list[Layer], list[Displacement]]:
        """The layers to use and those displaced, judged on the training units alone."""
        kept: list[Layer] = []
        displaced = []
        for name in self.sets:
            entering = [layer for layer in training.layers if layer.set == name]
            if self.threshold is not None and kept:
                correlation = _correlation(training, kept, entering)
                strongest = np.abs(correlation).argmax(axis=1)
                for layer, row, rival in zip(list(kept), correlation, strongest, strict=True):
                    if abs(row[rival]) > self.threshold:
                        kept.remove(layer)
                        displaced.append(Displacement(layer.name, entering[rival].name, row[rival]))
            kept += entering
        return kept, displaced


def selections(
    sets: list[str], mode: Mode = "incremental", *, collinearity: float = 0.9
) -> list[Selection]:
    """The selections of an ablation. The last one holds every set.

    >>> [each.name for each in selections(["a", "b", "c"], "leave_one_out")]
    ['b + c', 'a + c', 'a + b', 'a + b + c']
    """
    everything = tuple(sets)
    if mode == "full" or len(sets) <= 1:
        return [Selection(everything)]
    if mode == "incremental":
        return [Selection(everything[: size + 1], collinearity) for size in range(len(sets))]
    if mode == "leave_one_out":
        without = [tuple(name for name in sets if name != absent) for absent in sets]
        return [Selection(each) for each in (*without, everything)]
    if len(sets) > MOST_SETS_FOR_SUBSETS:
        raise InputError(
            f"{len(sets)} covariate sets have {2 ** len(sets) - 1:,} subsets, and the limit is "
            f"{MOST_SETS_FOR_SUBSETS} sets. Group entries with the key `set`, or use "
            'ablation = "leave_one_out".'
        )
    sizes = range(1, len(sets) + 1)
    return [Selection(each) for size in sizes for each in combinations(sets, size)]


def _correlation(region: Region, earlier: list[Layer], entering: list[Layer]) -> np.ndarray:
    """Pearson's r over units and time steps. A constant layer correlates with nothing."""

    def standardised(layers: list[Layer]) -> np.ndarray:
        values = np.array([region.column(layer).ravel() for layer in layers])
        centre, spread = values.mean(axis=1, keepdims=True), values.std(axis=1, keepdims=True)
        return (values - centre) / np.where(spread > 1e-6 * np.abs(centre), spread, np.inf)

    return (standardised(earlier) @ standardised(entering).T / region.counts.size).clip(-1, 1)
