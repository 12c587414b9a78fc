"""Knots that carry the field, which is linear over the triangles between them."""

import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.models.bayes.space import spread_out

# With fewer units than this, cells add knots between their centres.
FEWEST_KNOTS = 60
# The last so many knots are the frame.
FRAME = 8


class Mesh:
    """The units' centres, and a frame beyond the grid, so that every cell lies in a triangle."""

    def __init__(self, grid: Grid, centres: Floats, cells: Floats, most: int) -> None:
        knots = centres[spread_out(centres, most)]
        if len(knots) < (wanted := min(FEWEST_KNOTS, most)):
            places = np.vstack([knots, cells[:: len(cells) // 5000 + 1]])
            knots = places[spread_out(places, wanted, taken=len(knots))]
        rows, columns = (np.linspace(0, size - 1, 5).astype(int) for size in grid.shape)
        outline = grid.xy((rows[:, None] * grid.shape[1] + columns).ravel())
        half = 0.6 * np.ptp(outline, axis=0) + max(grid.cell_size)
        self.middle = (outline.min(axis=0) + outline.max(axis=0)) / 2
        self.extent = float(np.linalg.norm(np.ptp(knots, axis=0))) or max(grid.cell_size)
        frame = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]
        self.knots = np.vstack([knots - self.middle, half * frame])
        self._triangles = Delaunay(self.knots)

    def __len__(self) -> int:
        return len(self.knots)

    def weights(self, xy: Floats) -> sparse.csr_array:
        """Each place's three barycentric weights, as (places, knots)."""
        xy, mesh = xy - self.middle, self._triangles
        triangle = mesh.find_simplex(xy)
        affine = mesh.transform[triangle]
        two = np.einsum("ijk,ik->ij", affine[:, :2], xy - affine[:, 2])
        weights = np.column_stack([two, 1 - two.sum(axis=1)]).ravel()
        entries = weights, mesh.simplices[triangle].ravel(), np.arange(0, len(weights) + 1, 3)
        return sparse.csr_array(entries, shape=(len(xy), len(self)))
