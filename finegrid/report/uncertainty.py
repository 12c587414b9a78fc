"""How sure a map is, and whether the models' intervals hold."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from finegrid.core.arrays import Floats
from finegrid.core.draws import Draws
from finegrid.core.residuals import predictive_checks
from finegrid.report.cartography import pictures_figure
from finegrid.report.maps import FIGURE_PIXELS
from finegrid.report.overview import Overview
from finegrid.report.page import Chart, Section
from finegrid.report.scores import best_rows
from finegrid.report.style import MUTED, legend_below, panels, series_styles, styled
from finegrid.report.words import number, percent, step_labels

_KEPT = {
    "unit": "Every draw keeps each unit's count.",
    "parent": "Every draw keeps each parent's total.",
    "none": "The draws keep no totals.",
}
_CALIBRATION = (
    "Left: how often held-out counts fall inside intervals of each level. Calibrated intervals "
    "follow the diagonal. Right: where in its predicted distribution each count falls, which "
    "should be flat. This checks whole units, not the scatter inside them."
)


@styled
def calibration_figure(pits: Mapping[str, Floats]) -> Figure:
    """For each model, from the share of each predictive distribution that lies below its count."""
    figure, (left, right) = panels(2, height=3.6)
    levels, tenths = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.96]), np.arange(11)
    left.plot([0, 100], [0, 100], color=MUTED, linewidth=0.8)
    right.axhline(10, color=MUTED, linewidth=0.8)
    for name, style in series_styles(pits).items():
        pit = pits[name][np.isfinite(pits[name])]
        covered = [np.mean(np.abs(pit - 0.5) < level / 2) for level in levels]
        left.plot(100 * levels, 100 * np.array(covered), label=name, **style)
        shares = np.histogram(pit, tenths / 10)[0] / len(pit)
        right.plot(10 * tenths[1:] - 5, 100 * shares, **style)
    left.set(title="Coverage, %", xlabel="Level of the interval, %", xlim=(0, 100), ylim=(0, 100))
    right.set(title="Share of counts, %", xlabel="Percentile of the prediction", xlim=(0, 100))
    right.set_ylim(0, max(20, right.get_ylim()[1]))
    legend_below(figure, left)
    return figure


def calibration_section(scores: pd.DataFrame, predictions: pd.DataFrame) -> Section:
    """Whether the intervals of a comparison hold, for each model under its best covariates."""
    best = best_rows(scores).dropna(subset="coverage")
    if best.empty:
        return Section("Do the intervals hold?")
    shown = predictions.merge(best[["model", "covariates"]]).groupby("model", sort=False)["pit"]
    sharpest = best.loc[best["crps"].idxmin()]
    return Section(
        "Do the intervals hold?",
        [Chart(calibration_figure({str(n): pit.to_numpy() for n, pit in shown}), _CALIBRATION)],
        [
            f"{sharpest['model']} has the best predictive distributions (CRPS "
            f"{number(sharpest['crps'])}), and its 90% intervals cover "
            f"{percent(sharpest['coverage'])} of unit counts."
        ],
        [
            "A unit's predictive distribution is its prediction times the relative errors of "
            "other units, in other folds. CRPS is in counts, and lower is better."
        ],
    )


def uncertainty_section(
    draws: Draws, rasters: Mapping[str, Floats], model: str, held_out: Floats | None
) -> Section:
    """The mean beside its SD and interval, and the held-out errors that set them."""
    counts, errors = draws.map, draws.errors
    step = int(draws.means.sum(axis=0).argmax())
    view, mean = Overview.of(counts, FIGURE_PIXELS), counts.raster(step)
    titles = {"sd": "Standard deviation", "q05": "5th percentile", "q95": "95th percentile"}
    pictures = {"Mean": view.raster(mean)}
    pictures |= {title: view.raster(rasters[name][step]) for name, title in titles.items()}
    when = f" at {step_labels(counts.times)[step]}" if len(counts.times) > 1 else ""
    caption = f"The map{when} and the spread of its {len(draws):,} draws, on one colour scale."
    section = Section(
        "How sure the map is",
        [
            "Intervals of cells do not add up: neighbours' errors partly cancel. For any larger "
            "area, the command finegrid aggregate sums the draws.",
            Chart(pictures_figure(view, pictures, "Count per cell", columns=2), caption),
        ],
        methods=[
            f"{model} misses held-out units by a factor of about {number(np.exp(errors.spread))} "
            "(one SD of the log error). That sets how far the draws scatter inside each unit: in "
            "clumps, in smooth swells, and now and then where the map has nobody. "
            + ("They also follow the model's posterior. " if draws.surfaces is not None else "")
            + f"{_KEPT[draws.kept]} No finer counts were used."
        ],
    )
    if (lived := np.flatnonzero(mean > 0)).size:
        # The cell of the median person, and the cells around it in rank to steady the figures.
        lived = lived[np.argsort(mean.ravel()[lived])]
        held = mean.ravel()[lived].cumsum()
        first, last = np.searchsorted(held, np.array([0.48, 0.52]) * held[-1])
        typical = lived[first : last + 1]
        middle, low, high = (
            number(float(np.median(each.ravel()[typical])))
            for each in (mean, rasters["q05"][step], rasters["q95"][step])
        )
        section.findings.append(
            f"A cell that is mapped at {middle}{when} typically holds {low} to {high} "
            "(90% interval). Larger areas are much surer."
        )
    if held_out is not None:
        observed = counts.units.counts[counts.units.observed]
        unit, at = np.nonzero(np.isfinite(observed + held_out))
        pit = predictive_checks(observed[unit, at], held_out[unit, at], unit, unit % 10)["pit"]
        if np.isfinite(pit).any():
            section.blocks.append(Chart(calibration_figure({model: pit}), _CALIBRATION))
    return section
