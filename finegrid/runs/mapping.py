"""`finegrid map`: fit one model on all units, and allocate their counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from finegrid.core.allocation import allocate
from finegrid.core.arrays import Bools
from finegrid.core.maps import CountMap
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.io.documents import validate
from finegrid.io.writers import file_name, write_csv, write_dataset
from finegrid.models.base import Flag, Model
from finegrid.models.parameters import require_valid
from finegrid.report.maps import (
    flag_section,
    groups_section,
    map_section,
    model_section,
    study_facts,
)
from finegrid.report.page import Page, Section
from finegrid.runs.base import Run
from finegrid.runs.groups import map_groups
from finegrid.runs.imagery import image_sections, write_extractors
from finegrid.runs.manifests import read_manifest
from finegrid.runs.provenance import manifest
from finegrid.runs.reporting import effect_sections, time_sections, write_trend
from finegrid.runs.stored_draws import load_draws
from finegrid.runs.stored_map import load_map, save_map, write_flag, write_rasters
from finegrid.runs.uncertainty import Uncertainty, posterior_sections
from finegrid.runtime.errors import InputError, NotApplicable
from finegrid.runtime.messages import noting, recording
from finegrid.study.document import Study, load_study
from finegrid.study.settings import MapSettings
from finegrid.uncertainty.draws import Draws, require_draws


@dataclass(frozen=True, eq=False)
class MapRun(Run):
    """A finished map and what made it. One loaded from a folder has no `model` or `region`."""

    map: CountMap
    manifest: dict[str, Any]
    model: Model | None = field(default=None, repr=False)
    region: Region | None = field(default=None, repr=False)
    study: Study | None = field(default=None, repr=False)
    uncertainty: Uncertainty | None = field(default=None, repr=False)

    @property
    def draws(self) -> Draws | None:
        return self.uncertainty.draws if self.uncertainty else None

    @cached_property
    def flags(self) -> dict[Flag, Bools]:
        """For each of the model's cautions, which cells of the grid it applies to."""
        if self.model is None or self.region is None:
            return {}
        return {flag: flag.cells(self.region) for flag in self.model.flags()}

    def totals(self) -> pd.DataFrame:
        """Per unit and time step: the count given, the map's sum, and whether it was predicted."""
        units = self.map.units
        index = pd.MultiIndex.from_product([units.ids, units.times.names], names=["unit", "time"])
        count = units.counts.ravel()
        mapped = self.map.unit_totals().ravel()
        return pd.DataFrame({"count": count, "mapped": mapped, "predicted": np.isnan(count)}, index)

    def report(self) -> Page:
        with noting(self.manifest):
            sections = self.sections()
        return Page(self.manifest["name"], sections, self.manifest, self.facts)

    def sections(self) -> list[Section]:
        """This run's part of a report."""
        name = self.manifest["model"]
        sections = (
            self.uncertainty.sections(name) if self.uncertainty else [map_section(self.map, name)]
        )
        sections += time_sections(self.map, self.study) + image_sections(self.study)
        if self.model is not None:
            sections += effect_sections(name, self.model, self.region)
            sections += posterior_sections(name, self.model)
            sections.append(model_section(name, self.model.tables(), self.model.summary()))
        sections += [flag_section(self.map, *flag) for flag in self.flags.items()]
        if self.map.groups:
            sections.append(groups_section(self.map))
        return sections

    @property
    def facts(self) -> dict[str, str]:
        return study_facts(self.map.units, self.map.grid)

    def _preview(self) -> Page:
        section = map_section(self.map, self.manifest["model"])
        return Page(self.manifest["name"], [section], facts=self.facts)

    def write(self, folder: Path) -> None:
        write_rasters(folder, self.map)
        for index, group in enumerate(self.map.groups, start=1):
            write_rasters(folder, self.map.group(group), f"map_{index}_{file_name(group)}")
        for flag, flagged in self.flags.items():
            write_flag(folder / f"{flag.name}.tif", self.map, flagged)
        save_map(folder / "pieces", self.map)
        write_csv(folder / "totals.csv", self.totals())
        write_trend(folder, self.map)
        write_extractors(folder, self.study)
        if self.uncertainty:
            self.uncertainty.write(folder)
        if self.model is not None:
            for name, table in self.model.tables().items():
                write_csv(folder / f"{name}.csv", table)
            for name, dataset in self.model.datasets().items():
                write_dataset(folder / f"{name}.nc", dataset)


def make_map(
    study: str | Path | Study,
    model: str | Model | None = None,
    *,
    draws: int | None = None,
    exceed: Sequence[float] | None = None,
    constrained: bool | None = None,
) -> MapRun:
    """Map a study with a model, given by name or as an object. Every total is kept.

    The other arguments override the keys of the same names under [map].
    """
    study = load_study(study)
    settings = _settings(study, draws=draws, exceed=exceed, constrained=constrained)
    model = study.map.model if model is None else model
    name = model if isinstance(model, str) else type(model).__name__
    fitted = study.model(model) if isinstance(model, str) else clone(model)
    require_valid(fitted, name)
    region = study.region()
    with recording(list(study.inputs.notes)) as notes:
        try:
            [fitted] = run_tasks(fitted.fit, [region.observed()], label=f"Fitting {name}")
        except NotApplicable as reason:
            raise NotApplicable(f"{name} cannot map {study.name!r}. {reason}") from None
        counts = allocate(region, fitted.predict, allocate_from=study.units.allocate_from)
        if region.units.groups:
            counts = map_groups(counts, fitted, region, study.units.allocate_from)
        spread = Uncertainty.of(counts, fitted, region, study, settings) if settings.draws else None
    details = {"model": name, "parameters": fitted.get_params(deep=False)}
    details |= settings.model_dump(include={"draws", "exceed", "constrained"})
    return MapRun(counts, manifest("map", study, notes, **details), fitted, region, study, spread)


def _settings(study: Study, **given: Any) -> MapSettings:
    keys = dict(study.map) | {key: value for key, value in given.items() if value is not None}
    settings = validate(keys, MapSettings, source="[map]", folder=Path())
    if settings.draws:
        require_draws(settings.draws)
    elif given["draws"] != 0 and (settings.exceed or not settings.constrained):
        raise InputError("`exceed` and unconstrained draws need draws. Add --draws 200.")
    return settings


def load_run(folder: str | Path) -> MapRun:
    """Open a run folder that holds a map, wherever it has been moved."""
    folder = Path(folder)
    record = read_manifest(folder)
    counts = load_map(folder, record)
    if not record.get("draws"):
        return MapRun(counts, record)
    spread = Uncertainty(load_draws(folder / "pieces", counts), tuple(record.get("exceed", ())))
    return MapRun(counts, record, uncertainty=spread)
