"""`finegrid compare`: models x covariate sets, cross-validated, and the analyses of the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from finegrid.core.maps import CountMap
from finegrid.core.neighbours import nearest_others
from finegrid.core.region import Region
from finegrid.evaluation.ablation import selections
from finegrid.evaluation.comparison import cross_validate, on_all_sets
from finegrid.evaluation.differences import Clusters, model_differences, set_differences
from finegrid.evaluation.effects import is_bayesian, posterior_draws
from finegrid.evaluation.failures import Failure, analysis, attempt
from finegrid.evaluation.ranking import pair_error, pair_losses, ranked, skill
from finegrid.evaluation.refits import Refits
from finegrid.evaluation.residuals import diagnose
from finegrid.evaluation.resuming import resumable
from finegrid.models.area import Area
from finegrid.models.base import Model
from finegrid.models.parameters import require_valid
from finegrid.report.maps import study_facts
from finegrid.report.protocols import protocol_text
from finegrid.report.scores import selection_labels
from finegrid.runs.compare_run import CompareRun
from finegrid.runs.manifests import manifest
from finegrid.runs.map_run import MapRun
from finegrid.runs.mapping import map_with
from finegrid.runs.sweeping import sweep
from finegrid.runtime.errors import require_choice
from finegrid.runtime.messages import noting
from finegrid.study.document import Study, load_study
from finegrid.study.protocols import holdouts_by_split, scored_region
from finegrid.uncertainty.calibration import held_out_counts

MOST_SELECTION_MAPS, MOST_POSTERIORS = 12, 8


def compare(
    study: str | Path | Study,
    models: Sequence[str] | Mapping[str, Model] | None = None,
    *,
    map: bool | None = None,
) -> CompareRun:
    """Compare models, given by name or as named objects, under the study's covariate sets.

    Area weighting is always among them. `map` overrides the key of that name under [report].
    """
    study = load_study(study)
    settings = study.compare
    mapped, as_studied = study.report.map if map is None else map, not models
    if not isinstance(models, Mapping):
        names = [models] if isinstance(models, str) else models or settings.models
        models = {name: study.model(name) for name in names}
    swept = study.sweep and (study.sweep.models or models)
    if not any(type(model) is Area for model in models.values()):
        models = {**models, "area weighting" if "area" in models else "area": Area()}
    for name, model in models.items():
        require_valid(model, name)
    for name in study.report.explain or ():
        require_choice("compared model in `explain` under [report]:", name, models)
    region = study.region().observed()
    parameters = {name: model.get_params(deep=False) for name, model in models.items()}
    record = manifest("compare", study, study.inputs.notes, models=parameters)
    with noting(record), resumable():
        tried = selections(region.sets, settings.ablation, collinearity=settings.collinearity)
        splits = holdouts_by_split(study, region)
        first, holdouts = next(iter(splits.items()))
        scored = scored_region(region, settings.protocol)
        comparison = cross_validate(scored, models, tried, holdouts, inputs=study.inputs.identity)
        run = CompareRun(
            comparison,
            record,
            region,
            study,
            models,
            tried,
            splits,
            sweep=sweep(study, swept) if swept else None,
            refits=Refits(region, models),
            units=region.units,
            facts=study_facts(region.units, region.grid),
            protocol=protocol_text(settings, splits),
            by_split={first: comparison},
        )
        if run.leader is None:
            return run
        run = replace(_analysed(run, scored, mapped), map_model=study.map.model)
        if (
            not (mapped and as_studied and settings.protocol == "held_out")
            or run.map_model in models
        ):
            return run
        found = attempt(
            lambda: own_skill(study.model(study.map.model).fit(region), region, study.seed)
        )
        return replace(run, map_skill=None if isinstance(found, Failure) else found)


def own_skill(fitted: Model, region: Region, seed: int) -> float:
    """The skill of a fitted model in the five folds that calibrate its draws."""
    neighbours = nearest_others(region.xy)[1]
    predicted = held_out_counts(fitted, region, seed=seed).predicted
    areas = np.broadcast_to(region.area[:, None], predicted.shape)
    own, by_area = (
        pair_error(pair_losses(region.counts, x, neighbours)) for x in (predicted, areas)
    )
    return skill(own, by_area)


def _analysed(run: CompareRun, scored: Region, mapped: bool) -> CompareRun:
    """The run with each further analysis that its report shows, or the reason for its absence."""
    region, report, seed = run.region, run.study.report, run.study.seed
    clusters = Clusters.of(region.units.ids, region.xy, seed=seed)
    predictions = run.predictions[run.predictions["covariates"] == run.selections[-1].name]
    missing: dict[str, str] = {}
    found = analysis("Real or chance?", missing, lambda: _splits(run, scored, clusters)) or {}
    run = replace(run, **found)
    leader = str(run.leader)
    explained = [leader] if report.explain is None else report.explain
    found["set_differences"] = set_differences(run.predictions, run.selections, clusters)
    if region.layers:
        found["importances"] = analysis(
            "Covariates that matter", missing, lambda: {x: run.importance(x) for x in explained}
        )
        found["posteriors"] = analysis(
            "Coefficients by covariates", missing, lambda: _posteriors(run)
        )
    found["residuals"] = analysis(
        "Errors", missing, lambda: diagnose(predictions, region, seed=seed)
    )
    if report.selection_maps:
        found["maps_by_selection"] = analysis(
            "The map by covariates", missing, lambda: _maps_by_selection(run, leader)
        )
    if mapped:
        found["mapped"] = analysis("The map", missing, lambda: _leading_map(run, leader))
    made = {name: each for name, each in found.items() if each is not None}
    return replace(run, **made, clusters=len(clusters), missing=missing)


def _splits(run: CompareRun, scored: Region, clusters: Clusters) -> dict[str, Any]:
    """The scores under the further splits, and every pair of models under each split."""
    full, inputs = run.selections[-1], run.study.inputs.identity
    by_split = {
        split: run.by_split.get(split)
        or cross_validate(scored, run.models, [full], holdouts, inputs=inputs)
        for split, holdouts in run.holdouts.items()
    }
    if run.study.compare.protocol == "unit_means":
        holdouts = next(iter(run.holdouts.values()))
        by_split["cells"] = cross_validate(run.region, run.models, [full], holdouts, inputs=inputs)
    tables = {
        split: model_differences(each.predictions, full, clusters)
        for split, each in by_split.items()
    }
    table = pd.concat(tables, names=["split"]).reset_index("split").reset_index(drop=True)
    return {"by_split": by_split, "model_differences": table}


def _posteriors(run: CompareRun) -> dict[str, dict[str, pd.DataFrame]]:
    """The first Bayesian model's coefficients under each selection."""
    scored = set(ranked(on_all_sets(run.scores))["model"])
    name = next((x for x, model in run.models.items() if x in scored and is_bayesian(model)), None)
    if name is None:
        return {}
    labels = selection_labels([each.name for each in run.selections])
    shown = run.selections[-MOST_POSTERIORS:]
    fits = run.refits.fit(name, [each.layers(run.region)[0] for each in shown])
    return {name: {labels[x.name]: posterior_draws(f) for x, f in zip(shown, fits, strict=True)}}


def _maps_by_selection(run: CompareRun, model: str) -> dict[str, CountMap]:
    """One time step of each: the evening, when most people are at home, or else the latest."""
    labels = selection_labels([each.name for each in run.selections])
    times = run.region.times
    at = len(times) - 1 if times.hours is None else int(np.abs(times.hours - 21).argmin())
    shown = replace(run, selections=run.selections[-MOST_SELECTION_MAPS:])
    return {labels[each.name]: counts.at(at) for each, counts in shown.selection_maps(model)}


def _leading_map(run: CompareRun, leader: str) -> MapRun:
    best = run.recommended["covariates"].iloc[0]
    [selection] = (each for each in run.selections if each.name == best)
    [fitted] = run.refits.fit(leader, [selection.layers(run.region)[0]])
    return map_with(run.study, fitted, {"name": run.manifest["name"], "model": leader, "notes": []})
