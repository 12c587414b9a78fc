"""Zones: the share of each cell in each category, or an attribute of theirs."""

from typing import Literal

import numpy as np
from pydantic import Field

from finegrid.core.arrays import Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer, Nature
from finegrid.covariates.base import Layers
from finegrid.covariates.categories import Categorised
from finegrid.covariates.raster import require_shares
from finegrid.covariates.shapes import Areas, spread
from finegrid.covariates.site import StudyArea
from finegrid.io.numbers import refuse_fill_values
from finegrid.runtime.errors import InputError

# The polygons of one category, with their attribute if one is named.
PolygonSet = tuple[Areas, Floats | None]


class Polygons(Categorised):
    """The share of each cell that polygons cover or, with `attribute`, a value of theirs."""

    attribute: str | None = Field(None, description="Column of numbers to bring onto the grid.")
    nature: Nature = Field(
        "level",
        description='An "amount" is shared out by area. A "level" or "share" is averaged.',
    )
    statistic: Literal["mean", "max"] = Field("mean", description="A unit's summary of its cells.")

    def read(self, site: StudyArea) -> dict[str, PolygonSet]:
        features = self.features("polygon", self.attribute)
        areas = Areas(features.to_crs(site.grid.crs).geometry)
        near = site.near(features, areas.boxes, everywhere=False)
        site.facts["covered"] = areas.cover_of_units(site)
        groups = {k: rows[near[rows]] for k, rows in self.groups(features, site, near).items()}
        if self.attribute is None:
            return {k: (areas.dissolved(rows), None) for k, rows in groups.items()}
        values = features.numbers(self.attribute)
        if np.isnan(values[near]).all():
            raise InputError(
                f"{features.name} has no {self.attribute!r} over the units. Check `attribute`."
            )
        refuse_fill_values(values[near], features.name, self.attribute)
        if blank := np.isnan(values[near]).sum():
            site.tell(f"{blank:,} polygons have no {self.attribute!r}.")
        if self.nature == "share":
            require_shares(values[near], f"{features.name}, column {self.attribute!r},")
        return {k: (Areas(areas.polygons[rows]), values[rows]) for k, rows in groups.items()}

    def layers(self, window: Grid, data: dict[str, PolygonSet]) -> Layers:
        nature = self.nature if self.attribute else "share"
        return {
            Layer(category, nature, statistic=self.statistic): self._values(*zones, window)
            for category, zones in data.items()
        }

    def _values(self, areas: Areas, values: Floats | None, window: Grid) -> Floats:
        if values is None:
            return areas.cover(window)
        if self.nature == "amount":
            return spread(areas.portions(window), values, window)
        shares, known = areas.shares(window), ~np.isnan(values)
        means = ratio(np.where(known, values, 0) @ shares, known @ shares, np.nan)
        return means.reshape(window.shape)
