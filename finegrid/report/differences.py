"""Which differences between models, and between covariate selections, are more than chance."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from finegrid.evaluation.differences import FEWEST_CLUSTERS
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import label_rows, legend_below, panels, series_styles, short, styled
from finegrid.report.words import counted, decimals, joined, percent

SPLITS = {
    "random": "random folds",
    "spatial": "spatial folds",
    "parent": "folds by parent",
    "buffered": "buffered folds",
    "forward": "folds forward in time",
    "coarse_to_fine": "allocation from parents",
    "cells": "sums over cells",
    "in_sample": "the in-sample protocol",
}
# Intervals are drawn up to this change in pair error, in percent.
WIDEST = 200


@styled
def differences_figure(differences: pd.DataFrame, models: list[str]) -> Figure:
    """Under each split, how much higher each model's pair error is than the best one's."""
    splits = differences.groupby("split", sort=False)
    styles = series_styles(models)
    figure, all_axes = panels(len(splits), columns=2, height=1.1 + 0.3 * len(models))
    for axes, (split, pairs) in zip(all_axes, splits, strict=True):
        best = pairs["first"].iloc[0]
        rivals = pairs[pairs["first"] == best]
        for at, row in enumerate(rivals.itertuples()):
            excess = 1 / np.maximum(1 + np.array([row.change, row.high, row.low]), 1e-9) - 1
            _draw_interval(axes, at, excess, row.significant, styles[row.second])
        label_rows(axes, list(rivals["second"]))
        axes.set_title(f"{SPLITS[split].capitalize()}: against {short(best, 16)}")
        axes.set_xlabel("Change in pair error, %")
    return figure


@styled
def sets_figure(differences: pd.DataFrame, models: list[str]) -> Figure:
    """The change in each model's pair error when a covariate set is added."""
    sets = list(differences["set"].unique())
    styles = series_styles(models)
    figure, [axes] = panels(height=1.2 + len(sets) * (0.2 + 0.09 * len(models)))
    for row in differences.itertuples():
        at = sets.index(row.set) + 0.7 * ((models.index(row.model) + 0.5) / len(models) - 0.5)
        interval = np.array([row.change, row.low, row.high])
        _draw_interval(axes, at, interval, row.significant, styles[row.model])
    for model in differences["model"].unique():
        axes.plot([], [], label=model, **styles[model])
    label_rows(axes, sets)
    axes.set_xlabel("Change in pair error when the set is added, % (lower is better)")
    legend_below(figure, axes)
    return figure


@styled
def shapley_figure(shares: pd.DataFrame, models: list[str]) -> Figure:
    """Each covariate set's part of each model's skill."""
    gains = shares.pivot(index="set", columns="model", values="skill_gain")
    gains = gains.loc[gains.mean(axis=1).sort_values(ascending=False).index]
    figure, [axes] = panels(height=1.3 + 0.35 * len(gains))
    for model, style in series_styles(models).items():
        if model in gains:
            axes.plot(gains[model], range(len(gains)), linestyle="", label=model, **style)
    label_rows(axes, list(gains.index))
    axes.set_xlabel("Shapley share of skill")
    legend_below(figure, axes)
    return figure


def differences_section(
    differences: pd.DataFrame, scores: Mapping[str, pd.DataFrame], clusters: int
) -> Section:
    """`scores` holds, for each split, the models' scores with all covariates."""
    section = Section("Real or chance?")
    by_model = {split: each.set_index("model") for split, each in scores.items()}
    table = pd.DataFrame(
        {
            f"{name}_{split}": own[name]
            for name in ("skill", "r2", "rmse", "mae")
            for split, own in by_model.items()
        }
    )
    if len(differences):
        models = list(table.index)
        section.findings += [
            _verdict(split, pairs) for split, pairs in differences.groupby("split", sort=False)
        ]
        caption = (
            "Each model against the best, with all covariates. Bars are intervals, cut at "
            f"{WIDEST}%. A filled marker is a significant difference, and a hollow one is not."
        )
        section.blocks += [
            Chart(differences_figure(differences, models), caption),
            Table("model_differences", differences, "Every pair of models.", folded=True),
        ]
        section.methods.append(
            f"Differences are judged by a t test over {clusters} compact clusters of units, whose "
            "standard error is widened for errors that correlate across clusters. The intervals of "
            "each split hold together at 95% (Bonferroni), and a difference is significant if its "
            "interval excludes zero. The fitted models are taken as given."
        )
    elif clusters < FEWEST_CLUSTERS:
        section.findings.append("There are too few units to tell a real difference from chance.")
    if len(scores) > 1:
        section.findings += _transfer(by_model)
        section.blocks.append(Table("split_scores", table, "Scores under each kind of folds."))
    section.blocks += [
        f"Under {SPLITS[split]}, {model} has no score. {reason}"
        for split, own in list(by_model.items())[1:]
        for model, reason in own.loc[own["status"] != "ok", "reason"].items()
    ]
    return section


