"""`finegrid recipe csfc`: the paper's experiments as one sweep, and the method's map."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from finegrid.core.arrays import Floats
from finegrid.core.region import Region
from finegrid.evaluation.differences import paired_differences, unit_clusters
from finegrid.experiments.csfc import errors, figures
from finegrid.experiments.csfc.error_figures import accuracy_section, errors_section, scatter_chart
from finegrid.experiments.csfc.plan import COMPLETE, GRADES, TFC, RecipePlan, with_paper_measures
from finegrid.experiments.sweeps import Sweep, at_resolution, score_variants
from finegrid.io.documents import validate
from finegrid.io.rasters import RasterSource
from finegrid.io.writers import write_csv
from finegrid.models.parameters import require
from finegrid.report.maps import map_section
from finegrid.report.page import Page, Section
from finegrid.report.sweeps import PROTOCOLS
from finegrid.runs.base import Run
from finegrid.runs.mapping import MapRun, make_map
from finegrid.runs.reporting import attempt, protocol_text
from finegrid.runs.scoring import raster_sums
from finegrid.runtime.errors import InputError
from finegrid.runtime.messages import all_notes, noting, recording
from finegrid.study.document import Study, load_study
from finegrid.study.protocols import holdouts_by_split
from finegrid.study.settings import SweepSettings

log = logging.getLogger(__name__)
RESOLUTIONS, LEVELS, TEMPLATES = (100, 200, 500), tuple(range(2, 9)), (3, 5, 7, 9, 11)
GAINS = ["step", "resolution", "protocol", "rmse_without", "rmse_with", "change", "low", "high"]


@dataclass(frozen=True, eq=False)
class CsfcRun(Run):
    """Every experiment's scores, and the complete method's map on the finest grid."""

    sweep: Sweep = field(repr=False)
    mapped: MapRun = field(repr=False)
    plan: RecipePlan = field(repr=False)
    outside: Mapping[str, Floats] = field(repr=False)
    skipped: Mapping[str, str]
    manifest: dict[str, Any] = field(repr=False)

    @property
    def scores(self) -> pd.DataFrame:
        """The stages of the method and its rivals on the finest grid, on units not trained on."""
        rows = self._finest(self.plan.study.compare.protocol)
        return rows.drop(columns="experiment").dropna(axis=1, how="all").reset_index(drop=True)

    @cached_property
    def gains(self) -> pd.DataFrame:
        """The relative change in RMSE that each step makes, with a 95% interval."""
        clusters, rows = unit_clusters(self._region, seed=self.plan.study.seed), []
        for (resolution, protocol), own in self._named.groupby(["resolution", "protocol"]):
            pairs = self.plan.changes(resolution)
            predictions = own[["model", "run"]].merge(self.sweep.predictions)
            found = paired_differences(
                predictions, "model", clusters, pairs, seed=self.plan.study.seed
            )
            rows += [
                (pairs[first, second], resolution, protocol, without, with_, change, low, high)
                for first, second, with_, without, change, low, high, _ in found.to_numpy()
            ]
        return pd.DataFrame(rows, columns=GAINS)

    @cached_property
    def errors(self) -> pd.DataFrame:
        """By unit: the complete method's errors under each protocol, and the outside rasters'."""
        protocols = self.sweep.scores["protocol"].unique()
        ours = {
            f"CSFC, {PROTOCOLS[each].split(',')[0].lower()}": self._by_unit(COMPLETE, each)
            for each in protocols
        }
        return errors.unit_errors(self._region, ours | dict(self.outside))

    @property
    def importance(self) -> pd.DataFrame:
        """The share of the forest's fit that each level of each graded layer accounts for."""
        assert self.mapped.model is not None
        table = self.mapped.model.tables()["gini_importance"]
        return table.groupby(["layer", "level"], sort=False)["importance"].mean().reset_index()

    def write(self, folder: Path) -> None:
        self.mapped.write(folder)
        scores = self.scores
        write_csv(folder / "scores.csv", scores)
        write_csv(folder / "sweep.csv", self.sweep.scores)
        write_csv(folder / "errors.csv", self.errors)
        predictions = scores[["model", "covariates", "run"]].merge(self.sweep.predictions)
        predictions.to_parquet(folder / "predictions.parquet", index=False)

    def report(self) -> Page:
        scores, study = self.sweep.scores, self.plan.study
        held_out = protocol_text(study.compare, holdouts_by_split(study, self._region))
        stages = list(self.plan.steps(self.plan.resolutions[0]))[1 : len(self.plan.ancillary) + 1]

        def scattered(section: Callable[[pd.DataFrame], Section], models: list[str]) -> Section:
            built = section(scores)
            protocol = study.compare.protocol
            mapped = {name: self._by_unit(name, protocol) for name in models}
            if mapped:
                by_unit = errors.unit_errors(self._region, mapped)
                built.blocks.insert(-1, scatter_chart(by_unit, f"{PROTOCOLS[protocol]}. "))
            return built

        builders: dict[str, Callable[[], Section]] = {
            "What each step gains": lambda: figures.gains_section(
                self.gains, scores, self.skipped, held_out
            ),
            "Number of levels": lambda: figures.levels_section(scores),
            "Grades or densities": partial(scattered, figures.features_section, [TFC, GRADES]),
            "POI types and levels": lambda: figures.importance_section(self.importance),
            "Corrections": partial(scattered, figures.corrections_section, stages),
            "Size of the filter": lambda: figures.filter_section(scores),
            "Against other maps": lambda: accuracy_section(
                scores, errors.scores_by_class(self.errors), list(self.outside)
            ),
            "Errors by density": lambda: errors_section(
                self.errors,
                errors.scores_by_class(self.errors),
                errors.error_ranges(self.errors),
                self._region.units.geometry,
            ),
            "The map": lambda: map_section(self.mapped.map, "csfc"),
        }
        with noting(self.manifest):
            sections = [each for title, build in builders.items() for each in attempt(title, build)]
        return Page(self.manifest["name"], sections, self.manifest, self.mapped.facts)

    @cached_property
    def _region(self) -> Region:
        return self.plan.study.region().observed()

    @property
    def _named(self) -> pd.DataFrame:
        """One row for each variant that its name alone tells apart."""
        rows = self.sweep.scores
        rows = rows[~rows["experiment"].isin(["levels", "filter"])]
        return rows.drop_duplicates(["model", "resolution", "protocol"])

    def _finest(self, protocol: str) -> pd.DataFrame:
        rows = self._named
        return rows[
            (rows["protocol"] == protocol) & (rows["resolution"] == self.plan.resolutions[0])
        ]

    def _by_unit(self, model: str, protocol: str) -> Floats:
        run = self._finest(protocol).set_index("model").loc[model, "run"]
        rows = self.sweep.predictions[self.sweep.predictions["run"] == run]
        return rows.groupby("unit")["predicted"].mean().reindex(self._region.units.ids).to_numpy()


def csfc_recipe(
    study: str | Path | Study,
    *,
    outside: "Sequence[str | Path] | Mapping[str, RasterSource]" = (),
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
    return CsfcRun(swept, mapped, plan, others, skipped, record)


def _scored_apart(study: Study) -> Study:
    """The study with one protocol that scores units on whose counts it did not train."""
    settings = study.compare
    if settings.splits[0] == "forward":
        raise InputError('This recipe holds out units, not times. Leave split = "forward" out.')
    protocol = "held_out" if settings.protocol == "in_sample" else settings.protocol
    return study.replace(compare={"protocol": protocol, "split": settings.splits[0]})


def _outside_counts(
    outside: "Sequence[str | Path] | Mapping[str, RasterSource]",
    region: Region,
    nodata: float | None,
) -> dict[str, Floats]:
    if not isinstance(outside, Mapping):
        paths = [Path(each) for each in ([outside] if isinstance(outside, str | Path) else outside)]
        distinct = len({path.name for path in paths}) == len(paths)
        outside = {path.name if distinct else str(path): path for path in paths}
    return {
        name: raster_sums(source, region.units.geometry, nodata=nodata)
        for name, source in outside.items()
    }
