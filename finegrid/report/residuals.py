"""Where and when the models err."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.evaluation.residuals import PERMUTATIONS, Residuals
from finegrid.report.cartography import UnitMap, map_panels
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import (
    DIVERGING,
    MUTED,
    label_steps,
    legend_below,
    panels,
    series_styles,
    short,
    styled,
    swatches,
    tick,
)
from finegrid.report.words import counted, joined, number, percent, step_labels

CLUSTER_COLOURS = {
    "too high": "#b2182b",
    "too low": "#2166ac",
    "high outlier": "#f4a582",
    "low outlier": "#92c5de",
}


@styled
def clusters_figure(residuals: Residuals, units: Units, model: str) -> Figure:
    """One model's mean error per unit, and the local clusters of those errors."""
    local = residuals.local[residuals.local["model"] == model]
    maps = UnitMap(units.geometry.iloc[pd.Index(units.ids).get_indexer(local["unit"])])
    figure, (left, right) = map_panels(2, 0.85 * maps.aspect)
    colours = {
        "array": local["error"] / np.log(2),
        "cmap": DIVERGING,
        "norm": Normalize(-2, 2),
    }
    errors = maps.draw(left, f"{short(model, 16)}: error", **colours)
    bar = figure.colorbar(errors, ax=left, shrink=0.6, location="left")
    bar.set_label("Predicted ÷ observed")
    bar.set_ticks([-2, -1, 0, 1, 2], labels=["¼", "½", "1", "2", "4"])
    bar.ax.spines["outline"].set_visible(False)
    faces = [CLUSTER_COLOURS.get(name, "#f5f7fa") for name in local["cluster"]]
    maps.draw(right, "Local clusters", facecolors=faces)
    swatches(figure, CLUSTER_COLOURS, 1, "outside right center")
    return figure


@styled
def errors_figure(residuals: Residuals, times: Times, models: list[str]) -> Figure:
    """Bias by density class and, with several time steps, RMSE by step and the errors' memory."""
    timed, lagged = residuals.by_time["step"].nunique() > 1, len(residuals.lags) > 0
    figure, all_axes = panels(2 + lagged, height=3.3)
    by_class, second = all_axes[:2]
    for model, look in series_styles(models).items():
        density, steps, lags = (
            table[table["model"] == model]
            for table in (residuals.by_density, residuals.by_time, residuals.lags)
        )
        if density.empty:
            continue
        bias = 100 * density["bias"].clip(upper=3)
        by_class.plot(density["density_class"], bias, label=model, **look)
        sparse: dict[str, Any] = look | {"markevery": len(steps) // 8 + 1, "markersize": 4}
        if timed:
            second.plot(times.positions[steps["step"]], steps["rmse"], **sparse)
        else:
            second.plot(density["density_class"], density["rmse"], **look)
        if lagged:
            all_axes[2].plot(lags["lag"], lags["correlation"], **sparse)
    by_class.axhline(0, color=MUTED, linewidth=0.8, zorder=1)
    by_class.set_title("Bias by density, %")
    second.set_title("RMSE by time" if timed else "RMSE by density")
    second.yaxis.set_major_formatter(tick)
    for axes in (by_class,) if timed else (by_class, second):
        axes.set_xticks(residuals.by_density["density_class"].unique())
        axes.set_xlabel("Fifths of the units, sparse to dense")
    if timed:
        label_steps(second, times, 4)
    # One wild model must not flatten the others.
    worst = (residuals.by_time if timed else residuals.by_density).groupby("model")["rmse"].max()
    second.set_ylim(0, 1.05 * worst[worst <= 5 * worst.min()].max() or 1)
    if lagged:
        all_axes[2].set(title="Correlation of errors", xlabel="Time steps apart")
        all_axes[2].locator_params("x", integer=True, nbins=6)
    legend_below(figure, by_class)
    return figure


def residuals_section(residuals: Residuals, units: Units, models: list[str], best: str) -> Section:
    """The diagnostics of all `models`, with maps and findings for the `best`."""
    section = Section("Errors", [], _findings(residuals, units.times, best), [_METHODS])
    if best in set(residuals.local["model"]):
        caption = (
            "Errors with all covariates, averaged over time. In a cluster a unit and its "
            "neighbours err in the same direction; an outlier errs against its neighbours."
        )
        section.blocks.append(Chart(clusters_figure(residuals, units, best), caption))
    caption = (
        "Bias is the share by which a class's predicted total is too high, drawn up to 300%. The "
        "classes follow the observed density, so even a sound model is too high in the sparsest "
        "and too low in the densest: compare the models with each other, not with zero. An RMSE "
        "over five times the best is not drawn."
    )
    section.blocks.append(Chart(errors_figure(residuals, units.times, models), caption))
    tables = [
        Table("moran", residuals.moran, "Global Moran's I of each model's errors."),
        Table("error_clusters", residuals.local, "Errors and clusters by unit.", folded=True),
        Table("errors_by_density", residuals.by_density, "Errors by density.", folded=True),
    ]
    if len(units.times) > 1:
        tables += [
            Table("errors_by_time", residuals.by_time, "Errors by time step.", folded=True),
            Table("error_lags", residuals.lags, "Autocorrelation in time.", folded=True),
        ]
    section.blocks += [table for table in tables if len(table.frame)]
    return section


_METHODS = (
    "An error is the log of predicted over observed, after adding a twentieth of the mean count to "
    "both. Neighbours are units that touch, and an island is joined to the nearest unit. Global "
    "Moran's I is tested under randomisation. Local clusters come from "
    f"{PERMUTATIONS:,} random neighbourhoods, at a two-sided p of 0.05. Chance alone "
    "would mark one unit in twenty."
)


def _findings(residuals: Residuals, times: Times, best: str) -> list[str]:
    findings = []
    moran = residuals.moran.set_index("model")
    if best in moran.index:
        clustered = moran.index[(moran["p"] < 0.05) & (moran["moran_i"] > 0)]
        verb = "cluster" if best in clustered else "do not cluster significantly"
        sentence = f"The errors of {best} {verb} in space (Moran's I {moran['moran_i'][best]:.2f})"
        if others := [name for name in clustered if name != best]:
            sentence += f", {'as do' if best in clustered else 'unlike'} those of {joined(others)}"
        findings.append(f"{sentence}.")
    bias = residuals.by_density.set_index("model")["bias"].loc[[best]].to_numpy()
    if len(bias) == 5 and np.isfinite(bias).all():
        sparse, dense = (
            f"{percent(abs(each))} too {'much' if each > 0 else 'little'}" for each in bias[[0, -1]]
        )
        findings.append(
            f"The model {best} predicts {sparse} in the sparsest fifth of the units, "
            f"and {dense} in the densest."
        )
    steps = residuals.by_time[residuals.by_time["model"] == best]
    lags = residuals.lags[residuals.lags["model"] == best]
    if len(lags):
        worst, lag = steps.loc[steps["rmse"].idxmax()], lags.iloc[0]
        findings.append(
            f"Its RMSE peaks at {step_labels(times)[worst['step']]} ({number(worst['rmse'])}), and "
            f"errors {counted(lag['lag'], 'step')} apart correlate at {lag['correlation']:.2f}."
        )
    return [" ".join(findings)] if findings else []
