"""How well the models predict: the ablation plots, and predicted against observed."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from finegrid.core.neighbours import NEIGHBOURS
from finegrid.evaluation.comparison import Comparison
from finegrid.evaluation.ranking import best_rows
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import (
    MUTED,
    legend_below,
    panels,
    series_styles,
    short,
    signed_root,
    signed_square,
    styled,
    tick,
)
from finegrid.report.words import decimals, joined, number, percent

MOST_SELECTIONS = 31
MOST_POINTS = 6000
COLUMNS = ["rank", "model", "covariates", "skill", "pair_error", "r2", "rmse", "mae"]


def selection_labels(names: list[str]) -> dict[str, str]:
    """Short names for selections: what each adds to the last, or what it leaves out.

    >>> list(selection_labels(["a", "a + b"]).values())
    ['a', '+ b']
    """
    if _is_incremental(names):
        return {
            new: new.removeprefix(f"{old} ") for old, new in zip(["", *names], names, strict=False)
        }
    sets = names[-1].split(" + ")
    labels = {}
    for name in names:
        absent = [each for each in sets if each not in name.split(" + ")]
        lacks_one = len(absent) == 1 and len(sets) > 2
        labels[name] = f"all but {absent[0]}" if lacks_one else name if absent else "all sets"
    return labels


@styled
def ablation_figure(scores: pd.DataFrame) -> Figure:
    """Skill and R2, for each model under each covariate selection."""
    labels = selection_labels(list(scores["covariates"].unique()))
    scores = _complete(scores)
    stepwise = _is_incremental(list(labels)) and len(labels) > 1
    best = scores.groupby("covariates")["skill"].max().fillna(0).nlargest(MOST_SELECTIONS).index
    names = [name for name in labels if name in best or len(labels) <= MOST_SELECTIONS]
    height = 4 if stepwise else 1.5 + 0.3 * len(names)
    figure, (left, right) = panels(2, height=height)
    skill, r2 = scores["skill"], scores["r2"]
    measures = (
        (left, "Skill over area weighting", skill, (min(-0.25, skill.quantile(0.7) - 0.5), 1)),
        (right, "R² of unit counts", r2, (min(r2.quantile(0.7) - 1, -1), 1)),
    )
    for axes, title, values, limits in measures:
        for model, style in series_styles(scores["model"]).items():
            own = scores["model"] == model
            series = values[own].set_axis(scores["covariates"][own]).reindex(names)
            _draw_series(axes, series.to_numpy(), limits, stepwise, label=model, **style)
        ticks = [short(labels[name], 22 if stepwise else 44) for name in names]
        if stepwise:
            slanted = len(ticks) * max(map(len, ticks)) > 55
            angle, side = (25, "right") if slanted else (0, "center")
            axes.set_xticks(range(len(names)), ticks, rotation=angle, ha=side)
            axes.set_xlim(-0.3, len(names) - 0.7)
        else:
            axes.set_yticks(range(len(names)), ticks if axes is left else [""] * len(names))
            axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_title(title)
    (left.axhline if stepwise else left.axvline)(0, color=MUTED, linewidth=0.8, zorder=1)
    legend_below(figure, left)
    return figure


@styled
def predictions_figure(comparison: Comparison) -> Figure:
    """Predicted against observed counts, for each model under its best selection."""
    best = best_rows(comparison.scores)
    styles = series_styles(comparison.scores["model"])
    figure, all_axes = panels(len(best), height=2.9)
    groups = comparison.predictions.groupby(["model", "covariates"])
    for axes, row in zip(all_axes, best.itertuples(), strict=True):
        points = groups.get_group((row.model, row.covariates))
        top = 1.3 * points["observed"].max() or 1
        points = points.sample(min(len(points), MOST_POINTS), random_state=0)
        # A few large units would otherwise crowd all the others into a corner.
        for set_scale in (axes.set_xscale, axes.set_yscale):
            set_scale("function", functions=(signed_root, signed_square))
        axes.plot([0, top], [0, top], color=MUTED, linewidth=0.8)
        axes.plot(
            points["observed"],
            points["predicted"].clip(upper=top),
            "o",
            color=styles[row.model]["color"],
            alpha=float(np.clip(12 / np.sqrt(len(points)), 0.2, 0.7)),
            markersize=3.5,
            markeredgewidth=0,
            rasterized=True,
        )
        axes.set(xlim=(0, top), ylim=(0, 1.04 * top), box_aspect=0.85)
        axes.set_title(f"{short(row.model, 18)}, R² {decimals(row.r2)}")
        ticks = [float(f"{share * top:.1g}") for share in (0, 0.15, 0.65)]
        axes.set_xticks(ticks, map(tick, ticks))
        axes.set_yticks(ticks, map(tick, ticks))
    figure.supxlabel("Observed count", size=9)
    figure.supylabel("Predicted count", size=9)
    return figure


def scores_section(
    comparison: Comparison,
    protocol: str,
    map_model: str = "",
    map_skill: float | None = None,
    on_cells: Comparison | None = None,
) -> Section:
    """`protocol` says in a few sentences how the scores were made.

    If they are from unit means, the findings are those of the comparison `on_cells`.
    """
    scores, best = _complete(comparison.scores), _complete(best_rows(comparison.scores))
    section = Section("Models compared", methods=[*filter(None, [protocol]), _METHODS])
    if best.empty:
        section.findings.append("No model could be scored. The table of reasons says why.")
    else:
        best = best.assign(covariates=best["covariates"].mask(_indifferent(scores), "any"))
        for_maps = best_rows(on_cells.scores) if on_cells else best
        section.findings += _findings(scores, for_maps)
        if on_cells:
            section.findings.append("Those skills are on cells. The tables here use unit means.")
        if map_model:
            section.findings.append(_map_finding(for_maps, map_model, map_skill))
        extra = [name for name in scores if name.startswith(("coverage", "crps"))]
        section.blocks += [
            Chart(
                ablation_figure(scores),
                "Scores by model and covariates. A hollow marker lies off the scale.",
            ),
            Table("best_scores", best[COLUMNS + extra], "Each model under its best covariates."),
            Chart(
                predictions_figure(comparison),
                "Each point is a unit at a time step, under the model's best covariates. The "
                "axes follow the square root, and points on the top edge lie off the scale.",
            ),
            Table("all_scores", scores[COLUMNS + extra], "Every score.", folded=True),
        ]
    if len(comparison.displaced):
        caption = "Layers displaced by a collinear layer of an entering set, and in how many folds."
        section.blocks.append(Table("displaced", comparison.displaced, caption))
    unscored = scores.loc[scores["status"] != "ok", ["model", "covariates", "status", "reason"]]
    if len(unscored):
        section.blocks.append(Table("unscored", unscored, "What could not be scored, and why."))
    return section


_METHODS = (
    f"Each unit is paired with its {NEIGHBOURS} nearest, and their predictions must split the "
    "pair's known total, which is the job of a map one level up. pair_error is the typical count "
    "on the wrong side (the square of the mean root), skill is the share of area weighting's pair "
    "error that a model removes, and rank follows it. R² is 1 − SSE/SST. It, RMSE and MAE are on "
    "unit counts, pooled over folds and time steps, and mean little where units are drawn to hold "
    "equal counts. The best row is picked by the same scores that it reports, which flatters it "
    "a little. Only finer counts can show how good a map really is."
)


def _findings(scores: pd.DataFrame, best: pd.DataFrame) -> list[str]:
    first = best.iloc[0]
    sets = first["covariates"].split(" + ")
    every = len(sets) > 2 and first["covariates"] == scores["covariates"].iloc[-1]
    using = {"none": "no covariates", "any": "any covariates"}.get(sets[0], joined(sets))
    leader = f"{first['model']}, with {'all covariate sets' if every else using}"
    if pd.isna(first["skill"]):
        return [f"Unit counts are predicted best by {leader}: RMSE {number(first['rmse'])}."]
    sentence = (
        f"The best map is expected of {leader}. "
        f"Its skill is {decimals(first['skill'])}: in splitting the total of two neighbours it "
        f"errs {percent(first['skill'])} less than area weighting."
    )
    findings = [sentence if first["skill"] > 0 else "No model does better than area weighting."]
    if len(best) > 1:
        rest = (f"{row.model} ({decimals(row.skill)})" for row in best[1:].itertuples())
        findings[0] += f" Next by skill: {joined(rest)}."
    if absent := [name for name in scores["model"].unique() if name not in set(best["model"])]:
        findings.append(f"{joined(absent)} could not be scored under any covariates.")
    return findings


def _map_finding(best: pd.DataFrame, model: str, skill: float | None) -> str:
    sentence = f"The command map uses {model}, which"
    if model in (names := list(best["model"])):
        return f"{sentence} comes number {names.index(model) + 1} of {len(names)} models here."
    if skill is None:
        return f"{sentence} has no score here. Name it among the models to compare it."
    return (
        f"{sentence} has a skill of {decimals(skill)} in five folds of its own, against "
        f"{decimals(best['skill'].iloc[0])} for {names[0]}. Those folds may flatter it: name it "
        "among the models to test it on the same ones."
    )


def _complete(scores: pd.DataFrame) -> pd.DataFrame:
    """Run folders of release 0.1.0 have no skill and no rank."""
    return scores.reindex(columns=scores.columns.union(COLUMNS, sort=False))


def _indifferent(scores: pd.DataFrame) -> pd.Series:
    """The rows of models that score the same under several selections, and so have no best."""
    errors = scores.groupby("model")["rmse"]
    return (errors.transform("nunique", dropna=False) == 1) & (errors.transform("count") > 1)


def _is_incremental(names: list[str]) -> bool:
    return all(new.startswith(f"{old} + ") for old, new in pairwise(names))


def _draw_series(
    axes: Axes, values: np.ndarray, limits: tuple[float, float], stepwise: bool, **style: str
) -> None:
    shown, at = values.clip(*limits), np.arange(len(values))
    x, y = (at, shown) if stepwise else (shown, at)
    axes.plot(x, y, linestyle="-" if stepwise else "", **style)  # type: ignore[arg-type]
    off = np.isfinite(values) & (shown != values)
    axes.plot(x[off], y[off], style["marker"], color=style["color"], markerfacecolor="white")
