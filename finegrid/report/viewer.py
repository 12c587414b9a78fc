"""The map to pan and zoom: the data that assets/viewer.js draws."""

import base64
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.colors import Colormap

from finegrid.core.arrays import Floats
from finegrid.core.maps import CountMap
from finegrid.report.overview import Overview
from finegrid.report.style import SEQUENTIAL
from finegrid.report.words import step_labels

# At 12 bits a value, this many stay under 16 MB of text even if nothing compresses.
MOST_VALUES = 7_800_000
MOST_PIXELS = 2_000_000
MOST_VERTICES = 150_000
LEVELS, DECADES = 4094, 7


@dataclass(frozen=True, eq=False)
class MapViewer:
    """A map, with a switch to further `layers` such as its uncertainty.

    Each layer is a function from a time step to a non-negative raster on the map's grid.
    """

    map: CountMap
    layers: Mapping[str, Callable[[int], Floats]] = field(default_factory=dict)
    name: str = "Count"

    def data(self) -> dict[str, Any]:
        steps = range(len(self.map.times))
        frames = len(steps) * (1 + len(self.layers))
        view = Overview.of(self.map, min(MOST_VALUES / frames, MOST_PIXELS))
        main = (view.pieces(self.map.counts[:, step]) for step in steps)
        layers = [_layer(self.name, [each.astype(np.float32) for each in main], SEQUENTIAL)]
        for name, raster in self.layers.items():
            pictures = [view.raster(raster(step)).astype(np.float32) for step in steps]
            layers.append(_layer(name, pictures, colormaps["YlGnBu"]))
        return {
            "height": view.shape[0],
            "width": view.shape[1],
            "factor": view.factor,
            "metres": view.grid.cell_size[1] * view.factor,
            "aspect": view.grid.cell_size[0] / view.grid.cell_size[1],
            "times": step_labels(self.map.times),
            "units": _units(view),
            "layers": layers,
        }


def colour_limit(values: Floats) -> float:
    """The top of a colour scale, which a few extreme cells do not set."""
    positive = values[values > 0]
    if not len(positive):
        return 1.0
    # Sixteen round steps make the ticks of a square-root scale round too.
    step = float(np.quantile(positive[:: len(positive) // 10**6 + 1], 0.9993)) / 16
    decade = 10 ** np.floor(np.log10(step))
    digits = min(each for each in (1, 1.5, 2, 3, 5, 7, 10) if each * decade >= 0.99 * step)
    return float(16 * decade * digits)


def _layer(name: str, pictures: list[Floats], colours: Colormap) -> dict[str, Any]:
    """Code 0 is outside, 1 is zero, and code k stands for `least * growth ** (k - 2)`."""
    values = np.array(pictures)
    least = (float(values.max(initial=0, where=values > 0)) or 1.0) / 10**DECADES
    growth = 10 ** (DECADES / (LEVELS - 1))
    frames = []
    for picture in values:
        level = np.log(np.fmax(picture / least, 1)) / np.log(growth)
        code = np.where(picture >= least, np.rint(level) + 2, np.isfinite(picture)).astype("<u2")
        planes = code.view(np.uint8).reshape(-1, 2).T.tobytes()
        frames.append(base64.b64encode(zlib.compress(planes, 4)).decode())
    return {
        "name": name,
        "least": least,
        "growth": growth,
        "top": colour_limit(values),
        "palette": colours(np.linspace(0, 1, 256), bytes=True)[:, :3].tolist(),
        "frames": frames,
    }


def _units(view: Overview) -> list[dict[str, Any]]:
    shapes = view.outlines()
    for tolerance in (0.5, 1, 2, 4):
        if shapely.get_num_coordinates(shapes).sum() > MOST_VERTICES:
            shapes = shapely.simplify(shapes, tolerance)
    if shapely.get_num_coordinates(shapes).sum() > MOST_VERTICES:
        return []
    units = []
    for name, shape in zip(view.map.units.ids, shapes, strict=True):
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))
        units.append({"id": name, "rings": [ring.round(2).ravel().tolist() for ring in rings]})
    return units
