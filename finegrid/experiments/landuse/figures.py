"""The figures of a land-use study."""

from collections.abc import Sequence
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from finegrid.core.arrays import Floats
from finegrid.parcels.attributes import GROUPS
from finegrid.parcels.classification import PROBABILITY
from finegrid.parcels.extras import EXTRAS
from finegrid.parcels.labels import PURE
from finegrid.parcels.points import PATTERNS
from finegrid.parcels.roads import metric_crs
from finegrid.report.cartography import UnitMap, map_panels
from finegrid.report.style import (
    INK,
    MUTED,
    RULE,
    legend_below,
    panels,
    series_styles,
    short,
    styled,
    tick,
)

SHOWN_ATTRIBUTES = 20
NONE, RIGHT = RULE, "#b8c2cc"


@styled
def land_use_figure(parcels: gpd.GeoDataFrame, classes: Sequence[str]) -> Figure:
    """Maps of the labels, the predictions, the test's errors, and how sure the forest is."""
    colours = {name: style["color"] for name, style in series_styles(classes).items()}
    tested = np.where(parcels["label"] == parcels["predicted"], RIGHT, INK)
    maps = {
        "Labelled": [colours.get(name, NONE) for name in parcels["label"]],
        "Predicted": [colours[name] for name in parcels["predicted"]],
        "Errors in the test": np.where(parcels["split"] == "test", tested, NONE).tolist(),
    }
    shapes = UnitMap(parcels.geometry.to_crs(metric_crs(parcels.geometry)))
    figure, all_axes = map_panels(len(maps) + 1, shapes.aspect, columns=2)
    for axes, (title, faces) in zip(all_axes, maps.items(), strict=False):
        shapes.draw(axes, title, facecolors=faces, linewidths=0)
    votes = 100 * parcels[[PROBABILITY + name for name in classes]].max(axis=1)
    scale = {"array": votes, "cmap": "Purples", "clim": (100 / len(classes), 100)}
    drawn = shapes.draw(all_axes[-1], "Highest probability", linewidths=0, **scale)
    figure.colorbar(drawn, all_axes[-1].inset_axes((1.03, 0.2, 0.03, 0.6)), format="{x:.0f}%")
    legend = colours | {
        "tested, wrong": INK,
        "tested, right": RIGHT,
        "unlabelled or untested": NONE,
    }
    _swatches(figure, legend)
    return figure


@styled
def tuning_figure(tuning: pd.DataFrame, mtry: int, trees: int) -> Figure:
    """Validation accuracy over the grid, with the chosen setting ringed."""
    table = tuning.pivot(index="trees", columns="mtry", values="accuracy")
    figure, (axes,) = panels(height=max(1.3 + 0.22 * len(table), 2.4))
    image = axes.imshow(table, cmap="viridis", origin="lower", aspect="auto")
    for (row, column), accuracy in np.ndenumerate(table.to_numpy()):
        chosen = (table.index[row], table.columns[column]) == (trees, mtry)
        colour = INK if np.greater(image.norm(accuracy), 0.55) else "white"
        ring = {"boxstyle": "round", "fill": False, "color": colour} if chosen else None
        text = f"{100 * accuracy:.1f}"
        axes.text(column, row, text, ha="center", va="center", color=colour, bbox=ring, size=8)
    axes.set_xticks(range(table.shape[1]), table.columns)
    axes.set_yticks(range(table.shape[0]), table.index)
    axes.set(xlabel="Attributes tried at a split (mtry)", ylabel="Trees")
    axes.grid(False)
    return figure


@styled
def importance_figure(importance: pd.DataFrame) -> Figure:
    """The leading attributes for each target, coloured by group, and pale if not selected."""
    groups = set(importance["group"])
    styles = series_styles([*GROUPS, *EXTRAS, *sorted(groups)])
    colours = {name: style["color"] for name, style in styles.items()}
    targets = importance.groupby("target", sort=False)
    shown = min(targets.size().max(), SHOWN_ATTRIBUTES)
    figure, all_axes = panels(len(targets), height=1 + 0.16 * shown)
    for axes, (target, table) in zip(all_axes, targets, strict=True):
        top = table.head(shown)
        pairs = zip(top["group"], top["selected"], strict=True)
        faces = [(colours[group], 1 if selected else 0.3) for group, selected in pairs]
        spread = {"xerr": 100 * top["sd"], "error_kw": {"ecolor": INK, "elinewidth": 0.6}}
        axes.barh(range(shown), 100 * top["importance"], color=faces, **spread)
        axes.set_yticks(range(shown), [short(name, 22) for name in top["attribute"]], size=7.5)
        axes.set(title=short(target, 20), ylim=(shown - 0.4, -0.6), xlabel="Points of accuracy")
        axes.grid(False, axis="y")
    _swatches(figure, {name: colour for name, colour in colours.items() if name in groups})
    return figure


@styled
def groups_figure(groups: pd.DataFrame, baseline: float) -> Figure:
    """The accuracy of each combination of groups, beside that of guessing."""
    figure, (axes,) = panels(height=1.2 + 0.21 * len(groups))
    ranked, rows = groups.sort_values("accuracy"), range(len(groups))
    axes.errorbar(ranked["accuracy"], rows, xerr=ranked["accuracy_sd"], fmt="o", label="accuracy")
    axes.plot(ranked["balanced_accuracy"], rows, "s", label="balanced accuracy")
    axes.axvline(baseline, color=MUTED, ls="--", lw=1, label="accuracy of the commonest class")
    axes.set_yticks(rows, ranked.index)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    legend_below(figure, axes)
    return figure


@styled
def dependence_figure(dependence: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """A panel for each target and attribute, with a curve for each class."""
    styles, cases = series_styles(classes), dependence.groupby(["target", "attribute"], sort=False)
    figure, all_axes = panels(len(cases), height=2.1)
    for axes, ((target, attribute), table) in zip(all_axes, cases, strict=True):
        for name, curve in table.groupby("class", sort=False):
            look: Any = (
                {"lw": 2.2, "ms": 3.5} if name == target else {"lw": 1, "ms": 2, "alpha": 0.7}
            )
            axes.plot(
                curve["value"], curve["probability"], label=short(name), **styles[name] | look
            )
        axes.set(title=short(target), xlabel=short(attribute), ylim=(0, None))
        if str(attribute).startswith("POI_NN_"):
            axes.set_xticks(range(len(PATTERNS)), PATTERNS, size=8)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))
            axes.xaxis.set_major_formatter(tick)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    legend_below(figure, all_axes[0])
    return figure


@styled
def purity_figure(purity: Floats) -> Figure:
    """How many labelled parcels have each purity."""
    figure, (axes,) = panels(height=2.4)
    axes.hist(purity.clip(0, 1), 20, range=(0, 1), rwidth=0.92)
    axes.axvline(PURE, color=INK, ls="--", lw=1)
    axes.set(xlabel="Share of the majority use", ylabel="Parcels", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def _swatches(figure: Figure, colours: dict[str, str]) -> None:
    handles = [Patch(color=colour) for colour in colours.values()]
    labels = [short(name, 24) for name in colours]
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 4))
