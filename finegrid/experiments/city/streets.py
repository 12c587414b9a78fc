"""Roads, and the blocks that they enclose.

Blocks are rectangles on an integer lattice, where cutting and merging them is exact. The lattice
is then bent onto the ground. It bends only along main roads, so every street stays straight.
"""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely
from scipy.ndimage import map_coordinates, maximum_filter

from finegrid.core.arrays import Floats, Ints
from finegrid.experiments.city.frame import CityFrame, Noise
from finegrid.experiments.city.land import Land

STEP = 20  # metres per lattice step, before bending
SPAN = 64  # steps between main roads
_BRIDGED = ("motorway", "primary", "secondary")


@dataclass(frozen=True)
class StreetGrid:
    """Ground coordinates of the crossings of main roads."""

    x: Floats
    y: Floats

    @classmethod
    def bend(cls, rng: np.random.Generator, frame: CityFrame) -> "StreetGrid":
        spans = round(frame.side / (STEP * SPAN))
        nodes = np.arange(spans + 1.0)
        # The frame's edge stays put, so that no block leaves it.
        slack = np.minimum(np.minimum(nodes, spans - nodes) / 2.5, 1)
        shares = []
        for position, free in ((nodes[:, None], slack[:, None]), (nodes, slack)):
            drift = 0.65 * np.tanh(Noise(rng, spans, 4.5)(nodes, nodes))
            drift += rng.uniform(-0.11, 0.11, drift.shape)
            shares.append((position + free * drift) / spans)
        return cls(*frame.point(*shares))

    @property
    def spans(self) -> int:
        return len(self.x) - 1

    def to_ground(self, points: np.ndarray) -> Floats:
        """Ground coordinates of lattice points; the last axis holds the pair."""
        index = np.moveaxis(points / SPAN, -1, 0)
        axes = [map_coordinates(axis, index, order=1, mode="nearest") for axis in (self.x, self.y)]
        return np.stack(axes, axis=-1)

    def within(self, boxes: np.ndarray, shares: np.ndarray) -> Floats:
        """Ground points at given shares of each box's width and height: (boxes, points, 2)."""
        low, high = boxes[:, None, :2], boxes[:, None, 2:]
        return self.to_ground(low + shares * (high - low))

    def polygons(self, boxes: np.ndarray) -> np.ndarray:
        """Lattice boxes (left, bottom, right, top) as polygons on the ground."""
        return shapely.polygons(self.within(boxes, np.array([[0, 0], [1, 0], [1, 1], [0, 1]])))


def lay_streets(
    rng: np.random.Generator, land: Land, lattice: StreetGrid
) -> tuple[Ints, gpd.GeoDataFrame]:
    """Cut the land between main roads until each block suits its place: boxes, and all roads."""
    nearby = maximum_filter(land.intensity, size=3)
    probes = np.array([(a, b) for a in (0.17, 0.5, 0.83) for b in (0.17, 0.5, 0.83)])

    def intensity(boxes: Ints) -> Floats:
        return nearby.take(land.frame.cell_of(*lattice.within(boxes, probes).T)).max(axis=0)

    corners = np.indices((lattice.spans,) * 2).reshape(2, -1).T * SPAN
    boxes: Ints = np.hstack([corners, corners + SPAN])
    main = _main_roads(lattice.spans)
    segments, classes, blocks = [main], [_main_classes(main, intensity(main), lattice.spans)], []
    while len(boxes):
        density = intensity(boxes)
        sides = boxes[:, 2:] - boxes[:, :2]
        longest = np.where(density > 0, 270 - 100 * density, 850)
        split = sides.max(axis=1) * STEP > longest * rng.uniform(0.75, 1.3, len(boxes))
        blocks.append(boxes[~split])
        boxes, cuts = _halve(rng, boxes[split])
        long = (cuts[:, 2:] - cuts[:, :2]).max(axis=1) >= 0.6 * SPAN
        kind = 2 * (density[split] > 0) + long
        segments.append(cuts)
        classes.append(np.array(["track", "unclassified", "residential", "tertiary"])[kind])

    highway = np.concatenate(classes)
    lines = shapely.linestrings(lattice.to_ground(np.vstack(segments).reshape(-1, 2, 2)))
    cut_off = shapely.intersects(land.water, lines) & ~np.isin(highway, _BRIDGED)
    lines[cut_off] = shapely.difference(lines[cut_off], land.water)
    roads = gpd.GeoDataFrame({"highway": highway}, geometry=lines, crs=land.frame.crs)
    return np.vstack(blocks), roads[~roads.is_empty].explode(ignore_index=True)


def _halve(rng: np.random.Generator, boxes: Ints) -> tuple[Ints, Ints]:
    """Cut each box across its longer side: the halves, and the cuts."""
    rows = np.arange(len(boxes))
    sides = boxes[:, 2:] - boxes[:, :2]
    axis = (sides * rng.uniform(0.9, 1.1, sides.shape)).argmax(axis=1)
    at = boxes[rows, axis] + np.rint(sides[rows, axis] * rng.uniform(0.36, 0.64, len(boxes)))
    first, second, cuts = boxes.copy(), boxes.copy(), boxes.copy()
    first[rows, axis + 2] = second[rows, axis] = cuts[rows, axis] = cuts[rows, axis + 2] = at
    return np.vstack([first, second]), cuts


def _main_roads(spans: int) -> Ints:
    u, v = np.indices((spans, spans + 1)).reshape(2, -1)
    return SPAN * np.vstack([np.column_stack([u, v, u + 1, v]), np.column_stack([v, u, v, u + 1])])


def _main_classes(segments: Ints, intensity: Floats, spans: int) -> np.ndarray:
    line = np.where(segments[:, 0] == segments[:, 2], segments[:, 0], segments[:, 1]) // SPAN
    offset = line - spans // 2
    kinds = [offset % 20 == 2, offset % 3 == 0, intensity > 0]
    return np.select(kinds, ["motorway", "primary", "secondary"], "tertiary")
