"""The engine's entry point, and the choice of bandwidth and time scale."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from finegrid.models.gtwr.kernel import Distance, Kernel, KernelShape
from finegrid.models.gtwr.observations import Observations, Places
from finegrid.models.gtwr.regression import LocalRegression, corrected_aic
from finegrid.models.parameters import NonNegative, Positive, checked

logger = logging.getLogger(__name__)

Criterion = Literal["units", "aicc"]
_SCORED_SITES, _SCORED_PANEL_ROWS, _SCORED_SCATTERED_ROWS = 1000, 6000, 2000
_TICKS = 256  # each parameter's range is cut into this many steps, evenly in its logarithm


@checked
def fit_gtwr(
    xy: ArrayLike,
    times: ArrayLike | None,
    X: ArrayLike,
    y: ArrayLike,
    *,
    bandwidth: Positive | None = None,
    time_scale: NonNegative | None = None,
    kernel: KernelShape = "gaussian",
    adaptive: bool = False,
    distance: Distance = "squared",
    past_only: bool = False,
    criterion: Criterion = "units",
    units: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    pooling: NonNegative = 0.0,
    ridge: NonNegative = 0.0,
    seed: int = 0,
) -> LocalRegression:
    """Regress `y` on `X` and an intercept locally, from one row per observation.

    A `bandwidth` or `time_scale` that is not given is chosen by `criterion`: "aicc", or "units"
    for the squared error of each unit predicted without its own rows. `units` labels the rows; by
    default those at one site are a unit. With `pooling`, all sites together count as that many
    more sites at the target. `ridge` penalises standardised slopes, per unit of weight.
    `weights` are the rows' inverse variances, up to a factor. Residuals are then weighted too.

    >>> xy = np.random.default_rng(0).uniform(0, 10, (300, 2))
    >>> X = np.random.default_rng(1).normal(size=(300, 1))
    >>> fit = fit_gtwr(xy, None, X, xy[:, 0] * X[:, 0])
    >>> fit.coefficients([[3, 5], [7, 5]])[:, 1].round()
    array([3., 7.])
    """
    data = Observations(Places.of_rows(xy, times, units), X, y, weights)
    given = Kernel(
        bandwidth=2 if bandwidth is None else bandwidth,
        time_scale=1 if time_scale is None else time_scale,
        shape=kernel,
        adaptive=adaptive,
        distance=distance,
        past_only=past_only,
        floor=pooling / len(data.places.xy),
    )
    if len(data.places.times) == 1 and time_scale is None:
        given, time_scale = replace(given, time_scale=0), 0
    fit = LocalRegression(data, given, ridge)
    if bandwidth is None or time_scale is None:
        fit = _search(fit, bandwidth is None, time_scale is None, criterion, seed)
    earliest = np.count_nonzero(data.places.step == 0)
    if past_only and adaptive and distance == "gwmodel" and fit.kernel.bandwidth > earliest:
        logger.warning(
            "The first time step has %d observations, fewer than the %d neighbours. As in GWmodel, "
            "later ones then enter the earliest fits. distance='squared' keeps them out.",
            earliest,
            fit.kernel.bandwidth,
        )
    return fit


def _search(
    start: LocalRegression, free_bandwidth: bool, free_time_scale: bool, criterion: str, seed: int
) -> LocalRegression:
    places, given = start.data.places, start.kernel
    bandwidths = np.geomspace(*bandwidth_range(start.data, given), _TICKS + 1)
    # The kernel's width in time is searched in place of the time scale, because its best value
    # hardly moves with the bandwidth.
    gap = np.median(np.diff(places.times)) if free_time_scale else 1.0
    durations = np.geomspace(gap / 4, 4 * max(np.ptp(places.times), gap), _TICKS + 1)
    rows = _scored_rows(places, given.separable and places.is_panel, seed)

    def candidate(ticks: tuple[int, ...]) -> LocalRegression:
        bandwidth = float(bandwidths[ticks[0]]) if free_bandwidth else given.bandwidth
        reach = bandwidth
        if given.adaptive:
            bandwidth = round(bandwidth) if free_bandwidth else bandwidth
            reach = places.extent / 2 * np.sqrt(bandwidth / len(places))
        scale = float(reach / durations[ticks[1]]) if free_time_scale else given.time_scale
        return replace(start, kernel=replace(given, bandwidth=bandwidth, time_scale=scale))

    def score(ticks: tuple[int, ...]) -> float:
        residuals, influence = candidate(ticks).at_rows(rows, leave_unit_out=criterion == "units")
        if criterion == "units":
            return float(residuals @ residuals)
        return corrected_aic(residuals, influence, len(places))

    axes = [axis for axis, free in enumerate([free_bandwidth, free_time_scale]) if free]
    return candidate(_descend(cache(score), axes))


def bandwidth_range(data: Observations, kernel: Kernel) -> tuple[float, float]:
    """From a kernel that barely reaches a neighbour to one that is nearly flat."""
    places = data.places
    if kernel.adaptive:
        fewest = data.terms + 2 if kernel.shape == "bisquare" else 3
        return min(fewest, max(len(places), 2)), max(len(places), 2)
    sites = np.unique(places.xy, axis=0)
    if len(sites) == 1:
        return places.extent / 100, 2 * places.extent
    return float(np.median(KDTree(sites).query(sites, k=[2])[0])) / 2, 2 * places.extent


def _scored_rows(places: Places, factorised: bool, seed: int) -> np.ndarray:
    """The rows whose errors a candidate is judged on. All rows still enter its local fits."""
    rng = np.random.default_rng(seed)
    if not factorised:
        return np.sort(rng.permutation(len(places))[:_SCORED_SCATTERED_ROWS])
    rows = np.flatnonzero(rng.permutation(len(places.xy))[places.site] < _SCORED_SITES)
    most_steps = _SCORED_PANEL_ROWS // min(len(places.xy), _SCORED_SITES)
    steps = rng.permutation(np.unique(places.step[rows]))[:most_steps]
    return rows[np.isin(places.step[rows], steps)]


def _descend(score: Callable[[tuple[int, ...]], float], axes: list[int]) -> tuple[int, ...]:
    """Scan each axis coarsely, since scores can have several dips, then walk in shrinking steps."""

    def moved(point: tuple[int, ...], axis: int, tick: int) -> tuple[int, ...]:
        return (*point[:axis], min(max(tick, 0), _TICKS), *point[axis + 1 :])

    best: tuple[int, ...] = (_TICKS, _TICKS // 2)
    for axis, stride in zip(axes, (_TICKS // 8, _TICKS // 4), strict=False):
        # From wide to narrow, so that a tie goes to the smoother fit.
        best = min((moved(best, axis, tick) for tick in range(_TICKS, -1, -stride)), key=score)
    stride = _TICKS // 8
    while stride:
        around = (moved(best, axis, best[axis] + way) for axis in axes for way in (stride, -stride))
        if better := next((point for point in around if score(point) < score(best)), None):
            best = better
        else:
            stride //= 2
    return best
