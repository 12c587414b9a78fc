"""How sure a map is, and whether the models' intervals hold."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from finegrid.core.arrays import Floats
from finegrid.core.maps import CountMap
from finegrid.evaluation.ranking import best_rows
from finegrid.report.cartography import FIGURE_PIXELS, pictures_figure
from finegrid.report.overview import Overview
from finegrid.report.page import Chart, Section, Table
from finegrid.report.style import COLOURS, MUTED, legend_below, panels, series_styles, styled
from finegrid.report.words import joined, number, percent, step_labels
from finegrid.uncertainty.calibration import HeldOutCounts
from finegrid.uncertainty.draws import Draws
from finegrid.uncertainty.residuals import CHECKS, predictive_checks

_KEPT = {
    "unit": "Every draw keeps each unit's count.",
    "parent": "Every draw keeps each parent's total.",
    "none": "The draws keep no totals.",
}
CLASSES = ("Lowest", "2nd", "3rd", "Highest")
TRUSTED = 0.25


@styled
def calibration_figure(checked: pd.DataFrame) -> Figure:
    """Coverage by class for each model, and by level where the intervals are a posterior's.

    Intervals from other units' errors hold on average by construction, so that is not drawn.
    """
    own = checked[checked["intervals"] == "posterior"]
    figure, all_axes = panels(3 if len(own) else 2, height=3.6)
    styles = series_styles(checked["model"])
    sizes = {"count": checked["predicted"], "density": checked["predicted"] / checked["area_km2"]}
    covered = 100 * checked["observed"].between(checked["q05"], checked["q95"])
    for axes, (name, size) in zip(all_axes, sizes.items(), strict=False):
        rank = size.groupby(checked["model"]).rank(pct=True)
        shares = covered.groupby([checked["model"], np.ceil(rank * len(CLASSES)) - 1]).mean()
        axes.axhline(90, color=MUTED, linewidth=0.8)
        for model, style in styles.items():
            axes.plot(shares[model], label=model, **style)
        axes.set(title="Inside the 90% interval, %", xlabel=f"Quarter of predicted {name}")
        axes.set_xticks(range(len(CLASSES)), CLASSES)
        axes.set_ylim(min(50, shares.min() - 5), 102)
    if len(own):
        axes, levels = all_axes[2], np.array([10, 20, 30, 40, 50, 60, 70, 80, 90, 96])
        axes.plot([0, 100], [0, 100], color=MUTED, linewidth=0.8)
        for model, pit in own.groupby("model")["pit"]:
            inside = [100 * (np.abs(pit - 0.5) < level / 200).mean() for level in levels]
            axes.plot(levels, inside, **styles[str(model)])
        axes.set(title="Inside each interval, %", xlabel="Level, %", xlim=(0, 100), ylim=(0, 100))
    legend_below(figure, all_axes[0])
    return figure


def calibration_section(scores: pd.DataFrame, predictions: pd.DataFrame) -> Section:
    """Whether the intervals of a comparison hold, for each model under its best covariates."""
    best = best_rows(scores).dropna(subset="coverage")
    if best.empty:
        return Section("Do the intervals hold?")
    shown = predictions.merge(best[["model", "covariates"]]).dropna(subset="crps")
    sharpest = best.loc[best["crps"].idxmin()]
    own = best[best["model"].isin(shown.loc[shown["intervals"] == "posterior", "model"])]
    crps = number(sharpest["crps"])
    finding = f"{sharpest['model']} has the best predictive distributions (CRPS {crps})."
    for model, share in zip(own["model"], map(percent, own["coverage"]), strict=True):
        finding += f" The posterior 90% intervals of {model} cover {share} of held-out counts."
    method = (
        "Unless a model has a posterior predictive, a unit's distribution is its prediction times "
        "the relative errors of units in other folds. CRPS is in counts, and lower is better."
    )
    return Section("Do the intervals hold?", [_calibration_chart(shown)], [finding], [method])


def _calibration_chart(checked: pd.DataFrame) -> Chart:
    caption = "How often held-out counts fall inside their intervals. Each class should reach 90%. "
    models = checked.groupby("intervals")["model"].unique()
    if "posterior" in models:
        caption += (
            f"The intervals of {joined(models['posterior'])} are posterior predictive, and on the "
            "right they should follow the diagonal. "
        )
    if "errors" in models:
        caption += (
            f"The intervals of {joined(models['errors'])} come from other units' errors. They "
            "cover about 90% overall by construction, so only the classes test them. "
        )
    caption += "This checks whole units, not the scatter inside them."
    return Chart(calibration_figure(checked), caption)


def _checked(counts: CountMap, held_out: HeldOutCounts) -> pd.DataFrame:
    """The columns of a comparison's predictions, for the counts that have an interval."""
    counted = counts.units.observed
    unit, step = np.nonzero(np.isfinite(counts.units.counts[counted] + held_out.predicted))
    observed, predicted = counts.units.counts[counted][unit, step], held_out.predicted[unit, step]
    checks = dict(zip(CHECKS, held_out.checks[unit, step].T, strict=True))
    if not (own := np.isfinite(checks["crps"]).any()):
        checks = predictive_checks(observed, predicted, unit, unit % 10)
    area = counts.overlap.totals(counts.overlap.area)[counted][unit]
    table = pd.DataFrame({"observed": observed, "predicted": predicted, "area_km2": area} | checks)
    return table.assign(intervals="posterior" if own else "errors").dropna(subset="crps")


