"""What a study's image covariates add to a run folder and to its report."""

from functools import partial
from pathlib import Path

from finegrid.covariates.base import BoundCovariate
from finegrid.covariates.imagery.attention import views
from finegrid.covariates.imagery.kind import Imagery
from finegrid.io.writers import file_name
from finegrid.report.imagery import imagery_section
from finegrid.report.page import Section
from finegrid.runs.reporting import attempt
from finegrid.study.document import Study


def image_covariates(study: Study | None) -> list[BoundCovariate]:
    bound = study.inputs.covariates.values() if study else ()
    return [each for each in bound if isinstance(each.covariate, Imagery)]


def image_sections(study: Study | None) -> list[Section]:
    return [
        section
        for each in image_covariates(study)
        for section in attempt(f"What {each.name} sees", partial(_section, each))
    ]


def write_extractors(folder: Path, study: Study | None) -> None:
    for each in image_covariates(study):
        each.read().extractor.save(folder / f"{file_name(each.name)}_extractor.safetensors")


def _section(covariate: BoundCovariate) -> Section:
    scenes = covariate.read()
    return imagery_section(covariate.name, scenes.extractor.record, views(scenes))
