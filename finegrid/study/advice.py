"""What will mislead a map, although every input can be read."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from types import UnionType

import numpy as np
from scipy.spatial import KDTree

from finegrid.core.arrays import Bools, Floats, Labels
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.covariates.base import BoundCovariate
from finegrid.covariates.buildings import Buildings
from finegrid.covariates.landcover import LandCover
from finegrid.covariates.landuse import LandUse
from finegrid.covariates.mask import Mask
from finegrid.covariates.polygons import Polygons
from finegrid.runtime.errors import listing
from finegrid.runtime.messages import MISLEADING

log = logging.getLogger(__name__)

# People per km2: more than any block of towers holds, and than the usual unit of any city.
DENSEST_UNIT, DENSEST_CITY = 500_000, 200_000
PEOPLE = re.compile(r"\b(pop|population|people|persons|residents|inhabitants)\b")
ENERGY = re.compile(r"\b([kmg]?wh|electricity|energy)\b")
WATER = re.compile(r"\b(sea|ocean|lake|river|reservoir|water)s?\b")
# Metres from the nearest feature at which land is empty, and from its edge at which a roof is vast.
REMOTE, VAST = 500, 250
# The share of the area from which a lack of a mask matters.
LARGE = 0.15


def advise(region: Region, covariates: Mapping[str, BoundCovariate], counted: str) -> None:
    """Warn of each finding. `counted` is all that the study says of what it counts."""
    survey = _Survey(region, covariates)
    for finding in (
        *survey.bare_units(),
        *survey.densities(_words(counted)),
        *survey.footprints(),
        *survey.uninhabitable(),
        *survey.partial_polygons(),
    ):
        log.warning("%s%s", MISLEADING, finding)


class _Survey:
    """Each public method yields a sentence or two, or nothing."""

    def __init__(self, region: Region, covariates: Mapping[str, BoundCovariate]) -> None:
        self.region, self.covariates = region, covariates
        self.count: Floats = np.ma.masked_invalid(region.counts).mean(axis=1).filled(0).clip(0)

    def bare_units(self) -> Iterator[str]:
        """Units that hold people, but lack the buildings or points that go with them elsewhere."""
        roles = {layer.role for layer in self.region.layers}
        role = next((each for each in ("floor_area", "footprint", "poi") if each in roles), None)
        layers = [layer for layer in self.region.layers if role and layer.role == role]
        density, peopled = self._by_unit(layers), self.count > 0
        if not (both := peopled & (density > 0)).any():
            return
        each = density * self.region.area / np.where(peopled, self.count, np.inf)
        # The upper quartile is still that of mapped units when half of the town is missing.
        usual = self._quantile(each, both, 0.75)
        # Towers and crowds leave little to each person too, but stand on built-up land.
        bare = peopled & (each < usual / 10) & (density < self._quantile(density, both, 0.5) / 2)
        if role == "poi":
            # Addresses follow the count closely. Shops do not, and a few are absent by chance.
            if self._quantile(each, both & ~bare, 0.25) < usual / 3:
                return
            bare &= usual * self.count >= 50
        if self._share(bare) >= 0.02:
            what = "points" if role == "poi" else "buildings"
            yield (
                f"{self._units(bare, self.count)} almost no {what} in {self._owners(layers)}: "
                "under a tenth of what is usual for the count. There the map crowds onto the few "
                f"{what} or is flat. Complete them, or add a covariate that covers those units."
            )

    def densities(self, counted: str) -> Iterator[str]:
        """A count may be of anything, so units are judged by each other unless it is of people."""
        density = self.count / self.region.area
        if not density.any():
            return
        median, upper = np.quantile(density[density > 0], [0.5, 0.75])
        if median > DENSEST_CITY and PEOPLE.search(counted) and not ENERGY.search(counted):
            yield (
                f"The median unit has {median:,.0f} people per km2, which no city has. Every cell "
                "of the map will be as far off. Check the unit of the counts, and the units' CRS."
            )
        if (dense := density > max(DENSEST_UNIT, 100 * upper)).any():
            yield (
                f"{self._units(dense, density)} an impossible density: up to "
                f"{density.max():,.0f} per km2, against a median of {median:,.0f}. The map has "
                "spikes there, which also distort scores. Merge slivers into their neighbours, "
                "or correct the counts."
            )

    def footprints(self) -> Iterator[str]:
        """Roofs that cover the ground more than once, or go on for longer than any building."""
        for name in self._of_kind(Buildings):
            layers = [layer for layer in self._layers(name) if layer.role == "footprint"]
            if not self._by_unit(layers).any():
                continue
            cells = self.region.sample().cells()
            cover = cells.matrix(layers=layers).sum(axis=1) / 1e6
            built = cells.totals(cover).sum()
            if (vast := _deep_inside(cells, cover > 0.98, VAST)).any():
                yield (
                    f"Footprints in {name!r} leave no gap for over {2 * VAST} m, on at least "
                    f"{vast.sum():,.2f} km2, above all in {self._foremost(vast)}. They draw the "
                    "count away from real buildings. Remove giant polygons and duplicates."
                )
            elif (twice := cells.totals((cover - 1).clip(0))).sum() > 0.02 * built:
                yield (
                    f"Footprints in {name!r} cover a cell up to {cover.max():.1f} times over. At "
                    f"least {twice.sum() / built:.0%} of their area is counted twice, above all "
                    f"in {self._foremost(twice)}, and draws too much of the count. Remove "
                    "duplicates, and parts that lie within other buildings."
                )

    def uninhabitable(self) -> Iterator[str]:
        """Water by its name, or else expanses far from everything that the study has mapped."""
        roles = [getattr(each.covariate, "role", None) for each in self.covariates.values()]
        if self._of_kind(Mask) or "mask" in roles:
            return
        water = [
            layer
            for name in self._of_kind(LandCover | Polygons)
            for layer in self._layers(name)
            if layer.nature == "share" and WATER.search(_words(layer.name))
        ]
        share, what = self._by_unit(water).clip(0, 1), f"is {listing(each.name for each in water)}"
        area = self.region.area / self.region.area.sum()
        if share @ area < LARGE:
            share, what = self._remote(), f"lies over {REMOTE} m from any mapped feature"
        # Where whole populated units look empty, the features are merely few.
        lived_in = self._share(share > 0.95) > 0.02
        if share @ area >= LARGE and (spilt := self._share(share)) >= 0.05 and not lived_in:
            yield (
                f"{share @ area:.0%} of the units' area {what}, above all in "
                f"{self._foremost(share * area)}, and there is no mask. Area "
                f"weighting puts {spilt:.0%} of the count there, and other models some of that. "
                'If nobody can be there, add it as a covariate of `kind = "mask"`.'
            )

    def partial_polygons(self) -> Iterator[str]:
        """Zones with classes or values. Polygons with neither, such as parks, may well be few."""
        partial = []
        for name in self._of_kind(Polygons | LandUse):
            bound = self.covariates[name]
            zoned = len(self._layers(name)) > 1 or getattr(bound.covariate, "attribute", None)
            # Roads and slivers take up to about a third of a town.
            if zoned and (covered := bound.describe()["covered"]) < 0.6:
                partial.append(f"{name!r} cover {covered:.0%}")
        if partial:
            yield (
                f"The polygons of {' and those of '.join(partial)} of the units' area. Models "
                "cannot tell the rest apart, so the map follows where polygons were drawn. "
                "Complete them, or see with `finegrid compare` whether they help."
            )

    def _remote(self) -> Floats:
        """The share of each unit that is far from any building, point, road or other amount."""
        amounts = [each for each in self.region.layers if each.nature == "amount"]
        if not (amounts := [each for each in amounts if each.role != "poi_density"]):
            return np.zeros(len(self.region))
        cells = self.region.sample().cells()
        empty = ~np.any([cells.column(each.averaged()) != 0 for each in amounts], axis=0)
        return _deep_inside(cells, empty, REMOTE) / self.region.area

    def _of_kind(self, kind: type | UnionType) -> list[str]:
        return [name for name, each in self.covariates.items() if isinstance(each.covariate, kind)]

    def _layers(self, name: str) -> list[Layer]:
        return [each for each in self.region.layers if f"{each.name}.".startswith(f"{name}.")]

    def _owners(self, layers: Iterable[Layer]) -> str:
        return listing(name for name in self.covariates if set(self._layers(name)) & set(layers))

    def _by_unit(self, layers: Iterable[Layer]) -> Floats:
        columns = (self.region.column(layer).mean(axis=1) for layer in layers)
        return sum(columns, np.zeros(len(self.region)))

    def _quantile(self, values: Floats, among: Bools, level: float) -> float:
        """A quantile over all that is counted, so that nearly empty units have no say."""
        weights = self.count[among]
        return float(np.quantile(values[among], level, weights=weights, method="inverted_cdf"))

    def _share(self, of_each_unit: Floats | Bools) -> float:
        return float(self.count @ of_each_unit / (self.count.sum() or 1))

    def _ranked(self, sizes: Floats) -> Labels:
        return self.region.units.ids[np.argsort(-sizes, kind="stable")[: (sizes > 0).sum()]]

    def _foremost(self, sizes: Floats) -> str:
        return listing(self._ranked(sizes)[:3])

    def _units(self, chosen: Bools, by: Floats) -> str:
        names = listing(self._ranked(chosen * by), limit=5)
        noun, verb = ("Units", "have") if chosen.sum() > 1 else ("Unit", "has")
        return f"{noun} {names}, with {self._share(chosen):.1%} of the count, {verb}"


def _deep_inside(cells: Cells, inside: Bools, metres: float) -> Floats:
    """Each unit's km2 that lie some way from any cell outside, or further in a sparse sample."""
    spacing = 1000 * np.sqrt(cells.totals(np.ones(len(cells))) / np.bincount(cells.unit))
    reach = np.maximum(metres, 2 * spacing[cells.unit[inside]])
    deep = np.zeros(len(cells))
    deep[inside] = KDTree(cells.xy[~inside]).query(cells.xy[inside])[0] > reach
    return cells.totals(deep)


def _words(text: str) -> str:
    return re.sub(r"[\W\d_]+", " ", text.lower())
