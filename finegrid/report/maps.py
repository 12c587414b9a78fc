"""The map itself, and what its model learned."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.maps import CountMap
from finegrid.core.units import Units
from finegrid.report.overview import Overview
from finegrid.report.page import Section, Table
from finegrid.report.style import INK, SEQUENTIAL, WIDTH, panels, short, styled, tick
from finegrid.report.viewer import MapViewer, colour_limit
from finegrid.report.words import counted, number, percent, step_labels

FIGURE_PIXELS = 160_000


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


def map_panels(count: int, aspect: float, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Bare axes for maps whose height is `aspect` times their width."""
    across = math.ceil(count / math.ceil(count / columns))
    height = float(np.clip(0.88 * WIDTH / across * aspect, 1.2, 4.8)) + 0.35
    figure, all_axes = panels(count, columns=columns, height=height)
    for axes in all_axes:
        axes.set_axis_off()
    return figure, all_axes


@styled
def pictures_figure(
    view: Overview,
    pictures: Mapping[str, Floats],
    label: str,
    *,
    colours: Any = SEQUENTIAL,
    norm: Normalize | None = None,
    columns: int = 3,
) -> Figure:
    """Titled pictures of one overview, side by side on one colour scale."""
    norm = norm or PowerNorm(0.5, 0, colour_limit(np.array(list(pictures.values()))))
    figure, all_axes = map_panels(len(pictures), view.shape[0] / view.shape[1], columns)
    for axes, (title, picture) in zip(all_axes, pictures.items(), strict=True):
        image = draw_picture(axes, view, picture, cmap=colours, norm=norm)
        axes.set_title(short(title, 36))
    bar = figure.colorbar(image, ax=all_axes, label=label, shrink=0.7, aspect=25, pad=0.02)
    bar.ax.yaxis.set_major_formatter(tick)
    bar.outline.set_visible(False)  # type: ignore[operator]
    return figure


def draw_picture(axes: Axes, view: Overview, picture: Floats, **options: Any) -> Any:
    """Draw a picture under the units' borders."""
    rows, columns = view.shape
    image = axes.imshow(picture, extent=(0, columns, rows, 0), interpolation="nearest", **options)
    if len(view.map.units) <= 1000:
        rings = shapely.get_rings(shapely.get_parts(view.outlines()))
        lines = [shapely.get_coordinates(ring) for ring in rings]
        axes.add_collection(
            LineCollection(lines, colors=INK, linewidths=0.2, alpha=0.35, rasterized=True)
        )
    return image


def map_figure(counts: CountMap, step: int = 0) -> Figure:
    """The map at one time step."""
    view = Overview.of(counts, 4 * FIGURE_PIXELS)
    title = step_labels(counts.times)[step] if len(counts.times) > 1 else ""
    return pictures_figure(view, {title: view.pieces(counts.counts[:, step])}, "Count per cell")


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
