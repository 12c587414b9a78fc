"""The experiments of the CSFC paper. `scores` is the recipe's sweep, a row per variant."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import (
    INK,
    label_rows,
    legend_below,
    panels,
    series_styles,
    short,
    styled,
)
from finegrid.report.sweeps import PROTOCOLS, SweepLines, curves_figure, metres
from finegrid.report.words import joined, number, percent

MOST_LAYERS = 30
IN_SAMPLE = (
    "“In sample” is the paper's protocol: the forest is trained on the units, their parents' "
    "totals are allocated, and the result is scored on those same units. The model has seen the "
    "counts that score it and is given the parents' totals, so these are not held-out errors."
)
HELD_OUT = {
    "held_out": "“Held out” predicts units that the forest has not seen, and is given no totals.",
    "coarse_to_fine": "“Coarse to fine” trains on the parents alone, and scores their units.",
}
WITHIN = "All scores are of whole units, so they say little about where people are inside a unit."
EXPERIMENTS = {
    "levels": (
        "Number of levels",
        "The forest alone, with no correction. Two levels only tell cells that hold a POI from "
        "those that do not. The paper settled on five.",
    ),
    "features": (
        "Grades or densities",
        "CSFC gives the forest the shares of cells at each level, and TFC the same layers as plain "
        "densities. Neither is corrected here.",
    ),
    "corrections": (
        "Corrections",
        "The corrections are added in turn. IVM makes none, and gives the forest buildings and "
        "activity as covariates instead. The filter is left out where it is under three cells.",
    ),
}


def gains_section(
    gains: pd.DataFrame, scores: pd.DataFrame, skipped: Mapping[str, str], method: str
) -> Section:
    """What each step does to the RMSE, how it was scored, and what could not be tried."""
    *others, protocol = scores["protocol"].unique()
    text = [*[IN_SAMPLE] * len(others), HELD_OUT[protocol], WITHIN]
    section = Section("What each step gains", [" ".join(text)], methods=[method])
    if len(gains):
        finest = scores["resolution"].min()
        rows = gains[(gains["protocol"] == protocol) & (gains["resolution"] == finest)]
        section.findings = [_finding(row) for _, row in rows.iterrows()]
        caption = (
            "The change in RMSE that each step makes, with 95% intervals from resampling clusters "
            "of units. Left of zero is a gain."
        )
        section.blocks += [Chart(gains_figure(gains), caption)]
        section.blocks += [Table("gains", gains, "Changes in RMSE, as fractions.", True)]
    else:
        section.blocks.append("There are too few units to put intervals on the differences.")
    if skipped:
        table = pd.DataFrame(skipped.items(), columns=["skipped", "because"])
        section.blocks.append(Table("skipped", table, "What this study has no data for."))
    return section


@styled
def gains_figure(gains: pd.DataFrame) -> Figure:
    steps, sizes = list(gains["step"].unique()), sorted(gains["resolution"].unique())
    groups = gains.groupby("protocol")
    figure, all_axes = panels(len(groups), columns=2, height=1.4 + 0.5 * len(steps))
    styles = series_styles(map(metres, sizes))
    for axes, (protocol, rows) in zip(all_axes, reversed(list(groups)), strict=True):
        for at, (size, own) in enumerate(rows.groupby("resolution")):
            y = own["step"].map(steps.index) + 0.6 * ((at + 0.5) / len(sizes) - 0.5)
            style = styles[metres(size)]
            axes.hlines(y, 100 * own["low"], 100 * own["high"], style["color"], linewidth=1.2)
            axes.plot(100 * own["change"], y, linestyle="", label=metres(size), **style)
        label_rows(axes, steps)
        axes.set_yticklabels(steps if axes is all_axes[0] else [""] * len(steps))
        axes.set(title=PROTOCOLS[protocol], xlabel="Change in RMSE, %")
        # One wide interval should not squeeze all the others.
        axes.set_xlim(right=min(axes.get_xlim()[1], max(100, 110 * rows["change"].max())))
    legend_below(figure, all_axes[0])
    return figure


def experiment_section(scores: pd.DataFrame, experiment: str) -> Section:
    """The RMSE of the variants in one of `EXPERIMENTS`, under each protocol."""
    title, text = EXPERIMENTS[experiment]
    rows, x = _of(scores, experiment), "levels" if experiment == "levels" else "model"
    curves = {
        PROTOCOLS[protocol]: SweepLines(own, x, own["resolution"].map(metres))
        for protocol, own in rows.groupby("protocol", sort=False)
    }
    caption = f"RMSE of unit counts{' by the number of levels' * (x == 'levels')}."
    chart = Chart(curves_figure(curves, columns=2), caption)
    return Section(title, [text, chart, scores_table(experiment, rows, [x])])


def filter_section(scores: pd.DataFrame) -> Section:
    rows = _of(scores, "filter")
    curves = {
        f"{PROTOCOLS[protocol].split(',')[0]}, {metres(size)} cells": SweepLines(
            own, "filter_width", own["region"]
        )
        for protocol, part in rows.groupby("protocol", sort=False)
        for size, own in part.groupby("resolution")
    }
    figure = curves_figure(curves, columns=min(max(rows["resolution"].nunique(), 2), 3))
    return Section(
        "Size of the filter",
        [
            "The filter follows the other corrections, in one region or everywhere. Unless they "
            "were named, the central districts are the half that is denser in POIs.",
            Chart(
                figure, "RMSE over all units by the filter's width in metres. Zero is no filter."
            ),
            scores_table("filter", rows, ["region", "filter_width"]),
        ],
    )


def importance_section(importance: pd.DataFrame) -> Section:
    totals = importance.groupby("layer")["importance"].sum().nlargest(3)
    leaders = joined(f"{name} ({percent(share)})" for name, share in totals.items())
    return Section(
        "POI types and levels",
        [
            "Each level's share of the drop in squared error over the forest's splits, on all "
            "units and the finest grid. Level 0 is the empty cells. Such shares favour features "
            "that vary much, and are not held-out evidence.",
            Chart(importance_figure(importance), "Importance in percent, by layer and level."),
            Table("importance_by_level", importance, "Importance by layer and level.", True),
        ],
        [f"The forest draws most on {leaders}."] if totals.any() else [],
    )


@styled
def importance_figure(importance: pd.DataFrame) -> Figure:
    table = 100 * importance.pivot(index="layer", columns="level", values="importance")
    totals = table.sum(axis=1).nlargest(MOST_LAYERS)
    values = table.loc[totals.index].to_numpy(float)
    figure, (left, right) = panels(2, height=1 + 0.3 * len(totals), width_ratios=[2, 1])
    left.pcolormesh(values, cmap="Blues", vmin=0, edgecolors="white")
    for row, level in np.argwhere(np.isfinite(values)) if values.shape[1] <= 12 else ():
        colour = "white" if values[row, level] > 0.6 * np.nanmax(values) else INK
        text = f"{values[row, level]:.1f}"
        left.text(level + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    left.set_xticks(np.arange(values.shape[1]) + 0.5, [str(level) for level in table.columns])
    left.set_yticks(np.arange(len(totals)) + 0.5, [short(name, 40) for name in totals.index])
    left.set(ylim=(len(totals), 0), xlabel="level", title="By level")
    left.grid(False)
    right.barh(range(len(totals)), totals, 0.7)
    label_rows(right, [""] * len(totals))
    right.set(title="All levels", xlabel="%")
    return figure


def scores_table(name: str, rows: pd.DataFrame, keys: list[str], folded: bool = True) -> Table:
    """R2, RMSE and MAE, with the protocols side by side."""
    keys = [*keys, "resolution"]
    table = rows[keys].drop_duplicates()
    for protocol, own in rows.groupby("protocol", sort=False):
        names = {score: f"{protocol}_{score}" for score in ("r2", "rmse", "mae")}
        table = table.merge(own[[*keys, *names]].drop_duplicates(keys).rename(columns=names))
    return Table(name, table, "Scores on unit counts.", folded)


def _of(scores: pd.DataFrame, experiment: str) -> pd.DataFrame:
    return scores[scores["experiment"] == experiment]


def _finding(row: pd.Series) -> str:
    direction = "lower" if row["change"] < 0 else "higher"
    doubt = "" if row["low"] * row["high"] > 0 else ", which could be chance"
    return (
        f"{row['step']}: {PROTOCOLS[row['protocol']].lower().replace(' ', '-')} RMSE at "
        f"{metres(row['resolution'])} is {percent(abs(row['change']))} {direction} "
        f"({number(row['rmse_without'])} to {number(row['rmse_with'])}){doubt}."
    )
