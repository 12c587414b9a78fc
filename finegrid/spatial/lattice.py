"""Bilinear interpolation from the nodes of a square lattice."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from finegrid.core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Lattice:
    """The nodes that some points need, and each point's `corners` among them with their `shares`.

    Nodes lie on multiples of the spacing, so a point's value does not depend on the other points.

    >>> lattice = Lattice.around(np.array([[12.0, 5.0]]), 10)
    >>> lattice.nodes[lattice.corners[0]].tolist(), lattice.shares.round(2).tolist()
    ([[10.0, 0.0], [20.0, 0.0], [10.0, 10.0], [20.0, 10.0]], [[0.4, 0.1, 0.4, 0.1]])
    """

    nodes: Floats
    corners: Ints
    shares: Floats

    @classmethod
    def around(
        cls, points: Floats, spacing: float, point_spacing: float = 0.0, dtype: Any = np.float64
    ) -> Self:
        """The points are their own nodes if the lattice would be finer than they are."""
        if spacing < point_spacing:
            return cls(points, np.arange(len(points))[:, None], np.ones((len(points), 1), dtype))
        position = np.ascontiguousarray(points.T) / spacing
        corner = np.floor(position)
        origin = corner.min(axis=1) if len(points) else np.zeros(2)
        column, row = (corner - origin[:, None]).astype(np.int64)
        width = column.max(initial=0) + 2
        squares, square = np.unique(row * width + column, return_inverse=True)
        numbers, index = np.unique(squares[:, None] + [0, 1, width, width + 1], return_inverse=True)
        east, north = (position - corner).astype(dtype, copy=False)
        shares = [(1 - east) * (1 - north), east * (1 - north), (1 - east) * north, east * north]
        nodes = (np.column_stack([numbers % width, numbers // width]) + origin) * spacing
        return cls(nodes, index.reshape(-1, 4)[square], np.column_stack(shares))

    def interpolate(self, values: Floats) -> Floats:
        """From (steps, nodes) to (points, steps)."""
        return self._weights @ np.ascontiguousarray(values.T, self.shares.dtype)

    @cached_property
    def _weights(self) -> sparse.csr_array:
        points, corners = self.corners.shape
        entries = self.shares.ravel(), self.corners.ravel(), corners * np.arange(points + 1)
        return sparse.csr_array(entries, shape=(points, len(self.nodes)))
