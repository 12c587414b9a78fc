"""Points and polygons that carry values into the cells under them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from finegrid.core.arrays import Floats, Ints
from finegrid.core.grid import Grid
from finegrid.core.overlap import cell_shares
from finegrid.covariates.site import StudyArea, touching

# Cover is measured on a grid of at most about this many cells along a side.
COVER_SIDE = 512


@dataclass(frozen=True, eq=False)
class Points:
    """(points, 2) coordinates in the CRS of a grid."""

    grid: Grid
    xy: Floats

    @property
    def boxes(self) -> Floats:
        return np.hstack([self.xy, self.xy])

    def portions(self, window: Grid) -> sparse.csr_array:
        """Points x cells: 1 where a point lies. One on an edge goes east or south."""
        top, left = self.grid.offset(window)
        column, row = np.floor(self.grid.position(*self.xy.T)) - [[left], [top]]
        inside = (row >= 0) & (row < window.shape[0]) & (column >= 0) & (column < window.shape[1])
        cell = (row[inside] * window.shape[1] + column[inside]).astype(np.int64)
        arrays = np.ones(len(cell)), cell, np.append(0, inside.cumsum())
        return sparse.csr_array(arrays, shape=(len(inside), window.size))


class Areas:
    """Valid polygons in the CRS of a grid, and their bounds."""

    def __init__(self, polygons: Any) -> None:
        self.polygons: Any = np.asarray(polygons, dtype=object)
        self.boxes: Floats = shapely.bounds(self.polygons)

    def shares(self, window: Grid) -> sparse.csr_array:
        """Polygons x cells: the share of each cell that a polygon covers."""
        near = touching(self.boxes, window.bounds)
        some = cell_shares(self.polygons[near], window)
        starts = some.indptr[np.append(0, near.cumsum())]
        return sparse.csr_array((some.data, some.indices, starts), shape=(len(near), window.size))

    def portions(self, window: Grid) -> sparse.csr_array:
        """Polygons x cells: the portion of each polygon that lies in a cell."""
        portions = self.shares(window)
        cells = shapely.area(self.polygons) / abs(window.transform.determinant)
        portions.data /= np.repeat(cells, np.diff(portions.indptr))
        return portions

    def dissolved(self, rows: Ints) -> "Areas":
        """Some of the polygons, with those that overlap joined, so that no land counts twice."""
        shapes = self.polygons[rows]
        first, second = shapely.STRtree(shapes).query(shapes)
        first, second = first[first < second], second[first < second]
        overlap = shapely.relate_pattern(shapes[first], shapes[second], "2********")
        links = np.ones(overlap.sum()), (first[overlap], second[overlap])
        _, cluster = connected_components(sparse.csr_array(links, shape=(len(shapes),) * 2))
        order = np.argsort(cluster, kind="stable")
        clusters = np.split(shapes[order], np.flatnonzero(np.diff(cluster[order])) + 1)
        return Areas([shapely.union_all(some) if len(some) > 1 else some[0] for some in clusters])

    def cover(self, window: Grid) -> Floats:
        """The share of each cell under any polygon, for polygons that do not overlap."""
        return self.shares(window).sum(axis=0).clip(0, 1).reshape(window.shape)

    def cover_of_units(self, site: StudyArea) -> float:
        """The share of the units' area under the polygons, to within the cells along borders."""
        grid, factor = site.grid, -(-max(site.grid.shape) // COVER_SIDE)
        shape = -(-grid.shape[0] // factor), -(-grid.shape[1] // factor)
        coarse = Grid(grid.crs, grid.transform @ grid.transform.scale(factor), shape)
        units = Areas(site.units.make_valid()).cover(coarse)
        return float(np.minimum(units, self.cover(coarse)).sum() / units.sum())


def spread(portions: sparse.csr_array, amounts: Floats, window: Grid) -> Floats:
    """Share out an amount per feature. A cell that holds mostly unknown ones is unknown."""
    unknown = np.isnan(amounts)
    sums = np.where(unknown, 0, amounts) @ portions
    if unknown.any():
        sums[np.where(unknown, 1.0, -1.0) @ portions > 0] = np.nan
    return sums.reshape(window.shape)
