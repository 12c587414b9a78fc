"""`finegrid compare`: models x covariate sets, cross-validated."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from finegrid.core.allocation import allocate
from finegrid.core.maps import CountMap
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.evaluation import differences
from finegrid.evaluation.ablation import Selection, selections
from finegrid.evaluation.comparison import Comparison, cross_validate
from finegrid.evaluation.explanation import Importance, importance
from finegrid.evaluation.holdouts import Holdout
from finegrid.evaluation.residuals import Residuals, diagnose
from finegrid.experiments.sweeps import Sweep, sweep
from finegrid.io.writers import write_csv
from finegrid.models.base import Model
from finegrid.models.parameters import require_valid
from finegrid.report.differences import differences_section, sets_section
from finegrid.report.explanation import importance_section
from finegrid.report.maps import selections_figure, study_facts
from finegrid.report.page import Chart, Page, Section
from finegrid.report.residuals import residuals_section
from finegrid.report.scores import scores_section, selection_labels
from finegrid.report.uncertainty import calibration_section
from finegrid.report.words import step_labels
from finegrid.runs.base import Run
from finegrid.runs.mapping import make_map
from finegrid.runs.provenance import manifest
from finegrid.runs.reporting import attempt, protocol_text
from finegrid.runs.uncertainty import coefficient_sections
from finegrid.runtime.errors import require_choice
from finegrid.runtime.messages import noting, recording
from finegrid.study.document import Study, load_study
from finegrid.study.protocols import holdouts_by_split

MOST_SELECTION_MAPS = 12


@dataclass(frozen=True, eq=False)
class CompareRun(Run):
    """A finished comparison and what made it. Further analyses are made when first asked for."""

    comparison: Comparison
    manifest: dict[str, Any]
    region: Region = field(repr=False)
    study: Study = field(repr=False)
    models: Mapping[str, Model] = field(repr=False)
    selections: Sequence[Selection] = field(repr=False)
    holdouts: Mapping[str, list[Holdout]] = field(repr=False)
    sweep: Sweep | None = field(default=None, repr=False)

    @property
    def scores(self) -> pd.DataFrame:
        return self.comparison.scores

    @property
    def predictions(self) -> pd.DataFrame:
        return self.comparison.predictions

    @property
    def leader(self) -> str | None:
        """The model with the lowest RMSE on all covariates, if any could be scored."""
        rmse = self._on_all_sets(self.scores).set_index("model")["rmse"].dropna()
        return None if rmse.empty else rmse.idxmin()

    @cached_property
    def by_split(self) -> dict[str, Comparison]:
        """The comparison under each split. Those after the first try only all covariates."""
        first, *others = self.holdouts
        return {first: self.comparison} | {
            split: cross_validate(
                self.region,
                self.models,
                self.selections[-1:],
                self.holdouts[split],
                inputs=self.study.inputs.identity,
            )
            for split in others
        }

    @cached_property
    def model_differences(self) -> pd.DataFrame:
        """Every pair of models on all covariates, under each split."""
        tables = {
            split: differences.model_differences(
                each.predictions, self.selections[-1], self._clusters, seed=self.study.seed
            )
            for split, each in self.by_split.items()
        }
        return pd.concat(tables, names=["split"]).reset_index("split").reset_index(drop=True)

    @cached_property
    def set_differences(self) -> pd.DataFrame:
        """What adding each covariate set does to each model."""
        return differences.set_differences(
            self.predictions, self.selections, self._clusters, seed=self.study.seed
        )

    @property
    def shapley(self) -> pd.DataFrame:
        """Each set's share of R2. It is empty unless all subsets were tried."""
        return differences.shapley_shares(self.scores, self.selections)

    @cached_property
    def residuals(self) -> Residuals:
        """Diagnostics of the models' errors on all covariates."""
        return diagnose(self._on_all_sets(self.predictions), self.region, seed=self.study.seed)

    def importance(self, model: str | None = None) -> Importance:
        """Permutation importance for one of the models, by default the leader."""
        model = model or self.leader
        require_choice("model", model, self.models)
        return importance(self.models[str(model)], self.region, seed=self.study.seed)

    def write(self, folder: Path) -> None:
        write_csv(folder / "scores.csv", self.scores)
        write_csv(folder / "displaced.csv", self.comparison.displaced)
        if self.sweep:
            write_csv(folder / "sweep.csv", self.sweep.scores)
        self.predictions.to_parquet(folder / "predictions.parquet", index=False)

    def report(
        self, maps: list[Section] | None = None, manifest: dict[str, Any] | None = None
    ) -> Page:
        """The report. Without the sections of a finished map, it maps with the leader."""
        record = manifest or self.manifest
        with noting(record):
            sections = self.sections()
            if maps is None and self.leader and self.study.report.map:
                maps = attempt("The map", self._leading_map)
        facts = study_facts(self.region.units, self.region.grid)
        return Page(self.manifest["name"], [*sections, *(maps or [])], record, facts)

    def sections(self) -> list[Section]:
        """This run's part of a report, without a map."""
        sections = [self._scores_section()]
        if self.sweep:
            sections += attempt("Sweep", self.sweep.section)
        if (leader := self.leader) is None:
            return sections
        names, settings = list(self.models), self.study.report

        def by_split() -> Section:
            scores = {name: self._on_all_sets(each.scores) for name, each in self.by_split.items()}
            return differences_section(self.model_differences, scores, self._clusters.nunique())

        def ranked() -> Section:
            explained = [leader] if settings.explain is None else settings.explain
            return importance_section({name: self.importance(name) for name in explained})

        sections += attempt("Real or chance?", by_split)
        sections += attempt("Sets", lambda: sets_section(self.set_differences, self.shapley, names))
        if self.region.layers:
            sections += attempt("Covariates that matter", ranked)
        units = self.region.units
        sections += attempt(
            "Errors", lambda: residuals_section(self.residuals, units, names, leader)
        )
        sections += attempt(
            "Do the intervals hold?", lambda: calibration_section(self.scores, self.predictions)
        )
        scored = self._on_all_sets(self.scores).dropna(subset="rmse")["model"]
        models = {name: self.models[name] for name in scored}
        sections += coefficient_sections(models, self.region, self.selections)
        if settings.selection_maps:
            sections += attempt("The map by covariates", lambda: self._selections_section(leader))
        return sections

    def selection_maps(self, model: str) -> Iterator[tuple[Selection, CountMap]]:
        """A model's map under each selection on which it could be scored."""
        scored = self.scores[(self.scores["model"] == model) & (self.scores["status"] == "ok")]
        for selection in (
            each for each in self.selections if each.name in set(scored["covariates"])
        ):
            region = self.study.region().select(selection.layers(self.region)[0])
            [fitted] = run_tasks(clone(self.models[model]).fit, [region.observed()])
            level = self.study.units.allocate_from
            yield selection, allocate(region, fitted.predict, allocate_from=level)

    def _preview(self) -> Page:
        return Page(self.manifest["name"], [self._scores_section()])

    def _scores_section(self) -> Section:
        return scores_section(self.comparison, protocol_text(self.study.compare, self.holdouts))

    def _leading_map(self) -> list[Section]:
        run = make_map(self.study, self.models[str(self.leader)], draws=0)
        return replace(run, manifest=run.manifest | {"model": self.leader}).sections()

    def _selections_section(self, model: str) -> Section:
        labels = selection_labels([each.name for each in self.selections])
        shown = replace(self, selections=self.selections[-MOST_SELECTION_MAPS:])
        times = self.region.times
        # The evening, when most people are at home, or else the latest step.
        step = -1 if times.hours is None else int(np.abs(times.hours - 21).argmin())
        maps = ((labels[each.name], counts) for each, counts in shown.selection_maps(model))
        when = f" at {step_labels(times)[step]}" if len(times) > 1 else ""
        caption = f"The map of {model}{when} under each selection of covariates."
        return Section("The map by covariates", [Chart(selections_figure(maps, step), caption)])

    @cached_property
    def _clusters(self) -> pd.Series:
        return differences.unit_clusters(self.region, seed=self.study.seed)

    def _on_all_sets(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["covariates"] == self.selections[-1].name]


def compare(
    study: str | Path | Study, models: Sequence[str] | Mapping[str, Model] | None = None
) -> CompareRun:
    """Compare models, given by name or as named objects, under the study's covariate sets."""
    study = load_study(study)
    settings = study.compare
    if not isinstance(models, Mapping):
        names = [models] if isinstance(models, str) else models or settings.models
        models = {name: study.model(name) for name in names}
    for name, model in models.items():
        require_valid(model, name)
    for name in study.report.explain or ():
        require_choice("compared model in `explain` under [report]:", name, models)
    region = study.region().observed()
    with recording(list(study.inputs.notes)) as notes:
        tried = selections(region.sets, settings.ablation, collinearity=settings.collinearity)
        splits = holdouts_by_split(study, region)
        holdouts = next(iter(splits.values()))
        comparison = cross_validate(region, models, tried, holdouts, inputs=study.inputs.identity)
        swept = sweep(study, study.sweep.models or models) if study.sweep else None
    parameters = {name: model.get_params(deep=False) for name, model in models.items()}
    record = manifest("compare", study, notes, models=parameters)
    return CompareRun(comparison, record, region, study, models, tried, splits, swept)
