"""`finegrid check`: read every input, fit nothing, and report every problem in one pass."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import create_model

from finegrid.core.grid import Grid
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.covariates.activity import Activity
from finegrid.covariates.base import BoundCovariate
from finegrid.covariates.identity import fingerprints_of
from finegrid.covariates.registry import KINDS
from finegrid.evaluation.ablation import selections
from finegrid.io.counts import read_units
from finegrid.io.documents import read_document, validate
from finegrid.io.keys import Keys, Problems, plain_key
from finegrid.io.panels import read_panel
from finegrid.io.vectors import read_features
from finegrid.parcels.classification import learnable_classes
from finegrid.runtime.errors import InputError
from finegrid.runtime.messages import Message, recording, repeat
from finegrid.study.document import Study
from finegrid.study.inputs import Inputs
from finegrid.study.landuse.document import LandUseStudy
from finegrid.study.protocols import holdouts_by_split

log = logging.getLogger(__name__)
T = TypeVar("T")

# Where the study's own grid is at fault, covariates are tried on one this many cells across.
STAND_IN_CELLS = 200


@dataclass(frozen=True, eq=False)
class Check:
    """What stops a study (`problems`), what is only odd (`notes`), and the size of the job.

    `covariates` and `layers` have a row for each one that could be read.
    """

    problems: list[str]
    notes: list[Message]
    job: dict[str, str]
    covariates: pd.DataFrame
    layers: pd.DataFrame

    def raise_problems(self) -> None:
        """Raise one `InputError` that lists the problems, if there are any."""
        if count := len(self.problems):
            raise Problems(f"{count} problem{'s' * (count > 1)}", self.problems)


@dataclass
class _Findings:
    problems: list[str] = field(default_factory=list)
    job: dict[str, str] = field(default_factory=dict)
    covariates: list[dict[str, Any]] = field(default_factory=list)
    layers: list[dict[str, Any]] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Keep what is wrong in a block, and go on after it."""
        try:
            yield
        except Problems as error:
            self.problems += error.problems
        except InputError as error:
            self.problems.append(str(error))

    def attempt(self, load: Callable[[], T]) -> T | None:
        with self.noting():
            return load()
        return None

    def describe_units(self, units: Units, grid: Grid | None) -> None:
        steps = len(units.times)
        self.job["units"] = f"{len(units):,}, in {units.geometry.crs.name}"
        if units.observed.any():
            each = " per time step" if steps > 1 else ""
            self.job["counts"] = (
                f"known for {units.observed.sum():,} units, {np.isnan(units.counts).mean():.1%} "
                f"missing, {np.nansum(units.counts) / steps:,.0f} in all{each}"
            )
        if steps > 1:
            names = units.times.names
            self.job["time steps"] = f"{steps:,}, from {names[0]} to {names[-1]}"
        if grid is not None:
            self.job["grid"] = (
                f"{grid.shape[0]:,} x {grid.shape[1]:,} = {grid.size:,} cells of "
                f"{grid.cell_size[1]:.5g} m, in {grid.crs.name}"
            )

    def describe_covariates(self, bound: Iterable[BoundCovariate], region: Region) -> None:
        self.covariates += [
            {"covariate": each.name, "kind": KINDS.name_of(type(each.covariate)), **each.describe()}
            for each in bound
        ]
        self.layers += [
            {"layer": layer.name, "set": layer.set, "nature": layer.nature, "missing": missing}
            for layer, missing in region.zonal.missing.items()
        ]


def check(study: str | Path | Study | LandUseStudy) -> Check:
    """Describe a study's inputs, and list all that is wrong with them."""
    found = _Findings()
    with recording() as notes:
        loaded = _load(Path(study), found) if isinstance(study, str | Path) else study
        with found.noting():
            if isinstance(loaded, LandUseStudy):
                _check_land_use(loaded, found)
            elif loaded:
                _check_counts(loaded, found)
    tables = pd.DataFrame(found.covariates), pd.DataFrame(found.layers)
    return Check(list(dict.fromkeys(found.problems)), notes, found.job, *tables)


def _load(path: Path, found: _Findings) -> Study | LandUseStudy | None:
    """The study in a file, or as much of it as can be tried."""
    content = read_document(path)
    tables = set(map(plain_key, content))
    land_use = "units" not in tables and bool(tables & {"roads", "parcels"})
    with found.noting():
        return LandUseStudy.load(path) if land_use else Study.load(path)
    return None if land_use else _sound_parts(content, path, found)