def uncertainty_section(
    draws: Draws,
    rasters: Mapping[str, Floats],
    precision: pd.DataFrame,
    model: str,
    held_out: HeldOutCounts | None,
) -> Section:
    """The mean beside its SD and interval, and the held-out errors that set them."""
    counts, errors = draws.map, draws.errors
    step = draws.fullest_step
    view, mean = Overview.of(counts, FIGURE_PIXELS), counts.raster(step)
    titles = {"sd": "Standard deviation", "q05": "5th percentile", "q95": "95th percentile"}
    pictures = {"Mean": view.raster(mean)}
    pictures |= {title: view.raster(rasters[name][step]) for name, title in titles.items()}
    when = f" at {step_labels(counts.times)[step]}" if len(counts.times) > 1 else ""
    caption = f"The map{when} and the spread of its {len(draws):,} draws, on one colour scale."
    text = (
        "Intervals of cells do not add up: neighbours' errors partly cancel. For any larger area, "
        "the command finegrid aggregate sums the draws."
    )
    chart = Chart(pictures_figure(view, pictures, "Count per cell", columns=2), caption)
    posterior = "" if draws.surfaces is None else "They also follow the model's posterior. "
    method = (
        f"{model} misses held-out units by a factor of about {number(np.exp(errors.spread))} "
        "(one SD of the log error). Inside each unit, draws follow a gamma process whose "
        "intensity is the map times a log-Gaussian field, with patches of vacant land and of "
        "unmapped homes. They scatter the more, the more the errors of nearby units differ, by "
        f"laws that were fitted in other cities. {posterior}{_KEPT[draws.kept]}"
    )
    if counts.family:
        method = (
            "In each draw, cases fall at random among those at risk, at a rate that varies inside "
            f"units in proportion to how it does between them. {posterior}{_KEPT[draws.kept]}"
        )
    section = Section("How sure the map is", [text, chart], methods=[method])
    if precision["count"].all():
        caption = (
            f"The 90% interval of the square in which a typical person is mapped{when}. "
            "Squares that cover whole units are held by the units' counts."
        )
        if counts.family:
            caption = (
                f"The 90% interval of the risk around a typical case{when}, by size of square."
            )
        table = Table("precision", precision, "The same: medians, and width over count.", True)
        section.blocks += [Chart(_precision_figure(precision), caption), table]
        section.findings.append(_precision_finding(precision, counts.family is not None))
    if held_out is not None and len(checked := _checked(counts, held_out)):
        section.blocks.append(_calibration_chart(checked.assign(model=model)))
    return section


@styled
def _precision_figure(precision: pd.DataFrame) -> Figure:
    figure, [axes] = panels(1, height=3.2)
    side = precision["side_m"]
    low, high = (100 * (precision[name] / precision["count"] - 1) for name in ("q05", "q95"))
    axes.fill_between(side, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
    axes.plot(side, low, side, high, color=COLOURS[0], marker="o")
    axes.axhline(0, color=MUTED, linewidth=0.8)
    axes.set(xscale="log", xlabel="Side of the square", title="90% interval, % of the mapped count")
    axes.set_xticks(side, list(map(_length, side)))
    axes.minorticks_off()
    return figure


def _precision_finding(precision: pd.DataFrame, of_risk: bool) -> str:
    # A size counts only if all larger ones are as sure.
    widest = precision["relative_width"][::-1].cummax()[::-1]
    cell, sure = precision.iloc[0], precision[widest <= 2 * TRUSTED]
    # Digits far below the count itself would only distract.
    digits = max(0, 1 - int(np.floor(np.log10(cell["count"]))))
    middle, low, high = (number(round(cell[name], digits)) for name in ("count", "q05", "q95"))
    finding = f"A typical cell is mapped at {middle} and holds {low} to {high} (90% interval). "
    if of_risk:
        finding = f"A typical cell expects {middle} cases (90% interval: {low} to {high}). "
    if sure.empty:
        side = _length(precision["side_m"].iloc[-1])
        return f"{finding}Even squares of {side} are not known to within {TRUSTED:.0%}."
    side = _length(sure["side_m"].iloc[0])
    return f"{finding}From squares of {side} up, sums are known to within about {TRUSTED:.0%}."


def _length(metres: float) -> str:
    return f"{number(metres)} m" if metres < 999.5 else f"{number(metres / 1000)} km"
