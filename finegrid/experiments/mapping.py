"""`finegrid map`: fit one model on all units, and allocate their counts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from finegrid.core.allocation import allocate
from finegrid.core.errors import NotApplicable
from finegrid.core.maps import CountMap
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.experiments.notes import recording
from finegrid.experiments.provenance import manifest
from finegrid.experiments.reporting import effect_sections, time_sections, write_trend
from finegrid.experiments.study import Study, load_study
from finegrid.io.folders import read_manifest, staged_folder
from finegrid.io.runs import load_map, save_map, write_rasters
from finegrid.io.writers import write_csv
from finegrid.models.base import Model
from finegrid.report.maps import map_section, model_section, study_facts
from finegrid.report.page import Page, Section


@dataclass(frozen=True, eq=False)
class MapRun:
    """A finished map and what made it. One loaded from a folder has no `model` or `region`."""

    map: CountMap
    manifest: dict[str, Any]
    model: Model | None = field(default=None, repr=False)
    region: Region | None = field(default=None, repr=False)
    study: Study | None = field(default=None, repr=False)

    def totals(self) -> pd.DataFrame:
        """Per unit and time step: the count given, the map's sum, and whether it was predicted."""
        units = self.map.units
        index = pd.MultiIndex.from_product([units.ids, units.times.names], names=["unit", "time"])
        count = units.counts.ravel()
        mapped = self.map.unit_totals().ravel()
        return pd.DataFrame({"count": count, "mapped": mapped, "predicted": np.isnan(count)}, index)

    def save(self, out: str | Path, *, overwrite: bool = False) -> Path:
        """Write the run folder."""
        with staged_folder(Path(out), self.manifest, overwrite=overwrite) as folder:
            self.write(folder)
            self.report().write(folder)
        return Path(out)

    def report(self) -> Page:
        return Page(self.manifest["name"], self.sections(), self.manifest, self.facts)

    def sections(self) -> list[Section]:
        """This run's part of a report."""
        name = self.manifest["model"]
        sections = [map_section(self.map, name)]
        sections += time_sections(self.map, self.study)
        if self.model is not None:
            sections += effect_sections(name, self.model, self.region)
            sections.append(model_section(name, self.model.tables()))
        return sections

    @property
    def facts(self) -> dict[str, str]:
        return study_facts(self.map.units, self.map.grid)

    def _repr_html_(self) -> str:
        section = map_section(self.map, self.manifest["model"])
        return Page(self.manifest["name"], [section], facts=self.facts)._repr_html_()

    def write(self, folder: Path) -> None:
        write_rasters(folder, self.map)
        save_map(folder / "pieces", self.map)
        write_csv(folder / "totals.csv", self.totals())
        write_trend(folder, self.map)
        if self.model is not None:
            for name, table in self.model.tables().items():
                write_csv(folder / f"{name}.csv", table)
            for name, dataset in self.model.datasets().items():
                dataset.to_netcdf(folder / f"{name}.nc", engine="h5netcdf")


def make_map(study: str | Path | Study, model: str | Model | None = None) -> MapRun:
    """Map a study with a model, given by name or as an object. Every total is kept."""
    study = load_study(study)
    model = study.map.model if model is None else model
    name = model if isinstance(model, str) else type(model).__name__
    fitted = study.model(model) if isinstance(model, str) else clone(model)
    region = study.region()
    with recording(list(study.notes)) as notes:
        try:
            [fitted] = run_tasks(fitted.fit, [region.observed()], label=f"Fitting {name}")
        except NotApplicable as reason:
            raise NotApplicable(f"{name} cannot map {study.name!r}. {reason}") from None
        counts = allocate(region, fitted.predict, allocate_from=study.units.allocate_from)
    details = {"model": name, "parameters": fitted.get_params(deep=False)}
    return MapRun(counts, manifest("map", study, notes, **details), fitted, region, study)


def load_run(folder: str | Path) -> MapRun:
    """Open a run folder that holds a map, wherever it has been moved."""
    folder = Path(folder)
    record = read_manifest(folder)
    return MapRun(load_map(folder / "pieces"), record)
