"""`finegrid map`: fit one model on all units, and allocate their counts."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from finegrid.analysis.profiles import profiles
from finegrid.core.allocation import Level, allocate
from finegrid.core.arrays import ratio
from finegrid.core.groups import reconcile
from finegrid.core.maps import CountMap
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.covariates.base import BoundCovariate
from finegrid.covariates.imagery.attention import View, views
from finegrid.covariates.imagery.kind import Imagery
from finegrid.evaluation.effects import effects, is_bayesian, parameter_draws
from finegrid.evaluation.failures import analysis
from finegrid.io.documents import validate
from finegrid.models.area import Area
from finegrid.models.base import Model
from finegrid.models.bayes import Bayes
from finegrid.models.parameters import require_valid
from finegrid.runs.manifests import manifest
from finegrid.runs.map_run import FlagLabel, MapRun
from finegrid.runs.uncertainty import Uncertainty
from finegrid.runtime.errors import InputError, NotApplicable
from finegrid.runtime.messages import noting
from finegrid.study.document import Study, load_study
from finegrid.study.settings import MapSettings
from finegrid.uncertainty.draws import require_draws

log = logging.getLogger(__name__)


def make_map(
    study: str | Path | Study,
    model: str | Model | None = None,
    *,
    draws: int | None = None,
    exceed: Sequence[float] | None = None,
    exceed_rate: Sequence[float] | None = None,
    constrained: bool | None = None,
) -> MapRun:
    """Map a study with a model, given by name or as an object. Every total is kept.

    The other arguments override the keys of the same names under [map].
    """
    study = load_study(study)
    settings = _settings(
        study, draws=draws, exceed=exceed, exceed_rate=exceed_rate, constrained=constrained
    )
    model = study.map.model if model is None else model
    name = model if isinstance(model, str) else type(model).__name__
    fitted = study.model(model) if isinstance(model, str) else clone(model)
    require_valid(fitted, name)
    region = study.region()
    record = manifest("map", study, study.inputs.notes, model=name)
    with noting(record):
        try:
            [fitted] = run_tasks(fitted.fit, [region.observed()], label=f"Fitting {name}")
        except NotApplicable as reason:
            raise NotApplicable(f"{name} cannot map {study.name!r}. {reason}") from None
        record["parameters"] = fitted.get_params(deep=False)
        record |= settings.model_dump(include={"draws", "exceed", "exceed_rate", "constrained"})
        run = map_with(study, fitted, record)
        spread = (
            Uncertainty.of(run.map, fitted, region, study, settings) if settings.draws else None
        )
        extractors = {each.name: each.read().extractor for each in image_covariates(study)}
        datasets = fitted.datasets()
        record["datasets"] = list(datasets)
        return replace(run, uncertainty=spread, datasets=datasets, extractors=extractors)


def map_with(study: Study, fitted: Model, record: dict[str, Any]) -> MapRun:
    """A fitted model's map, and each analysis that its report shows, or the reason for none."""
    region, level = study.region(), study.units.allocate_from
    counts = allocate(region, fitted.predict, allocate_from=level)
    if region.units.groups:
        shares = Bayes(lessons=getattr(fitted, "lessons", None), seed=study.seed)
        counts = map_groups(counts, shares, region, level)
    missing: dict[str, str] = {}
    found: dict[str, Any] = {"windows": study.report.windows, "images": {}}
    if places := study.report.places:
        filters = found["place_filters"] = places.model_dump(include={"min_area_km2", "min_count"})
        found["profiles"] = analysis(
            "Kinds of place", missing, lambda: profiles(counts, study.inputs.places, **filters)
        )
    for image in image_covariates(study):
        if seen := analysis(f"What {image.name} sees", missing, partial(_seen, image)):
            found["images"][image.name] = seen
    if region.layers:
        found["effects"] = analysis("How covariates act", missing, lambda: effects(fitted, region))
    if is_bayesian(fitted):
        found["parameters"] = analysis("The posterior", missing, lambda: parameter_draws(fitted))
    flags = {FlagLabel(flag.name, flag.meaning): flag.cells(region) for flag in fitted.flags()}
    found |= {"tables": fitted.tables(), "summary": fitted.summary(), "flags": flags}
    return MapRun(counts, record, fitted, region, study, **found, missing=missing)


def map_groups(total: CountMap, model: Model, region: Region, level: Level) -> CountMap:
    """Map each count column as a share of the total's map, and add theirs to it."""
    mean = total.counts.mean(axis=1)
    among, groups = region.exposed(total.overlap, mean, "binomial"), {}
    # A step at which a unit stands empty says nothing of its shares.
    is_empty = (region.counts == 0) & (region.counts > 0).any(axis=1, keepdims=True)
    for name, counts in region.units.groups.items():
        # The exposure is the mean over time, so each step's share is told as a count of that.
        shares = np.where(np.isnan(region.counts) | is_empty, np.nan, ratio(counts, region.counts))
        cases = among.with_counts(shares * among.area[:, None]).observed()
        try:
            [fitted] = run_tasks(clone(model).fit, [cases], label=f"Fitting {name}")
        except NotApplicable:
            log.warning("The share of %s could not be modelled, so it is flat in each unit.", name)
            fitted = Area().fit(cases)
        group = replace(among.with_counts(counts), family=None)
        groups[name] = allocate(group, fitted.predict, allocate_from=level).counts
        # Where no count sets its course through time, the group follows the total's map.
        free = np.repeat(~group.units.observed, np.diff(total.overlap.starts))
        groups[name][free] *= ratio(total.counts[free], mean[free, None])
    zones = region.units.parents() if level == "parent" else region.units.ids
    return reconcile(replace(total, groups=groups), zones)


def image_covariates(study: Study) -> list[BoundCovariate]:
    bound = study.inputs.covariates.values()
    return [each for each in bound if isinstance(each.covariate, Imagery)]


def _seen(image: BoundCovariate) -> tuple[dict[str, Any], list[View]]:
    scenes = image.read()
    return scenes.extractor.record, views(scenes)


def _settings(study: Study, **given: Any) -> MapSettings:
    keys = dict(study.map) | {key: value for key, value in given.items() if value is not None}
    settings = validate(keys, MapSettings, source="[map]", folder=Path())
    if settings.exceed_rate and study.exposure is None:
        raise InputError("`exceed_rate` needs [exposure]. For counts per cell, use `exceed`.")
    if settings.draws:
        require_draws(settings.draws)
    elif given["draws"] != 0 and (
        settings.exceed or settings.exceed_rate or not settings.constrained
    ):
        raise InputError("`exceed` and unconstrained draws need draws. Add --draws 200.")
    return settings
