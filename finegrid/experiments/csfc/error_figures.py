"""Where the CSFC recipe's maps err. `errors` has a row per map and unit."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from finegrid.core.metrics import scores as score
from finegrid.experiments.csfc.figures import scores_table
from finegrid.report.cartography import UnitMap, colour_bar, map_panels, signed_norm
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import (
    DIVERGING,
    MUTED,
    legend_below,
    panels,
    series_styles,
    short,
    styled,
    tick,
)
from finegrid.report.words import number


def accuracy_section(
    scores: pd.DataFrame, by_class: pd.DataFrame, outside: Sequence[str]
) -> Section:
    """The complete method beside its rivals, as in the paper's table 3."""
    rows = scores[scores["experiment"] == "accuracy"]
    section = Section(
        "Against other maps",
        [
            "The forest of Ye et al. sees distances to POIs and roads, POI densities and the "
            "landscape, but no buildings or activity. Area weighting sees nothing.",
            scores_table("accuracy", rows, ["model"], folded=False),
        ],
    )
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


def errors_section(
    errors: pd.DataFrame, by_class: pd.DataFrame, ranges: pd.DataFrame, polygons: gpd.GeoSeries
) -> Section:
    units = UnitMap(polygons.to_numpy())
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
