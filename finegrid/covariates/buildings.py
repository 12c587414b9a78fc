"""The footprint and floor area of buildings in each cell."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import shapely
from pydantic import Field, model_validator

from finegrid.core.arrays import Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.uses import use_of
from finegrid.covariates.base import Layers
from finegrid.covariates.categories import Categorised, Groups, layer_name
from finegrid.covariates.shapes import Areas
from finegrid.covariates.site import StudyArea
from finegrid.io.keys import Several
from finegrid.io.vectors import Features

Measure = Literal["footprint", "floor_area"]
# More floors than this mark missing data or a slip: the tallest building has 163.
MAX_FLOORS = 300
# A category lends its own median to its gaps only if it has this many known buildings.
ENOUGH = 5
# Classes of footprint in m2, each about three times the last.
SIZES = 0, 40, 120, 400, 1500


@dataclass(frozen=True, eq=False)
class Stock:
    site: StudyArea
    footprints: Areas
    weights: dict[str, Floats]
    groups: Groups
    # Each building's weight in the layers that break down the stock that may hold homes.
    details: dict[Layer, Floats]


class Buildings(Categorised):
    """Square metres of footprint and floor per cell. A building is cut at cell edges."""

    measures: Annotated[tuple[Measure, ...], Several] | None = Field(
        None,
        min_length=1,
        description='Any of "footprint" and "floor_area". By default, all that the keys allow.',
    )
    floors: str | None = Field(None, description="Column of the number of floors.")
    height: str | None = Field(
        None, description="Column of heights, used where the floors are not known."
    )
    floor_height: float = Field(
        3, gt=0, allow_inf_nan=False, description="Height of one floor, in the unit of `height`."
    )

    @model_validator(mode="after")
    def _has_floors(self) -> Self:
        if "floor_area" in self._measures and not (self.floors or self.height):
            raise ValueError('"floor_area" needs `floors` or `height`, the column that holds them')
        return self

    @property
    def _measures(self) -> tuple[Measure, ...]:
        tall = self.floors or self.height
        return self.measures or (("footprint", "floor_area") if tall else ("footprint",))

    def read(self, site: StudyArea) -> Stock:
        features = self.features("polygon", self.floors, self.height)
        footprints = Areas(features.to_crs(site.grid.crs).geometry)
        near = site.near(features, footprints.boxes)
        features = features.take(near)
        groups = self.groups(features, site, np.ones(len(features), bool))
        weights: dict[str, Floats] = {"footprint": np.ones(len(features))}
        if "floor_area" in self._measures:
            weights["floor_area"] = self._floors(features, groups, site)
        measure: Measure = "floor_area" if "floor_area" in self._measures else "footprint"
        footprints = Areas(footprints.polygons[near])
        details = _details(footprints, weights[measure], groups, measure, site)
        return Stock(site, footprints, weights, groups, details)

    def layers(self, window: Grid, data: Stock) -> Layers:
        shares, areas = data.footprints.shares(window), 1e6 * data.site.areas(window)
        layers = {}
        for measure in self._measures:
            for category, rows in data.groups.items():
                layer = Layer(layer_name(measure, self._measures, category), "amount", role=measure)
                covered = (data.weights[measure][rows] @ shares[rows]).reshape(window.shape)
                layers[layer] = (covered * areas).astype(np.float32)
        for layer, weights in data.details.items():
            layers[layer] = ((weights @ shares).reshape(window.shape) * areas).astype(np.float32)
        return layers

    def _floors(self, features: Features, groups: Groups, site: StudyArea) -> Floats:
        """Each building's floors: as given, else from its height, else typical of its kind."""
        floors = np.full(len(features), np.nan)
        if self.height:
            storeys = _plausible(features.numbers(self.height) / self.floor_height)
            floors = np.maximum(storeys, 1)
        if self.floors:
            given = _plausible(features.numbers(self.floors))
            floors = np.where(np.isnan(given), floors, given)
        known, gaps = ~np.isnan(floors), np.zeros(len(floors), bool)
        typical = float(np.median(floors[known])) if known.any() else 1.0
        for rows in groups.values():
            own = floors[rows[known[rows]]]
            floors[rows[~known[rows]]] = np.median(own) if len(own) >= ENOUGH else typical
            gaps[rows] = ~known[rows]
        if gaps.any():
            columns = " or ".join(repr(column) for column in (self.floors, self.height) if column)
            site.warn(
                f"{gaps.sum():,} of {len(gaps):,} buildings in {features.name} have a blank, zero, "
                f"negative or impossible {columns}. They get the median number of floors"
                f"{' of their category' if len(groups) > 1 else ''} ({typical:.1f} overall)."
            )
        return floors


def _details(
    footprints: Areas, weights: Floats, groups: Groups, measure: Measure, site: StudyArea
) -> dict[Layer, Floats]:
    """The number of buildings that may be homes, and their measure by size of footprint."""
    possible = np.zeros(len(weights))
    for category, rows in groups.items():
        possible[rows] = use_of(category) in ("homes", "unknown")
    cells = shapely.area(footprints.polygons) / abs(site.grid.transform.determinant)
    size = cells * 1e6 * site.areas(site.grid).mean()
    classes = np.digitize(size, SIZES[1:])
    parts = {f"from_{least}_m2": (classes == at) * weights for at, least in enumerate(SIZES)}
    parts["number"] = ratio(np.ones(1), size)
    return {
        Layer(f"size.{name}", "amount", detail_of=measure): possible * part
        for name, part in parts.items()
        if (possible * part).any()
    }


def _plausible(floors: Floats) -> Floats:
    return np.where((floors > 0) & (floors <= MAX_FLOORS), floors, np.nan)
