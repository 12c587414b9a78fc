"""Dasymetric mapping in proportion to a layer."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.models.base import Model, scale_to_totals
from finegrid.runtime.errors import NotApplicable, unknown


class Proportional(Model):
    """Density in proportion to a layer. One of 0 and 1 gives binary dasymetric mapping.

    Parameters
    ----------
    layer
        The name of a layer or of a covariate set, or a list of names, whose layers are added.
        By default, all amounts. A sum below zero counts as zero.
    """

    def __init__(self, *, layer: str | Sequence[str] | None = None) -> None:
        self.layer = layer

    def fit(self, region: Region) -> Self:
        self.layers_ = self._choose(region)
        self.scale_ = scale_to_totals(self._weights, region)
        return self

    def predict(self, cells: Cells) -> Floats:
        return self._weights(cells) * self.scale_

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"weight_layers": pd.DataFrame({"layer": [layer.name for layer in self.layers_]})}

    def _choose(self, region: Region) -> list[Layer]:
        if self.layer is None:
            if amounts := [layer for layer in region.layers if layer.nature == "amount"]:
                return amounts
            raise NotApplicable(
                "proportional adds up the layers that are amounts, and there are none. "
                "Add buildings or POIs, or name a layer with `layer`."
            )
        names, chosen = [layer.name for layer in region.layers], set()
        for name in np.ravel(self.layer).tolist() or [""]:
            found = [layer for layer in region.layers if layer.name == name]
            found = found or [layer for layer in region.layers if layer.set == name]
            if not found:
                raise NotApplicable(unknown("layer of proportional:", name, names + region.sets))
            chosen.update(found)
        return [layer for layer in region.layers if layer in chosen]

    def _weights(self, cells: Cells) -> Floats:
        weights = np.zeros((len(cells.times), len(cells)))
        for layer in self.layers_:
            steps = len(cells.times) if layer.timed else 1
            weights += [cells.column(layer, step) for step in range(steps)]
        return weights.clip(0).T
