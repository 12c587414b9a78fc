"""How the map changes: through the day, by kind of place, and over the years."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from finegrid.analysis.dynamics import Centre, departure, find_centre, window_mean
from finegrid.analysis.trends import GRADES, Trends, grade
from finegrid.core.arrays import Bools, ratio
from finegrid.core.maps import CountMap
from finegrid.core.times import Times
from finegrid.report.cartography import FIGURE_PIXELS, UnitMap, pictures_figure, signed_norm
from finegrid.report.overview import Overview
from finegrid.report.page import Chart, Content, Section, Table
from finegrid.report.style import (
    COLOURS,
    DIVERGING,
    MUTED,
    label_steps,
    legend_below,
    panels,
    short,
    styled,
    swatches,
)
from finegrid.report.words import counted, joined, number, percent, step_labels

DAY, NIGHT = (9, 17), (21, 6)
MOST_KINDS = 12
GRADE_COLOURS = ("#4393c3", "#f0f0f0", "#fee391", "#fe9929", "#cc4c02", "#662506")


def mean_figure(counts: CountMap) -> Figure:
    """The mean over all time steps."""
    view = Overview.of(counts, 3 * FIGURE_PIXELS)
    return pictures_figure(view, {"": view.pieces(window_mean(counts))}, "Mean count per cell")


def departures_figure(counts: CountMap, windows: Mapping[str, Bools]) -> Figure:
    """Each window's mean, less the mean over all time steps."""
    view = Overview.of(counts, FIGURE_PIXELS / 2)
    pictures = {name: view.pieces(departure(counts, steps)) for name, steps in windows.items()}
    norm = signed_norm(np.array(list(pictures.values())))
    label = "Departure from the mean, per cell"
    columns = 3 if len(windows) in (5, 6) else 4
    return pictures_figure(view, pictures, label, colours=DIVERGING, norm=norm, columns=columns)


@styled
def centre_figure(centre: Centre, counts: CountMap) -> Figure:
    """Where the centre is, and how it and the rest depart from their means."""
    figure, (where, axes) = panels(2, height=3.3, width_ratios=[1, 2])
    faces = np.where(centre.units, COLOURS[1], "#e3eff7")
    UnitMap(counts.units.geometry).draw(where, "The centre", facecolors=faces)
    for name, series, colour, line in (
        ("the centre", centre.inside, COLOURS[1], "-"),
        ("elsewhere", centre.outside, COLOURS[0], "--"),
    ):
        change = 100 * (ratio(series, series.mean(), 1.0) - 1)
        axes.plot(counts.times.positions, change, line, color=colour, label=name)
    axes.axhline(0, color=MUTED, linewidth=0.8, zorder=1)
    axes.set_title("Departure from the mean, %")
    label_steps(axes, counts.times, 8)
    legend_below(figure, axes)
    return figure


@styled
def profiles_figure(profiles: pd.DataFrame, times: Times) -> Figure:
    """The mean standardised count of each kind of place, in a band between the quartiles."""
    kinds = profiles.groupby("kind")
    shown = kinds["places"].first().nlargest(MOST_KINDS)
    wide = len(times) > 48
    columns = 1 if wide else 4 if len(shown) > 6 else 3
    figure, all_axes = panels(len(shown), columns=columns, height=1.7 if wide else 2.3)
    reach = 1.1 * profiles[["mean", "q25", "q75"]].abs().max(axis=None)
    for axes, (kind, places) in zip(all_axes, shown.items(), strict=True):
        own = kinds.get_group(kind)
        axes.fill_between(times.positions, own["q25"], own["q75"], alpha=0.2, linewidth=0)
        axes.plot(times.positions, own["mean"])
        axes.set(title=f"{short(kind, 22)} ({places:,})", ylim=(-reach, reach))
        label_steps(axes, times, 14 if wide else 3)
    figure.supylabel("Standardised count", size=9)
    return figure


@styled
def trends_figure(trends: Trends, counts: CountMap) -> Figure:
    """The grade of each cell's trend, and of each unit's."""
    view = Overview.of(counts, 2 * FIGURE_PIXELS)
    slopes = view.raster(trends.cells)
    grades = np.where(np.isnan(slopes), np.nan, grade(slopes, trends.breaks))
    pictures = {"By cell": grades, "By unit": np.full(view.shape, np.nan)}
    norm = Normalize(-0.5, len(GRADES) - 0.5)
    figure = pictures_figure(view, pictures, "", colours=ListedColormap(GRADE_COLOURS), norm=norm)
    faces = [GRADE_COLOURS[GRADES.index(name)] for name in trends.units["grade"]]
    UnitMap(view.outlines()).fill(figure.axes[1], facecolors=faces)
    swatches(figure, dict(zip(GRADES, GRADE_COLOURS, strict=True)), len(GRADES))
    return figure


