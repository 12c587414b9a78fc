"""A study: the inputs and settings from which a region is built."""

import logging
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import geopandas as gpd
import numpy as np
from pydantic import Field, model_validator

from finegrid.analysis.dynamics import window_steps
from finegrid.core.grid import Grid
from finegrid.core.limits import require_map_within_limit
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.covariates.activity import Activity
from finegrid.covariates.base import BoundCovariate
from finegrid.covariates.identity import identity
from finegrid.covariates.registry import AnyCovariate
from finegrid.io.counts import read_counts, read_units
from finegrid.io.documents import Document, load_document
from finegrid.io.fingerprint import UNHASHED, fingerprint
from finegrid.io.rasters import grid_like
from finegrid.models.base import Model
from finegrid.models.daily import day_by_day
from finegrid.models.parameters import LARGEST_SEED, require_valid
from finegrid.models.registry import MODELS, make_model
from finegrid.runtime.errors import InputError, unknown
from finegrid.runtime.hashing import digest, package_source, package_versions, source_of
from finegrid.runtime.notes import Note, recording
from finegrid.study.adjustment import adjust_census
from finegrid.study.rates import apply_rates
from finegrid.study.settings import (
    AdjustSettings,
    CompareSettings,
    CountSettings,
    GridSettings,
    MapSettings,
    ReportSettings,
    SweepSettings,
    UnitSettings,
)

log = logging.getLogger(__name__)


