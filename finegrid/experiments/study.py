"""A study: the inputs and settings from which a region is built."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import geopandas as gpd
import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, model_validator

from finegrid.analysis.dynamics import window_steps
from finegrid.core.adjustment import adjust_census
from finegrid.core.errors import InputError, unknown
from finegrid.core.grid import Grid
from finegrid.core.limits import require_within_limit
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.covariates.activity import Activity
from finegrid.covariates.base import BoundCovariate, Covariate
from finegrid.covariates.registry import KINDS
from finegrid.experiments.notes import Note, recording
from finegrid.experiments.settings import (
    AdjustSettings,
    CompareSettings,
    CountSettings,
    GridSettings,
    MapSettings,
    ReportSettings,
    UnitSettings,
)
from finegrid.io.counts import read_counts, read_units
from finegrid.io.documents import load_document
from finegrid.io.fingerprint import fingerprint
from finegrid.io.keys import Keys
from finegrid.io.rasters import open_raster
from finegrid.models.base import Model
from finegrid.models.daily import day_by_day
from finegrid.models.registry import make_model

log = logging.getLogger(__name__)


def _covariate(entry: Any, info: ValidationInfo) -> Any:
    if not isinstance(entry, dict):
        return entry
    keys = {"kind" if key.lower() == "kind" else key: value for key, value in entry.items()}
    if "kind" not in keys:
        raise ValueError(f"needs a `kind`: one of {', '.join(KINDS.names())}")
    return KINDS[str(keys.pop("kind"))].model_validate(keys, context=info.context)


class Study(Keys):
    """The contents of a study file. In Python, any `path` may be an object in memory."""

    format: Literal[1] = Field(1, description="The version of the study-file format.")
    name: str = Field("Untitled study", description="The title of the report.")
    seed: int = Field(0, ge=0, description="The seed of folds, models and draws.")
    units: UnitSettings
    counts: CountSettings | None = None
    grid: GridSettings
    adjust: AdjustSettings | None = None
    covariates: dict[str, Annotated[SerializeAsAny[Covariate], BeforeValidator(_covariate)]] = (
        Field({}, description="Covariates by name. Their sets enter in the order written.")
    )
    models: dict[str, dict[str, Any]] = Field(
        {}, description="Parameters by model name. The key `model` defines a variant of that one."
    )
    compare: CompareSettings = CompareSettings()
    map: MapSettings = MapSettings()
    report: ReportSettings = ReportSettings()
    day_by_day: bool = Field(False, description="Fit each calendar day on its own.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.units.count is None) == (self.counts is None):
            raise ValueError("Give the counts once: as `count` under [units], or as [counts].")
        if self.units.allocate_from == "parent" and self.units.parent is None:
            raise ValueError('allocate_from = "parent" needs the key `parent` under [units].')
        activities = [name for name, each in self.covariates.items() if isinstance(each, Activity)]
        if self.adjust and self.adjust.activity not in activities:
            raise ValueError(unknown("activity under [adjust]:", self.adjust.activity, activities))
        for name in self.models:
            self.model(name)
        return self

    def model(self, name: str) -> Model:
        """A new model with this study's parameters and seed."""
        parameters = dict(self.models.get(name, {}))
        model = make_model(parameters.pop("model", name), **{"seed": self.seed} | parameters)
        return day_by_day(model) if self.day_by_day else model

    def region(self) -> Region:
        """Read every input and lay it on the grid. This is done once per study."""
        return self._region

    def read_units(self) -> Units:
        settings = self.units
        units = read_units(
            settings.path,
            id=settings.id,
            count=settings.count,
            parent=settings.parent,
            options=settings,
        )
        if table := self.counts:
            units = read_counts(
                units,
                table.path,
                id=table.id or settings.id,
                count=table.count,
                time=table.time,
                options=table,
            )
        if not units.observed.any():
            raise InputError(f"{units.source}: no unit has a count. Check the key `count`.")
        return units

    def make_grid(self, units: Units) -> Grid:
        try:
            if self.grid.resolution is not None:
                return Grid.covering(units.geometry, self.grid.resolution, crs=self.grid.crs)
            grid = open_raster(self.grid.like).grid
            grid = grid.window(*grid.span(tuple(units.geometry.to_crs(grid.crs).total_bounds)))
            require_within_limit("cells", grid.size, "The grid", "Take it from a coarser raster.")
            return grid
        except InputError as error:
            raise InputError(f"{units.source}: {error}") from None

    @cached_property
    def bound(self) -> tuple[Units, Grid, dict[str, BoundCovariate]]:
        """The units, the grid and the covariates on it, before any layer is built."""
        with recording(self.notes):
            units = self.read_units()
            grid = self.make_grid(units)
            if self.adjust:
                units = self._adjusted(units, grid, self.adjust)
            self._check_report(units)
            covariates = {
                name: covariate.bind(name, units, grid, units.times)
                for name, covariate in self.covariates.items()
            }
        return units, grid, covariates

    @cached_property
    def places(self) -> gpd.GeoDataFrame | None:
        """The polygons under [report.places], with their `kind`."""
        return self.report.places.read() if self.report.places else None

    @cached_property
    def notes(self) -> list[Note]:
        """What was repaired or found odd while the inputs were read."""
        return []

    def checksums(self) -> dict[str, str]:
        """A hash of the contents of every input."""
        inputs = {"units": self.units.path, "counts": self.counts and self.counts.path}
        inputs["places"] = self.report.places and self.report.places.path
        sums = {name: fingerprint(each) for name, each in inputs.items() if each is not None}
        for name, covariate in self.bound[2].items():
            sums |= {f"{name}: {key}": value for key, value in covariate.fingerprints.items()}
        return sums

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain JSON values."""
        settings = self.model_dump(mode="json")
        for name, covariate in self.covariates.items():
            settings["covariates"][name]["kind"] = KINDS.name_of(type(covariate))
        return settings

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings. A dict changes only the keys that it names."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        for name, change in changes.items():
            partial = isinstance(change, dict) and name in fields and fields[name] is not None
            fields[name] = dict(fields[name]) | change if partial else change
        return type(self)(**fields)

    @cached_property
    def _region(self) -> Region:
        units, grid, covariates = self.bound
        with recording(self.notes):
            region = Region.build(units, grid, list(covariates.values()))
            for layer, share in region.survey.missing.items():
                if share >= 0.0005:
                    log.info(
                        "Layer %r has no data on %.1f%% of the area, filled with unit means.",
                        layer.name,
                        100 * share,
                    )
        return region

    def _check_report(self, units: Units) -> None:
        """Refuse now what would otherwise fail only after the fits."""
        if self.report.windows:
            window_steps(units.times, self.report.windows)
        if self.places is not None and len(units.times) < 2:
            raise InputError("[report.places] needs counts at several time steps. Leave it out.")

    def _adjusted(self, census: Units, grid: Grid, settings: AdjustSettings) -> Units:
        if len(census.times) > 1:
            raise InputError(
                f"[adjust] needs one census, but the counts have {len(census.times)} time steps. "
                "Leave [adjust] out, or give one count per unit."
            )
        covariate = self.covariates[settings.activity]
        assert isinstance(covariate, Activity)
        times = covariate.steps(settings.hours)
        blank = census.with_counts(np.zeros((len(census), len(times))), times)
        region = Region.build(blank, grid, [covariate.bind(settings.activity, blank, grid, times)])
        activity = sum(region.column(layer) for layer in region.layers) * region.area[:, None]

        def adjusted(counts: np.ndarray) -> np.ndarray:
            return adjust_census(counts[:, 0], activity, keep_total=settings.keep_total)

        log.info(
            "The counts are a census adjusted by %r, which is also a covariate. That flatters it, "
            "and intervals treat the adjusted totals as exact.",
            settings.activity,
        )
        groups = {name: adjusted(counts) for name, counts in census.groups.items()}
        return census.with_counts(adjusted(census.counts), times, groups=groups)


def load_study(study: "str | Path | Study") -> Study:
    """Read a study file. A study passes through as it is."""
    return study if isinstance(study, Study) else load_document(study, Study)
