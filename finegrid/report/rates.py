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
    among = f"per {per:,} at risk"
    # Such an exposure is of expected cases, or of something other than people.
    if overall > 0.5 and not counts.is_bounded:
        per, among = 1, "per unit of exposure"
    rates, people = per * ratio(expected, exposure), counts.rasterise(exposure)
    levels = np.quantile(rates, [0.05, 0.95], weights=exposure, method="inverted_cdf")

    def picture(raster: Floats) -> Floats:
        return per * ratio(view.raster(np.nan_to_num(raster) * people), view.raster(people), np.nan)

    def chart(pictures: dict[str, Floats], caption: str) -> Chart:
        norm = Normalize(*np.nanquantile(list(pictures.values()), [0.01, 0.99]))
        return Chart(pictures_figure(view, pictures, f"Cases {among}", norm=norm), caption)

    when = f" at {step_labels(counts.times)[step]}" if len(counts.times) > 1 else ""
    finding = (
        f"The underlying risk{when} is {number(per * overall)} cases {among}. For nine "
        f"tenths of the exposure it is mapped between {number(levels[0])} and {number(levels[1])}."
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
    charts = [chart({"": picture(counts.rate(step))}, f"The underlying risk{when}.")]
    if ends := {TITLES[name]: picture(rasters[name][step]) for name in TITLES if name in rasters}:
        charts.append(chart(ends, "The 90% interval of each cell's risk, on a wider scale."))
    return Section("The underlying risk", [text, *charts], [finding], [method])
