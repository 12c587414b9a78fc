"""Many small normal equations solved at once, whether or not they are singular."""

import numpy as np

from finegrid.models.gtwr.observations import Observations
from finegrid.models.gtwr.sums import unpack

_JITTER = 1e-12  # of the trace: well above rounding, and far below any real information


class LocalSystems:
    """Cholesky factors with the targets along the last axis, so that each step is one vector.

    Every system leans very slightly on the global fit. That settles the coefficients about which
    the nearby observations say nothing, and leaves the others as they are.
    """

    def __init__(self, data: Observations, normal: np.ndarray, ridge: float) -> None:
        terms = data.terms
        starts = np.r_[0, np.cumsum(np.arange(terms + 1, 1, -1))]
        self.jitter = _JITTER * (1 + normal[starts[:-1]].sum(axis=0))
        self.penalty = self.jitter + ridge * np.outer(np.arange(terms) > 0, normal[0])
        # factor[k, i] is L[i, k]. Its last column carries the right-hand side through.
        self.factor = factor = np.empty((terms, terms + 1, normal.shape[1]))
        for k in range(terms):
            column = factor[k, k:]
            earlier = np.einsum("jib,jb->ib", factor[:k, k:], factor[:k, k])
            np.subtract(normal[starts[k] : starts[k + 1]], earlier, out=column)
            column[0] = np.maximum(column[0], 0) + self.penalty[k]
            column[-1] += self.jitter * data.global_fit[k]
            column *= 1 / np.sqrt(column[0])
        self.normal = normal

    def coefficients(self) -> np.ndarray:
        """Of the standardised columns: (terms, targets)."""
        factor = self.factor
        solution = factor[:, -1].copy()
        for k in reversed(range(len(factor))):
            solution[k] -= np.einsum("jb,jb->b", factor[k, k + 1 : -1], solution[k + 1 :])
            solution[k] /= factor[k, k]
        return solution

    def fitted_and_leverage(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x'b and x'(X'WX)^-1 x for one column of `design` per target."""
        factor, half = self.factor, np.array(design, order="C")
        for k in range(len(factor)):
            half[k] -= np.einsum("jb,jb->b", factor[:k, k], half[:k])
            half[k] /= factor[k, k]
        return np.einsum("jb,jb->b", half, factor[:, -1]), np.einsum("jb,jb->b", half, half)

    def variances(self, spread: np.ndarray, combinations: np.ndarray) -> np.ndarray:
        """Of `combinations @ coefficients` under errors of variance one: (targets, combinations).

        A combination that the observations leave open gets a huge variance.
        """
        terms = len(self.factor)
        diagonal = np.arange(terms)
        matrices = unpack(self.normal, terms)
        matrices[:, diagonal, diagonal] += self.penalty.T
        solved = np.linalg.solve(matrices, combinations.swapaxes(-1, -2))
        middle = unpack(spread, terms)
        middle[:, diagonal, diagonal] += self.jitter[:, None]
        return np.maximum(np.einsum("bjc,bjc->bc", solved, middle @ solved), 0)
