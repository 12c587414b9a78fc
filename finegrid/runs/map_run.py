"""A finished map: its data, its files and its report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from finegrid.analysis.dynamics import Windows, window_steps
from finegrid.analysis.trends import Trends, trends
from finegrid.core.arrays import Bools
from finegrid.core.maps import CountMap
from finegrid.core.region import Region
from finegrid.covariates.imagery.attention import View
from finegrid.evaluation.effects import Effects, ParameterDraws
from finegrid.io.stored_map import save_map, write_flag, write_rasters, write_rates
from finegrid.io.writers import file_name, write_csv, write_dataset, write_geotiff
from finegrid.models.base import Model
from finegrid.report import dynamics, maps
from finegrid.report.explanation import effects_section
from finegrid.report.imagery import imagery_section
from finegrid.report.page import Page, Section, missing_sections
from finegrid.report.posterior import posterior_section
from finegrid.report.rates import risk_section
from finegrid.runs.base import Run
from finegrid.runs.records import save_record, unsaved
from finegrid.runs.uncertainty import Uncertainty
from finegrid.study.document import Study
from finegrid.uncertainty.draws import Draws

if TYPE_CHECKING:
    import xarray as xr

    from finegrid.covariates.imagery.extractor import Extractor

MAP_RECORD = "results/map"


class FlagLabel(NamedTuple):
    """The words of a model's `Flag`."""

    name: str
    meaning: str


@dataclass(frozen=True, eq=False, repr=False)
class MapRun(Run):
    """A finished map, and all that its report shows.

    `tables`, `summary`, `flags` and `datasets` are the model's own. `missing` says, by the title of
    its section, why an analysis could not be made. A run that was loaded from a folder has no
    `model`, `region`, `study` or `extractors`.
    """

    map: CountMap
    manifest: dict[str, Any]
    model: Model | None = unsaved()
    region: Region | None = unsaved()
    study: Study | None = unsaved()
    uncertainty: Uncertainty | None = None
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    summary: str = ""
    flags: Mapping[FlagLabel, Bools] = field(default_factory=dict)
    datasets: Mapping[str, "xr.DataTree"] = field(default_factory=dict)
    effects: Effects | None = None
    parameters: ParameterDraws | None = None
    windows: Windows | None = None
    profiles: pd.DataFrame | None = None
    place_filters: Mapping[str, float] = field(default_factory=dict)
    images: Mapping[str, tuple[Mapping[str, Any], list[View]]] = field(default_factory=dict)
    extractors: Mapping[str, "Extractor"] | None = unsaved()
    missing: Mapping[str, str] = field(default_factory=dict)

    @property
    def draws(self) -> Draws | None:
        return self.uncertainty.draws if self.uncertainty else None

    @property
    def risk(self) -> Draws | None:
        """With an exposure, draws of the cases that the underlying risk makes expected."""
        return self.uncertainty.risk if self.uncertainty else None

    @property
    def facts(self) -> dict[str, str]:
        return maps.study_facts(self.map.units, self.map.grid)

    def totals(self) -> pd.DataFrame:
        """Per unit and time step: the count given, the map's sum, and whether it was predicted."""
        units = self.map.units
        index = pd.MultiIndex.from_product([units.ids, units.times.names], names=["unit", "time"])
        count = units.counts.ravel()
        mapped = self.map.unit_totals().ravel()
        table = pd.DataFrame(
            {"count": count, "mapped": mapped, "predicted": np.isnan(count)}, index
        )
        if self.map.family:
            table["exposure"] = self.map.overlap.totals(self.map.overlap.area).repeat(
                len(units.times)
            )
            table["rate"] = self.map.risk.unit_totals().ravel() / table["exposure"]
        return table

    def write(self, folder: Path) -> None:
        write_rasters(folder, self.map)
        if self.map.family:
            write_rates(folder, self.map)
        for index, group in enumerate(self.map.groups, start=1):
            write_rasters(folder, self.map.group(group), f"map_{index}_{file_name(group)}")
        for flag, flagged in self.flags.items():
            write_flag(folder / f"{flag.name}.tif", self.map, flagged)
        save_map(folder / "pieces", self.map)
        write_csv(folder / "totals.csv", self.totals())
        if trend := self._trends:
            bands = {f"slope per {trend.period}": trend.cells, "grade": trend.cell_grades()}
            band = list(bands.values()).__getitem__
            write_geotiff(folder / "trend.tif", self.map.grid, list(bands), band)
        if self.uncertainty:
            self.uncertainty.write(folder)
        for name, extractor in (self.extractors or {}).items():
            extractor.save(folder / f"{file_name(name)}_extractor.safetensors")
        for name, table in self.tables.items():
            write_csv(folder / f"{name}.csv", table)
        for name, dataset in self.datasets.items():
            write_dataset(folder / f"{name}.nc", dataset)
        parts = "map", "draws", "risk", "manifest", "datasets"
        written = {name: getattr(self, name) for name in parts}
        save_record(folder / MAP_RECORD, self, written)

    def report(self) -> Page:
        return Page(self.manifest["name"], self.sections(), self.manifest, self.facts)

    def sections(self) -> list[Section]:
        """This run's part of a report."""
        name, counts, times = self.manifest["model"], self.map, self.map.times
        spread = self.uncertainty
        sections = spread.sections(name) if spread else [maps.map_section(counts, name)]
        if counts.family:
            sections.insert(0, risk_section(counts, name, spread.rasters if spread else {}))
        if self._trends:
            sections.append(dynamics.trends_section(self._trends, counts))
        elif len(times) > 1:
            sections.append(dynamics.day_section(counts, window_steps(times, self.windows)))
        if self.profiles is not None:
            sections.append(dynamics.profiles_section(self.profiles, times, **self.place_filters))
        sections += [imagery_section(image, *seen) for image, seen in self.images.items()]
        if self.effects:
            sections.append(effects_section(name, self.effects, counts.units, counts.per))
        if self.parameters:
            sections.append(posterior_section(name, self.parameters))
        sections.append(maps.model_section(name, self.tables, self.summary))
        sections += [maps.flag_section(counts, *flag, cells) for flag, cells in self.flags.items()]
        if counts.groups:
            sections.append(maps.groups_section(counts))
        return sections + missing_sections(self.missing)

    def _preview(self) -> Page:
        section = maps.map_section(self.map, self.manifest["model"])
        return Page(self.manifest["name"], [section], facts=self.facts)

    @cached_property
    def _trends(self) -> Trends | None:
        """Days or years have a trend, where hours have a rhythm."""
        times = self.map.times
        return trends(self.map) if len(times) > 1 and times.hours is None else None
