"""Points of interest: their number, their kernel density and the distance to the nearest."""

from itertools import product
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from finegrid.core.grid import Grid
from finegrid.core.layers import Layer, Nature, Role
from finegrid.covariates.base import Layers
from finegrid.covariates.categories import Categorised, layer_name
from finegrid.covariates.shapes import Points
from finegrid.covariates.site import StudyArea
from finegrid.io.keys import Several
from finegrid.spatial.density import REACH, gaussian_density, quartic_density
from finegrid.spatial.distance import FAR, Nearest

ROLES: dict[str, Role] = {"count": "poi", "density": "poi_density", "distance": "distance"}
# By category, the points near the grid, and the search for the nearest of all.
PoiSets = dict[str, tuple[Points, Nearest | None]]


class Pois(Categorised):
    """Points per cell, as they lie and under a kernel, and metres to the nearest point."""

    measures: Annotated[tuple[Literal["count", "density", "distance"], ...], Several] = Field(
        ("count", "density"), min_length=1, description='Any of "count", "density" and "distance".'
    )
    bandwidth: float = Field(
        150,
        gt=0,
        allow_inf_nan=False,
        description="SD of the Gaussian kernel, or search radius of the quartic one, in metres.",
    )
    kernel: Literal["gaussian", "quartic"] = Field("gaussian", description="Shape of the kernel.")

    def read(self, site: StudyArea) -> tuple[StudyArea, PoiSets]:
        features = self.features("point")
        points = Points(site.grid, site.points(features))
        reach = {"count": 0, "density": REACH * self.bandwidth, "distance": FAR}
        near = site.near(features, points.boxes, max(reach[measure] for measure in self.measures))
        places = {}
        for category, rows in self.groups(features, site, near).items():
            xy = points.xy[rows]
            nearest = Nearest.of_points(xy, site.grid) if "distance" in self.measures else None
            places[category] = Points(site.grid, xy[near[rows]]), nearest
        return site, places

    def layers(self, window: Grid, data: tuple[StudyArea, PoiSets]) -> Layers:
        (site, places), layers = data, {}
        density = gaussian_density if self.kernel == "gaussian" else quartic_density
        for measure, (category, (points, nearest)) in product(self.measures, places.items()):
            if measure == "distance" and nearest:
                values = nearest.metres(window)
            elif measure == "count":
                values = points.portions(window).sum(axis=0).reshape(window.shape)
            else:
                x, y = points.xy.T
                values = density(x, y, site.grid, self.bandwidth, window=window)
                values *= site.areas(window)
            name = layer_name(measure, self.measures, category)
            nature: Nature = "level" if measure == "distance" else "amount"
            layers[Layer(name, nature, role=ROLES[measure])] = values.astype(np.float32)
        return layers
