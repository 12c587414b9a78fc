"""The covariance of a panel at one setting of the hyperparameters, diagonalised.

It is `(field_sd^2 Ks + unit_sd^2 D) kron Kt` for each part of the course, plus
`nugget_sd^2 D kron I`. Whitened by `D`, the eigenvectors
of `Ks` and `Kt` diagonalise it. Arrays are (..., time steps, sites) throughout.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import linalg

from finegrid.core.arrays import Bools, Floats
from finegrid.models.bayes.course import Course
from finegrid.models.bayes.memo import Memo
from finegrid.models.bayes.priors import Hyper
from finegrid.models.bayes.space import Space


def times_matrix(array: Floats, matrix: Floats) -> Floats:
    """`array @ matrix` over the last axis, as one product instead of a stack of small ones."""
    rows = array.reshape(int(np.prod(array.shape[:-1])), array.shape[-1])
    return (rows @ matrix).reshape(*array.shape[:-1], matrix.shape[1])


class Layout:
    """Where and when a panel is observed. `frame` spans all of it that a low-rank fit needs."""

    def __init__(self, space: Space, course: Course, observed: Bools, data: Floats) -> None:
        self.space, self.course, self.observed = space, course, observed
        self.gap_step, self.gap_site = np.nonzero(~observed)
        rows = (data / space.scales).reshape(-1, len(space.sites))
        self.frame = space.frame_holding(rows, np.unique(self.gap_site))
        self._spatial, self._temporal = Memo(3), Memo(4)

    def spatial(self, range_: float) -> tuple[Floats, Floats]:
        values, vectors = self.space.spectrum(range_)
        if self.frame is None:
            return values, vectors
        extra = self.frame.shape[1] - len(values)
        return self._spatial.get(
            range_, lambda: (np.pad(values, (0, extra)), linalg.block_diag(vectors, np.eye(extra)))
        )

    def temporal(self, rho: float) -> tuple[Floats, Floats]:
        """Eigenvalues as (parts, steps), and the vectors that the parts share."""

        def decompose() -> tuple[Floats, Floats]:
            times = self.course.times
            *others, last = kernels = self.course.kernels(times, times, rho)
            # With opposite signs, no eigenvalue of one part ties with one of another.
            vectors = np.linalg.eigh(last - sum(others))[1]
            return (np.array(kernels) @ vectors * vectors).sum(axis=1).clip(0), vectors

        return self._temporal.get(rho, decompose)

    def project(self, data: Floats) -> Floats:
        """Whiten data, and express it in the frame."""
        whitened = data / self.space.scales
        return whitened if self.frame is None else times_matrix(whitened, self.frame)


class Covariance:
    """A missing observation is integrated out as one more fixed effect with a flat prior."""

    def __init__(self, layout: Layout, hyper: Hyper) -> None:
        self.layout, self.hyper, self.scales = layout, hyper, layout.space.scales
        in_space, self.spatial = layout.spatial(hyper.range)
        in_time, self.temporal = layout.temporal(hyper.rho)
        field, unit = np.square([hyper.field_sds, hyper.unit_sds])[:, : len(in_time)] @ in_time
        noise = unit + hyper.nugget_sd**2
        # The precision of each direction in the frame, and of every direction outside it.
        self.precision = 1 / (np.outer(field, in_space) + noise[:, None])
        self.outside = 1 / noise
        self.has_gaps = len(layout.gap_site) > 0

    @cached_property
    def log_determinant(self) -> float:
        """Of the covariance of the observed values."""
        outside = len(self.scales) - self.precision.shape[1]
        total = -np.log(self.precision).sum() - outside * np.log(self.outside).sum()
        total += 2 * self.layout.observed.sum(axis=0) @ np.log(self.scales)
        return total + (2 * np.log(np.diag(self._gap_factor)).sum() if self.has_gaps else 0)

    def rotate(self, data: Floats) -> Floats:
        return self.temporal.T @ times_matrix(self.layout.project(data), self.spatial)

    def products(self, rotated: Floats) -> Floats:
        """Z' inverse(covariance) Z over the observed values, for rotated columns Z."""
        weighted = (rotated * np.sqrt(self.precision)).reshape(len(rotated), -1)
        products = weighted @ weighted.T
        if self.has_gaps:
            lost = self._at_gaps(rotated * self.precision)
            products -= lost.T @ lost
        return products

    def solve(self, data: Floats) -> Floats:
        """The inverse covariance of the observed values times data, with zeros at the gaps."""
        data = np.where(self.layout.observed, data, 0)
        if self.has_gaps:
            columns = data.reshape(-1, *data.shape[-2:])
            lost = self._at_gaps(self.rotate(columns) * self.precision)
            filled = linalg.solve_triangular(self._gap_factor, lost, lower=True, trans="T").T
            step, site = self.layout.gap_step, self.layout.gap_site
            data[..., step, site] = -(filled * self.scales[site]).reshape(*data.shape[:-2], -1)
        return self._solve_complete(data)

    def gap_directions(self) -> Iterator[Floats]:
        """Batches of columns G: the gaps take G G' off the inverse of the complete covariance."""
        if not self.has_gaps:
            return
        step, site = self.layout.gap_step, self.layout.gap_site
        inverse = linalg.solve_triangular(self._gap_factor, np.eye(len(site)), lower=True)
        batch = max(1, 2**22 // self.layout.observed.size)
        for rows in np.split(inverse, range(batch, len(site), batch)):
            columns = np.zeros((len(rows), *self.layout.observed.shape))
            columns[:, step, site] = rows * self.scales[site]
            yield self._solve_complete(columns)

    def site_blocks(self) -> Floats:
        """Each site's own block of the inverse covariance, as (sites, steps, steps)."""
        frame = self.layout.frame
        squares = (self.spatial if frame is None else frame @ self.spatial) ** 2
        precision = squares @ self.precision.T
        if frame is not None:
            precision += np.outer(1 - squares.sum(axis=1), self.outside)
        precision /= self.scales[:, None] ** 2
        blocks = (self.temporal * precision[:, None, :]) @ self.temporal.T
        for columns in self.gap_directions():
            blocks -= columns.T @ columns.transpose(2, 0, 1)
        return blocks

    def explained(self, in_space: Floats, in_time: Floats) -> Floats:
        """k' inverse(complete covariance) k for each k = a row of `in_time` x one of `in_space`."""
        spatial = (self.layout.project(in_space) @ self.spatial) ** 2
        temporal = (in_time @ self.temporal) ** 2
        explained = temporal @ self.precision @ spatial.T
        if self.layout.frame is not None:
            outside = ((in_space / self.scales) ** 2).sum(axis=1) - spatial.sum(axis=1)
            explained += np.outer(temporal @ self.outside, outside)
        return explained

    def _solve_complete(self, data: Floats) -> Floats:
        frame, rotated = self.layout.frame, self.rotate(data)
        if frame is None:
            solved = times_matrix(rotated * self.precision, self.spatial.T)
        else:
            inside = rotated * (self.precision - self.outside[:, None])
            solved = times_matrix(times_matrix(inside, self.spatial.T), frame.T)
            solved += self.outside[:, None] * (self.temporal.T @ (data / self.scales))
        return self.temporal @ solved / self.scales

    @cached_property
    def _gap_rows(self) -> tuple[Floats, Floats]:
        """The spatial eigenvectors at the sites with gaps, and the temporal ones at their steps."""
        frame, sites = self.layout.frame, np.unique(self.layout.gap_site)
        spatial = self.spatial[sites] if frame is None else frame[sites] @ self.spatial
        return spatial, self.temporal[np.unique(self.layout.gap_step)]

    @cached_property
    def _gap_index(self) -> list[np.ndarray]:
        gaps = self.layout.gap_site, self.layout.gap_step
        return [np.unique(axis, return_inverse=True)[1] for axis in gaps]

    @cached_property
    def _gap_factor(self) -> Floats:
        """The Cholesky factor of the whitened precision among the gaps."""
        axes = list(zip(self._gap_rows, self._gap_index, strict=True))
        precision = self.precision
        # The loop runs over the shorter of the two axes.
        if len(axes[0][0]) < len(axes[1][0]):
            axes, precision = axes[::-1], precision.T
        (inner, inner_index), (outer, outer_index) = axes
        inner = inner[inner_index]
        block = np.empty((len(inner), len(inner)))
        for number, row in enumerate(outer):
            mine = outer_index == number
            block[mine] = inner[mine] @ (inner * ((outer * row) @ precision)[outer_index]).T
        return linalg.cholesky(block, lower=True, check_finite=False)

    def _at_gaps(self, weighted: Floats) -> Floats:
        """Rotate columns back, at the gaps only, and decorrelate them there: (gaps, columns)."""
        (spatial, temporal), (site, step) = self._gap_rows, self._gap_index
        values = (temporal @ times_matrix(weighted, spatial.T))[:, step, site]
        return linalg.solve_triangular(self._gap_factor, values.T, lower=True, check_finite=False)
