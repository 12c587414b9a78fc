"""GWR and multiscale GWR. The mgwr package fits them, one time step at a time."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from finegrid.core.arrays import Bools, Floats, ratio, spans
from finegrid.core.region import Region
from finegrid.models.gtwr.kernel import Kernel, KernelShape
from finegrid.models.gtwr.local import LocalModel
from finegrid.models.gtwr.observations import Observations, Places
from finegrid.models.gtwr.regression import LocalRegression, corrected_aic
from finegrid.models.gtwr.search import bandwidth_range
from finegrid.models.gtwr.sums import local_sums, unpack
from finegrid.models.parameters import Positive
from finegrid.runtime.errors import InputError, NotApplicable

logger = logging.getLogger(__name__)

MOST_MGWR_UNITS = 1000  # it holds a units x units smoother per term
_SEARCH_SWEEPS, _MOST_SWEEPS = 3, 1000
FEWEST_UNITS = 8
_NEW_VARIANCE = 0.02  # the share of a covariate's variance that earlier ones must leave unexplained
_WORST_CONDITION = 1e8


@dataclass(kw_only=True, eq=False, repr=False)
class _PerStep(LocalModel):
    """A regression for each time step, on the terms that are `kept_`."""

    kernel: KernelShape = "gaussian"
    adaptive: bool = True
    robust: bool = True

    def surfaces(self, xy: Floats) -> Floats:
        return self._all_terms([self.fits_[step].coefficients(xy) for step in self.step_], 0.0)

    def _all_terms(self, steps: list[Floats], fill: float) -> Floats:
        values = np.full((len(steps[0]), len(steps), len(self.kept_)), fill)
        values[:, :, self.kept_] = np.stack(steps, axis=1)
        return values

    def _kernel(self, bandwidth: float = 2) -> Kernel:
        return Kernel(bandwidth=bandwidth, shape=self.kernel, adaptive=self.adaptive)

    def _steps(self, region: Region) -> dict[int, Observations]:
        """Choose the terms, and give the rows of each time step that has counts."""
        self.kept_ = distinct_terms(region)
        self.fits_: dict[int, Any] = {}
        steps = np.unique(self.step_).tolist()
        return {step: unit_rows(region, self.kept_, [step]) for step in steps}


@dataclass(kw_only=True, eq=False, repr=False)
class GWR(_PerStep):
    """Geographically weighted regression, with a bandwidth for each time step.

    Parameters
    ----------
    bandwidth
        A number of units if `adaptive`, or else metres. Chosen by AICc if not given.
    kernel
        `gaussian`, `bisquare` or `exponential`.
    adaptive
        Let the bandwidth reach a fixed number of units.
    robust
        Leave outliers out of the fit.
    """

    bandwidth: Positive | None = None

    def check_parameters(self) -> None:
        if self.bandwidth is not None:
            self._kernel(self.bandwidth)

    def fit_surfaces(self, region: Region) -> float:
        self.summary_ = []
        for step, data in self._steps(region).items():
            if self.bandwidth is None:
                narrowest = narrowest_kernel(data, self._kernel())
                kernel = search_bandwidth(data, data.design.T, data.response, narrowest)
            elif not is_well_posed(data, kernel := self._kernel(self.bandwidth)):
                raise NotApplicable(
                    f"With bandwidth {self.bandwidth:g}, some local fits are singular. Widen it, "
                    "leave it out, or use gtwr."
                )
            result = mgwr_model(data, data.design.T, data.response, kernel).fit(lite=True)
            residuals, influence = result.resid_response.ravel(), result.influ.ravel()
            self.summary_.append(
                {
                    "time": self.times_.names[step],
                    kernel.bandwidth_name: kernel.bandwidth,
                    "effective_parameters": influence.sum(),
                    "rss": residuals @ residuals,
                    "aicc": corrected_aic(residuals, influence, len(residuals)),
                }
            )
            # mgwr cannot predict at more places than it has units. This is the same regression.
            self.fits_[step] = LocalRegression(data, kernel)
        return min(fit.kernel.lattice_spacing(fit.data.places) for fit in self.fits_.values())

    def surface_errors(self, xy: Floats) -> Floats:
        found = [self.fits_[step].standard_errors(xy) for step in self.step_]
        return self._all_terms(found, np.nan)

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        left_out = ", ".join(np.array(self.terms())[~self.kept_])
        return {"bandwidth": pd.DataFrame(self.summary_).assign(left_out=left_out)}


@dataclass(kw_only=True, eq=False, repr=False)
class MGWR(_PerStep):
    """Multiscale GWR: a bandwidth for each term, shared by the time steps.

    Parameters
    ----------
    bandwidths
        One for the intercept and then one per layer, as in `GWR`. If not given, they are chosen
        by AICc on the units' means over time.
    kernel, adaptive, robust
        As in `GWR`.
    """

    bandwidths: list[Positive] | None = None

    def check_parameters(self) -> None:
        for bandwidth in [] if self.bandwidths is None else self.bandwidths:
            self._kernel(bandwidth)

    def fit_surfaces(self, region: Region) -> float:
        if len(region) > MOST_MGWR_UNITS:
            raise NotApplicable(
                f"mgwr takes at most {MOST_MGWR_UNITS:,} units, not {len(region):,}. Use gtwr."
            )
        steps = self._steps(region)
        mean = unit_rows(region, self.kept_, list(steps))
        if self.bandwidths is None:
            self.kernels_ = _search_each_term(mean, narrowest_kernel(mean, self._kernel()))
        elif np.shape(self.bandwidths) == self.kept_.shape:
            self.kernels_ = [self._kernel(each) for each in np.array(self.bandwidths)[self.kept_]]
        else:
            raise InputError(
                f"bandwidths is {self.bandwidths!r}. Give a list of {len(self.kept_)}: one for the "
                "intercept and one per layer."
            )
        for step, data in steps.items():
            self.fits_[step] = _Multiscale(data, self.kernels_, _backfit(data, self.kernels_))
        return min(kernel.lattice_spacing(mean.places) for kernel in self.kernels_)

    def surface_errors(self, xy: Floats) -> Floats:
        """Not available: mgwr gives them at the units only, and slowly."""
        return np.full((len(xy), len(self.step_), len(self.kept_)), np.nan)

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        bandwidths = np.full(len(self.kept_), np.nan)
        bandwidths[self.kept_] = [kernel.bandwidth for kernel in self.kernels_]
        name = self.kernels_[0].bandwidth_name
        return {"bandwidth": pd.DataFrame({"term": self.terms(), name: bandwidths})}


@dataclass(frozen=True)
class _Multiscale:
    """Each coefficient is the local regression, on its one column, of what the others leave."""

    data: Observations
    kernels: list[Kernel]
    partial_residuals: Floats

    def coefficients(self, xy: Floats) -> Floats:
        data = self.data
        found = np.empty((len(xy), data.terms))
        for span in spans(len(xy), 1024):
            apart = cdist(xy[span], data.xy)
            weights = {each: each.weights(apart, np.zeros(1)) for each in set(self.kernels)}
            for term, (kernel, x) in enumerate(zip(self.kernels, data.design, strict=True)):
                sums = weights[kernel] @ np.c_[x * self.partial_residuals[term], x * x]
                found[span, term] = ratio(sums[:, 0], sums[:, 1], data.global_fit[term])
        return found @ data.unscale.T


def _search_each_term(data: Observations, narrowest: Kernel) -> list[Kernel]:
    """The first sweeps of mgwr's multiscale search, which would take minutes to converge."""
    shared = search_bandwidth(data, data.design.T, data.response, narrowest)
    start = mgwr_model(data, data.design.T, data.response, shared).fit(lite=True)
    parts = start.params.T * data.design
    kernels = [shared] * data.terms
    for _ in range(_SEARCH_SWEEPS):
        previous = kernels.copy()
        for term, x in enumerate(data.design[:, :, None]):
            partial = data.response - parts.sum(axis=0) + parts[term]
            kernels[term] = search_bandwidth(data, x, partial, narrowest)
            fit = mgwr_model(data, x, partial, kernels[term]).fit(lite=True)
            parts[term] = fit.predy.ravel()
        if kernels == previous:
            break
    return kernels


