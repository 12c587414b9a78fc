"""GWR: one bandwidth for all terms."""

from dataclasses import replace

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.region import Region
from finegrid.models.gtwr.kernel import Kernel, KernelShape
from finegrid.models.gtwr.local import LocalModel
from finegrid.models.gtwr.regression import LocalRegression, corrected_aic
from finegrid.models.gwr.fitting import (
    all_terms,
    distinct_terms,
    is_well_posed,
    mgwr_model,
    narrowest_kernel,
    search_bandwidth,
    unit_rows,
)
from finegrid.models.parameters import Positive
from finegrid.runtime.errors import NotApplicable


class GWR(LocalModel):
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

    def __init__(
        self,
        *,
        bandwidth: Positive | None = None,
        kernel: KernelShape = "gaussian",
        adaptive: bool = True,
        robust: bool = True,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.adaptive = adaptive
        self.robust = robust

    def check_parameters(self) -> None:
        if self.bandwidth is not None:
            Kernel(bandwidth=self.bandwidth, adaptive=self.adaptive)

    def fit_surfaces(self, region: Region) -> float:
        self.kept_ = distinct_terms(region)
        self.fits_, self.summary_ = {}, []
        for step in np.unique(self.step_).tolist():
            data = unit_rows(region, self.kept_, [step])
            kernel = Kernel(bandwidth=2, shape=self.kernel, adaptive=self.adaptive)
            if self.bandwidth is None:
                narrowest = narrowest_kernel(data, kernel)
                kernel = search_bandwidth(data, data.design.T, data.response, narrowest)
            elif not is_well_posed(data, kernel := replace(kernel, bandwidth=self.bandwidth)):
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

    def surfaces(self, xy: Floats) -> Floats:
        found = [self.fits_[step].coefficients(xy) for step in self.step_]
        return all_terms(found, self.kept_, 0)

    def surface_errors(self, xy: Floats) -> Floats:
        found = [self.fits_[step].standard_errors(xy) for step in self.step_]
        return all_terms(found, self.kept_, np.nan)

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        left_out = ", ".join(np.array(self.terms())[~self.kept_])
        table = pd.DataFrame(self.summary_).assign(left_out=left_out)
        return {"bandwidth": table}
