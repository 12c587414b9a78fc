"""`finegrid compare`: models x covariate sets, cross-validated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from finegrid.core.folds import random_folds
from finegrid.core.region import Region
from finegrid.evaluation.ablation import selections
from finegrid.evaluation.comparison import Comparison, cross_validate
from finegrid.evaluation.trials import FromParents, HeldOut, Trial
from finegrid.experiments.mapping import make_map
from finegrid.experiments.notes import recording
from finegrid.experiments.provenance import manifest
from finegrid.experiments.study import Study, load_study
from finegrid.io.folders import staged_folder
from finegrid.io.writers import write_csv
from finegrid.models.base import Model
from finegrid.report.maps import study_facts
from finegrid.report.page import Page, Section
from finegrid.report.scores import scores_section


@dataclass(frozen=True, eq=False)
class CompareRun:
    """A finished comparison and what made it."""

    comparison: Comparison
    manifest: dict[str, Any]
    region: Region = field(repr=False)
    study: Study = field(repr=False)
    models: Mapping[str, Model] = field(repr=False)

    @property
    def scores(self) -> pd.DataFrame:
        return self.comparison.scores

    @property
    def predictions(self) -> pd.DataFrame:
        return self.comparison.predictions

    def save(self, out: str | Path, *, overwrite: bool = False) -> Path:
        """Write the run folder."""
        with staged_folder(Path(out), self.manifest, overwrite=overwrite) as folder:
            self.write(folder)
            self.report().write(folder)
        return Path(out)

    def report(
        self, maps: list[Section] | None = None, manifest: dict[str, Any] | None = None
    ) -> Page:
        """The report. Without the sections of a finished map, it maps with the best model."""
        sections = [scores_section(self.comparison, "")]
        sections += self._best_map() if maps is None else maps
        facts = study_facts(self.region.units, self.region.grid)
        return Page(self.manifest["name"], sections, manifest or self.manifest, facts)

    def _best_map(self) -> list[Section]:
        if (best := self.comparison.best) is None:
            return []
        run = make_map(self.study, self.models[best["model"]])
        return replace(run, manifest=run.manifest | {"model": best["model"]}).sections()

    def write(self, folder: Path) -> None:
        write_csv(folder / "scores.csv", self.scores)
        write_csv(folder / "displaced.csv", self.comparison.displaced)
        self.predictions.to_parquet(folder / "predictions.parquet", index=False)


def compare(
    study: str | Path | Study, models: Sequence[str] | Mapping[str, Model] | None = None
) -> CompareRun:
    """Compare models, given by name or as named objects, under the study's covariate sets."""
    study = load_study(study)
    settings = study.compare
    if not isinstance(models, Mapping):
        models = {name: study.model(name) for name in models or settings.models}
    region = study.region().observed()
    with recording(list(study.notes)) as notes:
        tried = selections(region.sets, settings.ablation, collinearity=settings.collinearity)
        comparison = cross_validate(region, models, tried, trials(study, region))
    parameters = {name: model.get_params(deep=False) for name, model in models.items()}
    record = manifest("compare", study, notes, models=parameters)
    return CompareRun(comparison, record, region, study, models)


def trials(study: Study, region: Region) -> list[Trial]:
    """The trials of a study's protocol. All models get the same ones."""
    settings = study.compare
    if settings.protocol != "held_out":
        return [FromParents(train_on_children=settings.protocol == "in_sample")]
    return [HeldOut(fold) for fold in random_folds(len(region), settings.folds, seed=study.seed)]
