"""`auto`: fits several models, and lets held-out units say how much each counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from finegrid.core.arrays import Floats, ratio
from finegrid.core.cells import Cells
from finegrid.core.folds import random_folds
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.models.additive import Additive
from finegrid.models.area import Area
from finegrid.models.auto.envelope import Envelope
from finegrid.models.auto.residuals import ResidualField
from finegrid.models.auto.stacking import EVIDENCE, SplitTest, stack
from finegrid.models.base import Flag, Model, matching_scale, mean_counts
from finegrid.models.boosted import Boosted, sample_size
from finegrid.models.cross_fitting import FoldFit, cross_fit, if_applicable
from finegrid.models.registry import make_model
from finegrid.models.robust import Robust

FOLDS = 5
# As a share of the mean density. No one member can empty a cell that the others fill.
LOWEST = 1e-3
NO_MEMBERS = "No model has covariates and units to learn from, so auto only smooths the counts."


@dataclass(kw_only=True, eq=False, repr=False)
class Auto(Robust):
    """A weighted geometric mean of cell-level models, times a smooth residual factor.

    Parameters
    ----------
    members
        The models to weigh, by name or as named objects. By default `additive` and three forms
        of `boosted`.
    robust
        Leave outliers out of the fits, and out of the choice between them.
    """

    is_local = True

    members: Sequence[str] | Mapping[str, Model] | None = None
    robust: bool = True
    seed: int = 0

    def fit(self, region: Region) -> Self:
        super().fit(region)
        # No fit saw the outliers, so they count as held out too.
        odd = np.isin(np.arange(len(region)), self.outliers_.table.index)
        self.held_out_ = np.empty(region.counts.shape)
        self.held_out_[~odd] = self.out_of_fold_
        if odd.any():
            self.held_out_[odd] = self._sample(region).subset(odd).integrate(self.density)
        return self

    def learn(self, region: Region) -> None:
        candidates, sample = self._candidates(), self._sample(region)
        cells = sample.cells()
        self.even_ = Area().fit(region).density_
        counts = mean_counts(region, np.outer(region.area, self.even_))
        test = SplitTest.between_neighbours(region.xy, counts)
        self._weigh(candidates, sample, test)
        chosen = [clone(candidates[name]) for name in self.weights_]
        fitted = run_tasks(lambda model: model.fit(sample), chosen, portable=True)
        self.members_ = dict(zip(self.weights_, fitted, strict=True))

        stacked = self._stacked(cells)
        mean = (stacked * matching_scale(cells.totals(stacked), region)).mean(axis=1)
        expected = cells.area * mean
        self.field_ = ResidualField.fit(cells.xy, expected, cells.unit, counts, region.area)
        # Residuals that neighbours do not share say nothing about where in a unit they belong.
        self.smoothing_ = test.likeness(cells.totals(mean))
        self.scale_ = matching_scale(cells.totals(stacked * self._residual(cells)), region)
        used = [layer.averaged() for layer in region.layers] if self.members_ else []
        self.envelope_ = Envelope.fit(cells, mean, used)

    def density(self, cells: Cells) -> Floats:
        return self._stacked(cells) * self._residual(cells) * self.scale_

    def check_parameters(self) -> None:
        self._candidates()

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        return {"stack": self.choice_}

    def summary(self) -> str:
        return f"{self.reason_} {super().summary()}".strip()

    def flags(self) -> list[Flag]:
        meaning = "have a covariate beyond the range that the training units can vouch for"
        return [Flag("extrapolated", meaning, self.envelope_)]

    def _sample(self, region: Region) -> Region:
        boosters = [each for each in self._candidates().values() if isinstance(each, Boosted)]
        features = {layer for each in boosters for layer in each.features(region)}
        return region.sample(sample_size(region), features)

    def _candidates(self) -> dict[str, Model]:
        if isinstance(self.members, Mapping):
            return dict(self.members)
        if self.members is not None:
            return {name: make_model(name, seed=self.seed) for name in self.members}
        boosted = partial(Boosted, robust=False, seed=self.seed)
        nearby = partial(boosted, neighbourhoods=(1, 4))
        return {
            "additive": Additive(robust=False),
            "boosted": boosted(),
            "boosted, with neighbourhoods": nearby(),
            "boosted from flat, with neighbourhoods": nearby(start="flat", rounds=100),
        }

    def _weigh(self, candidates: dict[str, Model], sample: Region, test: SplitTest) -> None:
        cells, units = sample.cells(), len(sample)
        folds = random_folds(units, min(FOLDS, units), seed=self.seed) if units > 1 else []
        candidates = candidates if folds else {}
        held_out = {name: np.empty((len(cells), len(sample.times)), "f4") for name in candidates}
        jobs = list(product(candidates, folds))
        fits = [FoldFit(candidates[name], fold, _densities) for name, fold in jobs]
        results = cross_fit(sample, fits, guard=if_applicable)
        for (name, fold), density in zip(jobs, results, strict=True):
            if density is None:
                held_out.pop(name, None)
            elif name in held_out:
                held_out[name][np.isin(cells.unit, fold.test)] = self._log(density)

        weights: Floats = np.empty(0)
        evidence = 0.0
        if held_out:
            logs = [np.log(np.exp(each).mean(axis=1)) for each in held_out.values()]
            weights, evidence = stack(np.array(logs, float), cells.area, cells.unit, test)
        stacked = np.zeros((len(cells), len(sample.times)))
        for weight, each in zip(weights, held_out.values(), strict=True):
            stacked += weight * each

        def totals(logs: Floats) -> Floats:
            return cells.totals(np.exp(logs) * self.even_)

        predicted = {name: totals(each) for name, each in held_out.items()}
        predicted |= {"even spread": np.outer(sample.area, self.even_), "stack": totals(stacked)}
        errors = [100 * test.errors(each.mean(axis=1)).sum() for each in predicted.values()]
        self.weights_ = {name: float(w) for name, w in zip(held_out, weights, strict=True) if w}
        self.out_of_fold_ = predicted["stack"] * matching_scale(predicted["stack"], sample)
        shares = [*weights, max(1 - weights.sum(), 0), np.nan]
        columns = {"model": list(predicted), "weight": shares, "split_error_percent": errors}
        self.choice_ = pd.DataFrame(columns)
        self.reason_ = _reason(self.weights_, errors, evidence) if held_out else NO_MEMBERS

    def _log(self, density: Floats) -> Floats:
        return np.log((ratio(density, self.even_) + LOWEST).astype(np.float32))

    def _residual(self, cells: Cells) -> Floats:
        return self.field_(cells.xy)[:, None] ** self.smoothing_

    def _stacked(self, cells: Cells) -> Floats:
        logs = np.zeros((len(cells), len(cells.times)), np.float32)
        for name, model in self.members_.items():
            logs += np.float32(self.weights_[name]) * self._log(model.predict(cells))
        return np.exp(logs) * self.even_


def _densities(model: Model, region: Region) -> Floats:
    return model.predict(region.cells())


def _reason(weights: dict[str, float], errors: list[float], evidence: float) -> str:
    if not weights:
        return (
            "No model split the totals of held-out neighbours clearly better than an even spread "
            f"(t = {evidence:.1f}; {EVIDENCE[0]} is needed), so auto ignores the covariates and "
            "only smooths the counts across borders."
        )
    parts = "; ".join(f"{name} ({weight:.2f})" for name, weight in weights.items())
    if evidence <= EVIDENCE[0]:
        return (
            f"The units are too few to show whether the covariates help (t = {evidence:.1f}), so "
            f"auto hedges between {parts} and an even spread."
        )
    return (
        f"auto chose these models and weights: {parts}. Asked to split the total of two held-out "
        f"neighbours, this stack misplaces {errors[-1]:.1f}% of it, and an even spread "
        f"{errors[-2]:.1f}% (t = {evidence:.1f})."
    )
