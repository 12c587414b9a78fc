"""Sweeps: variants of models, at several resolutions, each put through the same holdouts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.resuming import key_of, resumable
from finegrid.io.documents import validate
from finegrid.models.base import Model
from finegrid.report.page import Section
from finegrid.report.sweeps import sweep_figure, sweep_section
from finegrid.study.document import Study, load_study
from finegrid.study.protocols import holdouts_by_split, scored_region
from finegrid.study.settings import SweepSettings

SCORES = ["covariates", "r2", "rmse", "mae", "density_r2", "skill", "seconds", "status", "reason"]
PREDICTIONS = ["fold", "unit", "time", "area_km2", "observed", "predicted"]
# Lists of values by parameter.
ParameterLists = Mapping[str, Sequence[Any]]
# A row of scores by the variant's position, and the predictions of each `run` in those rows.
Scored = tuple[dict[int, dict[str, Any]], list[pd.DataFrame]]


@dataclass(frozen=True, eq=False)
class Variant:
    """A model, the columns that name it in a table, and its cell size if not the study's own."""

    model: Model
    labels: Mapping[str, Any]
    resolution: float | None = None


@dataclass(frozen=True, eq=False)
class Sweep:
    """`scores` has a row per variant and protocol. Its column `run` joins it to `predictions`."""

    scores: pd.DataFrame
    predictions: pd.DataFrame = field(repr=False)
    labels: list[str]

    def figure(self) -> Figure:
        """Each model's RMSE against what was varied."""
        return sweep_figure(self.scores, self.labels)

    def section(self) -> Section:
        return sweep_section(self.scores, self.labels)


def sweep(
    study: str | Path | Study,
    models: Mapping[str, ParameterLists | Model] | None = None,
    *,
    resolution: Sequence[float] | None = None,
) -> Sweep:
    """Score every combination of parameters and resolutions, under the study's protocol.

    `models` gives, by name, lists of values for parameters, or else a model to take as it is.
    The arguments override the keys of the same names under [sweep].
    """
    study = load_study(study)
    keys = dict(study.sweep or {})
    objects = {name: each for name, each in (models or {}).items() if isinstance(each, Model)}
    if models is not None:
        keys["models"] = {name: {} if name in objects else each for name, each in models.items()}
    if resolution is not None:
        keys["resolution"] = resolution
    settings = validate(keys, SweepSettings, source="[sweep]", folder=Path())
    tables = settings.models or {name: {} for name in study.compare.models}
    sizes: list[float | None] = [*dict.fromkeys(settings.resolution)] or [None]
    variants = []
    for name, table in tables.items():
        for values in product(*table.values()):
            changes = dict(zip(table, values, strict=True))
            model = objects[name] if name in objects else study.model(name, **changes)
            labels = {"model": name} | {_column(key): _cell(each) for key, each in changes.items()}
            variants += [Variant(model, labels, size) for size in sizes]
    with resumable():
        parts = [score_on_grid(*each, study.compare.protocol) for each in by_grid(study, variants)]
    return gathered(variants, parts)


def by_grid(
    study: Study, variants: Sequence[Variant]
) -> Iterator[tuple[Study, dict[int, Variant]]]:
    """The study at each resolution in turn, with its variants by their position."""
    for size in dict.fromkeys(variant.resolution for variant in variants):
        chosen = {at: each for at, each in enumerate(variants) if each.resolution == size}
        yield at_resolution(study, size), chosen


def score_on_grid(study: Study, variants: Mapping[int, Variant], protocol: str) -> Scored:
    """Score variants on all covariates. Those that are the same model are fitted only once."""
    region = study.region().observed()
    scored = scored_region(region, protocol)
    names, models = _distinct(variants)
    # Kept apart from a comparison's fits, or a fresh run would claim to be resuming.
    inputs = (identity := study.inputs.identity) and f"sweep of {identity}"
    splits = holdouts_by_split(study.replace(compare={"protocol": protocol}), region)
    holdouts, everything = next(iter(splits.values())), Selection(tuple(region.sets))
    done = cross_validate(scored, models, [everything], holdouts, inputs=inputs)
    scores = done.scores.set_index("model")[SCORES]
    scores = scores.assign(protocol=protocol, run=range(len(models)))
    rows = {
        at: {**scores.loc[names[at]], "resolution": each.resolution or region.grid.cell_size[1]}
        for at, each in variants.items()
    }
    own = (done.predictions["model"] == name for name in models)
    return rows, [done.predictions.loc[each, PREDICTIONS] for each in own]


def gathered(variants: Sequence[Variant], parts: Sequence[Scored]) -> Sweep:
    """One table in the order of the variants, with the runs numbered through."""
    rows: list[list[dict[str, Any]]] = [[] for _ in variants]
    predictions: list[pd.DataFrame] = []
    for scored, runs in parts:
        for at, row in scored.items():
            rows[at].append({**variants[at].labels, **row, "run": row["run"] + len(predictions)})
        predictions += runs
    labels = list(dict.fromkeys(key for variant in variants for key in variant.labels))
    table = pd.DataFrame([row for own in rows for row in own])
    table = table[[*labels, "resolution", "protocol", *SCORES, "run"]]
    # Whole numbers stay whole beside the blanks of models that lack the parameter.
    table[[*labels, "resolution"]] = table[[*labels, "resolution"]].convert_dtypes()
    joined = pd.concat(dict(enumerate(predictions)), names=["run"]).reset_index("run")
    return Sweep(table, joined.reset_index(drop=True), labels)


def at_resolution(study: Study, resolution: float | None) -> Study:
    """The study on cells of another size. It is the same object, region and all, if it has them."""
    if resolution is None or resolution == study.grid.resolution:
        return study
    return study.replace(grid={"resolution": resolution, "like": None, "variable": None})


def _distinct(variants: Mapping[int, Variant]) -> tuple[dict[int, str], dict[str, Model]]:
    """A name for each variant, shared by equal models, and the model of each name."""
    known: dict[object, str] = {}
    names, models = {}, {}
    for at, variant in variants.items():
        name = f"{', '.join(map(str, variant.labels.values()))} (variant {at + 1})"
        names[at] = known.setdefault(key_of(variant.model) or id(variant.model), name)
        models[names[at]] = variant.model
    return names, models


def _column(parameter: str) -> str:
    taken = parameter in ("model", "resolution", "protocol", "run", *SCORES)
    return f"{parameter}_parameter" if taken else parameter


def _cell(value: Any) -> Any:
    """A parameter's value as one entry of a table.

    >>> [_cell(each) for each in (3, ["buildings", "filter"], [], {"depth": 2})]
    [3, 'buildings + filter', 'none', '{"depth": 2}']
    """
    if isinstance(value, list | tuple):
        return " + ".join(map(str, value)) or "none"
    if isinstance(value, Mapping):
        return json.dumps(value, default=str)
    return value if np.isscalar(value) else str(value)