def _backfit(data: Observations, kernels: list[Kernel]) -> Floats:
    """Apply mgwr's smoothers in turn until they settle. Gives each term's partial residuals."""
    try:
        smoothers = [
            mgwr_model(data, x[:, None], data.response, kernel, hat_matrix=True).fit().S
            for x, kernel in zip(data.design, kernels, strict=True)
        ]
    except np.linalg.LinAlgError as error:
        raise NotApplicable("Some local fits are singular. Widen the bandwidths.") from error
    parts = data.global_fit[:, None] * data.design
    residuals = data.response - parts.sum(axis=0)
    for _ in range(_MOST_SWEEPS):
        before = parts.copy()
        for term, smoother in enumerate(smoothers):
            partial = residuals + parts[term]
            parts[term] = smoother @ partial
            residuals = partial - parts[term]
        change = np.linalg.norm(parts - before)
        if change <= 1e-5 * np.linalg.norm(data.response):
            return residuals + parts
        if change > 1e3 * np.linalg.norm(data.response):
            raise NotApplicable("Backfitting diverges. Widen the bandwidths, or use gwr.")
    logger.warning("mgwr's terms still drift after %d sweeps. Drop similar layers.", _MOST_SWEEPS)
    return residuals + parts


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
    selector = Sel_BW(data.xy, y[:, None], np.ascontiguousarray(X), **_mgwr_options(narrowest))
    found = selector.search(bw_min=narrowest.bandwidth, bw_max=widest)
    return replace(narrowest, bandwidth=float(found))


def mgwr_model(data: Observations, X: Floats, y: Floats, kernel: Kernel, **options: Any) -> Any:
    from mgwr import gwr

    # A time step may have fewer counted units than the bandwidth was chosen for.
    bandwidth = min(kernel.bandwidth, len(y)) if kernel.adaptive else kernel.bandwidth
    rows = data.xy, y[:, None], np.ascontiguousarray(X)
    return gwr.GWR(*rows, bandwidth, **_mgwr_options(kernel), **options)


def _mgwr_options(kernel: Kernel) -> dict[str, Any]:
    return {"kernel": kernel.shape, "fixed": not kernel.adaptive, "constant": False, "n_jobs": 1}
