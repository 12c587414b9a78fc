"""Weighted cross-products of the observations at many targets, a block of targets at a time.

Cross-products are packed, one target per column: those of the first column with itself and every
later column, then those of the second, and so on. The response's square is not needed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from finegrid.core.arrays import spans
from finegrid.models.gtwr.kernel import Kernel
from finegrid.models.gtwr.observations import Observations, Places

_BLOCK = 1 << 20  # numbers in a block of weights or sums
_SMOOTHED = 1 << 24  # numbers in a panel of cross-products smoothed over time


class LocalSums(NamedTuple):
    """At the targets `rows`: X'WX with X'Wy, and on request the covariance of X'We."""

    rows: np.ndarray
    normal: np.ndarray
    spread: np.ndarray | None


def local_sums(
    data: Observations,
    kernel: Kernel,
    targets: Places,
    leave_unit_out: bool = False,
    persistence: float | None = None,
) -> Iterator[LocalSums]:
    """`persistence` asks for the spread, with errors that correlate so within a site."""
    factorises = kernel.separable and data.places.is_panel and targets.is_panel
    path = _factorised if factorises else _blocked
    return path(data, kernel, targets, leave_unit_out, persistence)


def unpack(packed: np.ndarray, terms: int) -> np.ndarray:
    """The symmetric matrices (targets, terms, terms), without the response's column."""
    position = np.zeros((terms, terms + 1), dtype=int)
    position[np.triu_indices(terms, m=terms + 1)] = np.arange(len(packed))
    return packed.T[:, np.maximum(position[:, :-1], position[:, :-1].T)]


def _factorised(
    data: Observations, kernel: Kernel, targets: Places, leave_out: bool, persistence: float | None
) -> Iterator[LocalSums]:
    """Smooth over time, then over space: two matrix products."""
    places, width = data.places, _packed_length(data.terms)
    row_at = np.full((len(targets.times), len(targets.xy)), -1)
    row_at[targets.step, targets.site] = np.arange(len(targets))
    for steps in spans(len(targets.times), _SMOOTHED // (width * len(places.xy))):
        in_time = kernel.in_time(targets.times[steps, None] - places.times)
        normal = _products(data.panel, in_time).reshape(-1, len(places.xy))
        spread = None
        if persistence is not None:
            spread = (1 - persistence) * _products(data.panel, in_time**2)
            if persistence:
                spread += persistence * _products(in_time @ data.panel)
            spread = spread.reshape(normal.shape)
        for sites in spans(len(targets.xy), max(_BLOCK // max(normal.shape), 64)):
            weights = kernel.in_space(cdist(places.xy, targets.xy[sites]))
            if leave_out:
                weights[places.unit[:, None] == targets.unit[sites]] = 0
            rows = row_at[steps, sites].ravel()
            wanted = slice(None) if rows.min() >= 0 else rows >= 0
            yield LocalSums(
                rows[wanted],
                (normal @ weights).reshape(width, -1)[:, wanted],
                None if spread is None else (spread @ weights**2).reshape(width, -1)[:, wanted],
            )


def _blocked(
    data: Observations, kernel: Kernel, targets: Places, leave_out: bool, persistence: float | None
) -> Iterator[LocalSums]:
    """Weigh every observation for every target."""
    places, products = data.places, _products(data.columns)
    unit = places.unit[places.site]
    by_site = sparse.csr_array((np.ones(len(places)), (places.site, np.arange(len(places)))))
    for span in spans(len(targets), max(_BLOCK // max(products.shape), 16)):
        site, time = targets.site[span], targets.times[targets.step[span]]
        weights = kernel.weights(
            cdist(targets.xy[site], places.xy).take(places.site, axis=1),
            time[:, None] - places.times[places.step],
            targets.unit[site, None] == unit if leave_out else None,
        ).T
        spread = None
        if persistence is not None:
            spread = (1 - persistence) * (products @ weights**2)
            if persistence:
                weights = np.ascontiguousarray(weights)
                totals = np.stack([by_site.multiply(each) @ weights for each in data.columns], 1)
                crossed = totals.T @ totals.transpose(2, 0, 1)
                spread += persistence * crossed.T[np.triu_indices(data.terms, m=data.terms + 1)]
        yield LocalSums(np.arange(span.start, span.stop), products @ weights, spread)


def _products(columns: np.ndarray, smoother: np.ndarray | None = None) -> np.ndarray:
    """Packed products of the columns. A smoother is applied as they are made, to spare memory."""
    shape = columns.shape[1:] if smoother is None else (len(smoother), columns.shape[-1])
    packed = np.empty((_packed_length(len(columns) - 1), *shape))
    start = 0
    for first in range(len(columns) - 1):
        part = packed[start : start + len(columns) - first]
        if smoother is None:
            np.multiply(columns[first], columns[first:], out=part)
        else:
            np.matmul(smoother, columns[first] * columns[first:], out=part)
        start += len(part)
    return packed


def _packed_length(terms: int) -> int:
    return terms * (terms + 3) // 2
