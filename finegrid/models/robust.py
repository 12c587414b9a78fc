"""The base of the models that no single unit can lead astray."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.region import Region
from finegrid.models.base import Model
from finegrid.models.outliers import Outliers
from finegrid.runtime.errors import listing


class Robust(Model):
    """Learns from the units that are no outliers, unless `robust` is false.

    Left as `None`, it is false only where the other parameters select a paper's plain form.
    """

    robust: bool | None = None
    # Trees apply what a nearly empty unit teaches to places like it, and a formula everywhere.
    is_local: ClassVar[bool] = False

    @abstractmethod
    def learn(self, region: Region) -> None:
        """Fit to all units of this region."""

    @abstractmethod
    def density(self, cells: Cells) -> Floats:
        """What `learn` predicts."""

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        """The `tables` of `learn`, to which that of the outliers is added."""
        return {}

    @property
    def is_plain_form(self) -> bool:
        return False

    @property
    def is_robust(self) -> bool:
        return not self.is_plain_form if self.robust is None else self.robust

    def fit(self, region: Region) -> Self:
        region = region.observed()
        self.outliers_ = self.outliers(region)
        self.learn(self.outliers_.without(region))
        return self

    def predict(self, cells: Cells) -> Floats:
        return self.outliers_.add_surplus(self.density(cells), cells)

    def outliers(self, region: Region) -> Outliers:
        if not self.is_robust:
            return Outliers.none(region)
        return Outliers.among(region, keep_thin=self.is_local)

    def tables(self) -> dict[str, pd.DataFrame]:
        table = self.outliers_.table
        return self.learned_tables() | ({"outliers": table.set_index("unit")} if len(table) else {})

    def summary(self) -> str:
        units = np.asarray(self.outliers_.table["unit"])
        if not len(units):
            return ""
        return f"The fit left out {listing(units)} as outliers. Their counts are mapped in full."
