"""The confusion matrix, and the accuracies that are read from it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from finegrid.core.arrays import Floats, Ints, ratio


@dataclass(frozen=True, eq=False)
class Confusion:
    """Parcels by predicted class (rows) and actual class (columns). Undefined shares are NaN."""

    counts: NDArray[Any]
    classes: tuple[str, ...]

    @classmethod
    def of(cls, actual: Ints, predicted: Ints, classes: tuple[str, ...]) -> Self:
        size = len(classes)
        counts = np.bincount(predicted * size + actual, minlength=size * size)
        return cls(counts.reshape(size, size), classes)

    @property
    def accuracy(self) -> float:
        return float(ratio(self.counts.trace(), self.counts.sum(), np.nan))

    @property
    def producers(self) -> Floats:
        """The share of each actual class that was found."""
        return ratio(self.counts.diagonal(), self.counts.sum(axis=0), np.nan)

    @property
    def users(self) -> Floats:
        """The share of each predicted class that is right."""
        return ratio(self.counts.diagonal(), self.counts.sum(axis=1), np.nan)

    @property
    def balanced_accuracy(self) -> float:
        """The mean producer's accuracy of the classes that occur."""
        return float(pd.Series(self.producers).mean())

    def to_frame(self) -> pd.DataFrame:
        rows, columns = (pd.Index(self.classes, name=name) for name in ("predicted", "actual"))
        return pd.DataFrame(self.counts, rows, columns)
