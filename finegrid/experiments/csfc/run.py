"""`finegrid recipe csfc`: the paper's experiments as one sweep, and the method's map."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from finegrid.core.arrays import Floats
from finegrid.core.region import Region
from finegrid.evaluation.differences import Clusters, paired_differences
from finegrid.experiments.csfc import errors, sections
from finegrid.experiments.csfc.plan import COMPLETE, GRADES, TFC, RecipePlan, with_paper_measures
from finegrid.experiments.sweeps import score_variants
from finegrid.io.documents import validate
from finegrid.io.rasters import RasterSource
from finegrid.io.writers import write_csv
from finegrid.models.parameters import require
from finegrid.report.maps import map_section
from finegrid.report.page import Page
from finegrid.report.protocols import protocol_text
from finegrid.report.sweeps import PROTOCOLS
from finegrid.runs.base import Run
from finegrid.runs.map_run import MapRun
from finegrid.runs.mapping import make_map
from finegrid.runs.scoring import raster_sums
from finegrid.runs.sweeping import Sweep, at_resolution
from finegrid.runtime.errors import InputError
from finegrid.runtime.messages import all_notes, recording
from finegrid.study.document import Study, load_study
from finegrid.study.protocols import holdouts_by_split
from finegrid.study.settings import SweepSettings

log = logging.getLogger(__name__)
RESOLUTIONS, LEVELS, TEMPLATES = (100, 200, 500), tuple(range(2, 9)), (3, 5, 7, 9, 11)
Rasters = Sequence[str | Path] | Mapping[str, "RasterSource"]
GAINS = ["step", "resolution", "protocol", "rmse_without", "rmse_with", "change", "low", "high"]


@dataclass(frozen=True, eq=False, repr=False)
class CsfcRun(Run):
    """Every experiment's scores, and the complete method's map on the finest grid.

    `scores` has the stages of the method and its rivals on that grid, on units not trained on.
    `gains` has the relative change in RMSE that each step makes, with a 95% interval. `errors` has,
    by unit, the complete method's errors under each protocol and those of the `outside` rasters.
    `stage_errors` has the same for the variants of the experiments "features" and "corrections".
    """

    sweep: Sweep
    mapped: MapRun
    scores: pd.DataFrame
    gains: pd.DataFrame
    errors: pd.DataFrame
    stage_errors: Mapping[str, pd.DataFrame]
    outside: Mapping[str, Floats]
    skipped: Mapping[str, str]
    method: str
    manifest: dict[str, Any]

    @property
    def importance(self) -> pd.DataFrame:
        """The share of the forest's fit that each level of each graded layer accounts for."""
        table = self.mapped.tables["gini_importance"]
        return table.groupby(["layer", "level"], sort=False)["importance"].mean().reset_index()

    def write(self, folder: Path) -> None:
        self.mapped.write(folder)
        write_csv(folder / "scores.csv", self.scores)
        write_csv(folder / "sweep.csv", self.sweep.scores)
        write_csv(folder / "errors.csv", self.errors)
        predictions = self.scores[["model", "covariates", "run"]].merge(self.sweep.predictions)
        predictions.to_parquet(folder / "predictions.parquet", index=False)

    def report(self) -> Page:
        scores, by_class = self.sweep.scores, errors.scores_by_class(self.errors)
        stages = {each: sections.experiment_section(scores, each) for each in sections.EXPERIMENTS}
        protocol = PROTOCOLS[self.scores["protocol"].iloc[0]]
        for experiment, by_unit in self.stage_errors.items():
            stages[experiment].blocks.insert(-1, sections.scatter_chart(by_unit, f"{protocol}. "))
        units = self.mapped.map.units
        shapes = units.take(units.observed).geometry
        parts = [
            sections.gains_section(self.gains, scores, self.skipped, self.method),
            stages["levels"],
            stages["features"],
            sections.importance_section(self.importance),
            stages["corrections"],
            sections.filter_section(scores),
            sections.accuracy_section(scores, by_class, bool(self.outside)),
            sections.errors_section(self.errors, by_class, shapes),
            map_section(self.mapped.map, "csfc"),
        ]
        return Page(self.manifest["name"], parts, self.manifest, self.mapped.facts)


