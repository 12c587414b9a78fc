"""Multiscale GWR: a bandwidth for each term, fitted by backfitting."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from finegrid.core.arrays import Floats, ratio, spans
from finegrid.core.region import Region
from finegrid.models.gtwr.kernel import Kernel, KernelShape
from finegrid.models.gtwr.local import LocalModel
from finegrid.models.gtwr.observations import Observations
from finegrid.models.gwr.fitting import (
    all_terms,
    distinct_terms,
    mgwr_model,
    narrowest_kernel,
    search_bandwidth,
    unit_rows,
)
from finegrid.models.parameters import Positive
from finegrid.runtime.errors import InputError, NotApplicable

logger = logging.getLogger(__name__)

MOST_MGWR_UNITS = 1000  # it holds a units x units smoother per term
_SEARCH_SWEEPS, _MOST_SWEEPS = 3, 1000


class MGWR(LocalModel):
    """Multiscale GWR: a bandwidth for each term, shared by the time steps.

    Parameters
    ----------
    bandwidths
        One for the intercept and then one per layer, as in `GWR`. If not given, they are chosen
        by AICc on the units' means over time.
    kernel, adaptive, robust
        As in `GWR`.
    """

    def __init__(
        self,
        *,
        bandwidths: list[Positive] | None = None,
        kernel: KernelShape = "gaussian",
        adaptive: bool = True,
        robust: bool = True,
    ) -> None:
        self.bandwidths = bandwidths
        self.kernel = kernel
        self.adaptive = adaptive
        self.robust = robust

    def check_parameters(self) -> None:
        for bandwidth in [] if self.bandwidths is None else self.bandwidths:
            Kernel(bandwidth=bandwidth, adaptive=self.adaptive)

    def fit_surfaces(self, region: Region) -> float:
        if len(region) > MOST_MGWR_UNITS:
            raise NotApplicable(
                f"mgwr takes at most {MOST_MGWR_UNITS:,} units, not {len(region):,}. Use gtwr."
            )
        self.kept_ = distinct_terms(region)
        steps = np.unique(self.step_).tolist()
        mean = unit_rows(region, self.kept_, steps)
        kernel = Kernel(bandwidth=2, shape=self.kernel, adaptive=self.adaptive)
        if self.bandwidths is None:
            self.kernels_ = _search_each_term(mean, narrowest_kernel(mean, kernel))
        elif np.shape(self.bandwidths) == self.kept_.shape:
            given = np.array(self.bandwidths)[self.kept_]
            self.kernels_ = [replace(kernel, bandwidth=each) for each in given]
        else:
            raise InputError(
                f"bandwidths is {self.bandwidths!r}. Give a list of {len(self.kept_)}: one for the "
                "intercept and one per layer."
            )
        self.fits_ = {}
        for step in steps:
            data = unit_rows(region, self.kept_, [step])
            self.fits_[step] = _Multiscale(data, self.kernels_, _backfit(data, self.kernels_))
        return min(kernel.lattice_spacing(mean.places) for kernel in self.kernels_)

    def surfaces(self, xy: Floats) -> Floats:
        found = [self.fits_[step].coefficients(xy) for step in self.step_]
        return all_terms(found, self.kept_, 0)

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
        sites = data.places.xy[data.places.site]
        found = np.empty((len(xy), data.terms))
        for span in spans(len(xy), 1024):
            apart = cdist(xy[span], sites)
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