def _sound_parts(content: dict[str, Any], path: Path, found: _Findings) -> Study:
    """A study without the tables that are at fault. It may lack even its units."""
    parts: dict[str, Any] = {"units": None, "grid": None, "covariates": {}}
    for spelling, value in content.items():
        if (key := plain_key(spelling)) not in Study.model_fields:
            continue
        known = Study.model_fields[key]
        definition: Any = {key: (known.annotation, known)}
        schema = create_model("Part", __base__=Keys, **definition)
        by_entry = key in ("covariates", "models") and isinstance(value, dict)
        for piece in [dict([entry]) for entry in value.items()] if by_entry else [value]:
            with found.noting():
                table = validate({key: piece}, schema, source=str(path), folder=path.parent)
                part = getattr(table, key)
                parts[key] = parts.get(key, {}) | part if by_entry else part
    adjust = parts.pop("adjust", None)
    if adjust and isinstance(parts["covariates"].get(adjust.activity), Activity):
        parts["adjust"] = adjust
    study = Study.model_construct(**parts)
    found.problems += study.model_problems()
    return study


def _check_land_use(study: LandUseStudy, found: _Findings) -> None:
    parcels, labels = study.labelled_parcels()
    found.job["parcels"] = f"{len(parcels):,}, of which {labels['label'].count():,} labelled"
    with found.noting():
        found.job["classes"] = ", ".join(learnable_classes(labels["label"]))
    found.job["attributes"] = str(study.attributes(parcels).shape[1])


def _check_counts(study: Study, found: _Findings) -> None:
    """Load everything as a run does. Only if that fails is each input tried alone."""
    inputs = study.inputs
    repeat(inputs.notes)
    if found.problems or (region := found.attempt(study.region)) is None:
        # A study lets go of inputs that fail, so no stand-in stays with it.
        _try_each_input(inputs, found)
        return
    found.job["study"] = study.name
    found.describe_units(inputs.units, inputs.grid)
    found.describe_covariates(inputs.covariates.values(), region)
    found.job["map"] = f"{study.map.model}, {region.pieces.sum() * len(region.times):,} values"
    try:
        tried = len(selections(region.sets, study.compare.ablation))
        holdouts = len(next(iter(holdouts_by_split(study, region.observed()).values())))
    except InputError as error:
        if "compare" in study.model_fields_set:
            raise
        log.warning("This study can be mapped, but not yet compared. %s", error)
        return
    models = len(study.compare.models)
    found.job["comparison"] = (
        f"{models * tried * holdouts:,} fits (models x selections x folds = "
        f"{models} x {tried} x {holdouts})"
    )


def _try_each_input(inputs: Inputs, found: _Findings) -> None:
    """Take the steps of loading in turn, with a stand-in for any that fails and others need."""
    study, census = inputs.study, None
    if study.units:
        census = found.attempt(lambda: inputs.census) or _bare_units(study, found)
    if census is None:
        for covariate in study.covariates.values():
            with found.noting():
                fingerprints_of(covariate)
        return
    inputs.census = census
    grid = found.attempt(lambda: inputs.grid) if study.grid else None
    found.describe_units(census, grid)
    inputs.grid = grid or _coarse_grid(census)
    counted = found.attempt(lambda: inputs.units) if census.observed.any() else None
    inputs.units = counted or census
    if counted:
        found.attempt(lambda: inputs.windows)
        found.attempt(lambda: inputs.places)
        if grid:
            found.attempt(lambda: inputs.exposure)
    for name in study.covariates:
        with found.noting():
            bound = [inputs.bind(name)]
            found.describe_covariates(bound, Region.build(inputs.units, inputs.grid, bound))


def _bare_units(study: Study, found: _Findings) -> Units | None:
    """The units without their counts, or else without even their ids."""
    own, table = study.units, study.counts
    with found.noting():
        return read_units(own.path, id=own.id, parent=own.parent, options=own)
    if table:
        with found.noting():
            key = table.id or own.id
            read_panel(table.path, id=key, count=table.count, time=table.time, options=table)
    with suppress(InputError):
        shapes = read_features(own.path, options=own, geometry="polygon")
        ids = shapes.frame.index.astype(str).to_numpy(object)
        return Units(ids, shapes.geometry, np.full((len(ids), 1), np.nan), source=shapes.name)
    return None


def _coarse_grid(units: Units) -> Grid:
    crs = Grid.covering(units.geometry, 1e6).crs
    west, south, east, north = units.geometry.to_crs(crs).total_bounds
    return Grid.covering(units.geometry, max(east - west, north - south) / STAND_IN_CELLS)
