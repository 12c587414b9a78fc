"""The map itself, and what its model learned."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.maps import CountMap
from finegrid.core.units import Units
from finegrid.report.cartography import FIGURE_PIXELS, pictures_figure
from finegrid.report.overview import Overview
from finegrid.report.page import Section, Table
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
    return pictures_figure(view, pictures, "Count per cell")


def map_section(
    counts: CountMap, model: str, layers: Mapping[str, Callable[[int], Floats]] | None = None
) -> Section:
    """The map to pan and zoom. `model` names what made it, and `layers` are as in `MapViewer`."""
    totals = counts.unit_totals()
    peak = int(totals.sum(axis=0).argmax())
    when = f" at {step_labels(counts.times)[peak]}" if len(counts.times) > 1 else ""
    finding = f"The map, made with {model}, holds a total of {number(totals[:, peak].sum())}{when}."
    if totals[:, peak].any():
        finding += f" Half of it lies on {percent(_densest_half(counts, peak))} of the area."
    slider = " The slider moves through time." if len(counts.times) > 1 else ""
    return Section(
        "The map",
        [
            f"Made with {model}. Drag to pan, scroll to zoom, and point to read a cell.{slider}",
            MapViewer(counts, layers or {}, "Mean" if layers else "Count"),
        ],
        [finding],
        [
            "The model is fitted on all units with a count and predicts a density for each cell. "
            "Each total is then shared among its cells in proportion to density times area. "
            "Colours follow the square root of the count."
        ],
    )


def model_section(model: str, tables: Mapping[str, pd.DataFrame]) -> Section:
    """What a fit learned or chose, from `Model.tables`."""
    return Section(
        "The fitted model",
        [
            Table(f"model_{name}", table, f"{model}: {name.replace('_', ' ')}.", len(table) > 30)
            for name, table in tables.items()
        ],
    )


def _densest_half(counts: CountMap, step: int) -> float:
    """The smallest share of the area that holds half of the total."""
    every = len(counts.overlap) // 2_000_000 + 1
    count, area = counts.counts[::every, step], counts.overlap.area[::every]
    order = np.argsort(-count / np.where(area > 0, area, np.inf))
    held = np.append(0, count[order].cumsum())
    return float(np.interp(held[-1] / 2, held, np.append(0, area[order].cumsum())) / area.sum())