def sets_section(differences: pd.DataFrame, shares: pd.DataFrame, models: list[str]) -> Section:
    section = Section("What each set adds")
    if len(differences):
        section.findings.append(_set_verdict(differences))
        caption = (
            "The intervals hold together at 95%, and a filled marker is a significant "
            "change. A set is judged beside the others in the table below: one that enters late, "
            "or resembles another, has less to add."
        )
        section.blocks += [
            Chart(sets_figure(differences, models), caption),
            Table("set_differences", differences, "The selections compared.", folded=True),
        ]
    if len(shares):
        gains = shares.groupby("set")["skill_gain"].mean()
        section.findings.append(
            f"Over all orders of entry {gains.idxmax()} contributes most: "
            f"{decimals(gains.max())} of skill, averaged over the models."
        )
        caption = "A set's mean gain in skill over all orders of entry. The gains add up."
        section.blocks += [
            Chart(shapley_figure(shares, models), caption),
            Table("shapley", shares, "Shapley shares.", folded=True),
        ]
    return section


def _verdict(split: str, pairs: pd.DataFrame) -> str:
    best, real = pairs["first"].iloc[0], pairs[pairs["significant"]]
    sentence = f"Under {SPLITS[split]}, with all covariates, {best} has the highest skill"
    if real.empty:
        return f"{sentence}, but no difference between the models is significant."
    wins = real.groupby("first", sort=False)["second"]
    beats = "; ".join(f"{winner} beats {joined(losers)}" for winner, losers in wins)
    sentence += (
        f". Significant differences ({len(real)} of {counted(len(pairs), 'pair')}): {beats}."
    )
    close = pairs.loc[(pairs["first"] == best) & ~pairs["significant"], "second"]
    return sentence + (
        f" The lead of {best} over {joined(close)} may be chance." if len(close) else ""
    )


def _transfer(by_model: Mapping[str, pd.DataFrame]) -> list[str]:
    """How the leader's skill holds up under the other splits. A ranking alone would hide a fall."""
    skill = pd.DataFrame({split: own["skill"] for split, own in by_model.items()})
    first = skill.iloc[:, 0].dropna()
    if first.empty or len(own := skill.loc[first.idxmax()].dropna()) < 2:
        return []
    scores = joined(f"{decimals(value)} under {SPLITS[split]}" for split, value in own.items())
    sentence = f"The skill of {own.name} is {scores}."
    if useless := [SPLITS[split] for split in skill if skill[split].max() <= 0]:
        sentence += f" Under {joined(useless)} no model does better than area weighting."
    return [sentence]


def _set_verdict(differences: pd.DataFrame) -> str:
    real = differences[differences["significant"].astype(bool)]
    parts = [
        f"Adding {name} significantly {verb} the pair error of {joined(rows['model'])}, by "
        f"{_span(rows['change'].abs())}."
        for verb, side in (("lowers", real["change"] < 0), ("raises", real["change"] > 0))
        for name, rows in real[side].groupby("set", sort=False)
    ]
    if idle := [name for name in differences["set"].unique() if name not in set(real["set"])]:
        parts.append(
            f"No model changes significantly with {joined(idle).replace(' and ', ' or ')}."
        )
    return " ".join(parts)


def _span(shares: pd.Series) -> str:
    """
    >>> _span(pd.Series([0.45, 0.43])), _span(pd.Series([0.2]))
    ('43% to 45%', '20%')
    """
    return " to ".join(dict.fromkeys([percent(shares.min()), percent(shares.max())]))


def _draw_interval(
    axes: Axes, at: float, interval: np.ndarray, significant: bool, style: dict[str, Any]
) -> None:
    centre, *ends = np.minimum(100 * interval, WIDEST)
    axes.plot(ends, [at, at], color=style["color"], linewidth=1.4)
    axes.plot(centre, at, markerfacecolor=style["color"] if significant else "white", **style)
    if centre == WIDEST:
        label = f"{percent(interval[0])} →"
        axes.annotate(label, (centre, at), (4, 5), textcoords="offset points", ha="right", size=8)
