"""The length of roads, or of any lines, in each cell."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.covariates.base import Layers
from finegrid.covariates.categories import Categorised, layer_name
from finegrid.covariates.site import StudyArea
from finegrid.io.keys import Several
from finegrid.spatial.distance import FAR, Nearest
from finegrid.spatial.lines import Segments

Network = dict[str, tuple[Segments, Nearest | None]]


class Roads(Categorised):
    """Metres of line per cell, and metres to the nearest line."""

    measures: Annotated[tuple[Literal["length", "distance"], ...], Several] = Field(
        ("length",), min_length=1, description='Any of "length" and "distance".'
    )

    def read(self, site: StudyArea) -> Network:
        features = self.features("line")
        lines = features.to_crs(site.grid.crs).geometry
        distant = "distance" in self.measures
        near = site.near(features, lines.bounds.to_numpy(), FAR if distant else 0)
        segments = Segments.from_lines(lines, site.grid)
        network = {}
        for category, rows in self.groups(features, site, near).items():
            some = segments.take(np.isin(segments.line, rows))
            network[category] = some, Nearest.of_lines(some) if distant else None
        return network

    def layers(self, window: Grid, data: Network) -> Layers:
        layers = {}
        for measure in self.measures:
            for category, (segments, nearest) in data.items():
                name = layer_name(measure, self.measures, category)
                if measure == "length":
                    layers[Layer(name, "amount", role="road")] = segments.per_cell(window)
                elif nearest:
                    layers[Layer(name, role="distance")] = nearest.metres(window)
        return layers