def csfc_recipe(
    study: str | Path | Study,
    *,
    outside: Rasters = (),
    nodata: float | None = None,
    resolutions: Sequence[float] = RESOLUTIONS,
    levels: Sequence[int] = LEVELS,
    templates: Sequence[int] = TEMPLATES,
    central: Sequence[str] | None = None,
) -> CsfcRun:
    """Run the experiments of the CSFC paper on a study.

    `outside` holds rasters of counts per cell to compare with, as paths or by name. `templates`
    are widths of the filter in cells, and `central` names the central parents.
    """
    keys = {"resolution": resolutions, "models": {"csfc": {}}}
    sizes = sorted(set(validate(keys, SweepSettings, source="recipe", folder=Path()).resolution))
    choices: dict[str, Any] = {"resolutions": sizes, "levels": [*levels], "templates": [*templates]}
    for name in (name for name, given in choices.items() if not given):
        raise InputError(f"{name} is empty. Give at least one value, or leave it out.")
    for cells in templates:
        require("A template's width in cells", cells, Annotated[int, Field(ge=3)])
    study = at_resolution(with_paper_measures(_scored_apart(load_study(study))), sizes[0])
    plan = RecipePlan(study, sizes, levels, templates, central)
    region = study.region().observed()
    with recording(list(study.inputs.notes)) as notes:
        plan.method.sites(region)
        variants, skipped = plan.variants(), dict(plan.skipped)
        others = _outside_counts(outside, region, nodata)
        if not others:
            skipped["The comparison with outside rasters"] = "none was given with --outside"
        for part, reason in skipped.items():
            log.info("%s is skipped: %s.", part, reason)
        protocols = ["in_sample"] * (region.units.parent is not None) + [study.compare.protocol]
        swept = score_variants(study, variants, protocols)
    for row in swept.scores.query("model == @COMPLETE and status != 'ok'").itertuples():
        raise InputError(f"csfc cannot be scored on {study.name!r}. {row.reason}")
    mapped = make_map(study, plan.model(corrections=None), draws=0)
    mapped = replace(mapped, manifest=mapped.manifest | {"model": "csfc"})
    record = mapped.manifest | {"command": "recipe csfc", "recipe": choices | {"central": central}}
    record["notes"] = all_notes({"notes": [note._asdict() for note in notes]}, mapped.manifest)
    tables = _tables(swept, plan, region, others)
    method = protocol_text(study.compare, holdouts_by_split(study, region))
    return CsfcRun(swept, mapped, *tables, others, skipped, method, record)


def _tables(
    swept: Sweep, plan: RecipePlan, region: Region, outside: Mapping[str, Floats]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, dict[str, pd.DataFrame]]:
    """The `scores`, `gains`, `errors` and `stage_errors` of a run."""
    # One row for each variant that its name alone tells apart.
    named = swept.scores[~swept.scores["experiment"].isin(["levels", "filter"])]
    named = named.drop_duplicates(["model", "resolution", "protocol"])
    finest = named[named["resolution"] == plan.resolutions[0]]
    held_out = plan.study.compare.protocol
    runs = finest.set_index(["model", "protocol"])["run"]

    def by_unit(model: str, protocol: str) -> Floats:
        rows = swept.predictions[swept.predictions["run"] == runs[model, protocol]]
        return rows.groupby("unit")["predicted"].mean().reindex(region.units.ids).to_numpy()

    ours = {
        f"CSFC, {PROTOCOLS[each].split(',')[0].lower()}": by_unit(COMPLETE, each)
        for each in swept.scores["protocol"].unique()
    }
    corrected = list(plan.steps(plan.resolutions[0]))[1 : len(plan.ancillary) + 1]
    stages = {
        experiment: errors.unit_errors(region, {name: by_unit(name, held_out) for name in names})
        for experiment, names in {"features": [TFC, GRADES], "corrections": corrected}.items()
        if names
    }
    scores = finest[finest["protocol"] == held_out].drop(columns="experiment")
    scores = scores.dropna(axis=1, how="all").reset_index(drop=True)
    gains = _gains(named, swept.predictions, plan, region)
    return scores, gains, errors.unit_errors(region, ours | dict(outside)), stages


def _gains(
    named: pd.DataFrame, predictions: pd.DataFrame, plan: RecipePlan, region: Region
) -> pd.DataFrame:
    clusters, rows = Clusters.of(region.units.ids, region.xy, seed=plan.study.seed), []
    for (resolution, protocol), own in named.groupby(["resolution", "protocol"]):
        pairs, predicted = plan.changes(resolution), own[["model", "run"]].merge(predictions)
        found = paired_differences(predicted, "model", clusters, pairs, by_rmse=True)
        rows += [
            (pairs[first, second], resolution, protocol, without, with_, change, low, high)
            for first, second, with_, without, change, low, high, _ in found.to_numpy()
        ]
    return pd.DataFrame(rows, columns=GAINS)


def _scored_apart(study: Study) -> Study:
    """The study with one protocol that scores units on whose counts it did not train."""
    settings = study.compare
    if settings.splits[0] == "forward":
        raise InputError('This recipe holds out units, not times. Leave split = "forward" out.')
    protocol = "held_out" if settings.protocol == "in_sample" else settings.protocol
    return study.replace(compare={"protocol": protocol, "split": settings.splits[0]})


def _outside_counts(outside: Rasters, region: Region, nodata: float | None) -> dict[str, Floats]:
    if not isinstance(outside, Mapping):
        paths = [Path(each) for each in ([outside] if isinstance(outside, str | Path) else outside)]
        distinct = len({path.name for path in paths}) == len(paths)
        outside = {path.name if distinct else str(path): path for path in paths}
    shapes = region.units.geometry
    return {name: raster_sums(source, shapes, nodata=nodata) for name, source in outside.items()}
