"""The look of every figure. Its colours can be told apart with any common colour blindness."""

import io
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.rcsetup import cycler

from finegrid.core.arrays import Floats
from finegrid.core.times import Times
from finegrid.report.words import number, step_labels

WIDTH = 9.6
BELOW: Any = "outside lower center"
INK, MUTED, RULE = "#1f2933", "#616e7c", "#e4e7eb"
# Okabe and Ito's palette, with a darker yellow for lines on white.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1f2933", "#998f1f")
MARKERS = "osD^v<>"
# Magma, reversed and starting from near white, so that empty land recedes.
SEQUENTIAL = LinearSegmentedColormap.from_list(
    "counts", ["#fffdf5", *mpl.colormaps["magma_r"]([step / 12 for step in range(1, 12)])]
)
DIVERGING = "RdBu_r"

_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#9aa5b1",
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    # A fixed title height saves measuring every tick label at each draw.
    "axes.titley": 1.0,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "grid.color": RULE,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "finegrid",
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.color": MUTED,
    "ytick.labelcolor": INK,
    "xtick.labelcolor": INK,
    "ytick.major.size": 0,
}


# Decorates a function that makes a figure, to give it the report's look.
styled = mpl.rc_context(_STYLE)


def panels(
    count: int = 1, *, columns: int = 3, height: float = 3.2, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page with `count` axes, in rows that are `height` inches high."""
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, rows * height), layout="constrained")
    grid = figure.add_gridspec(rows, math.ceil(count / rows), hspace=0.06, wspace=0.04, **options)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def series_styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each distinct name, so that colour is never the only cue."""
    looks = zip(dict.fromkeys(names), cycle(COLOURS), cycle(MARKERS))
    return {name: {"color": colour, "marker": marker} for name, colour, marker in looks}


def legend_below(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        columns = max(1, min(len(labels), 110 // (max(map(len, labels)) + 8)))
        figure.legend(handles, labels, loc=BELOW, ncols=columns)


def swatches(figure: Figure, colours: Mapping[str, str], columns: int, loc: Any = BELOW) -> None:
    """A legend of named colours."""
    patches = [Patch(color=colour, label=short(name, 24)) for name, colour in colours.items()]
    figure.legend(handles=patches, loc=loc, ncols=min(len(patches), columns))


def label_rows(axes: Axes, names: list[str]) -> None:
    """Name rows from the top down, beside a line at zero."""
    axes.set_yticks(range(len(names)), [short(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(False, axis="y")
    axes.axvline(0, color=MUTED, linewidth=0.8, zorder=1)


def label_steps(axes: Axes, times: Times, most: int = 6) -> None:
    """Label an x axis that runs along `times.positions`."""
    fits = (1, 2, 3, 4, 6, 12, 24, 48, 168, len(times))
    every = next(each for each in fits if len(times) <= each * most)
    labels = [re.sub(r"^(\w+) .* ", r"\1\n", label) for label in step_labels(times)[::every]]
    axes.set_xticks(times.positions[::every], labels)


def tick(value: float, _position: object = None) -> str:
    """A tick label, for `set_major_formatter`."""
    return number(round(value, 12))


def signed_root(values: Floats) -> Floats:
    return np.sign(values) * np.sqrt(np.abs(values))


def signed_square(values: Floats) -> Floats:
    return values * np.abs(values)


def short(text: object, limit: int = 32) -> str:
    """A name cut in the middle, where it would crowd out a figure."""
    text = str(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def to_svg(figure: Figure) -> str:
    """An <svg> element whose text stays text, so that the browser's fonts draw any script."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", dpi=144, metadata=metadata)
    svg = buffer.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
