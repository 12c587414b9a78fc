"""What a network learned from an image, and where it looks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from finegrid.covariates.imagery.attention import View
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import COLOURS, MUTED, WIDTH, panels, styled, tick
from finegrid.report.words import percent

_TRAINING = "The dark bar is the number of classes used. One that leaves a tiny class has no bar."
HEAT = LinearSegmentedColormap.from_list("heat", ["#d55e0000", "#d55e0090", "#ffd21fd8"])


@styled
def attention_figure(views: Sequence[View]) -> Figure:
    """A column per place: the image, then Grad-CAM for the lowest and the highest class."""
    columns = len(views)
    figure, all_axes = panels(3 * columns, columns=columns, height=0.97 * WIDTH / columns)
    rows = {"Image": None, "Lowest class": 0, "Highest class": -1}
    for row, (title, level) in enumerate(rows.items()):
        all_axes[row * columns].set_ylabel(title, weight="bold")
        for axes, view in zip(all_axes[row * columns :], views, strict=False):
            look: dict[str, Any] = {"extent": (0, 1, 0, 1), "interpolation": "bilinear"}
            if level is None:
                axes.imshow(view.image, **look)
            else:
                strongest = np.quantile([each.attention[level] for each in views], 0.99) or 1
                axes.imshow(view.image.mean(axis=2), "gray", vmin=0, vmax=1.3, **look)
                axes.imshow(view.attention[level], HEAT, vmin=0, vmax=strongest, **look)
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set_visible(False)
    return figure


@styled
def training_figure(record: Mapping[str, Any]) -> Figure:
    """The silhouette of each number of classes, and held-out accuracy by epoch."""
    figure, (left, right) = panels(2, height=2.5)
    numbers, silhouettes = zip(*record["silhouettes"], strict=True)
    colours = [COLOURS[0 if each == len(record["classes"]) else 5] for each in numbers]
    left.bar(numbers, silhouettes, 0.6, color=colours)
    left.set(title="Classes of the proxy", xlabel="Number of classes", ylabel="Silhouette")
    left.set(xticks=range(2, 10), xlim=(1.4, 9.6))
    left.grid(False, axis="x")
    history = pd.DataFrame(record["history"])
    right.plot(history["epoch"], 100 * history["accuracy"], marker="o", label="Network")
    right.axhline(100 * record["commonest"], color=MUTED, linestyle="--", label="Commonest class")
    right.set(title="Held-out areas", xlabel="Epoch", ylabel="Tiles right, %", ylim=(0, 102))
    right.locator_params("x", integer=True)
    right.yaxis.set_major_formatter(tick)
    right.legend(loc="lower right")
    return figure


def imagery_section(name: str, record: Mapping[str, Any], views: Sequence[View]) -> Section:
    last, classes = record["history"][-1], pd.DataFrame(record["classes"])
    classes.index = pd.RangeIndex(1, len(classes) + 1, name="class")
    return Section(
        f"What {name} sees",
        [
            Chart(training_figure(record), _TRAINING),
            Chart(
                attention_figure(views),
                "Grad-CAM in four places of a few cells each. Orange and yellow mark what speaks "
                "for the lowest and for the highest class of the proxy.",
            ),
            Table(f"classes_{name}", classes, "The classes of the proxy.", folded=True),
            Table(f"training_{name}", pd.DataFrame(record["history"]), "Training.", folded=True),
        ],
        [
            f"From {name} alone, the network puts {percent(last['accuracy'])} of the tiles in "
            f"held-out areas in the right one of {len(classes)} classes of the proxy. The "
            f"commonest class has {percent(record['commonest'])}."
        ],
        [
            f"The layers of {name} come from a ResNet-50 with the weights {record['weights']} "
            f"(SHA-256 {record['sha256'][:12]}). Its last block and a new head were fine-tuned on "
            f"{record['tiles']:,} tiles, and checked on {record['held_out_tiles']:,} from other "
            "areas. The layers are principal components that hold "
            f"{percent(record['explained'])} of the variance of its embedding."
        ],
    )
