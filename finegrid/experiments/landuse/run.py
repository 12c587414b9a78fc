"""`finegrid landuse`: from roads to classified parcels, and what the classes rest on."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geopandas as gpd
import pandas as pd

from finegrid.evaluation.ablation import selections
from finegrid.io.writers import write_geopackage
from finegrid.parcels.attributes import GROUPS
from finegrid.parcels.classification import Classification, classify_parcels
from finegrid.parcels.explanation import attribute_importance, dependence_curves, group_accuracy
from finegrid.runs.base import Run
from finegrid.runs.manifests import manifest
from finegrid.runtime.messages import recording
from finegrid.study.landuse.document import LandUseStudy

if TYPE_CHECKING:
    from finegrid.report.page import Page


@dataclass(frozen=True, eq=False)
class LandUseRun(Run):
    """Classified parcels, the tables that explain them, and what made them."""

    classification: Classification
    importance: pd.DataFrame
    groups: pd.DataFrame
    dependence: pd.DataFrame
    manifest: dict[str, Any]

    @property
    def parcels(self) -> gpd.GeoDataFrame:
        return self.classification.to_frame()

    @property
    def scores(self) -> pd.DataFrame:
        return self.classification.scores

    def report(self) -> "Page":
        from finegrid.experiments.landuse import sections
        from finegrid.report.page import Page

        result = self.classification
        parts = [
            sections.map_section(result),
            sections.accuracy_section(result),
            sections.purity_section(result),
            sections.importance_section(result, self.importance, self.dependence),
            sections.groups_section(result, self.groups),
        ]
        facts = {
            "Parcels": f"{len(result.y):,}",
            "Labelled": f"{(result.y >= 0).sum():,}",
            "Classes": str(len(result.classes)),
            "Attributes": str(result.attributes.shape[1]),
        }
        return Page(self.manifest["name"], parts, self.manifest, facts)

    def write(self, folder: Path) -> None:
        write_geopackage(folder / "parcels.gpkg", self.parcels.reset_index())


def classify_land_use(study: str | Path | LandUseStudy) -> LandUseRun:
    """Draw and describe a study's parcels, classify them, and measure what each attribute adds."""
    study = LandUseStudy.load(study)
    with recording() as notes:
        parcels, labels = study.labelled_parcels()
        attributes = study.attributes(parcels)
        protocol = dict(study.classifier)
        result = classify_parcels(parcels, attributes, labels, seed=study.seed, **protocol)
        importance = attribute_importance(result)
        groups = group_accuracy(result, _combinations(list(attributes.columns.unique("group"))))
        dependence = dependence_curves(result, importance)
    record = manifest("landuse", study, notes, forest=result.best)
    return LandUseRun(result, importance, groups, dependence, record)


def _combinations(groups: list[str]) -> list[tuple[str, ...]]:
    """Every combination of the paper's groups, and then the extras added one by one."""
    paper = [name for name in groups if name in GROUPS]
    chosen = selections(paper, "all_subsets") + selections(groups, "incremental")[len(paper) :]
    return [selection.sets for selection in chosen]
