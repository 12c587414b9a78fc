"""Area weighting, the baseline."""

from typing import Self

import numpy as np

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.region import Region
from finegrid.models.base import Model, nearest_observed_step


class Area(Model):
    """One density everywhere, so that allocation spreads each count evenly over its unit."""

    def fit(self, region: Region) -> Self:
        counts = region.counts[:, nearest_observed_step(region)]
        self.density_ = np.nansum(counts, axis=0) / (region.area @ np.isfinite(counts))
        return self

    def predict(self, cells: Cells) -> Floats:
        return np.tile(self.density_, (len(cells), 1))
