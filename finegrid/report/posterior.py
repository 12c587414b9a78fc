"""Posterior densities: coefficients under each covariate selection, and hyperparameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from finegrid.core.arrays import Floats
from finegrid.evaluation.effects import ParameterDraws
from finegrid.models.bayes.priors import Hyper
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import COLOURS, MUTED, panels, series_styles, short, styled, tick

MOST_COEFFICIENTS = 24
DASHES = ("-", "--", "-.", ":")
HYPERPARAMETERS = {
    "range": "Range, m",
    "rho": "Correlation in time",
    "field_sd": "SD of the field",
    "unit_sd": "SD of the unit term",
    "nugget_sd": "SD of the nugget",
    "field_swing_sd": "SD of the field's swings",
    "unit_swing_sd": "SD of units' own swings",
    "coefficient_sd": "SD of coefficients",
    "drift_sd": "SD of their drift",
}


@styled
def coefficients_figure(draws: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel per layer, with a density for each named fit that has it."""
    layers = _layers(draws)[:MOST_COEFFICIENTS]
    figure, all_axes = panels(len(layers), columns=4, height=1.5 if len(layers) > 4 else 2.2)
    lines = {}
    for axes, layer in zip(all_axes, layers, strict=True):
        fits = [table[layer].to_numpy() for table in draws.values() if layer in table]
        at = _span(np.concatenate([np.quantile(each, [0.002, 0.998]) for each in fits]))
        for index, (name, style) in enumerate(series_styles(draws).items()):
            if layer in draws[name]:
                look = {"color": style["color"], "linestyle": DASHES[index % len(DASHES)]}
                lines[name] = _density(axes, draws[name][layer].to_numpy(), at, **look)
        axes.axvline(0, color=MUTED, linewidth=0.8)
        _finish(axes, layer)
    if len(draws) > 1:
        names = [name for name in draws if name in lines]
        handles, labels = [lines[name] for name in names], list(map(short, names))
        figure.legend(handles, labels, loc="outside lower center", ncols=min(len(names), 5))
    return figure


@styled
def hyperparameters_figure(posterior: pd.DataFrame, prior: pd.DataFrame) -> Figure:
    """Each hyperparameter's posterior over its prior. All but the correlation are on log scales."""
    names = [name for name in HYPERPARAMETERS if name in posterior]
    figure, all_axes = panels(len(names), columns=4, height=1.8)
    for axes, name in zip(all_axes, names, strict=True):
        after, before = posterior[name].to_numpy(), prior[name].to_numpy()
        if logs := name != "rho":
            after, before = np.log10(after), np.log10(before)
        ends = np.append(np.quantile(after, [0.002, 0.998]), np.quantile(before, [0.05, 0.95]))
        at = _span(ends) if logs else np.linspace(0, 1, 400)
        lines = [
            _density(axes, after, at, color=COLOURS[0]),
            _density(axes, before, at, color=MUTED, linestyle="--"),
        ]
        _finish(axes, HYPERPARAMETERS[name])
        if logs:
            ticks = np.unique([float(f"{10**x:.1g}") for x in np.linspace(at[40], at[-40], 3)])
            axes.set_xticks(np.log10(ticks), list(map(tick, ticks)))
    figure.legend(lines, ["Posterior", "Prior"], loc="outside lower center", ncols=2)
    return figure


def coefficients_section(model: str, draws: Mapping[str, pd.DataFrame]) -> Section:
    """`draws` holds the posterior of a fit to all units under each covariate selection."""
    return Section("Coefficients by covariates", _coefficients(model, draws))


def posterior_section(model: str, draws: ParameterDraws) -> Section:
    model += " (all days pooled)" * draws.pooled
    caption = (
        "Hyperparameters against their priors, each curve scaled to its peak. Where the two "
        "agree, the counts say little and the prior decides."
    )
    chart = Chart(hyperparameters_figure(draws.posterior, draws.prior), caption)
    return Section("The posterior", [*_coefficients(model, {model: draws.posterior}), chart])


def forms_section(scores: pd.DataFrame, papers: pd.DataFrame) -> Section:
    """`scores` has a row for the default form of `bayes`, then one for the paper's."""
    table = scores[["skill", "r2", "rmse", "mae", "misplaced"]].reset_index(drop=True)
    table.insert(0, "form", ["default: summed over cells", "paper: log-linear in unit means"])
    caption = (
        "Both forms of bayes on all covariates. The scores are on held-out units. misplaced is the "
        "share of people that the map puts in the wrong block, by the simulated truth."
    )
    protocols = (
        "The paper's table. Columns that end in _paper have its forms of the models, which predict "
        "held-out units from unit means. The others have the default forms, summed over cells."
    )
    tables = Table("papers_protocol", papers, protocols), Table("bayes_forms", table, caption)
    return Section("The paper's models", [*tables])


def _coefficients(model: str, draws: Mapping[str, pd.DataFrame]) -> list[Any]:
    if not (layers := _layers(draws)):
        return []
    caption = f"Posterior densities of the coefficients of {model}, per SD of each layer"
    caption += ", under each selection of covariates." if len(draws) > 1 else "."
    caption += " Each curve is scaled to its peak, and the layers furthest from zero come first."
    caption += " Shares that add up to one are told against the class that is not shown."
    if len(layers) > MOST_COEFFICIENTS:
        caption += f" {len(layers) - MOST_COEFFICIENTS} more are not shown."
    return [Chart(coefficients_figure(draws), caption)]


def _layers(draws: Mapping[str, pd.DataFrame]) -> list[str]:
    """Layers by the most SDs that their coefficient lies from zero in any fit."""
    distance = pd.concat([(table.mean() / table.std()).abs() for table in draws.values()], axis=1)
    distance = distance.drop(["intercept", *Hyper._fields], errors="ignore").max(axis=1)
    return list(distance.sort_values(ascending=False, kind="stable").index)


def _span(ends: Floats) -> Floats:
    margin = 0.15 * np.ptp(ends) or 1.0
    return np.linspace(ends.min() - margin, ends.max() + margin, 400)


def _density(axes: Axes, values: Floats, at: Floats, **look: Any) -> Any:
    width = max(1.06 * values.std() * len(values) ** -0.2, at[1] - at[0])
    density = stats.norm.pdf(at[:, None], values, width).mean(axis=1)
    density /= density.max() or 1
    seen = np.flatnonzero(density > 0.003)
    part = slice(seen.min(initial=len(at)), seen.max(initial=0) + 1)
    axes.fill_between(at[part], density[part], color=look["color"], alpha=0.1, linewidth=0)
    return axes.plot(at[part], density[part], linewidth=1.4, **look)[0]


def _finish(axes: Axes, title: str) -> None:
    axes.set(yticks=[], ylim=(0, 1.08))
    axes.set_title(short(title, 26))
    axes.spines["left"].set_visible(False)
    axes.grid(visible=False)
    axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(tick)
