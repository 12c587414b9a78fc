"""What any model makes of its covariates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints, ratio, sum_by
from finegrid.core.cells import Cells
from finegrid.core.folds import random_folds
from finegrid.core.importance import partial_dependence, permutation_importance, typical_values
from finegrid.core.layers import Layer
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.core.views import BlockView
from finegrid.models.base import Model
from finegrid.models.cross_fitting import FoldFit, cross_fit
from finegrid.runtime.errors import NotApplicable

CELLS_PER_UNIT = 24
SCALING_CELLS = 20_000
MOST_UNITS = 400
DEPENDENCE_CELLS, DEPENDENCE_POINTS = 160, 9
# Cells x time steps that are predicted at once.
BATCH = 2**20
# Gives a layer's values on the rows of a sample, from the layer and its values on the sample.
Alteration = Callable[[Layer, Floats], Floats]


@dataclass(frozen=True, eq=False)
class Importance:
    """The percentage by which held-out squared error grows when covariates are shuffled.

    `overall` has a row per layer and per set, told apart by `level`; `by_time` one per time step.
    """

    overall: pd.DataFrame
    by_time: pd.DataFrame


def importance(
    model: Model, region: Region, *, folds: int = 5, repeats: int = 2, seed: int = 0
) -> Importance:
    """Permutation importance (%IncMSE) on the densities of held-out units.

    To shuffle a layer is to give each unit the cell values of another unit.
    """
    if not region.layers:
        raise NotApplicable("There are no covariates to rank.")
    split = random_folds(len(region), min(folds, len(region)), seed=seed)
    fits = cross_fit(region, [FoldFit(model, fold, lambda fitted, _: fitted) for fold in split])
    fitted = list(zip(fits, split, strict=True))
    sample = _Sample.for_models(region, [fit for fit, _ in fitted])
    scored = np.sort(np.random.default_rng(seed).permutation(len(region))[:MOST_UNITS])
    size = max(BATCH // (CELLS_PER_UNIT * len(region.times)), 1)

    def predict(X: Ints) -> Floats:
        """A row of X names a unit, and then the unit that gives it each layer."""
        tasks = [
            (fit, rows[start : start + size])
            for fit, fold in fitted
            for rows in [np.flatnonzero(np.isin(X[:, 0], fold.test))]
            for start in range(0, len(rows), size)
        ]
        results = run_tasks(lambda task: sample.densities(task[0], X[task[1]]), tasks)
        density = np.empty((len(X), len(region.times)))
        for (_, rows), values in zip(tasks, results, strict=True):
            density[rows] = values
        return density

    groups = {("layer", each.name, each.set): [at] for at, each in enumerate(region.layers, 1)}
    members = {
        name: [at for at, each in enumerate(region.layers, 1) if each.set == name]
        for name in region.sets
    }
    groups |= {("set", name, name): columns for name, columns in members.items()}
    distinct = list(dict.fromkeys(map(tuple, groups.values())))
    observed = region.density[scored]
    base, increase = permutation_importance(
        predict,
        np.repeat(scored[:, None], 1 + len(region.layers), axis=1),
        lambda predicted: np.nansum((predicted - observed) ** 2, axis=0),
        groups=distinct,
        repeats=repeats,
        seed=seed,
    )
    increase = increase.mean(axis=1)[[distinct.index(tuple(each)) for each in groups.values()]]
    keys = pd.DataFrame(list(groups), columns=["level", "name", "set"])
    overall = keys.assign(inc_mse=100 * ratio(increase.sum(axis=1), base.sum()))
    by_time = keys.merge(pd.DataFrame({"time": region.times.names}), how="cross")
    by_time["inc_mse"] = 100 * ratio(increase, base, np.nan).ravel()
    return Importance(overall.sort_values("inc_mse", ascending=False, ignore_index=True), by_time)


def dependence(model: Model, region: Region) -> pd.DataFrame:
    """A fitted model's mean density when one layer has the same value in every cell.

    The mean is over time steps and over cells taken evenly from the units.
    """
    sample = _Sample.for_models(region, [model])
    rows = np.unique(np.linspace(0, len(sample.cells) - 1, DEPENDENCE_CELLS).astype(int))

    def predict(varied: Layer, X: Floats) -> Floats:
        copies = np.tile(rows, len(X) // len(rows))
        order = np.argsort(copies, kind="stable")

        def alter(layer: Layer, values: Floats) -> Floats:
            if layer != varied:
                return values[:, copies[order]]
            return np.tile(X[order, 0].astype(np.float32), (len(values), 1))

        cells = sample.altered(copies[order], sample.cells.unit[copies[order]], None, alter)
        return model.predict(cells).mean(axis=1)[np.argsort(order)]

    def curve(layer: Layer) -> pd.DataFrame:
        own = sample.cells.column(layer, len(region.times) // 2)
        values = typical_values(own, DEPENDENCE_POINTS)
        _, density = partial_dependence(partial(predict, layer), own[rows, None], 0, values)
        keys = {"layer": layer.name, "nature": layer.nature}
        return pd.DataFrame(keys | {"value": values, "density": density})

    return pd.concat(run_tasks(curve, region.layers), ignore_index=True)


def correlations(region: Region) -> pd.DataFrame:
    """Pearson's r between the layers and the density of counts, over units and time steps."""
    columns = [region.density.ravel(), *(region.column(layer).ravel() for layer in region.layers)]
    names = pd.Index(["(count density)", *(layer.name for layer in region.layers)], name="layer")
    every = len(columns[0]) // 50_000 + 1
    values = pd.DataFrame(np.array(columns).T[::every].astype(np.float32), columns=names)
    return values.corr().rename_axis(columns=None)


