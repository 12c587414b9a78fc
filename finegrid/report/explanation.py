"""What the models make of their covariates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from finegrid.core.units import Units
from finegrid.evaluation.effects import Effects
from finegrid.evaluation.explanation import CELLS_PER_UNIT, Importance
from finegrid.report.cartography import UnitMap, colour_bar, map_panels
from finegrid.report.page import Chart, Content, Section, Table
from finegrid.report.style import COLOURS, DIVERGING, INK, label_rows, panels, short, styled, tick
from finegrid.report.words import joined, percent

MOST_BARS, MOST_CURVES, MOST_CORRELATED, MOST_SURFACES = 18, 8, 30, 6


@styled
def importance_figure(importance: Importance) -> Figure:
    """%IncMSE by covariate and by set, with a tick for each time step."""
    levels = {"layer": "By covariate", "set": "By set"}
    bars = min(importance.overall["level"].value_counts().max(), MOST_BARS)
    figure, all_axes = panels(2, height=1.1 + 0.21 * max(bars, 5), width_ratios=[3, 2])
    steps = importance.by_time.groupby(["level", "name"])["inc_mse"]
    for axes, (level, title) in zip(all_axes, levels.items(), strict=True):
        rows = importance.overall[importance.overall["level"] == level].head(MOST_BARS)
        thickness = min(0.7, 0.15 + len(rows) / bars)
        axes.barh(range(len(rows)), rows["inc_mse"], thickness, color=COLOURS[5])
        if importance.by_time["time"].nunique() > 1:
            values = np.array([steps.get_group((level, name)) for name in rows["name"]])
            at = np.arange(len(rows)).repeat(values.shape[1])
            axes.plot(values.ravel(), at, "|", color=INK, alpha=0.55, markeredgewidth=0.8)
        label_rows(axes, list(rows["name"]))
        axes.set(title=title, xlabel="Increase in squared error, %")
        axes.locator_params("x", nbins=5)
        axes.xaxis.set_major_formatter(tick)
    return figure


@styled
def dependence_figure(dependence: pd.DataFrame, per: str = "km²") -> Figure:
    """Partial dependence on the layers that move the prediction most."""
    curves = dependence.groupby("layer")
    swing = curves["density"].agg(np.ptp).nlargest(MOST_CURVES)
    figure, all_axes = panels(len(swing), columns=4, height=2.1)
    for axes, name in zip(all_axes, swing.index, strict=True):
        curve = curves.get_group(name)
        axes.plot(curve["value"], curve["density"])
        axes.set_ylim(0, 1.15 * curve["density"].max() or 1)
        lines = name.split(".", 1) if len(name) > 22 else [name]
        axes.set_title("\n".join(short(line, 24) for line in lines), size=9)
        axes.set_xlabel({"amount": "per km²", "share": "share"}.get(curve["nature"].iloc[0], ""))
        axes.locator_params(nbins=3)
        axes.xaxis.set_major_formatter(tick)
        axes.yaxis.set_major_formatter(tick)
    figure.supylabel(f"Predicted count per {per}", size=9)
    return figure


@styled
def correlations_figure(correlations: pd.DataFrame) -> Figure:
    """Correlations among the count density and the layers most related to it."""
    strongest = correlations.iloc[0].dropna().abs().nlargest(MOST_CORRELATED).index
    names = [name for name in correlations.index if name in strongest] or list(correlations.index)
    figure, [axes] = panels(height=2.2 + 0.17 * len(names))
    values = correlations.loc[names, names].to_numpy()
    image = axes.imshow(values, DIVERGING, vmin=-1, vmax=1, interpolation="nearest")
    ticks = range(len(names)), [short(name, 28) for name in names]
    axes.set_yticks(*ticks, size=8)
    axes.set_xticks(*ticks, size=8, rotation=45, ha="right", rotation_mode="anchor")
    axes.grid(False)
    axes.spines[:].set_visible(False)
    colour_bar(figure, image, [axes], "Pearson's r")
    figure.set_layout_engine("compressed")
    return figure


@styled
def coefficients_figure(per_sd: pd.DataFrame, units: Units, per: str = "km²") -> Figure:
    """Maps of the largest local coefficients, from `Effects.per_sd`."""
    effects = per_sd.to_numpy()
    largest = np.argsort(-np.abs(effects).mean(axis=0))[:MOST_SURFACES]
    maps = UnitMap(units.geometry)
    figure, all_axes = map_panels(len(largest), maps.aspect)
    norm = CenteredNorm(halfrange=np.quantile(np.abs(effects[:, largest]), 0.99) or 1)
    for axes, term in zip(all_axes, largest, strict=True):
        name = per_sd.columns[term]
        drawn = maps.draw(axes, name, array=effects[:, term], cmap=DIVERGING, norm=norm)
    colour_bar(figure, drawn, all_axes, f"Count per {per}, per SD of the layer")
    return figure


def importance_section(importances: Mapping[str, Importance]) -> Section:
    section = Section("Covariates that matter", methods=[_METHODS] if importances else [])
    for model, importance in importances.items():
        section.findings.append(_finding(model, importance.overall))
        caption = f"How much worse {model} predicts held-out units when a covariate is shuffled."
        tables = [Table(f"importance_{model}", importance.overall, "Importance.", folded=True)]
        if importance.by_time["time"].nunique() > 1:
            caption += " Bars pool the time steps, and each tick is one of them."
            name = f"importance_by_time_{model}"
            tables.append(Table(name, importance.by_time, "Importance by time step.", folded=True))
        section.blocks += [Chart(importance_figure(importance), caption), *tables]
    return section


def effects_section(model: str, effects: Effects, units: Units, per: str = "km²") -> Section:
    """How the map's model responds to each covariate, and how these go together."""
    dependence, correlations = effects.dependence, effects.correlations
    blocks: list[Content] = []
    if (dependence.groupby("layer")["density"].agg(np.ptp) > 0).any():
        caption = (
            f"Partial dependence: the mean count per {per} that {model} predicts when one "
            "covariate is set to a value in every cell. Each panel has its own scale. This "
            "describes the model, and shows no cause."
        )
        blocks.append(Chart(dependence_figure(dependence, per), caption))
        blocks.append(Table("partial_dependence", dependence, "Partial dependence.", folded=True))
    if (table := effects.coefficients) is not None:
        caption = f"The local coefficients of {model} at the units' centres, averaged over time."
        blocks.append(Chart(coefficients_figure(effects.per_sd, units, per), caption))
        blocks.append(Table("local_coefficients", table, "Local coefficients.", folded=True))
    caption = "Correlations of unit means. Covariates that go together share their importance."
    blocks.append(Chart(correlations_figure(correlations), caption))
    blocks.append(Table("correlations", correlations, "Correlations.", folded=True))
    return Section("How covariates act", blocks)


_METHODS = (
    "Importance is the percentage increase in the squared error of held-out unit densities "
    "(%IncMSE) when each unit is given another unit's cell values of a covariate, or of a whole "
    f"set. It uses five random folds, two shuffles and about {CELLS_PER_UNIT} weighted cells a "
    "unit. Values near or below zero mean that the model gains nothing from the covariate."
)


def _finding(model: str, overall: pd.DataFrame) -> str:
    layers, sets = (overall[overall["level"] == level] for level in ("layer", "set"))
    useful = layers[layers["inc_mse"] >= 1]
    if useful.empty:
        return f"No single covariate improves the held-out predictions of {model}."
    first = useful.iloc[0]
    sentence = (
        f"The model {model} relies most on {first['name']}: shuffling it raises the squared "
        f"error by {percent(first['inc_mse'] / 100)}."
    )
    if len(useful) > 1:
        rest = (f"{row.name} ({percent(row.inc_mse / 100)})" for row in useful[1:3].itertuples())
        sentence += f" Next: {joined(rest)}."
    if 1 < len(sets) < len(layers):
        sentence += f" The set that matters most is {sets['name'].iloc[0]}."
    return sentence
