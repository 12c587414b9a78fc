"""`auto`: fits several models, and lets held-out units say how much each counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from finegrid.core.arrays import Floats, ratio
from finegrid.core.cells import Cells
from finegrid.core.folds import random_folds
from finegrid.core.lessons import Lessons, require_lessons, topic
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.models.additive import Additive
from finegrid.models.area import Area
from finegrid.models.auto.blending import Blend, Verdict
from finegrid.models.auto.envelope import Envelope
from finegrid.models.auto.residuals import ResidualField
from finegrid.models.auto.stacking import EVIDENCE, SplitTest, stack
from finegrid.models.base import Flag, Model, matching_scale, mean_counts
from finegrid.models.boosted import Boosted, sample_size
from finegrid.models.cross_fitting import FoldFit, cross_fit, if_applicable
from finegrid.models.registry import make_model
from finegrid.models.robust import Robust
from finegrid.models.typical import Typical, features, terms

FOLDS = 5
# As a share of the mean density. No one member can empty a cell that the others fill.
LOWEST = 1e-3
NO_MEMBERS = "No model has covariates and units to learn from."
SMOOTHED = " So auto ignores the covariates and only smooths the counts across borders."
BLENDED = " The map of a typical city, learned elsewhere, is blended in with the weight {:.2f}."


@dataclass(kw_only=True, eq=False, repr=False)
class Auto(Robust):
    """A weighted geometric mean of cell-level models and of `typical`, times a smooth factor.

    Parameters
    ----------
    members
        The models to weigh, by name or as named objects. By default `additive` and three forms
        of `boosted`.
    robust
        Leave outliers out of the fits, and out of the choice between them.
    lessons
        Constants to use in place of those that other cities taught.
    """

    is_local = True

    members: Sequence[str] | Mapping[str, Model] | None = None
    robust: bool = True
    lessons: Lessons | None = None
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
        cells, self.layers_ = sample.cells(), sample.layers
        self.even_ = Area().fit(region).density_
        counts = mean_counts(region, np.outer(region.area, self.even_))
        self.test_ = test = SplitTest.between_neighbours(region.xy, counts)
        held_out = self._weigh(candidates, sample, test)
        chosen = [clone(candidates[name]) for name in self.weights_]
        fitted = run_tasks(lambda model: model.fit(sample), chosen, portable=True)
        self.members_ = dict(zip(self.weights_, fitted, strict=True))

        self._blend(sample, held_out)
        predicted = cells.totals(self._blended(cells, held_out))
        self.out_of_fold_ = predicted * matching_scale(predicted, sample)

        stacked = self._blended(cells, self.stacked(cells))
        mean = (stacked * matching_scale(cells.totals(stacked), region)).mean(axis=1)
        expected = cells.area * mean
        self.field_ = ResidualField.fit(cells.xy, expected, cells.unit, counts, region.land)
        # Residuals that neighbours do not share say nothing about where in a unit they belong.
        self.smoothing_ = test.likeness(cells.totals(mean))
        self.scale_ = matching_scale(cells.totals(stacked * self._residual(cells)), region)
        used = [layer.averaged() for layer in region.layers] if self.members_ else []
        self.envelope_ = Envelope.fit(cells, mean, used)

    def density(self, cells: Cells) -> Floats:
        return self._blended(cells, self.stacked(cells)) * self._residual(cells) * self.scale_

    def stacked(self, cells: Cells) -> Floats:
        """The weighted geometric mean of the members alone."""
        cells = replace(cells, layers=self.layers_)
        logs = np.zeros((len(cells), len(cells.times)), np.float32)
        for name, model in self.members_.items():
            logs += np.float32(self.weights_[name]) * self._log(model.predict(cells))
        return np.exp(logs) * self.even_

    def check_parameters(self) -> None:
        require_lessons(self.lessons)
        self._candidates()

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        return {"stack": self.choice_}

    def summary(self) -> str:
        return f"{self.reason_} {super().summary()}".strip()

    def flags(self) -> list[Flag]:
        meaning = "have a covariate beyond the range that the training units can vouch for"
        return [Flag("extrapolated", meaning, self.envelope_)]

    def _sample(self, region: Region) -> Region:
        region = region.select(dict.fromkeys([*region.layers, *region.details]))
        boosters = [each for each in self._candidates().values() if isinstance(each, Boosted)]
        asked = {layer for each in boosters for layer in each.features(region)}
        return region.sample(sample_size(region), {*asked, *features(terms(region))})

    def _candidates(self) -> dict[str, Model]:
        if isinstance(self.members, Mapping):
            return dict(self.members)
        if self.members is not None:
            return {name: make_model(name, seed=self.seed) for name in self.members}
        boosted = partial(Boosted, robust=False, seed=self.seed)
        nearby = partial(boosted, neighbourhoods=sorted(topic(self.lessons, "stack").values()))
        return {
            "additive": Additive(robust=False),
            "boosted": boosted(),
            "boosted, with neighbourhoods": nearby(),
            "boosted from flat, with neighbourhoods": nearby(start="flat", rounds=100),
        }

    def _weigh(self, candidates: dict[str, Model], sample: Region, test: SplitTest) -> Floats:
        """Choose the members' weights, and give the stack's held-out densities."""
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
        shares = [*weights, max(1 - weights.sum(), 0), np.nan]
        columns = {"model": list(predicted), "weight": shares, "split_error_percent": errors}
        self.choice_ = pd.DataFrame(columns)
        self.reason_ = _reason(self.weights_, errors, evidence) if held_out else NO_MEMBERS
        return np.exp(stacked) * self.even_

    def _blend(self, sample: Region, held_out: Floats) -> None:
        """Choose how much the typical map counts beside the stack."""
        cells, mean = sample.cells(), held_out.mean(axis=1)
        count = cells.area * mean
        usual = ratio(count @ self._mean_log(held_out), count.sum())
        error = self.test_.errors(cells.totals(mean)).sum()
        verdict = Verdict(sum(self.weights_.values()), float(usual), float(error))
        self.typical_ = if_applicable(lambda: Typical(lessons=self.lessons).fit(sample))
        if self.typical_ is not None:
            totals = cells.totals(self.typical_.predict(cells).mean(axis=1))
            verdict = verdict.with_typical(totals, self.test_, sample.area)
        # Other cities teach where people live, and nothing of rates among them.
        lessons = topic(self.lessons, "blend") | ({"thinning": 0} if sample.family else {})
        self.verdict_, self.blend_ = verdict, Blend.given(verdict, lessons)
        if self.typical_ is not None:
            row = ["typical", round(self.blend_.typical, 2), 100 * verdict.typical_error]
            self.choice_.loc[len(self.choice_)] = row
        if self.blend_.typical:
            self.reason_ += BLENDED.format(self.blend_.typical)
        elif not self.weights_:
            self.reason_ += SMOOTHED

    def _blended(self, cells: Cells, stacked: Floats) -> Floats:
        typical = logs = self._mean_log(stacked)
        if self.typical_ is not None and self.blend_.typical:
            typical = self._mean_log(self.typical_.predict(replace(cells, layers=self.layers_)))
        return stacked * self.blend_.factor(logs, typical)[:, None]

    def _mean_log(self, density: Floats) -> Floats:
        return np.log(ratio(density.mean(axis=1), self.even_.mean()).clip(1e-30))

    def _log(self, density: Floats) -> Floats:
        return np.log((ratio(density, self.even_) + LOWEST).astype(np.float32))

    def _residual(self, cells: Cells) -> Floats:
        return self.field_(cells.xy)[:, None] ** self.smoothing_


def _densities(model: Model, region: Region) -> Floats:
    return model.predict(region.cells())


def _reason(weights: dict[str, float], errors: list[float], evidence: float) -> str:
    if not weights:
        return (
            "No model split the totals of held-out neighbours clearly better than an even spread "
            f"(t = {evidence:.1f}; {EVIDENCE[0]} is needed)."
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
