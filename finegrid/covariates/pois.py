"""Points of interest: their number, their kernel density and the distance to the nearest."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer, Role
from finegrid.covariates.base import Layers
from finegrid.covariates.categories import Categorised, layer_name
from finegrid.covariates.shapes import Points
from finegrid.covariates.site import StudyArea
from finegrid.io.keys import Several
from finegrid.spatial.density import REACH, gaussian_density, quartic_density
from finegrid.spatial.distance import FAR, Nearest

ROLES: dict[str, Role] = {"count": "poi", "density": "poi_density", "distance": "distance"}


@dataclass(frozen=True, eq=False)
class PoiSet:
    """The points of one category."""

    site: StudyArea
    points: Points
    nearest: Nearest | None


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

    def read(self, site: StudyArea) -> dict[str, PoiSet]:
        features = self.features("point")
        points = Points(site.grid, site.points(features))
        reach = {"count": 0, "density": REACH * self.bandwidth, "distance": FAR}
        near = site.near(features, points.boxes, max(reach[measure] for measure in self.measures))
        places = {}
        for category, rows in self.groups(features, site, near).items():
            xy = points.xy[rows]
            nearest = Nearest.of_points(xy, site.grid) if "distance" in self.measures else None
            places[category] = PoiSet(site, Points(site.grid, xy[near[rows]]), nearest)
        return places

    def layers(self, window: Grid, data: dict[str, PoiSet]) -> Layers:
        return {
            Layer(
                layer_name(measure, self.measures, category),
                "level" if measure == "distance" else "amount",
                role=ROLES[measure],
            ): self._measure(measure, places, window).astype(np.float32)
            for measure in self.measures
            for category, places in data.items()
        }

    def _measure(self, measure: str, places: PoiSet, window: Grid) -> Floats:
        if measure == "distance" and places.nearest:
            return places.nearest.metres(window)
        if measure == "count":
            return places.points.portions(window).sum(axis=0).reshape(window.shape)
        density = gaussian_density if self.kernel == "gaussian" else quartic_density
        (x, y), site = places.points.xy.T, places.site
        return density(x, y, site.grid, self.bandwidth, window=window) * site.areas(window)
