"""The underlying risk, and how sure it is."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import Normalize

from finegrid.core.arrays import Floats, ratio
from finegrid.core.maps import CountMap
from finegrid.report.cartography import FIGURE_PIXELS, pictures_figure
from finegrid.report.overview import Overview
from finegrid.report.page import Chart, Section
from finegrid.report.words import number, step_labels

TITLES = {"rate_q05": "5th percentile", "rate_q95": "95th percentile"}


def risk_section(counts: CountMap, model: str, rasters: Mapping[str, Floats]) -> Section:
    """`rasters` are the summaries of the draws, if there are any."""
    step = int(counts.unit_totals().sum(axis=0).argmax())
    view, exposure = Overview.of(counts, FIGURE_PIXELS), counts.overlap.area
    expected = counts.risk.counts[:, step]
    overall = expected.sum() / exposure.sum()
    per = 10 ** max(2, int(np.ceil(-np.log10(max(overall, 1e-9)))))
    rates, people = per * ratio(expected, exposure), counts.rasterise(exposure)
    levels = np.quantile(rates, [0.05, 0.95], weights=exposure, method="inverted_cdf")

    def picture(raster: Floats) -> Floats:
        return per * ratio(view.raster(np.nan_to_num(raster) * people), view.raster(people), np.nan)

    pictures = {"Risk": picture(counts.rate(step))}
    pictures |= {TITLES[name]: picture(rasters[name][step]) for name in TITLES if name in rasters}
    ends = np.nanquantile(list(pictures.values()), [0.01, 0.99])
    label = f"Cases per {per:,} at risk"
    figure = pictures_figure(view, pictures, label, norm=Normalize(*ends))
    when = f" at {step_labels(counts.times)[step]}" if len(counts.times) > 1 else ""
    finding = (
        f"The underlying risk{when} is {number(per * overall)} cases per {per:,} at risk. For nine "
        f"in ten of them it is mapped between {number(levels[0])} and {number(levels[1])}."
    )
    text = (
        f"This is the rate that {model} expects (rate.tif). It is not held to any unit's cases, "
        "which vary by chance. The map of cases (map.tif) says where the observed ones lie, and "
        "keeps their totals."
    )
    method = (
        f"Cases are taken as {str(counts.family).replace('_', ' ').replace('pois', 'Pois')} among "
        "the exposure. Covariates are averaged over the people at risk, and not over land."
    )
    chart = Chart(figure, f"The underlying risk{when}.")
    return Section("The underlying risk", [text, chart], [finding], [method])
