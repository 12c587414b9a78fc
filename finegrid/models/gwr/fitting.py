"""What GWR and multiscale GWR share: their rows and terms, and the calls to mgwr."""

from dataclasses import replace
from typing import Any

import numpy as np

from finegrid.core.arrays import Bools, Floats
from finegrid.core.region import Region
from finegrid.models.gtwr.kernel import Kernel
from finegrid.models.gtwr.observations import Observations, Places
from finegrid.models.gtwr.regression import LocalRegression
from finegrid.models.gtwr.search import bandwidth_range
from finegrid.models.gtwr.sums import local_sums, unpack
from finegrid.runtime.errors import NotApplicable

FEWEST_UNITS = 8
_NEW_VARIANCE = 0.02  # the share of a covariate's variance that earlier ones must leave unexplained
_WORST_CONDITION = 1e8


def distinct_terms(region: Region) -> Bools:
    """The intercept, and each layer that at every time step adds something to those before it."""
    known = np.isfinite(region.counts)
    steps = np.flatnonzero(known.any(axis=0)).tolist()
    fewest = known[:, steps].sum(axis=0).min()
    if fewest < FEWEST_UNITS:
        raise NotApplicable(
            f"This model needs counts for {FEWEST_UNITS} units in a time step, and has {fewest}. "
            "Use gtwr."
        )
    kept = np.arange(len(region.layers) + 1) == 0
    designs = [unit_rows(region, kept | True, [step]).design for step in steps]
    for term in range(1, len(kept)):
        unexplained = min(
            np.var(x[term] - np.linalg.lstsq(x[kept].T, x[term])[0] @ x[kept]) for x in designs
        )
        kept[term] = unexplained > _NEW_VARIANCE and kept.sum() < fewest // 2
    return kept


def unit_rows(region: Region, kept: Bools, steps: list[int]) -> Observations:
    """One row per unit, averaged over those of the steps at which it has a count."""
    known = np.isfinite(region.counts[:, steps])
    unit = np.flatnonzero(known.any(axis=1))
    share = known[unit] / known[unit].sum(axis=1, keepdims=True)
    X = np.sum(share[:, :, None] * region.panel[:, steps][unit], axis=1)[:, kept[1:]]
    y = np.nansum(share * region.density[:, steps][unit], axis=1)
    return Observations(Places.of_rows(region.xy[unit], None, unit), X, y)


def all_terms(steps: list[Floats], kept: Bools, fill: float) -> Floats:
    values = np.full((len(steps[0]), len(steps), len(kept)), float(fill))
    values[:, :, kept] = np.stack(steps, axis=1)
    return values


def is_well_posed(data: Observations, kernel: Kernel) -> bool:
    for sums in local_sums(data, kernel, data.places):
        spectrum = np.linalg.eigvalsh(unpack(sums.normal, data.terms))
        if (spectrum[:, 0] * _WORST_CONDITION < spectrum[:, -1]).any():
            return False
    return bool(np.isfinite(LocalRegression(data, kernel).aicc))


def narrowest_kernel(data: Observations, kernel: Kernel) -> Kernel:
    """The lower end for mgwr's search, which stops with an error at a singular fit.

    It also leaves three units per parameter. With fewer, multiscale terms imitate one another.
    """
    usable: list[Kernel] = []
    # Among units with one centre, mgwr would divide by a distance of zero.
    together = np.unique(data.places.xy, axis=0, return_counts=True)[1].max()
    if together == len(data.places.xy):
        raise NotApplicable("All units have one centre. Use smaller cells, or use lm.")
    for bandwidth in np.geomspace(*bandwidth_range(data, kernel), 12)[::-1].tolist():
        kernel = replace(kernel, bandwidth=round(bandwidth) if kernel.adaptive else bandwidth)
        if kernel.adaptive and kernel.bandwidth <= together:
            break
        crowded = usable and LocalRegression(data, kernel).influence.mean() > 1 / 3
        if crowded or not is_well_posed(data, kernel):
            break
        usable.append(kernel)
    if not usable:
        raise NotApplicable(
            "Local fits are singular at every bandwidth. Drop nearly empty layers, or use gtwr."
        )
    return usable[-1]


def search_bandwidth(data: Observations, X: Floats, y: Floats, narrowest: Kernel) -> Kernel:
    from mgwr.sel_bw import Sel_BW

    widest = bandwidth_range(data, narrowest)[1]
    if np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2) <= 1e-16 * (y @ y):
        return replace(narrowest, bandwidth=widest)  # an exact fit has no AICc
    selector = Sel_BW(*_mgwr_arrays(data, X, y), **_mgwr_options(narrowest))
    found = selector.search(bw_min=narrowest.bandwidth, bw_max=widest)
    return replace(narrowest, bandwidth=float(found))


def mgwr_model(data: Observations, X: Floats, y: Floats, kernel: Kernel, **options: Any) -> Any:
    from mgwr import gwr

    # A time step may have fewer counted units than the bandwidth was chosen for.
    bandwidth = min(kernel.bandwidth, len(y)) if kernel.adaptive else kernel.bandwidth
    return gwr.GWR(*_mgwr_arrays(data, X, y), bandwidth, **_mgwr_options(kernel), **options)


def _mgwr_arrays(data: Observations, X: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    return data.places.xy[data.places.site], y[:, None], np.ascontiguousarray(X)


def _mgwr_options(kernel: Kernel) -> dict[str, Any]:
    return {"kernel": kernel.shape, "fixed": not kernel.adaptive, "constant": False, "n_jobs": 1}
