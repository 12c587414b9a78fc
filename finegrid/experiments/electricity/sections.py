"""The sections that the electricity recipe adds to a report."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from finegrid.core.arrays import ratio
from finegrid.core.maps import CountMap
from finegrid.experiments.electricity.statistics import Outside
from finegrid.report.cartography import FIGURE_PIXELS, pictures_figure
from finegrid.report.overview import Overview
from finegrid.report.page import Chart, Content, Section, Table
from finegrid.report.style import COLOURS, MUTED, label_rows, panels, styled, tick
from finegrid.report.words import counted, joined, number

MOST_BARS, MOST_TICKS, SIGNIFICANCE = 30, 8, 0.05
DERIVED = (
    "The response is derived, not metered: it is population times one rate per year. Within a "
    "year this is a map of people, and a population grid made from the same census flatters "
    "the scores."
)


@styled
def accuracy_figure(errors: pd.DataFrame, held_out: pd.DataFrame) -> Figure:
    """Held-out predictions against the counts, and their R2 by year."""
    figure, (left, right) = panels(2, height=3.4)
    left.plot(held_out["observed"], held_out["predicted"], "o", ms=3, alpha=0.45, rasterized=True)
    left.axline((0, 0), slope=1, color=MUTED, linewidth=0.8)
    left.set(title="Units, all years", xlabel="Count", ylabel="Predicted when held out")
    left.locator_params(nbins=4)
    left.xaxis.set_major_formatter(tick)
    left.yaxis.set_major_formatter(tick)
    years = errors.iloc[:-1] if len(errors) > 1 else errors
    right.bar(range(len(years)), years["r2"], 0.6, color=COLOURS[5])
    every = len(years) // MOST_TICKS + 1
    right.set_xticks(range(0, len(years), every), years["time"][::every])
    right.set(title="R² by year")
    right.set_ylim(top=1)
    right.grid(False, axis="x")
    return figure


@styled
def correlation_tests_figure(tests: pd.DataFrame) -> Figure:
    """The strongest correlations with the density, darker where they are significant."""
    rows = tests.loc[tests["r"].abs().fillna(0).nlargest(MOST_BARS).index]
    figure, [axes] = panels(height=0.9 + 0.18 * len(rows))
    colours = np.where(rows["p_value"] <= SIGNIFICANCE, COLOURS[0], "#cbd2d9")
    axes.barh(range(len(rows)), rows["r"], 0.65, color=colours)
    label_rows(axes, list(rows["layer"]))
    axes.set(xlabel="Pearson's r", xlim=(-1, 1))
    return figure


def accuracy_section(errors: pd.DataFrame, held_out: pd.DataFrame) -> Section:
    overall = errors.iloc[-1]
    finding = (
        f"On held-out units the forest has an R² of {number(overall['r2'])}, an RMSE of "
        f"{number(overall['rmse'])} and an MAE of {number(overall['mae'])}."
    )
    if len(errors) > 1:
        low, high = errors["r2"].iloc[:-1].agg(["min", "max"])
        finding += f" By year, R² runs from {number(low)} to {number(high)}."
    chart = Chart(accuracy_figure(errors, held_out), "All years of a unit are held out together.")
    caption = (
        "RSD is the standard deviation as a percentage of the mean. It is not an error: good "
        "predictions have about the RSD of the counts."
    )
    method = (
        "The forest's settings are chosen by grid search on the out-of-bag error of the training "
        "units. It is scored before its cells are scaled to each unit's total."
    )
    table = Table("errors_by_year", errors, caption)
    return Section("Errors by year", [chart, table], [finding], [method])


def outside_section(other: Outside, counts: CountMap, errors: pd.DataFrame) -> Section:
    """The map beside another raster at their latest step in common, both cut to the units."""
    view, overlap, name = Overview.of(counts, FIGURE_PIXELS), counts.overlap, other.name
    area = np.maximum(counts.rasterise(overlap.area), counts.grid.cell_areas())
    pieces = ratio(np.nan_to_num(other.cells), area).ravel()[overlap.cell] * overlap.area
    pictures = {"This map": view.pieces(counts.counts[:, other.step]), name: view.pieces(pieces)}
    table = other.beside(errors)
    ours, theirs = table.iloc[-2], table.iloc[-1]
    when = "" if theirs["time"] == "static" else f" in {theirs['time']}"
    caption = f"Both maps{when}, on this study's grid and on one scale."
    chart = Chart(pictures_figure(view, pictures, "Count per cell"), caption)
    blocks: list[Content] = [chart, Table("outside", table, "Errors on the units.")]
    finding = (
        f"On the units{when}, {name} has an R² of {number(theirs['r2'])}, and the held-out "
        f"forest {number(ours['r2'])}."
    )
    method = f"{name} is summed over each unit by area, and is not rescaled."
    return Section("Against another map", blocks, [finding], [method])


def image_effect_section(effect: pd.DataFrame) -> Section:
    """From the scores without each set of image features, followed by those with all."""
    *without, everything = effect.to_dict("records")
    findings = [
        f"The forest's R² is {number(everything['r2'])} with all covariates, and "
        f"{number(row['r2'])} {row['covariates']}."
        for row in without
    ]
    table = Table("image_effect", effect, "The forest on held-out units, in the same folds.")
    return Section("With and without image features", [table] if without else [], findings)


def correlations_section(tests: pd.DataFrame) -> Section:
    significant = tests[tests["p_value"] <= SIGNIFICANCE].sort_values("p_value")
    finding = f"{len(significant)} of {counted(len(tests), 'layer')} correlate with the density "
    finding += f"at the {SIGNIFICANCE:.0%} level"
    finding += f", led by {joined(significant['layer'][:3])}." if len(significant) else "."
    caption = f"Each layer against the count per km². Blue bars have p ≤ {SIGNIFICANCE}."
    chart = Chart(correlation_tests_figure(tests), caption)
    table = Table("correlation_tests", tests, "Correlations and p-values.", folded=True)
    method = (
        "For correlations each unit counts once, with its means over the years. The p-values take "
        "units as independent, so they are too small where neighbours are alike."
    )
    return Section("Correlations", [finding, chart, table], methods=[method])
