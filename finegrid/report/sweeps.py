"""What a sweep found: errors against the settings that were varied."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from finegrid.evaluation.ranking import ranked
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import COLOURS, legend_below, panels, series_styles, short, styled, tick
from finegrid.report.words import joined, number

PROTOCOLS = {
    "held_out": "Held out",
    "unit_means": "Held out, from unit means",
    "coarse_to_fine": "Coarse to fine",
    "in_sample": "In sample, not held out",
}
MOST_TICKS = 12


class SweepLines(NamedTuple):
    """One panel: the column `rmse` against the column `x`, with a line per value of `series`."""

    rows: pd.DataFrame
    x: str
    series: pd.Series


@styled
def curves_figure(curves: Mapping[str, SweepLines], *, columns: int = 3) -> Figure:
    """Titled panels. Settings that are not numbers are listed down the side."""
    listed = [each.rows[each.x].nunique() for each in curves.values() if not _is_numeric(each)]
    height = max(3.0, 1.2 + 0.3 * max(listed, default=0))
    figure, all_axes = panels(len(curves), columns=columns, height=height)
    shared = len({frozenset(each.series) for each in curves.values()}) == 1
    for axes, (title, each) in zip(all_axes, curves.items(), strict=True):
        _draw(axes, each)
        axes.set_title(short(title, 130 // min(columns, len(curves))))
        if not shared and axes.lines:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    if shared:
        legend_below(figure, all_axes[0])
    return figure


def sweep_figure(scores: pd.DataFrame, labels: Sequence[str]) -> Figure:
    """A panel for each model whose parameters were varied, and one for all the others."""
    return curves_figure(dict(_panels(scores, labels)), columns=1)


def sweep_section(scores: pd.DataFrame, labels: Sequence[str]) -> Section:
    protocol = PROTOCOLS[scores["protocol"].iloc[0]].lower()
    shown = [*labels, "resolution", "r2", "rmse", "mae", "status", "reason"]
    table = scores[shown].loc[:, lambda rows: (rows.astype(str) != "").any()]
    section = Section("Sweep", [Table("sweep", table, "Every combination.", len(table) > 20)])
    if (scored := ranked(scores)).empty:
        return section
    best = scored.iloc[0]
    settings = [f"{key} = {best[key]}" for key in labels[1:] if pd.notna(best[key])]
    section.findings = [
        f"Of {len(scores)} swept combinations, the lowest RMSE is {number(best['rmse'])}: "
        f"{best['model']} with {joined([*settings, metres(best['resolution']) + ' cells'])}."
    ]
    caption = f"RMSE of unit counts. A panel shows up to {len(COLOURS)} lines, the best ones."
    section.blocks[:0] = [
        f"Each combination is scored on all covariates and the same units ({protocol}). The best "
        "of many scores flatters its combination a little, since these same units chose it.",
        Chart(sweep_figure(scores, labels), caption),
    ]
    return section


def metres(resolution: float) -> str:
    return f"{number(resolution)} m"


def _panels(scores: pd.DataFrame, labels: Sequence[str]) -> Iterator[tuple[str, SweepLines]]:
    plain = []
    for model, rows in scores.groupby("model", sort=False):
        varied = [key for key in labels[1:] if rows[key].nunique() > 1]
        if not varied:
            plain.append(rows)
            continue
        x = max(varied, key=lambda key: rows[key].nunique())
        others = [f"{key} = " + rows[key].astype(str) for key in varied if key != x]
        parts = zip(*others, rows["resolution"].map(metres), strict=True)
        yield str(model), SweepLines(rows, x, pd.Series(map(", ".join, parts), rows.index))
    if plain:
        rows = pd.concat(plain)
        yield "By resolution", SweepLines(rows, "resolution", rows["model"])


def _is_numeric(curves: SweepLines) -> bool:
    return curves.rows[curves.x].convert_dtypes().dtype.kind in "iuf"


def _draw(axes: Axes, curves: SweepLines) -> None:
    rows, x, series = curves
    numeric = _is_numeric(curves)
    # Values are spaced evenly, since lists such as 10, 100, 1000 are as usual as 1, 2, 3.
    values = rows[x].astype(float if numeric else str)
    steps = np.unique(values).tolist() if numeric else list(dict.fromkeys(values))
    best = rows["rmse"].groupby(series, sort=False).min().nsmallest(len(COLOURS)).index
    styles = series_styles(series[series.isin(best)])
    for at, (name, style) in enumerate(styles.items()):
        own = series == name
        rmse = rows["rmse"][own].groupby(values[own]).first().reindex(steps).to_numpy(float)
        if numeric:
            axes.plot(range(len(steps)), rmse, label=short(name, 44), **style)
        else:
            y = np.arange(len(steps)) + 0.5 * ((at + 0.5) / len(styles) - 0.5)
            axes.plot(rmse, y, linestyle="", label=short(name, 44), **style)
    if numeric:
        every = -(-len(steps) // MOST_TICKS)
        axes.set_xticks(range(0, len(steps), every), [tick(step) for step in steps[::every]])
        axes.set(xlabel=x.replace("_", " "), ylabel="RMSE")
    else:
        axes.set_yticks(range(len(steps)), [short(step, 36) for step in steps])
        axes.set(ylim=(len(steps) - 0.5, -0.5), xlabel="RMSE")
        axes.locator_params(axis="x", nbins=5)
    (axes.yaxis if numeric else axes.xaxis).set_major_formatter(_whole_tick)
    # An axis of at least 1% keeps rounding errors from looking like differences.
    if (middle := rows["rmse"][series.isin(best)].mean()) > 0:
        ends = middle * np.array([[0.995], [1.005]])
        axes.update_datalim(np.hstack([ends, ends]), updatex=not numeric, updatey=numeric)
        axes.autoscale_view()


def _whole_tick(value: float, _position: object = None) -> str:
    """Errors often differ only in their fourth digit."""
    return f"{value:,.6g}" if abs(value) < 1e6 else tick(value)
