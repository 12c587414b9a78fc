"""Fits to all units, which the maps and the posteriors of a comparison share."""

from collections.abc import Mapping, Sequence

from sklearn.base import clone

from finegrid.core.layers import Layer
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.models.base import Model


class Refits:
    def __init__(self, region: Region, models: Mapping[str, Model]) -> None:
        self._region, self._models = region, models
        self._done: dict[str, dict[tuple[Layer, ...], Model]] = {name: {} for name in models}

    def fit(self, name: str, choices: Sequence[Sequence[Layer]]) -> list[Model]:
        """A model fitted on each choice of layers. No fit is made twice."""
        region, model, done = self._region, self._models[name], self._done[name]
        due = [layers for layers in dict.fromkeys(map(tuple, choices)) if layers not in done]
        fits = run_tasks(
            lambda layers: clone(model).fit(region.select(layers)),
            due,
            label=f"Fitting {name} to all units",
            portable=True,
        )
        done.update(zip(due, fits, strict=True))
        return [done[tuple(layers)] for layers in choices]
