"""Which variants of the method the paper's experiments compare, given the data of a study."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from finegrid.core.arrays import Bools, ratio
from finegrid.core.region import Region
from finegrid.covariates.pois import Pois
from finegrid.covariates.roads import Roads
from finegrid.experiments.sweeps import Variant
from finegrid.models.area import Area
from finegrid.models.base import Model
from finegrid.models.corrections.model import CORRECTIONS, with_role
from finegrid.models.csfc import CSFC
from finegrid.models.daily import Daily
from finegrid.models.ye import YeForest
from finegrid.runtime.errors import InputError, require_choice
from finegrid.study.document import Study

GRADES, TFC, IVM, COMPLETE, YE, AREA = "CSFC", "TFC", "IVM", "All steps", "Ye et al.", "area"
# What the experiments vary. The other parameters are as the study has them under [models.csfc].
BARE = {"features": "grades", "ancillary": "corrections", "corrections": []}
STEPS = {"buildings": "Constraint by buildings", "activity": "Transposition by activity"}
MEASURES = {Pois: ("count", "density", "distance"), Roads: ("distance",)}


def with_paper_measures(study: Study) -> Study:
    """Add the POI counts that CSFC grades, and the densities and distances of Ye et al."""
    covariates: dict[str, Any] = {}
    for name, covariate in study.covariates.items():
        if isinstance(covariate, Pois | Roads):
            wanted = MEASURES[Pois if isinstance(covariate, Pois) else Roads]
            measures = tuple(dict.fromkeys([*covariate.measures, *wanted]))
            covariates[name] = covariate.model_copy(update={"measures": measures})
    return study.replace(covariates=covariates)


@dataclass(frozen=True, eq=False)
class RecipePlan:
    """`templates` are widths of the filter in cells, and `central` ids of parents (or of units)."""

    study: Study
    resolutions: Sequence[float]
    levels: Sequence[int]
    templates: Sequence[int]
    central: Sequence[str] | None = None

    def model(self, **changes: Any) -> Model:
        return self.study.model("csfc", **BARE | changes)

    @cached_property
    def method(self) -> CSFC:
        """The study's csfc with every correction whose data is present."""
        model = self.model(corrections=None)
        model = model.model if isinstance(model, Daily) else model
        if not isinstance(model, CSFC):
            raise InputError("[models.csfc] names another `model`. Give that table another name.")
        return model

    @cached_property
    def skipped(self) -> dict[str, str]:
        """The parts that this study has no data for, and why."""
        region = self.study.region()
        absent = self.method.obstacles(region)
        reasons = {STEPS[name]: absent.get(name) for name in ("buildings", "activity")}
        if not self.ancillary:
            reasons[IVM] = "there are neither buildings nor activity to enter as covariates"
        if not with_role(region, "distance"):
            reasons["The forest of Ye et al."] = "there are no POIs or roads to take distances to"
        if len(self.regions) == 1:
            reasons["The filter by region"] = "the area does not divide into central and suburban"
        if region.units.parent is None:
            reasons["The paper's in-sample protocol"] = "[units] names no `parent` to allocate from"
        return {part: reason for part, reason in reasons.items() if reason}

    @cached_property
    def ancillary(self) -> list[str]:
        """The corrections that need data, and have it."""
        absent = self.method.obstacles(self.study.region())
        return [name for name in CORRECTIONS if name != "filter" and name not in absent]

    @cached_property
    def regions(self) -> dict[str, list[str] | None]:
        """The units in which to filter, by the name of their region."""
        region = self.study.region()
        ids, central = region.units.ids, self._is_central(region)
        if central.all() or not central.any():
            return {"everywhere": None}
        return {"central": list(ids[central]), "suburban": list(ids[~central]), "everywhere": None}

    def steps(self, resolution: float) -> dict[str, list[str]]:
        """The corrections added in turn, by the name of each stage."""
        wide = self.method.template_width(resolution) >= 3 * resolution
        added = [*self.ancillary, *["filter"] * wide]
        return {" + ".join([GRADES, *added[:at]]): added[:at] for at in range(len(added) + 1)}

    def changes(self, resolution: float) -> dict[tuple[str, str], str]:
        """Pairs of a variant and the one that it should improve on, with what sets them apart."""
        stages = list(steps := self.steps(resolution))
        pairs = {(GRADES, TFC): "Grades, against densities (TFC)"}
        for before, after in pairwise(stages):
            pairs[after, before] = STEPS.get(steps[after][-1], "Gaussian filter")
        pairs[stages[len(self.ancillary)], IVM] = "Corrections, against covariates (IVM)"
        pairs[COMPLETE, YE] = "All steps, against Ye et al."
        pairs[COMPLETE, AREA] = "All steps, against area weighting"
        return pairs

    def variants(self) -> list[Variant]:
        return [
            Variant(model, {"experiment": experiment, "model": name} | labels, resolution)
            for resolution in self.resolutions
            for experiment, name, model, labels in self._at(resolution)
        ]

    def _at(self, resolution: float) -> Iterator[tuple[str, str, Model, dict[str, Any]]]:
        for levels in self.levels:
            yield "levels", GRADES, self.model(levels=levels), {"levels": levels}

        yield "features", TFC, self.model(features="densities"), {}
        yield "features", GRADES, self.model(), {}

        for name, corrections in (steps := self.steps(resolution)).items():
            yield "corrections", name, self.model(corrections=corrections), {}
        if self.ancillary:
            yield "corrections", IVM, self.model(ancillary="covariates"), {}

        unfiltered, filtered = list(steps)[len(self.ancillary)], [*self.ancillary, "filter"]
        for region, units in self.regions.items():
            labels = {"region": region, "filter_width": 0}
            yield "filter", unfiltered, self.model(corrections=self.ancillary), labels
            for width in (cells * resolution for cells in self.templates):
                model = self.model(corrections=filtered, filter_width=width, filter_units=units)
                yield "filter", f"{unfiltered} + filter", model, labels | {"filter_width": width}

        yield "accuracy", COMPLETE, self.model(corrections=[*steps.values()][-1]), {}
        if "The forest of Ye et al." not in self.skipped:
            yield "accuracy", YE, YeForest(seed=self.study.seed), {}
        yield "accuracy", AREA, Area(), {}

    def _is_central(self, region: Region) -> Bools:
        """By default, the half of the parents that is denser in what is graded.

        Counts play no part in that, or held-out ones would shape the models that predict them.
        """
        districts = region.units.ids if region.units.parent is None else region.units.parent
        if self.central is not None:
            for name in self.central:
                require_choice("central district", str(name), np.unique(districts))
            return np.isin(districts, [str(name) for name in self.central])
        amounts = [region.column(each).mean(axis=1) for each in self.method.sites(region)]
        shares = sum(ratio(each * region.area, each @ region.area) for each in amounts)
        sums = pd.DataFrame({"share": shares, "area": region.area}).groupby(districts).sum()
        density = sums["share"] / sums["area"]
        return np.isin(districts, density.index[density > density.median()])
