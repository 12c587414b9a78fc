"""`finegrid check`: read every input, fit nothing, and report every problem in one pass."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import create_model

from finegrid.core.grid import Grid
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.covariates.activity import Activity
from finegrid.covariates.base import BoundCovariate
from finegrid.covariates.identity import fingerprints_of
from finegrid.evaluation.ablation import selections
from finegrid.io.counts import read_units
from finegrid.io.documents import read_document, validate
from finegrid.io.keys import Keys, Problems, plain_key
from finegrid.io.panels import read_panel
from finegrid.io.vectors import read_features
from finegrid.runtime.errors import InputError
from finegrid.runtime.messages import Message, recording
from finegrid.study.document import Study, load_study
from finegrid.study.inputs import Inputs
from finegrid.study.protocols import holdouts_by_split

log = logging.getLogger(__name__)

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

    def describe_covariates(self, bound: dict[str, BoundCovariate], region: Region) -> None:
        self.covariates += [{"covariate": name, **each.describe()} for name, each in bound.items()]
        self.layers += [
            {"layer": layer.name, "set": layer.set, "nature": layer.nature, "missing": missing}
            for layer, missing in region.zonal.missing.items()
        ]


def check(study: str | Path | Study) -> Check:
    """Describe a study's inputs, and list all that is wrong with them."""
    if isinstance(study, str | Path) and _is_about_land_use(Path(study)):
        return _check_land_use(Path(study))
    found = _Findings()
    with recording() as notes:
        try:
            study = load_study(study)
        except Problems as error:
            assert not isinstance(study, Study)
            found.problems += error.problems
            study = _sound_parts(Path(study), found)
            found.problems += study.model_problems()
        if not found.problems:
            with found.noting():
                _describe(study, found)
        if found.problems and not found.job:
            _try_each_input(study, found)
    notes = list(dict.fromkeys([*study.inputs.notes, *notes]))
    tables = pd.DataFrame(found.covariates), pd.DataFrame(found.layers)
    return Check(list(dict.fromkeys(found.problems)), notes, found.job, *tables)


def _is_about_land_use(path: Path) -> bool:
    tables = set(map(plain_key, read_document(path)))
    return "units" not in tables and bool(tables & {"roads", "parcels"})


def _check_land_use(path: Path) -> Check:
    from finegrid.experiments.landuse.study import load_land_use_study
    from finegrid.parcels.classification import learnable_classes

    found = _Findings()
    with recording() as notes, found.noting():
        study = load_land_use_study(path)
        parcels, labels = study.labelled_parcels()
        found.job["parcels"] = f"{len(parcels):,}, of which {labels['label'].count():,} labelled"
        with found.noting():
            found.job["classes"] = ", ".join(learnable_classes(labels["label"]))
        found.job["attributes"] = str(study.attributes(parcels).shape[1])
    return Check(found.problems, notes, found.job, pd.DataFrame(), pd.DataFrame())


def _describe(study: Study, found: _Findings) -> None:
    """Build the region as a run does."""
    region = study.region()
    units, grid, covariates = study.inputs.units, study.inputs.grid, study.inputs.covariates
    found.job["study"] = study.name
    found.describe_units(units, grid)
    found.describe_covariates(covariates, region)
    found.job["map"] = f"{study.map.model}, {region.pieces.sum() * len(region.times):,} values"
    settings = study.compare
    try:
        tried = len(selections(region.sets, settings.ablation))
        holdouts = len(next(iter(holdouts_by_split(study, region.observed()).values())))
    except InputError as error:
        if "compare" in study.model_fields_set:
            raise
        log.warning("This study can be mapped, but not yet compared. %s", error)
        return
    models = len(settings.models)
    found.job["comparison"] = (
        f"{models * tried * holdouts:,} fits (models x selections x folds = "
        f"{models} x {tried} x {holdouts})"
    )


def _sound_parts(path: Path, found: _Findings) -> Study:
    """A study without the tables that are at fault. It may lack even its units."""
    parts: dict[str, Any] = {"units": None, "grid": None, "covariates": {}}
    for spelling, value in read_document(path).items():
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
    return Study.model_construct(**parts)


def _try_each_input(study: Study, found: _Findings) -> None:
    """Take the steps of loading one by one, with a stand-in for each that later ones need."""
    inputs = Inputs(study)
    units = _some_units(inputs, found)
    if units is None:
        for covariate in study.covariates.values():
            with found.noting():
                fingerprints_of(covariate)
        return
    inputs.census, grid = units, None
    if study.grid is not None:
        with found.noting():
            grid = inputs.grid
    found.describe_units(units, grid)
    if grid is None:
        extent = Grid.covering(units.geometry, 1e6).crs
        west, south, east, north = units.geometry.to_crs(extent).total_bounds
        side = max(east - west, north - south) / STAND_IN_CELLS
        inputs.grid = Grid.covering(units.geometry, side)
    if units.observed.any():
        with found.noting():
            if not (
                study.adjust and isinstance(study.covariates.get(study.adjust.activity), Activity)
            ):
                inputs.units = units
            units, _, _ = inputs.units, inputs.windows, inputs.places
    vars(inputs).setdefault("units", units)
    for name in study.covariates:
        with found.noting():
            bound = inputs.bind(name)
            found.describe_covariates(
                {name: bound}, Region.build(inputs.units, inputs.grid, [bound])
            )


def _some_units(inputs: Inputs, found: _Findings) -> Units | None:
    """The units with their counts, or else without, or else their bare shapes."""
    settings, table, units = inputs.study.units, inputs.study.counts, None
    if settings is None:
        return None
    if settings.count or table:
        with found.noting():
            return inputs.census
    with found.noting():
        units = read_units(settings.path, id=settings.id, parent=settings.parent, options=settings)
    if units is not None:
        return units
    if table:
        with found.noting():
            keys = {"id": table.id or settings.id, "count": table.count, "time": table.time}
            read_panel(table.path, options=table, **keys)  # type: ignore[arg-type]
    with suppress(InputError):
        shapes = read_features(settings.path, options=settings, geometry="polygon")
        ids = shapes.frame.index.astype(str).to_numpy(object)
        return Units(ids, shapes.geometry, np.full((len(ids), 1), np.nan), source=shapes.name)
    return None
