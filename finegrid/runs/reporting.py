"""What the reports of comparisons and of maps share: which analyses they hold, and why not."""

import logging
from collections.abc import Callable, Mapping, Sized
from pathlib import Path
from typing import cast

from finegrid.analysis.dynamics import window_steps
from finegrid.analysis.profiles import profiles
from finegrid.analysis.trends import trends
from finegrid.core.maps import CountMap
from finegrid.core.region import Region
from finegrid.evaluation.explanation import correlations, dependence
from finegrid.io.writers import write_geotiff
from finegrid.models.base import Model
from finegrid.models.gtwr.local import LocalModel
from finegrid.models.wrapper import innermost
from finegrid.report.differences import SPLITS
from finegrid.report.dynamics import day_section, profiles_section, trends_section
from finegrid.report.explanation import effects_section
from finegrid.report.page import Section
from finegrid.runtime.errors import NotApplicable
from finegrid.study.document import Study
from finegrid.study.settings import CompareSettings

log = logging.getLogger(__name__)
_PROTOCOLS = {
    "random": "Each holds out whole units, with all their time steps.",
    "spatial": "Each holds out whole areas, so that few neighbours of a unit remain to train on.",
    "parent": "Each holds out all units of some parents.",
    "buffered": "Each holds out whole areas, and the units around them are not trained on either.",
    "forward": "Each hides the later counts of every unit, and scores the next time steps.",
    "coarse_to_fine": "Models are fitted to the parents' totals, which are then allocated and "
    "scored on the units inside them.",
    "in_sample": "Models are fitted to the units. The parents' totals are then allocated and "
    "scored on those same units, so these are not held-out errors.",
}


def attempt(title: str, build: Callable[[], Section | list[Section]]) -> list[Section]:
    """Build sections, or one that says why not: a failed analysis must not lose the run."""
    try:
        built = build()
        return [built] if isinstance(built, Section) else built
    except NotApplicable as error:
        reason = str(error)
    except Exception as error:
        log.debug("A section of the report failed.", exc_info=True)
        reason = f"{type(error).__name__}: {error}"
    log.warning("The report has no section %r. %s", title, reason)
    return [Section(title, [f"This section could not be made. {reason}"])]


def time_sections(counts: CountMap, study: Study | None) -> list[Section]:
    """The daily rhythm of hours, or the trend of other time steps, and profiles of places."""
    times, sections = counts.times, []
    if len(times) > 1 and times.hours is not None:
        windows = window_steps(times, study.report.windows if study else None)
        sections += attempt("Through the day", lambda: day_section(counts, windows))
    elif len(times) > 1:
        sections += attempt("Trends", lambda: trends_section(trends(counts), counts))
    if study and (places := study.report.places):
        filters = places.model_dump(include={"min_area_km2", "min_count"})

        def by_kind() -> Section:
            return profiles_section(
                profiles(counts, study.inputs.places, **filters), times, **filters
            )

        sections += attempt("Kinds of place", by_kind)
    return sections


def write_trend(folder: Path, counts: CountMap) -> None:
    """Write trend.tif for a map of days or years: each cell's slope, and its grade."""
    if len(counts.times) > 1 and counts.times.hours is None:
        trend = trends(counts)
        bands = {f"slope per {trend.period}": trend.cells, "grade": trend.cell_grades()}
        write_geotiff(
            folder / "trend.tif", counts.grid, list(bands), list(bands.values()).__getitem__
        )


def effect_sections(name: str, model: Model, region: Region | None) -> list[Section]:
    """How a fitted model responds to its covariates."""
    if region is None or not region.layers:
        return []

    def effects() -> Section:
        local = None
        if isinstance(innermost(model), LocalModel):
            local = cast(LocalModel, model).coefficients(region.xy)
        return effects_section(name, region, dependence(model, region), correlations(region), local)

    return attempt("How covariates act", effects)


def protocol_text(settings: CompareSettings, holdouts: Mapping[str, Sized]) -> str:
    """How the scores were made, for the methods."""
    if settings.protocol != "held_out":
        return _PROTOCOLS[settings.protocol]
    first, *others = holdouts
    repeats = 1 if first == "forward" else settings.repeats
    text = f"Scores come from {len(holdouts[first]) // repeats} {SPLITS[first]}"
    text += f", drawn {repeats} times" if repeats > 1 else ""
    text += f", the same for every model. {_PROTOCOLS[first]}"
    for split in others:
        text += " As a check, the models were scored again with all covariates in "
        text += f"{len(holdouts[split])} {SPLITS[split]}. {_PROTOCOLS[split]}"
    return f"{text} What is held out is predicted cell by cell and summed, and never rescaled."
