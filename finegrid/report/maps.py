"""The map itself, and what its model learned."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from finegrid.core.arrays import Bools, Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.maps import CountMap
from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.report.cartography import FIGURE_PIXELS, pictures_figure
from finegrid.report.overview import Overview
from finegrid.report.page import Chart, Section, Table
from finegrid.report.viewer import MapViewer
from finegrid.report.words import counted, number, percent, step_labels


def study_facts(units: Units, grid: Grid) -> dict[str, str]:
    """The size of a study, for the head of a page."""
    labels = step_labels(units.times)
    facts = {
        "Units": f"{len(units):,}",
        "Cell size": f"{number(grid.cell_size[1])} m",
        "Grid": f"{grid.shape[1]:,} × {grid.shape[0]:,}",
    }
    if len(labels) > 1:
        facts[counted(len(labels), "time step")] = f"{labels[0]} to {labels[-1]}"
    return facts


def map_figure(counts: CountMap, step: int = 0) -> Figure:
    """The map at one time step."""
    view = Overview.of(counts, 4 * FIGURE_PIXELS)
    title = step_labels(counts.times)[step] if len(counts.times) > 1 else ""
    return pictures_figure(view, {title: view.pieces(counts.counts[:, step])}, "Count per cell")


def selections_figure(maps: Iterable[tuple[str, CountMap]], step: int = 0) -> Figure:
    """Titled maps of one study side by side. They are taken one at a time, and not kept."""
    pictures = {}
    for title, counts in maps:
        view = Overview.of(counts, FIGURE_PIXELS)
        pictures[title] = view.pieces(counts.counts[:, step])
    return pictures_figure(view, pictures, "Count per cell", columns=3 + (len(pictures) > 6))


def map_section(
    counts: CountMap, model: str, layers: Mapping[str, Callable[[int], Floats]] | None = None
) -> Section:
    """The map to pan and zoom. `model` names what made it, and `layers` are as in `MapViewer`."""
    totals = counts.unit_totals()
    peak = int(totals.sum(axis=0).argmax())
    # Rounded counts make even a constant total waver, and that is no peak.
    varies = np.ptp(totals.sum(axis=0)) > 1e-3 * totals[:, peak].sum()
    when = f" at its peak ({step_labels(counts.times)[peak]})" if varies else ""
    finding = f"The map, made with {model}, holds a total of {number(totals[:, peak].sum())}{when}."
    if totals[:, peak].any():
        finding += (
            f" Half of it lies on {percent(_densest_half(counts, peak))} of the {_basis(counts)}."
        )
    slider = " The slider moves through time." if len(counts.times) > 1 else ""
    text = f"Made with {model}. Drag to pan, scroll to zoom, and point to read a cell.{slider}"
    viewer = MapViewer(counts, layers or {}, "Mean" if layers else "Count")
    predicted = "rate" if counts.family else "density"
    method = (
        f"The model is fitted on the units with a count and predicts a {predicted} for each cell. "
        f"Each total is then shared among its cells in proportion to that times {_basis(counts)}. "
        "Colours follow the square root of the count."
    )
    return Section("The map", [text, viewer], [finding], [method])


def model_section(model: str, tables: Mapping[str, pd.DataFrame], summary: str = "") -> Section:
    """What a fit learned or chose, from `Model.tables` and `Model.summary`."""
    section = Section("The fitted model", findings=[summary] if summary else [])
    for name, table in tables.items():
        title = name.removeprefix(f"{model}_").replace("_", " ").capitalize()
        section.blocks += [Table(f"model_{name}", table, f"{title} of {model}.", len(table) > 30)]
    return section


def flag_section(counts: CountMap, name: str, meaning: str, flagged: Bools) -> Section:
    """Where a caution applies, given for each cell of the grid."""
    pieces, view = flagged[counts.overlap.cell], Overview.of(counts, 4 * FIGURE_PIXELS)
    pictures = {"": view.pieces(pieces).clip(max=1)}
    figure = pictures_figure(view, pictures, "Share of cells flagged", norm=Normalize(0, 1))
    area = ratio(counts.overlap.area.sum(where=pieces), counts.overlap.area.sum())
    held = ratio(counts.counts.sum(where=pieces[:, None]), counts.counts.sum())
    finding = (
        f"Cells that {meaning} make up {percent(float(area))} of the {_basis(counts)}, and hold "
        f"{percent(float(held))} of the mapped count."
    )
    chart = Chart(figure, f"Cells that {meaning} ({name}.tif).")
    return Section(f"{name.capitalize()} cells", [finding, chart], [finding])


def selections_section(model: str, maps: Mapping[str, CountMap], times: Times) -> Section:
    """`maps` holds one of the study's `times` under each selection of covariates."""
    shown = next(iter(maps.values())).times.labels[0]
    when = f" at {step_labels(times)[times.labels.index(shown)]}" if len(times) > 1 else ""
    caption = f"The map of {model}{when} under each selection of covariates."
    return Section("The map by covariates", [Chart(selections_figure(maps.items()), caption)])


def groups_section(counts: CountMap) -> Section:
    maps = ((name, counts.group(name)) for name in counts.groups)
    when = f" at {step_labels(counts.times)[0]}" if len(counts.times) > 1 else ""
    method = (
        "Each group's share is fitted as a binomial rate. They are then adjusted by proportional "
        "fitting, so that each keeps its totals and together they add up to the map in every cell."
    )
    return Section("Groups", [Chart(selections_figure(maps), f"Each group{when}.")], [], [method])


def _basis(counts: CountMap) -> str:
    return "exposure" if counts.family else "area"


def _densest_half(counts: CountMap, step: int) -> float:
    """The smallest share of the area that holds half of the total."""
    every = len(counts.overlap) // 2_000_000 + 1
    count, area = counts.counts[::every, step], counts.overlap.area[::every]
    order = np.argsort(-count / np.where(area > 0, area, np.inf))
    held = np.append(0, count[order].cumsum())
    return float(np.interp(held[-1] / 2, held, np.append(0, area[order].cumsum())) / area.sum())
