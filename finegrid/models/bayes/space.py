"""The sites, and the decomposition of their spatial correlation: exact, or of low rank."""

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist, pdist, squareform

from finegrid.core.arrays import Floats, Ints
from finegrid.models.bayes.kernels import matern
from finegrid.models.bayes.memo import Memo

EXACT_SITES = 800
KNOTS = 500
JITTER = 1e-9


class Space:
    """The field lives on knots. These are the sites themselves, or a spread-out subset.

    With a subset, sites take their values from the knots by fixed kriging weights. That spans
    one subspace (`frame`) for every range, so a new range costs no work per site. What the
    knots cannot resolve falls to the unit term and the nugget.
    """

    def __init__(
        self, sites: Floats, scales: Floats, smoothness: float, knots: int | None = None
    ) -> None:
        self.sites, self.scales, self.smoothness = sites, scales, smoothness
        self.extent = float(np.linalg.norm(np.ptp(sites, axis=0))) or 1.0
        knots = knots or (KNOTS if len(sites) > EXACT_SITES else len(sites))
        self.knots = sites[spread_out(sites, knots)] if knots < len(sites) else sites
        self._distances = pdist(self.knots)
        self._spectra = Memo(int(np.clip(4e6 / len(self.knots) ** 2, 12, 40)))
        self.weights: Floats | None = None
        self.frame: Floats | None = None
        if knots < len(sites):
            reference = 6 * self.extent / np.sqrt(len(self.knots))
            self.weights = self.solve(self.to_knots(sites, reference), reference)
            self.frame, self._factor = np.linalg.qr(self.weights / scales[:, None])

    def correlation(self, range_: float) -> Floats:
        """Among the knots."""
        matrix = squareform(matern(self._distances, range_, self.smoothness))
        np.fill_diagonal(matrix, 1)
        return matrix

    def to_knots(self, points: Floats, range_: float) -> Floats:
        """Correlations as (points, knots)."""
        return matern(cdist(points, self.knots), range_, self.smoothness)

    def solve(self, rows: Floats, range_: float) -> Floats:
        """Rows times the inverse of the knots' correlation."""
        matrix = self.correlation(range_) + JITTER * np.eye(len(self.knots))
        return linalg.cho_solve(linalg.cho_factor(matrix), rows.T).T

    def spread(self, at_knots: Floats) -> Floats:
        """Carry values (..., knots) to the sites."""
        return at_knots if self.weights is None else at_knots @ self.weights.T

    def gather(self, at_sites: Floats) -> Floats:
        """The transpose of `spread`."""
        return at_sites if self.weights is None else at_sites @ self.weights

    def spectrum(self, range_: float) -> tuple[Floats, Floats]:
        """Eigenvalues and vectors of the sites' correlation over their scales, within `frame`."""

        def decompose() -> tuple[Floats, Floats]:
            matrix = self.correlation(range_)
            if self.frame is None:
                matrix /= np.outer(self.scales, self.scales)
            else:
                matrix = self._factor @ matrix @ self._factor.T
            values, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
            return values.clip(0), vectors

        return self._spectra.get(range_, decompose)

    def frame_holding(self, rows: Floats, sites: Ints) -> Floats | None:
        """`frame`, widened until it also holds some rows (any, sites) and some single sites."""
        if self.frame is None:
            return None
        single = np.zeros((len(sites), len(self.sites)))
        single[np.arange(len(sites)), sites] = 1
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        rest = np.vstack([rows / np.where(lengths > 0, lengths, 1), single])
        rest -= rest @ self.frame @ self.frame.T
        values, vectors = np.linalg.eigh(rest @ rest.T)
        kept = values > 1e-12 * max(values[-1], 1)
        extra = rest.T @ (vectors[:, kept] / np.sqrt(values[kept]))
        # Faint directions lose their orthogonality above, and a second pass restores it.
        extra -= self.frame @ (self.frame.T @ extra)
        if kept.any():
            extra = extra @ np.linalg.inv(np.linalg.cholesky(extra.T @ extra)).T
        return np.hstack([self.frame, extra])


def spread_out(sites: Floats, size: int, taken: int = 0) -> Ints:
    """After the first `taken`, pick again and again the site farthest from those already picked."""
    chosen: list[int] = []
    gap = np.full(len(sites), np.inf)
    while len(chosen) < size and gap.max() > 0:
        chosen.append(len(chosen) if len(chosen) < taken else int(gap.argmax()))
        gap = np.minimum(gap, np.hypot(*(sites - sites[chosen[-1]]).T))
    return np.sort(chosen)
