"""The sections of the CSFC recipe's report, and their figures.

`scores` is the recipe's sweep, with a row per variant. `errors` has a row per map and unit.
"""

from collections.abc import Mapping

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from finegrid.core.metrics import scores as score
from finegrid.experiments.csfc.errors import error_ranges
from finegrid.report.cartography import UnitMap, colour_bar, map_panels, signed_norm
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import (
    DIVERGING,
    INK,
    MUTED,
    label_rows,
    legend_below,
    panels,
    series_styles,
    short,
    styled,
    tick,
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
            "The change in RMSE that each step makes, with joint 95% intervals from clusters "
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
    rows = scores[scores["experiment"] == experiment]
    x = "levels" if experiment == "levels" else "model"
    curves = {
        PROTOCOLS[protocol]: SweepLines(own, x, own["resolution"].map(metres))
        for protocol, own in rows.groupby("protocol", sort=False)
    }
    caption = f"RMSE of unit counts{' by the number of levels' * (x == 'levels')}."
    chart = Chart(curves_figure(curves, columns=2), caption)
    return Section(title, [text, chart, scores_table(experiment, rows, [x])])


def filter_section(scores: pd.DataFrame) -> Section:
    rows = scores[scores["experiment"] == "filter"]
    curves = {
        f"{PROTOCOLS[protocol].split(',')[0]}, {metres(size)} cells": SweepLines(
            own, "filter_width", own["region"]
        )
        for protocol, part in rows.groupby("protocol", sort=False)
        for size, own in part.groupby("resolution")
    }
    figure = curves_figure(curves, columns=min(max(rows["resolution"].nunique(), 2), 3))
    text = (
        "The filter follows the other corrections, in one region or everywhere. Unless they were "
        "named, the central districts are the half that is denser in POIs."
    )
    chart = Chart(figure, "RMSE over all units by the filter's width in metres. Zero is no filter.")
    table = scores_table("filter", rows, ["region", "filter_width"])
    return Section("Size of the filter", [text, chart, table])


def importance_section(importance: pd.DataFrame) -> Section:
    totals = importance.groupby("layer")["importance"].sum().nlargest(3)
    leaders = joined(f"{name} ({percent(share)})" for name, share in totals.items())
    text = (
        "Each level's share of the drop in squared error over the forest's splits, on all units "
        "and the finest grid. Level 0 is the empty cells. Such shares favour features that vary "
        "much, and are not held-out evidence."
    )
    chart = Chart(importance_figure(importance), "Importance in percent, by layer and level.")
    table = Table("importance_by_level", importance, "Importance by layer and level.", True)
    findings = [f"The forest draws most on {leaders}."] if totals.any() else []
    return Section("POI types and levels", [text, chart, table], findings)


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


def _finding(row: pd.Series) -> str:
    direction = "lower" if row["change"] < 0 else "higher"
    doubt = "" if row["low"] * row["high"] > 0 else ", which could be chance"
    return (
        f"{row['step']}: {PROTOCOLS[row['protocol']].lower().replace(' ', '-')} RMSE at "
        f"{metres(row['resolution'])} is {percent(abs(row['change']))} {direction} "
        f"({number(row['rmse_without'])} to {number(row['rmse_with'])}){doubt}."
    )


def accuracy_section(scores: pd.DataFrame, by_class: pd.DataFrame, outside: bool) -> Section:
    """The complete method beside its rivals, as in the paper's table 3."""
    rows = scores[scores["experiment"] == "accuracy"]
    text = (
        "The forest of Ye et al. sees distances to POIs and roads, POI densities and the "
        "landscape, but no buildings or activity. Area weighting sees nothing."
    )
    table = scores_table("accuracy", rows, ["model"], folded=False)
    section = Section("Against other maps", [text, table])
    if outside:
        overall = by_class[by_class["density_class"] == "all"].drop(columns="density_class")
        section.blocks += [
            "Outside rasters are summed over the units as they are, with no rescaling. One that "
            "was made from these units' own counts has seen the answers.",
            Table("outside", overall, "Scores on unit counts, averaged over any time steps."),
        ]
        rmse = (f"{number(row.rmse)} for {row.map}" for row in overall.itertuples())
        section.findings.append(f"The RMSE is {'; '.join(rmse)}.")
    return section


def errors_section(errors: pd.DataFrame, by_class: pd.DataFrame, shapes: gpd.GeoSeries) -> Section:
    units, ranges = UnitMap(shapes), error_ranges(errors)
    absolute = _maps(errors, units, "error", signed_norm(errors["error"].to_numpy()), "Count")
    percent = errors.assign(relative_error=100 * errors["relative_error"])
    relative = _maps(percent, units, "relative_error", Normalize(-100, 100), "%")
    return Section(
        "Errors by density",
        [
            "CSFC with all its steps, on the finest grid. Natural breaks of the units' observed "
            "densities give the classes.",
            Chart(absolute, "Mapped minus observed count. Red is too many."),
            Chart(relative, "The same as a share of the count, up to 100%. Grey units count zero."),
            scatter_chart(errors),
            Table("errors_by_class", by_class, "Scores on unit counts, by class of density."),
            Chart(_ranges_figure(ranges), "The share of each class by range of relative error."),
            Table("table_a1", ranges, "Units by range of relative error: the paper's A1.", True),
        ],
    )


def scatter_chart(errors: pd.DataFrame, lead: str = "") -> Chart:
    caption = "Mapped against observed density per km², by class. The scales are linear near zero."
    return Chart(_scatter_figure(errors), lead + caption)


@styled
def _scatter_figure(errors: pd.DataFrame) -> Figure:
    groups = errors.groupby("map", sort=False)
    figure, all_axes = panels(len(groups), columns=_across(len(groups)), height=3.6)
    densities = errors[["observed", "predicted"]].div(errors["area_km2"], axis=0)
    positive = densities["observed"][densities["observed"] > 0]
    linear = 10 ** np.floor(np.log10(positive.quantile(0.05))) if len(positive) else 1
    limits = -0.1 * linear, 1.5 * max(densities.max().max(), linear)
    styles = series_styles(errors["density_class"].cat.categories)
    for axes, (name, own) in zip(all_axes, groups, strict=True):
        for label, part in densities.loc[own.index].groupby(own["density_class"], observed=True):
            x, y = part.to_numpy().T
            dots = axes.scatter(x, y, s=14, label=f"{label} density", **styles[label])
            dots.set(alpha=0.65, linewidth=0, rasterized=len(own) > 1000)
        axes.plot(limits, limits, color=MUTED, linewidth=0.8)
        r2 = score(own["observed"].to_numpy(), own["predicted"].to_numpy())["r2"]
        axes.text(0.03, 0.97, f"R² of counts {number(r2)}", transform=axes.transAxes, va="top")
        axes.set_xscale("symlog", linthresh=linear, linscale=0.4)
        axes.set_yscale("symlog", linthresh=linear, linscale=0.4)
        axes.set(xlim=limits, ylim=limits, xlabel="observed", ylabel="mapped", title=short(name))
        axes.set_box_aspect(1)
        axes.minorticks_off()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(tick)
    legend_below(figure, all_axes[0])
    return figure


@styled
def _maps(errors: pd.DataFrame, units: UnitMap, column: str, norm: Normalize, label: str) -> Figure:
    groups = errors.groupby("map", sort=False)
    figure, all_axes = map_panels(len(groups), units.aspect, _across(len(groups)))
    for axes, (name, own) in zip(all_axes, groups, strict=True):
        units.fill(axes, facecolors="#cbd2d9")
        drawn = units.draw(axes, name, array=own[column].to_numpy(), cmap=DIVERGING, norm=norm)
    colour_bar(figure, drawn, all_axes, label)
    return figure


@styled
def _ranges_figure(ranges: pd.DataFrame) -> Figure:
    groups = ranges.groupby("map", observed=True)
    figure, all_axes = panels(len(groups), columns=_across(len(groups)), height=2.9)
    columns = [name for name in ranges if name.endswith("_share")]
    for axes, (name, own) in zip(all_axes, groups, strict=True):
        for at, column in enumerate(columns):
            y = np.arange(len(own)) + 0.8 * ((at + 0.5) / len(columns) - 0.5)
            label = column.replace("_share", " density")
            axes.barh(y, 100 * own[column], 0.8 / len(columns), label=label)
        axes.set_yticks(range(len(own)), own["relative_error"].tolist())
        axes.grid(False, axis="y")
        top = 105 * ranges[columns].max().max()
        axes.set(ylim=(len(own) - 0.5, -0.5), xlim=(0, top), xlabel="% of units", title=short(name))
    legend_below(figure, all_axes[0])
    return figure


def _across(count: int) -> int:
    return 2 if count == 4 else 3
