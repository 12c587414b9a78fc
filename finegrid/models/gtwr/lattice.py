"""Coefficient surfaces carried to cells from the nodes of a square lattice."""

from collections.abc import Callable, Sequence

import numpy as np
from numba import njit

from finegrid.core.arrays import spans
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.spatial.lattice import Lattice

_HELD = 1 << 24  # coefficients held at once


def linear_prediction(
    cells: Cells,
    layers: Sequence[Layer],
    surfaces: Callable[[np.ndarray], np.ndarray],
    spacing: float,
) -> np.ndarray:
    """Intercept plus covariates times their slopes, as (cells, time steps).

    `surfaces` gives (places, time steps, terms). It is asked only for the nodes around these
    cells, or for the cells themselves if the lattice would be finer than they are.
    """
    steps, terms = len(cells.times), len(layers) + 1
    prediction = np.zeros((len(cells), steps))
    if not len(cells):
        return prediction
    diagonal = cells.grid.window(0, 0, 2, 2).xy(np.array([0, 3]))
    # With the axes swapped, the nodes run column by column.
    lattice = Lattice.around(cells.xy[:, ::-1], spacing, np.hypot(*(diagonal[1] - diagonal[0])))
    nodes, corners, shares = lattice.nodes[:, ::-1].copy(), lattice.corners, lattice.shares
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