class _Sample:
    """A weighted sample of a region's cells, on which layers can be altered."""

    @classmethod
    def for_models(cls, region: Region, models: list[Model]) -> Self:
        """A sample that holds the neighbourhood averages which these fitted models ask for."""
        asked: dict[Layer, None] = {}
        plain = cls(region, ())
        for model in models:
            first = np.zeros(1, int)
            probe = plain.altered(first, first, None, lambda _, values: values[:, :1])
            model.predict(probe)
            asked |= dict.fromkeys(layer for layer in probe.block.columns if layer.source)
        return cls(region, tuple(asked)) if asked else plain

    def __init__(self, region: Region, extra: tuple[Layer, ...]) -> None:
        self.region, self.extra = region, extra
        # Models have drawn the first sample already, which saves a pass over a large study.
        sample = region.sample(SCALING_CELLS, extra).sample(CELLS_PER_UNIT * len(region), extra)
        self.cells = cells = sample.cells()
        self.starts = np.searchsorted(cells.unit, np.arange(len(region) + 1))
        # Each unit's cells in a random order, on a scale of area that runs from its number up by 1.
        share = cells.area / sum_by(cells.unit, cells.area, len(region))[cells.unit]
        self.order = np.lexsort((np.random.default_rng(0).random(len(cells)), cells.unit))
        self.ends = np.cumsum(share[self.order])
        self.place = np.empty(len(cells))
        self.place[self.order] = self.ends - share[self.order] / 2 - cells.unit

    def densities(self, model: Model, X: Ints) -> Floats:
        """The mean density of each row's unit, with each layer from the unit that X names."""
        sizes = np.diff(self.starts)[X[:, 0]]
        copy = np.repeat(np.arange(len(X)), sizes)
        rows = np.arange(len(copy)) + (self.starts[X[:, 0]] - (np.cumsum(sizes) - sizes))[copy]

        def alter(layer: Layer, values: Floats) -> Floats:
            donor = X[copy, 1 + self.region.layers.index(layer)]
            at = np.searchsorted(self.ends, donor + self.place[rows])
            given = self.order[at.clip(self.starts[donor], self.starts[donor + 1] - 1)]
            return values[:, np.where(donor == X[copy, 0], rows, given)]

        cells = self.altered(rows, copy, X[:, 0], alter)
        return cells.totals(model.predict(cells)) / sum_by(copy, cells.area, len(X))[:, None]

    def altered(self, rows: Ints, unit: Ints, units: Ints | None, alter: Alteration) -> Cells:
        """Copies of some rows. `unit` indexes `units`, which are by default all of the region's."""
        cells = self.cells

        def fetch(layer: Layer) -> Floats:
            if layer.detail_of:
                # Details keep their mix, and follow the amount that they break down.
                wholes = list(filter(layer.details, cells.layers))
                own, whole = cells.column(layer), sum(map(cells.column, wholes), np.zeros(1))
                mix = ratio(own, whole, float(ratio(own.sum(), whole.sum())))
                return (mix[rows] * sum(map(fetch, wholes))).astype(np.float32)
            # A neighbourhood average is altered along with the layer that it averages.
            source = layer.source or layer
            values = cells.block.values(layer if layer in self.extra else source)
            return alter(source, values[:, cells.rows])

        pieces = cells.block.unit[cells.rows[rows]], cells.cell[rows], cells.area[rows]
        block = BlockView(cells.grid, *pieces, np.ones(len(rows), bool), {}, True, fetch=fetch)
        ids = cells.unit_ids if units is None else cells.unit_ids[units]
        layout = cells.layers, cells.times, cells.study_ids
        return Cells(block, np.arange(len(rows)), unit, ids, *layout)
