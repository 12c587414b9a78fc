"""`finegrid recipe electricity`: one forest over all years, compared, mapped and explained."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from finegrid.experiments.electricity import sections
from finegrid.experiments.electricity.statistics import Outside, correlation_tests, errors_by_year
from finegrid.io.rasters import RasterSource
from finegrid.report.page import Page, Section
from finegrid.runs.base import Run
from finegrid.runs.compare_run import CompareRun
from finegrid.runs.comparing import compare
from finegrid.runs.map_run import MapRun
from finegrid.runs.mapping import image_covariates, make_map
from finegrid.runtime.errors import InputError
from finegrid.runtime.messages import all_notes
from finegrid.study.document import Study, load_study

# The paper's number of trees, and a grid that holds its choice of 2 and 2.
FOREST = {
    "pooled": True,
    "trees": 289,
    "grid": {"max_features": [2, 1 / 3, 2 / 3], "min_samples_leaf": [2, 5]},
}


@dataclass(frozen=True, eq=False, repr=False)
class ElectricityRun(Run):
    """A comparison with each covariate set left out in turn, and the forest's map.

    `image_effect` has the forest's scores with all covariates, and without each set of image
    features. `derived` tells whether the counts are a population times a rate.
    """

    compared: CompareRun
    mapped: MapRun
    outside: Outside | None
    correlations: pd.DataFrame
    image_effect: pd.DataFrame
    derived: bool
    manifest: dict[str, Any]

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """The forest's predictions from all covariates, before any is scaled to its unit."""
        table, everything = self.compared.predictions, self.compared.selections[-1].name
        return table[(table["model"] == "rf") & (table["covariates"] == everything)]

    @property
    def errors(self) -> pd.DataFrame:
        """R2, RMSE, MAE and RSD of the held-out units, by year."""
        return errors_by_year(self.held_out)

    def write(self, folder: Path) -> None:
        self.compared.write(folder)
        self.mapped.write(folder)

    def report(self) -> Page:
        parts = [Section("Response", findings=[sections.DERIVED])] if self.derived else []
        parts += self._preview().sections
        if self.outside:
            parts.append(sections.outside_section(self.outside, self.mapped.map, self.errors))
        parts += [sections.image_effect_section(self.image_effect), *self.mapped.sections()]
        parts += [sections.correlations_section(self.correlations), *self.compared.sections()]
        return Page(self.manifest["name"], parts, self.manifest, self.compared.facts)

    def _preview(self) -> Page:
        return Page(self.manifest["name"], [sections.accuracy_section(self.errors, self.held_out)])


def electricity_recipe(
    study: str | Path | Study, *, outside: "RasterSource | None" = None, year: int | None = None
) -> ElectricityRun:
    """Run the recipe. What the study sets under [compare] and [models.rf] overrides its choices.

    `outside` is a raster of counts per cell to compare with. Its bands are named by year, or else
    `year` says which one it shows.
    """
    study = load_study(study)
    if not study.covariates:
        raise InputError(f"{study.name!r} has no covariates. Add some, such as night lights.")
    if study.compare.protocol != "held_out":
        raise InputError("This recipe scores held-out units. Leave `protocol` out of [compare].")
    if year is not None and outside is None:
        raise InputError("--year is the year of an outside raster. Give that with --outside.")
    chosen = {"models": ["rf", "area"], "ablation": "leave_one_out"}
    chosen |= study.compare.model_dump(exclude_unset=True)
    study = study.replace(
        models={"rf": FOREST | study.models.get("rf", {})},
        compare=chosen | {"models": list(dict.fromkeys(["rf", *chosen["models"]]))},
        report={"explain": study.report.explain or ["rf"]},
    )
    units, grid = study.inputs.units, study.inputs.grid
    other = None if outside is None else Outside.of(outside, units, grid, year)
    compared = compare(study, map=False)
    forest = compared.scores[compared.scores["model"] == "rf"].iloc[-1]
    if forest["status"] != "ok":
        raise InputError(f"The forest cannot be scored on {study.name!r}. {forest['reason']}")
    mapped = make_map(study, "rf")
    record = compared.manifest | mapped.manifest | {"command": "recipe electricity"}
    record["notes"] = all_notes(compared.manifest, mapped.manifest)
    tables = correlation_tests(compared.region), _image_effect(compared)
    return ElectricityRun(compared, mapped, other, *tables, bool(study.rates), record)


def _image_effect(compared: CompareRun) -> pd.DataFrame:
    scores, sets = compared.scores, compared.region.sets
    images = {each.covariate.set or each.name for each in image_covariates(compared.study)}
    labels = {" + ".join(each for each in sets if each != x): f"without {x}" for x in images}
    labels[compared.selections[-1].name] = "all"
    rows = scores[(scores["model"] == "rf") & scores["covariates"].isin(labels)]
    return rows[["covariates", "r2", "rmse", "mae"]].replace({"covariates": labels})
