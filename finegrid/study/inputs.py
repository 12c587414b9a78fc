"""What a study's settings name, loaded: a step for each input, and the region that they make."""

import logging
from collections.abc import Callable
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import geopandas as gpd

from finegrid.analysis.dynamics import window_steps
from finegrid.core.arrays import Bools
from finegrid.core.blocks import Attributes
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.limits import require_map_within_limit
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.covariates.base import BoundCovariate
from finegrid.covariates.identity import identity
from finegrid.io.counts import read_attributes, read_counts, read_units
from finegrid.io.fingerprint import UNHASHED, fingerprint
from finegrid.io.rasters import grid_like
from finegrid.io.vectors import read_features
from finegrid.runtime.errors import InputError
from finegrid.runtime.hashing import digest, package_source, package_versions
from finegrid.runtime.messages import Message, recording
from finegrid.study.adjustment import adjusted_units, apply_rates
from finegrid.study.advice import advise
from finegrid.study.exposure import Exposure, load_exposure

if TYPE_CHECKING:
    from finegrid.study.document import Study

log = logging.getLogger(__name__)
T = TypeVar("T")


def step(load: Callable[["Inputs"], T]) -> cached_property[T]:
    """A property that is loaded once, on first use. What it logs joins the notes."""

    @wraps(load)
    def noted(inputs: "Inputs") -> T:
        with recording(inputs.notes):
            return load(inputs)

    return cached_property(noted)


class Inputs:
    """A study's inputs. `notes` holds what was repaired or found odd in those loaded so far."""

    def __init__(self, study: "Study") -> None:
        self.study = study
        self.notes: list[Message] = []
        self._checksums: dict[str, str] = {}

    @step
    def census(self) -> Units:
        """The units with their counts as given, before [adjust]."""
        own, table = self.study.units, self.study.counts
        path = self._hashed("units", own.path)
        units = read_units(path, id=own.id, count=own.count, parent=own.parent, options=own)
        if table:
            path, key = self._hashed("counts", table.path), table.id or own.id
            units = read_counts(
                units, path, id=key, count=table.count, time=table.time, options=table
            )
        return apply_rates(units, self.study.rates) if self.study.rates else units

    @step
    def grid(self) -> Grid:
        """The cells of the map."""
        units, settings = self.census, self.study.grid
        like: Any = None if settings.like is None else self._hashed("grid", settings.like)
        try:
            if settings.resolution is not None:
                grid = Grid.covering(units.geometry, settings.resolution, crs=settings.crs)
            else:
                grid = grid_like(like, settings.variable, settings.crs).around(units.geometry)
            require_map_within_limit(grid.size, len(units.times))
        except InputError as error:
            raise InputError(f"{units.source}: {error} {units.strays()}".strip()) from None
        if strays := units.strays():
            log.warning("%s: %s Remove what does not belong.", units.source, strays)
        return grid

    @step
    def units(self) -> Units:
        """The units with the counts to be mapped."""
        if not (settings := self.study.adjust):
            return self.census
        activity = self.study.covariates[settings.activity]
        return adjusted_units(self.census, self.grid, activity, settings)

    @step
    def windows(self) -> dict[str, Bools] | None:
        """The time steps of each of [report.windows], if there are any."""
        hours = self.study.report.windows
        return window_steps(self.units.times, hours) if hours else None

    @step
    def places(self) -> gpd.GeoDataFrame | None:
        """The polygons under [report.places], with their `kind`."""
        if not (table := self.study.report.places):
            return None
        path = self._hashed("places", table.path)
        places = read_features(path, columns=[table.category], options=table, geometry="polygon")
        kinds = places.text(table.category)
        if len(self.units.times) < 2:
            raise InputError("[report.places] needs counts at several time steps. Leave it out.")
        return gpd.GeoDataFrame({"kind": kinds}, geometry=places.geometry)

    @step
    def covariates(self) -> dict[str, BoundCovariate]:
        """The covariates on the grid, before any layer is built."""
        return {name: self.bind(name) for name in self.study.covariates}

    @step
    def attributes(self) -> Attributes:
        """The units' own columns that are covariates. Each is a set of its own."""
        own = self.study.units
        columns = read_attributes(own.path, self.units, own.id, own.covariates, own)
        return {Layer(name, set=name): values for name, values in columns.items()}

    @step
    def region(self) -> Region:
        """Every input, laid on the grid."""
        if not (settings := self.study.exposure) or not (exposure := self.exposure):
            return self.by_area
        return self.by_area.exposed(exposure.overlap, exposure.amounts, settings.family)

    @step
    def exposure(self) -> Exposure | None:
        if not (settings := self.study.exposure):
            return None
        self._hashed("exposure", settings.path)
        return load_exposure(self.study, settings, self.by_area)

    @step
    def by_area(self) -> Region:
        """The region before any exposure."""
        # What only the report needs is loaded too, or it would be refused only after the fits.
        units, grid, _, _ = self.units, self.grid, self.windows, self.places
        region = Region.build(
            units, grid, list(self.covariates.values()), attributes=self.attributes
        )
        for layer, share in region.zonal.missing.items():
            if share >= 0.0005:
                log.info(
                    "Layer %r has no data on %.1f%% of the area, filled with unit means.",
                    *(layer.name, 100 * share),
                )
        study = self.study
        counted = "" if study.rates else f"{study.name} {(study.counts or study.units).count}"
        if not study.exposure:
            advise(region, self.covariates, counted)
        return region

    def bind(self, name: str) -> BoundCovariate:
        """One covariate on the grid, whatever is wrong with the others."""
        return self.study.covariates[name].bind(name, self.units, self.grid, self.units.times)

    @cached_property
    def checksums(self) -> dict[str, str]:
        """A hash of the contents of every input, as it was when it was loaded."""
        _, _, _, covariates = self.grid, self.places, self.exposure, self.covariates
        return self._checksums | {
            f"{name}: {key}": value
            for name, covariate in covariates.items()
            for key, value in covariate.fingerprints.items()
        }

    @cached_property
    def identity(self) -> str | None:
        """A hash of all that the region is built from. None if some code or input has none."""
        kinds = [identity(each.covariate, each.fingerprints) for each in self.covariates.values()]
        unrelated = {"name", "models", "compare", "sweep", "map", "report"}
        if self.study.exposure:
            # They may set up the model that spreads it.
            unrelated.remove("models")
        settings = self.study.model_dump(mode="json", exclude=unrelated)
        code = package_source("io", "study"), package_versions()
        known = all(kinds) and UNHASHED not in self.checksums.values()
        return digest(settings, self.checksums, kinds, code) if known else None

    def _hashed(self, name: str, source: Any) -> Any:
        """A source, with its checksum taken now: a file may change before the run is saved."""
        self._checksums[name] = fingerprint(source)
        return source
