"""The linked rate of any cells, from one vector of coefficients and field values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from finegrid.core.arrays import Floats, ratio
from finegrid.core.cells import Cells
from finegrid.core.families import NUMPY
from finegrid.core.gaps import between
from finegrid.core.region import Region
from finegrid.models.bayes.risk.mesh import Mesh
from finegrid.models.bayes.support import BEND, compositions

# The field has at most this many knots in space, and this many in space times time.
MOST_KNOTS, MOST_VALUES = 300, 720
FEWEST_KNOTS_IN_TIME = 6
# It keeps the log of an empty cell finite.
TRACE = 1e-4


class CellTerms(NamedTuple):
    """Of some cells: layers as (time steps or 1, cells, columns), and weights on the knots."""

    layers: Floats
    knots: sparse.csr_array


class Predictor:
    """The vector holds the coefficients, and then the field as (knots in time, knots in space).

    For a rate, amounts enter as log(1 + amount / its mean), or the fullest cells would hold all the
    risk. Without an exposure, the layers give a density through softplus, as under normal noise.
    With several time steps, one more knot in space reaches every cell, for the common course.
    """

    def __init__(self, region: Region, cells: Cells, *, field: bool, knots: int | None) -> None:
        self.references = [region.layers[group[0]] for group in compositions(region)]
        self.layers = [layer for layer in region.layers if layer not in self.references]
        weights = cells.area / cells.area.sum()
        self.scales = np.zeros(len(self.layers))
        means = self._columns(cells).mean(axis=0).clip(0).T @ weights
        self.is_rate = region.family is not None
        self.scales = means * [x.nature == "amount" and self.is_rate for x in self.layers]
        self.mean_density = float(np.nanmean(region.counts) / region.area.mean()) or 1.0
        values = self._columns(cells)
        self.centre = values.mean(axis=0).T @ weights
        sd = np.sqrt(((values - self.centre) ** 2).mean(axis=0).T @ weights)
        self.sd = np.where(sd > 1e-6 * np.abs(self.centre), sd, np.inf)
        # Nothing is known of the rate beyond the values at which someone was at risk.
        lived = values[:, cells.area > 0]
        self.limits = lived.min(axis=(0, 1)), lived.max(axis=(0, 1))

        positions = region.times.positions
        most = knots or min(MOST_KNOTS, MOST_VALUES // min(len(positions), FEWEST_KNOTS_IN_TIME))
        self.mesh = Mesh(region.grid, region.xy, cells.xy[cells.area > 0], most) if field else None
        self.in_space = len(self.mesh or ()) + (len(positions) > 1)
        in_time = max(MOST_VALUES // max(self.in_space, 1), FEWEST_KNOTS_IN_TIME)
        steps = np.linspace(0, len(positions) - 1, min(in_time, len(positions))).round().astype(int)
        at_knots = np.arange(len(positions))[:, None] == steps
        self.times = positions[steps]
        self.through_time = between(1.0 * at_knots, at_knots.any(axis=1), positions)
        self.columns = 1 + len(self.layers)
        self.size = self.columns + len(steps) * self.in_space

    def design(self, cells: Cells) -> CellTerms:
        standard = (self._columns(cells).clip(*self.limits) - self.centre) / self.sd
        layers = np.pad(standard, [(0, 0), (0, 0), (1, 0)], constant_values=1)
        parts = [self.mesh.weights(cells.xy)] if self.mesh else []
        parts.append(sparse.csr_array(np.ones((len(cells), self.in_space - len(self.mesh or ())))))
        return CellTerms(layers, sparse.hstack(parts, format="csr"))

    def __call__(self, design: CellTerms, latent: Floats) -> Floats:
        """(time steps, cells)."""
        field = self.through_time @ latent[self.columns :].reshape(len(self.times), self.in_space)
        return self.bent(design.layers @ latent[: self.columns]) + (design.knots @ field.T).T

    def bent(self, sums: Any, xp: Any = NUMPY) -> Any:
        """The layers' part of the linked rate, from their weighted sums."""
        if self.is_rate:
            return sums
        return xp.log(BEND * self.mean_density * (xp.softplus(sums / BEND) + TRACE))

    def rise(self, design: CellTerms, latent: Floats) -> Floats:
        """The slope of `bent`, as (time steps or 1, cells)."""
        sums = design.layers @ latent[: self.columns] / BEND
        return 1 + 0 * sums if self.is_rate else expit(sums) / BEND / (NUMPY.softplus(sums) + TRACE)

    def per_unit(self) -> tuple[Sequence[str], Floats]:
        """What one unit of each layer is, and the matrix from coefficients to those per unit."""
        matrix = np.diag(np.append(1, 1 / self.sd))
        matrix[0, 1:] = -self.centre / self.sd
        logged = self.scales > 0
        matrix[1:][logged] *= np.log(2)
        return ["", *np.where(logged, "doubling", "1")], matrix

    def _columns(self, cells: Cells) -> Floats:
        steps = len(cells.times) if any(layer.timed for layer in self.layers) else 1
        values = np.array([cells.matrix(step, self.layers) for step in range(steps)], float)
        return np.where(self.scales > 0, np.log1p(ratio(values.clip(0), self.scales)), values)
