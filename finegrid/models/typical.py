"""Where people live in a typical city, given what each layer is."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.lessons import Lessons, require_lessons, topic
from finegrid.core.region import Region
from finegrid.core.uses import NEGATIONS, use_of, words_of
from finegrid.models.base import Model, scale_to_totals
from finegrid.runtime.errors import NotApplicable

FAMILIES = {"floor_area": "floor_area", "footprint": "footprint", "road": "roads", "poi": "points"}
# Metres from a road or a point to the homes that it serves, and across a few street blocks.
BESIDE, NEARBY = 30, 120


@dataclass(frozen=True)
class Term:
    """The sum of some layers, over `divisor`."""

    layers: list[Layer]
    divisor: float = 1.0

    def __call__(self, cells: Cells) -> Floats:
        columns = (cells.column(layer).clip(0) for layer in self.layers)
        return reduce(np.add, columns) / np.float32(self.divisor)


@dataclass(kw_only=True, eq=False, repr=False)
class Typical(Model):
    """A map of residents with weights learned in other cities. The counts only set its scale.

    Density is a weighted sum of buildings, addresses, roads and residential land, each relative
    to the study's mean of its kind, times a factor for each use of the land.

    Parameters
    ----------
    lessons
        Constants to use in place of the shipped ones.
    """

    lessons: Lessons | None = None

    def fit(self, region: Region) -> Self:
        if region.family:
            raise NotApplicable("typical maps residents, and no rates. Use bayes.")
        self.terms_ = terms(region)
        if not self.terms_:
            raise NotApplicable(
                "typical needs buildings, or layers whose names tell their use, such as "
                "addresses, residential or forest. Add one, or use auto."
            )
        self.weights_ = topic(self.lessons, "typical")
        self.scale_ = scale_to_totals(self._pattern, region, features(self.terms_))
        return self

    def predict(self, cells: Cells) -> Floats:
        return self._pattern(cells) * self.scale_

    def check_parameters(self) -> None:
        require_lessons(self.lessons)

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = [
            (name, self.weights_[name], ", ".join(layer.name for layer in term.layers))
            for name, term in self.terms_.items()
        ]
        return {"terms": pd.DataFrame(rows, columns=["term", "weight", "layers"])}

    def _pattern(self, cells: Cells) -> Floats:
        columns = {name: term(cells) for name, term in self.terms_.items()}
        return pattern(columns, self.weights_)[:, None]


def pattern(columns: Mapping[str, Floats], weights: Lessons) -> Floats:
    """The density, up to a factor, from the values of the `terms`."""
    added: Any = weights["any_land"]
    logs: Any = 0.0
    for name, values in columns.items():
        if name.startswith("factor."):
            logs += np.log(weights[name]).item() * values.clip(max=1)
        else:
            added += weights[name] * values
    return np.asarray(added * np.exp(logs))


def terms(region: Region) -> dict[str, Term]:
    """The layers that say something known about homes, under the names of their weights."""
    nearby = max(NEARBY, 1.5 * region.grid.cell_size[0])
    members: dict[str, list[Layer]] = defaultdict(list)
    means: dict[str, float] = defaultdict(float)
    for layer in dict.fromkeys([*region.layers, *region.details]):
        if family := _family(layer):
            if family != "land" or use_of(layer.name) == "homes":
                means[family] += np.average(region.column(layer).mean(axis=1), weights=region.area)
            for name, radius in _names(layer, family, nearby):
                own = layer.averaged()
                members[name].append(own.around(radius) if radius else own)
    means["factor"] = 1.0
    divisors = {name: means[name.split(".")[0]] for name in members}
    return {name: Term(members[name], each) for name, each in divisors.items() if each > 0}


def features(terms: Mapping[str, Term]) -> list[Layer]:
    return [layer for term in terms.values() for layer in term.layers]


def _family(layer: Layer) -> str | None:
    if layer.detail_of:
        return "buildings" if layer.name.endswith("number") else "size"
    if layer.role or layer.nature == "level":
        return FAMILIES.get(layer.role or "")
    words = words_of(layer.name)
    is_built = bool(words & {"building", "footprint"}) and not words & NEGATIONS
    if layer.nature == "share":
        return "footprint" if is_built else "land" if use_of(layer.name) != "unknown" else None
    return "buildings" if is_built else "points" if use_of(layer.name) == "homes" else None


def _names(layer: Layer, family: str, nearby: float) -> Iterator[tuple[str, float]]:
    """The terms that a layer enters, each with the radius over which it is averaged."""
    use: str = use_of(layer.name)
    if family == "land":
        yield from [(f"factor.{use}", 0), (f"factor.{use}.nearby", nearby)]
    if family in ("size", "buildings"):
        yield f"size.{layer.name.split('.')[-1]}" if family == "size" else family, 0
    elif family in ("floor_area", "footprint"):
        yield f"{family}.{use if use in ('homes', 'unknown') else 'other'}", 0
    elif use == "homes":
        name = f"{family}.{use}"
        yield from [(name, 0), (f"{name}.beside", BESIDE), (f"{name}.nearby", nearby)]