def day_section(counts: CountMap, windows: Mapping[str, Bools]) -> Section:
    """The rhythm of a map whose time steps are hours."""
    totals, centre = counts.unit_totals(), find_centre(counts)
    means = {name: totals[:, steps].mean(axis=1) for name, steps in windows.items()}
    by_unit = pd.DataFrame(means, pd.Index(counts.units.ids, name="unit"))
    by_unit.insert(0, "all time steps", totals.mean(axis=1), allow_duplicates=True)
    by_unit.insert(0, "in the centre", centre.units, allow_duplicates=True)
    series = {"time": counts.times.names, "centre": centre.inside, "elsewhere": centre.outside}
    departures = "Red places hold more than on average in these hours, and blue places less."
    circle = (
        "The centre is the tightest circle that holds a tenth of the peak counts: "
        f"{counted(centre.units.sum(), 'unit')} within {centre.radius / 1000:.1f} km of unit "
        f"{centre.around}."
    )
    blocks: list[Content] = [
        Chart(mean_figure(counts), "The mean over all time steps."),
        Chart(departures_figure(counts, windows), departures),
        Chart(centre_figure(centre, counts), circle),
        Table("centre", pd.DataFrame(series), "Totals by time step.", folded=True),
        Table("window_means", by_unit, "Each unit's mean count by window.", folded=True),
    ]
    method = (
        "The centre is made of whole units. Where their counts are kept, its rhythm is that of "
        "the input, whatever the model. Night runs from 21:00 to 06:59."
    )
    return Section("Through the day", blocks, [_centre_finding(centre, counts.times)], [method])


def profiles_section(
    profiles: pd.DataFrame, times: Times, min_area_km2: float, min_count: float
) -> Section:
    labels = step_labels(times)
    peaks: dict[str, list[str]] = {}
    kinds = profiles.groupby("kind")
    for kind in kinds["places"].first().nlargest(MOST_KINDS).index:
        peaks.setdefault(labels[kinds.get_group(kind)["mean"].argmax()], []).append(kind)
    when = "; ".join(f"{joined(names)} at {label}" for label, names in peaks.items())
    caption = "The mean and quartiles over the places of each kind, whose number is in brackets."
    chart = Chart(profiles_figure(profiles, times), caption)
    table = Table("profiles", profiles, "Profiles by kind of place.", folded=True)
    finding = f"When each kind of place is fullest: {when}."
    method = (
        "The map is summed over each place, and the series is scaled to mean 0 and SD 1. Places "
        f"under {min_area_km2:g} km², or with a mean count under {min_count:g}, are left out."
    )
    return Section("Kinds of place", [chart, table], [finding], [method])


def trends_section(trends: Trends, counts: CountMap) -> Section:
    units, total = trends.units, trends.units["slope"].sum()
    fastest = units[units["slope"] > 0].nlargest(3, "slope_per_km2").index
    finding = (
        f"The total {'falls' if total < 0 else 'grows'} by {number(abs(total))} per "
        f"{trends.period}. Of {counted(len(units), 'unit')}, {(units['slope'] > 0).sum():,} grow "
        f"and {(units['slope'] < 0).sum():,} decline."
    )
    if len(fastest):
        finding += f" Growth per {counts.per} is fastest in {joined(fastest)}."
    edges = joined(number(edge) for edge in trends.breaks)
    caption = "Linear trends. Growth is graded by natural breaks, for cells and units separately."
    if edges:
        caption += f" The cells' grades end at {edges} per {trends.period}."
    chart = Chart(trends_figure(trends, counts), caption)
    table = Table("trends", units, f"Each unit's slope per {trends.period}.", folded=True)
    method = "A trend is the least-squares slope of the mapped count against time."
    return Section("Trends", [chart, table], [finding], [method])


def _centre_finding(centre: Centre, times: Times) -> str:
    inside, labels = centre.inside, step_labels(times)
    ends = (f"{number(inside[at])} at {labels[at]}" for at in (inside.argmin(), inside.argmax()))
    swing = f"from {' to '.join(ends)}."
    day, night = times.within(DAY), times.within(NIGHT)
    if day.any() and night.any() and inside[night].any():
        change = inside[day].mean() / inside[night].mean() - 1
        if abs(change) >= 0.05:
            verb, word = ("fills", "more") if change > 0 else ("empties", "less")
            return (
                f"The centre {verb} by day: between 09:00 and 18:00 it holds "
                f"{percent(abs(change))} {word} than at night. Its count ranges {swing}"
            )
    return f"The centre's count ranges {swing}"
