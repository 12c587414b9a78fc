"""Coefficient surfaces carried to cells from the nodes of a square lattice."""

from collections.abc import Callable, Sequence

import numpy as np
from numba import njit

from finegrid.core.arrays import spans
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer

_HELD = 1 << 24  # coefficients held at once


def linear_prediction(
    cells: Cells,
    layers: Sequence[Layer],
    surfaces: Callable[[np.ndarray], np.ndarray],
    spacing: float,
) -> np.ndarray:
    """Intercept plus covariates times their slopes, as (cells, time steps).

    `surfaces` gives (places, time steps, terms). It is asked only for the nodes around these
    cells, or for the cells themselves if the lattice would be no coarser than they are.
    """
    steps, terms = len(cells.times), len(layers) + 1
    prediction = np.zeros((len(cells), steps))
    if not len(cells):
        return prediction
    diagonal = cells.grid.window(0, 0, 2, 2).xy(np.array([0, 3]))
    if spacing > np.hypot(*(diagonal[1] - diagonal[0])):
        nodes, corners, shares = surrounding_nodes(cells.xy, spacing)
    else:
        nodes, corners, shares = cells.xy, np.arange(len(cells))[:, None], np.ones((len(cells), 1))
    timed = [layer for layer in layers if layer.timed]
    static = [layer for layer in layers if not layer.timed]
    order = [0, *(1 + layers.index(layer) for layer in static + timed)]
    fixed = np.ones((len(cells), 1 + len(static)), np.float32)
    fixed[:, 1:] = cells.matrix(0, static)
    changing = np.empty((len(cells), len(timed), steps), np.float32)
    for step in range(steps):
        changing[:, :, step] = cells.matrix(step, timed)
    for span in spans(len(nodes), _HELD // (steps * terms)):
        at_nodes = np.ascontiguousarray(surfaces(nodes[span]).swapaxes(1, 2)[:, order])
        _add_nodes(prediction, at_nodes, corners - span.start, shares, fixed, changing)
    return prediction


def surrounding_nodes(xy: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes on multiples of `spacing`, and for each place its four and their bilinear shares.

    >>> nodes, corners, shares = surrounding_nodes(np.array([[12.0, 5.0]]), 10)
    >>> nodes[corners[0]].tolist(), shares.round(2).tolist()
    ([[10, 0], [10, 10], [20, 0], [20, 10]], [[0.4, 0.4, 0.1, 0.1]])
    """
    position = xy.T / spacing
    square = np.floor(position).astype(np.int64)
    east, north = position - square
    origin = square.min(axis=1)
    height = square[1].max() - origin[1] + 2
    squares, within = np.unique(
        (square[0] - origin[0]) * height + square[1] - origin[1], return_inverse=True
    )
    numbers, corners = np.unique(
        squares[:, None] + np.array([0, 1, height, height + 1]), return_inverse=True
    )
    nodes = (np.column_stack(np.divmod(numbers, height)) + origin) * spacing
    shares = [(1 - east) * (1 - north), (1 - east) * north, east * (1 - north), east * north]
    return nodes, corners.reshape(-1, 4)[within], np.column_stack(shares)


@njit(cache=True, nogil=True)
def _add_nodes(
    prediction: np.ndarray,
    at_nodes: np.ndarray,
    corners: np.ndarray,
    shares: np.ndarray,
    fixed: np.ndarray,
    changing: np.ndarray,
) -> None:
    """Add what each cell owes to those of its corners that are among `at_nodes`."""
    for cell in range(len(prediction)):
        for corner in range(corners.shape[1]):
            node, share = corners[cell, corner], shares[cell, corner]
            if node < 0 or node >= len(at_nodes):
                continue
            for term in range(fixed.shape[1]):
                value = share * fixed[cell, term]
                if value != 0:
                    for step in range(prediction.shape[1]):
                        prediction[cell, step] += value * at_nodes[node, term, step]
            for term in range(changing.shape[1]):
                for step in range(prediction.shape[1]):
                    slope = at_nodes[node, fixed.shape[1] + term, step]
                    prediction[cell, step] += share * changing[cell, term, step] * slope
