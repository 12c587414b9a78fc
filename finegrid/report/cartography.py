"""Small maps side by side: of cells, and of units."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import FuncNorm, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.path import Path

from finegrid.core.arrays import Floats, Ints
from finegrid.core.projection import local_crs
from finegrid.report.overview import Overview
from finegrid.report.style import (
    INK,
    SEQUENTIAL,
    WIDTH,
    panels,
    short,
    signed_root,
    signed_square,
    styled,
    tick,
)
from finegrid.report.viewer import colour_limit

FIGURE_PIXELS = 120_000
MOST_OUTLINES = 1000
# Lower and upper x, then lower and upper y.
Frame = tuple[float, float, float, float]


def frame_around(xy: Floats | Ints, weights: Floats) -> Frame:
    """A box around nearly all of the weight, so that empty sea does not shrink the rest."""
    weights = weights if weights.any() else np.ones(len(xy))
    ends = np.quantile(xy, [0.005, 0.995], axis=0, weights=weights, method="inverted_cdf")
    margin = 0.09 * np.ptp(ends, axis=0).max() + 1
    (left, low), (right, high) = ends[0] - margin, ends[1] + margin
    return left, right, low, high


def map_panels(count: int, aspect: float, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Bare axes for maps whose height is `aspect` times their width."""
    across = math.ceil(count / math.ceil(count / columns))
    height = float(np.clip(0.88 * WIDTH / across * aspect, 1.2, 4.4)) + 0.35
    figure, all_axes = panels(count, columns=columns, height=height)
    for axes in all_axes:
        axes.set_axis_off()
    return figure, all_axes


@styled
def pictures_figure(
    view: Overview,
    pictures: Mapping[str, Floats],
    label: str,
    *,
    colours: Any = SEQUENTIAL,
    norm: Normalize | None = None,
    columns: int = 3,
) -> Figure:
    """Titled pictures of one overview on one colour scale. Without a `label` it has no bar."""
    norm = norm or PowerNorm(0.5, 0, colour_limit(np.array(list(pictures.values()))))
    counts = view.pieces(view.map.counts[:, 0])
    inside = np.isfinite(counts)
    left, right, top, bottom = frame_around(np.argwhere(inside)[:, ::-1], counts[inside])
    rows, width = view.shape
    left, right, top, bottom = np.clip([left, right, top, bottom], 0, [width, width, rows, rows])
    tall = float(np.divide(*view.grid.cell_size))  # Cells in degrees are not square.
    figure, all_axes = map_panels(len(pictures), tall * (bottom - top) / (right - left), columns)
    few = len(view.map.units) <= MOST_OUTLINES
    rings = shapely.get_rings(shapely.get_parts(view.outlines())) if few else []
    lines = [shapely.get_coordinates(ring) for ring in rings]
    for axes, (title, picture) in zip(all_axes, pictures.items(), strict=True):
        extent = 0, width, rows, 0
        image = axes.imshow(picture, colours, norm, extent=extent, interpolation="nearest")
        borders = LineCollection(lines, colors=INK, linewidths=0.15, alpha=0.3, rasterized=True)
        axes.add_collection(borders, autolim=False)
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect=tall)
        axes.set_title(short(title, 110 // min(len(pictures), columns)))
    if len(pictures) == 1:
        figure.set_layout_engine("compressed")
    if label:
        colour_bar(figure, image, all_axes, label)
    return figure


def colour_bar(figure: Figure, coloured: Any, all_axes: list[Axes], label: str) -> None:
    bar = figure.colorbar(coloured, ax=all_axes, label=label, shrink=0.7, aspect=32, pad=0.02)
    bar.set_ticks(coloured.norm.inverse(np.linspace(0, 1, 5)))
    bar.ax.yaxis.set_major_formatter(tick)
    bar.ax.spines["outline"].set_visible(False)


def signed_norm(values: Floats) -> Normalize:
    """A scale centred on zero that follows the square root, so that small changes still show."""
    limit = colour_limit(np.abs(values))
    return FuncNorm((signed_root, signed_square), -limit, limit)


class UnitMap:
    """Polygons, ready to be coloured on any number of axes."""

    def __init__(self, polygons: Any) -> None:
        if (crs := getattr(polygons, "crs", None)) and crs.is_geographic:
            polygons = polygons.to_crs(local_crs(crs, tuple(polygons.total_bounds)))
        shapes = np.asarray(polygons)
        west, south, east, north = shapely.total_bounds(shapes)
        if len(shapes) > 200:
            centres, area = shapely.get_coordinates(shapely.centroid(shapes)), shapely.area(shapes)
            left, right, low, high = frame_around(centres, 1.0 * (area <= 50 * np.median(area)))
            west, south = max(left, west), max(low, south)
            east, north = min(right, east), min(high, north)
        self.limits = {"xlim": (west, east), "ylim": (south, north)}
        self.aspect = (north - south) / (east - west)
        shapes = shapely.orient_polygons(shapely.simplify(shapes, (east - west) / 1000))
        self.paths = [_path(shape) for shape in shapes]

    def draw(self, axes: Axes, title: str, **colours: Any) -> PathCollection:
        """`colours` are matplotlib's: `array` with `cmap` and `norm`, or `facecolors`."""
        axes.set(**self.limits, aspect="equal", title=short(title))
        axes.set_axis_off()
        return self.fill(axes, **colours)

    def fill(self, axes: Axes, **colours: Any) -> PathCollection:
        width = 0.15 if len(self.paths) <= MOST_OUTLINES else 0
        look = {"edgecolors": "#7b8794", "linewidths": width, "rasterized": True} | colours
        collection = PathCollection(self.paths, **look)
        axes.add_collection(collection, autolim=False)
        return collection


def _path(shape: Any) -> Path:
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(shape)))
    return Path.make_compound_path(
        *(Path(shapely.get_coordinates(ring), closed=True) for ring in rings)
    )