class Study(Document):
    """The contents of a study file. In Python, any `path` may be an object in memory."""

    format: Literal[1] = Field(1, description="The version of the study-file format.")
    name: str = Field("Untitled study", description="The title of the report.")
    seed: int = Field(0, ge=0, le=LARGEST_SEED, description="The seed of folds, models and draws.")
    units: UnitSettings
    counts: CountSettings | None = None
    rates: dict[int, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(
        {}, description="A rate per head for each year, by which the counts are multiplied."
    )
    grid: GridSettings
    adjust: AdjustSettings | None = None
    covariates: dict[str, AnyCovariate] = Field(
        {}, description="Covariates by name. Their sets enter in the order written."
    )
    models: dict[str, dict[str, Any]] = Field(
        {}, description="Parameters by model name. The key `model` defines a variant of that one."
    )
    compare: CompareSettings = CompareSettings.model_validate({})
    sweep: SweepSettings | None = None
    map: MapSettings = MapSettings.model_validate({})
    report: ReportSettings = ReportSettings.model_validate({})
    day_by_day: bool = Field(False, description="Fit each calendar day on its own.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.units.count) == (self.counts is not None):
            raise ValueError("Give the counts once: as `count` under [units], or as [counts].")
        if self.units.allocate_from == "parent" and self.units.parent is None:
            raise ValueError('allocate_from = "parent" needs the key `parent` under [units].')
        activities = [name for name, each in self.covariates.items() if isinstance(each, Activity)]
        if self.adjust and self.adjust.activity not in activities:
            raise ValueError(unknown("activity under [adjust]:", self.adjust.activity, activities))
        if problems := self.model_problems():
            raise ValueError("\n".join(problems))
        return self

    def model_problems(self) -> list[str]:
        """What is wrong with the models that the study sets up or names."""
        problems = []
        names = [*self.models, *MODELS.names()]
        for name in (*self.compare.models, self.map.model):
            if _plain(name) not in map(_plain, names):
                problems.append(unknown("model", name, names))
        wanted: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in self.models]
        for name, table in self.sweep.models.items() if self.sweep else ():
            wanted += [(name, {key: each}) for key in table for each in table[key]] or [(name, {})]
        for name, changes in wanted:
            try:
                self.model(name, **changes)
            except InputError as error:
                problems.append(str(error))
        return problems

    def model(self, name: str, /, **changes: Any) -> Model:
        """A new model with this study's parameters and seed, apart from any `changes`."""
        tables = {_plain(key): table for key, table in self.models.items()}
        table = self.models.get(name, tables.get(_plain(name)))
        if table is None and _plain(name) not in map(_plain, MODELS.names()):
            raise InputError(unknown("model", name, [*self.models, *MODELS.names()]))
        parameters = {"seed": self.seed} | dict(table or {}) | changes
        kinds = [parameters.pop(key) for key in list(parameters) if _plain(key) == "model"]
        model = make_model(str(kinds[0]) if kinds else name, **parameters)
        require_valid(model, name)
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
        if self.rates:
            units = apply_rates(units, self.rates)
            log.info(
                "The response is derived: it is a population times one rate per year. Scores "
                "show how well that population is placed, not how the rate varies between places."
            )
        return units

    def make_grid(self, units: Units) -> Grid:
        try:
            if self.grid.resolution is not None:
                grid = Grid.covering(units.geometry, self.grid.resolution, crs=self.grid.crs)
            else:
                like = grid_like(self.grid.like, self.grid.variable, self.grid.crs)
                grid = like.around(units.geometry)
            require_map_within_limit(grid.size, len(units.times))
        except InputError as error:
            raise InputError(f"{units.source}: {error} {units.strays()}".strip()) from None
        if strays := units.strays():
            log.warning("%s: %s Remove what does not belong.", units.source, strays)
        return grid

    @cached_property
    def bound(self) -> tuple[Units, Grid, dict[str, BoundCovariate]]:
        """The units, the grid and the covariates on it, before any layer is built."""
        with recording(self.notes):
            # Taken now, since a file may change before the run is saved.
            self._own_checksums  # noqa: B018
            units = self.read_units()
            grid = self.make_grid(units)
            if self.adjust:
                units = self.adjusted(units, grid, self.adjust)
            self.check_report(units)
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
        sums = dict(self._own_checksums)
        for name, covariate in self.bound[2].items():
            sums |= {f"{name}: {key}": value for key, value in covariate.fingerprints.items()}
        return sums

    def identity(self) -> str | None:
        """A hash of all that the region is built from. None if some code or input has none."""
        kinds = [identity(each.covariate, each.fingerprints) for each in self.bound[2].values()]
        unrelated = {"name", "models", "compare", "sweep", "map", "report"}
        settings = self.model_dump(mode="json", exclude=unrelated)
        code = package_source("io", "study"), source_of(Study), package_versions()
        known = all(kinds) and UNHASHED not in self._own_checksums.values()
        return digest(settings, self.checksums(), kinds, code) if known else None

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain JSON values."""
        return self.model_dump(mode="json")

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings. A dict changes only the keys that it names."""
        fields = self._given()
        for name, change in changes.items():
            partial = isinstance(change, dict) and name in fields and fields[name] is not None
            fields[name] = dict(fields[name]) | change if partial else change
        return self._revised(fields)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """As `replace`. pydantic's own copy would keep the region of the old settings."""
        return self._revised(self._given() | dict(update or {}))

    def _given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}

    @cached_property
    def _own_checksums(self) -> dict[str, str]:
        inputs = {"units": self.units.path, "counts": self.counts and self.counts.path}
        inputs |= {"grid": self.grid.like, "places": self.report.places and self.report.places.path}
        return {name: fingerprint(each) for name, each in inputs.items() if each is not None}

    @cached_property
    def _region(self) -> Region:
        units, grid, covariates = self.bound
        with recording(self.notes):
            region = Region.build(units, grid, list(covariates.values()))
            for layer, share in region.zonal.missing.items():
                if share >= 0.0005:
                    log.info(
                        "Layer %r has no data on %.1f%% of the area, filled with unit means.",
                        layer.name,
                        100 * share,
                    )
        return region

    def check_report(self, units: Units) -> None:
        """Refuse now what would otherwise fail only after the fits."""
        if self.report.windows:
            window_steps(units.times, self.report.windows)
        if self.places is not None and len(units.times) < 2:
            raise InputError("[report.places] needs counts at several time steps. Leave it out.")

    def adjusted(self, census: Units, grid: Grid, settings: AdjustSettings) -> Units:
        if len(census.times) > 1:
            raise InputError(
                f"[adjust] needs one census, but the counts have {len(census.times)} time steps. "
                "Leave [adjust] out, or give one count per unit."
            )
        covariate = self.covariates[settings.activity]
        assert isinstance(covariate, Activity)
        times = covariate.steps(settings.hours)
        require_map_within_limit(grid.size, len(times))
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


def _plain(name: str) -> str:
    return name.strip().lower()


def load_study(study: "str | Path | Study") -> Study:
    """Read a study file. A study passes through as it is."""
    return study if isinstance(study, Study) else load_document(study, Study)
