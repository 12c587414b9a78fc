"""A finished comparison: its data, its files and its report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from finegrid.core.allocation import allocate
from finegrid.core.maps import CountMap
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.comparison import Comparison, on_all_sets
from finegrid.evaluation.differences import shapley_shares
from finegrid.evaluation.explanation import Importance, importance
from finegrid.evaluation.holdouts import Holdout
from finegrid.evaluation.ranking import ranked
from finegrid.evaluation.refits import Refits
from finegrid.evaluation.residuals import Residuals
from finegrid.io.writers import write_csv
from finegrid.models.base import Model
from finegrid.report.differences import differences_section, sets_section
from finegrid.report.explanation import importance_section
from finegrid.report.maps import selections_section
from finegrid.report.page import Page, Section, missing_sections
from finegrid.report.posterior import coefficients_section
from finegrid.report.residuals import residuals_section
from finegrid.report.scores import scores_section
from finegrid.report.uncertainty import calibration_section
from finegrid.runs.base import Run
from finegrid.runs.map_run import MapRun
from finegrid.runs.records import save_record, unsaved
from finegrid.runs.sweeping import Sweep
from finegrid.runtime.errors import InputError, require_choice
from finegrid.study.document import Study

COMPARISON_RECORD = "results/comparison"


@dataclass(frozen=True, eq=False, repr=False)
class CompareRun(Run):
    """A finished comparison, and all that its report shows.

    `by_split` has the comparison under each split: those after the first try only all covariates.
    `mapped` is the leader's map, and `posteriors` the first Bayesian model's by selection.
    `map_model` is that of `finegrid map`, and `map_skill` its skill if it was not compared.
    `missing` says, by the title of its section, why an analysis could not be made. A run that was
    loaded from a folder has no `region`, `study`, `models`, `holdouts` or `refits`.
    """

    comparison: Comparison
    manifest: dict[str, Any]
    region: Region = unsaved()
    study: Study = unsaved()
    models: Mapping[str, Model] = unsaved()
    selections: Sequence[Selection] = ()
    holdouts: Mapping[str, list[Holdout]] = unsaved()
    sweep: Sweep | None = None
    refits: Refits = unsaved()
    units: Units | None = None
    facts: Mapping[str, str] = field(default_factory=dict)
    protocol: str = ""
    by_split: Mapping[str, Comparison] = field(default_factory=dict)
    clusters: int = 0
    model_differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    set_differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    residuals: Residuals | None = None
    importances: Mapping[str, Importance] = field(default_factory=dict)
    posteriors: Mapping[str, Mapping[str, pd.DataFrame]] = field(default_factory=dict)
    maps_by_selection: Mapping[str, CountMap] = field(default_factory=dict)
    mapped: MapRun | None = None
    missing: Mapping[str, str] = field(default_factory=dict)
    map_model: str = ""
    map_skill: float | None = None

    @property
    def scores(self) -> pd.DataFrame:
        return self.comparison.scores

    @property
    def predictions(self) -> pd.DataFrame:
        return self.comparison.predictions

    @property
    def displaced(self) -> pd.DataFrame:
        return self.comparison.displaced

    @property
    def recommended(self) -> pd.DataFrame:
        """The scores by rank. Unit means say nothing of a map, so those on cells then stand in."""
        return ranked(self.by_split.get("cells", self.comparison).scores)

    @property
    def leader(self) -> str | None:
        """The model of rank 1, if any could be scored."""
        return next(iter(self.recommended["model"]), None)

    @property
    def shapley(self) -> pd.DataFrame:
        """Each set's share of the skill. It is empty unless all subsets were tried."""
        return shapley_shares(self.scores, self.selections)

    def importance(self, model: str | None = None) -> Importance:
        """Permutation importance, by default the leader's. It fits any not in `importances`."""
        if (model := model or self.leader) in self.importances:
            return self.importances[str(model)]
        return importance(self._model(model), self.region, seed=self.study.seed)

    def selection_maps(self, model: str) -> Iterator[tuple[Selection, CountMap]]:
        """A model's map under each selection on which it could be scored."""
        self._model(model)
        scores = self.scores[(self.scores["model"] == model) & (self.scores["status"] == "ok")]
        for selection in self.selections:
            if selection.name in set(scores["covariates"]):
                layers = selection.layers(self.region)[0]
                [fitted] = self.refits.fit(model, [layers])
                region, level = self.study.region().select(layers), self.study.units.allocate_from
                yield selection, allocate(region, fitted.predict, allocate_from=level)

    def write(self, folder: Path) -> None:
        write_csv(folder / "scores.csv", self.scores)
        write_csv(folder / "displaced.csv", self.displaced)
        if self.sweep:
            write_csv(folder / "sweep.csv", self.sweep.scores)
        self.predictions.to_parquet(folder / "predictions.parquet", index=False)
        written = {"comparison": self.comparison, "manifest": self.manifest}
        save_record(folder / COMPARISON_RECORD, self, written)

    def report(
        self, maps: list[Section] | None = None, manifest: dict[str, Any] | None = None
    ) -> Page:
        """The report. The sections of another finished map may take the place of the leader's."""
        if maps is None:
            maps = self.mapped.sections() if self.mapped else []
        sections = self.sections() + maps
        return Page(self.manifest["name"], sections, manifest or self.manifest, self.facts)

    def sections(self) -> list[Section]:
        """This run's part of a report, without a map."""
        sections = [self._scores_section()]
        if self.sweep:
            sections.append(self.sweep.section())
        if (leader := self.leader) is None:
            return sections
        names = list(self.scores["model"].unique())
        if self.by_split:
            scores = {split: on_all_sets(each.scores) for split, each in self.by_split.items()}
            sections.append(differences_section(self.model_differences, scores, self.clusters))
        sections.append(sets_section(self.set_differences, self.shapley, names))
        sections.append(importance_section(self.importances))
        if self.residuals and self.units:
            sections.append(residuals_section(self.residuals, self.units, names, leader))
        sections.append(calibration_section(self.scores, self.predictions))
        sections += [coefficients_section(*each) for each in self.posteriors.items()]
        if self.maps_by_selection and self.units:
            sections.append(selections_section(leader, self.maps_by_selection, self.units.times))
        return sections + missing_sections(self.missing)

    def _preview(self) -> Page:
        return Page(self.manifest["name"], [self._scores_section()])

    def _scores_section(self) -> Section:
        section = scores_section(
            self.comparison,
            self.protocol,
            self.map_model,
            self.map_skill,
            self.by_split.get("cells"),
        )
        if self.manifest.get("study", {}).get("exposure"):
            section.findings.append(
                "Exposure takes the place of area here: area weighting is one flat rate, a density "
                "is a rate, and the densest units are those with the highest rates."
            )
        return section

    def _model(self, name: str | None) -> Model:
        if self.models is None:
            raise InputError(
                f"This takes new fits of {name}, and a loaded comparison holds no models. Run "
                "`compare` again, with `explain` or `selection_maps` under [report]."
            )
        require_choice("model", name, self.models)
        return self.models[str(name)]
