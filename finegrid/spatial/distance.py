"""The distance from each cell's centre to the nearest point or line."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from finegrid.core.arrays import Floats, ratio, spans
from finegrid.core.grid import Grid
from finegrid.core.projection import reproject
from finegrid.spatial.lines import Segments

# A category gets a distance layer if it occurs within this many metres of the grid.
FAR = 50_000
# The nearest line is sought among the pieces with the nearest few midpoints.
CANDIDATES = 3
CHUNK = 2**16


@dataclass(frozen=True, eq=False)
class Nearest:
    """Points, or the midpoints of short pieces of line with the vector to each one's end."""

    grid: Grid
    tree: KDTree
    half: Floats | None = None

    @classmethod
    def of_points(cls, xy: Floats, grid: Grid) -> Self:
        xy = reproject(xy, grid.crs, grid.metric_crs)
        return cls(grid, KDTree(xy[np.isfinite(xy).all(axis=1)], balanced_tree=False))

    @classmethod
    def of_lines(cls, lines: Segments) -> Self:
        """Pieces are at most half a cell long, so no distance is over a quarter of a cell off."""
        grid = lines.grid
        start, end = (reproject(xy, grid.crs, grid.metric_crs) for xy in (lines.start, lines.end))
        # A segment much further from the grid than some other is nearest to none of its cells.
        centre, radius = _circle(grid)
        away = _to_piece(centre - (start + end) / 2, (end - start) / 2)
        keep = away <= np.nanmin(away) + 2 * radius
        start, step = start[keep], (end - start)[keep]
        pieces = np.ceil(2 * np.hypot(*step.T) / min(grid.cell_size)).clip(1).astype(int)
        owner = np.repeat(np.arange(len(pieces)), pieces)
        index = np.arange(len(owner)) - (pieces.cumsum() - pieces)[owner]
        half = (step / pieces[:, None] / 2)[owner]
        midpoints = start[owner] + (2 * index[:, None] + 1) * half
        return cls(grid, KDTree(midpoints, balanced_tree=False), half)

    def metres(self, window: Grid) -> Floats:
        centres = np.column_stack(window.centres(np.arange(window.size)))
        centres = reproject(centres, self.grid.crs, self.grid.metric_crs)
        chunks = [self._from(centres[span]) for span in spans(window.size, CHUNK)]
        return np.concatenate(chunks).reshape(window.shape)

    def _from(self, xy: Floats) -> Floats:
        if self.half is None:
            return self.tree.query(xy)[0]
        _, piece = self.tree.query(xy, k=range(1, min(CANDIDATES, self.tree.n) + 1))
        return _to_piece(xy[:, None] - self.tree.data[piece], self.half[piece]).min(axis=1)


def _to_piece(offset: Floats, half: Floats) -> Floats:
    """The distance to a piece of line, from a point at `offset` from its middle."""
    along = ratio((offset * half).sum(axis=-1), (half * half).sum(axis=-1)).clip(-1, 1)
    return np.linalg.norm(offset - along[..., None] * half, axis=-1)


def _circle(grid: Grid) -> tuple[Floats, float]:
    """The centre and radius in metres of a circle around a grid."""
    corners = grid.xy(np.array([0, grid.shape[1] - 1, grid.size - grid.shape[1], grid.size - 1]))
    centre = corners.mean(axis=0)
    return centre, float(np.hypot(*(corners - centre).T).max())
