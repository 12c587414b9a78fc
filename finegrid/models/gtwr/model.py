"""The GTWR model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.region import Region
from finegrid.models.base import Weighting, unit_weights
from finegrid.models.gtwr.kernel import Distance, Kernel, KernelShape
from finegrid.models.gtwr.local import LocalModel
from finegrid.models.gtwr.search import Criterion, fit_gtwr
from finegrid.models.parameters import NonNegative, Positive


@dataclass(kw_only=True, eq=False, repr=False)
class GTWR(LocalModel):
    """Geographically and temporally weighted regression, on all time steps at once.

    Parameters
    ----------
    bandwidth
        Metres, or a number of observations if `adaptive`. Chosen if not given.
    time_scale
        The metres that one time step is worth. Chosen if not given.
    kernel
        `gaussian`, `bisquare` or `exponential`.
    adaptive
        Let the bandwidth reach a fixed number of observations (units x time steps).
    distance
        `squared`, or `gwmodel` for that package's space-time distance.
    past_only
        Give later observations no weight.
    criterion
        Choose by leaving out whole `units`, or by `aicc`.
    pooling
        All units together count as this many more units at each place, which steadies the fit
        where units are sparse.
    ridge
        The penalty on standardised slopes, per unit of weight.
    weighting
        Weight each unit by its `area`, or give all an `equal` weight.
    robust
        Leave outliers out of the fit. By default it does, unless the weights are `equal`.
    seed
        Picks the units that score a bandwidth, where there are too many to use all.
    """

    bandwidth: Positive | None = None
    time_scale: NonNegative | None = None
    kernel: KernelShape = "gaussian"
    adaptive: bool = False
    distance: Distance = "squared"
    past_only: bool = False
    criterion: Criterion = "units"
    pooling: NonNegative = 5.0
    ridge: NonNegative = 0.01
    weighting: Weighting = "area"
    robust: bool | None = None
    seed: int = 0

    @property
    def is_plain_form(self) -> bool:
        return self.weighting == "equal"

    def check_parameters(self) -> None:
        if self.bandwidth is not None:
            Kernel(bandwidth=self.bandwidth, adaptive=self.adaptive)

    def fit_surfaces(self, region: Region) -> float:
        density, positions = region.density, region.times.positions
        unit, step = np.nonzero(np.isfinite(density))
        rows = region.xy[unit], positions[step], region.panel[unit, step], density[unit, step]
        settings = self.get_params()
        del settings["robust"]
        weights = unit_weights(region, settings.pop("weighting"))[unit]
        self.regression_ = fit_gtwr(*rows, units=unit, weights=weights, **settings)
        self.positions_ = positions[self.step_]
        return self.regression_.kernel.lattice_spacing(self.regression_.data.places)

    def surfaces(self, xy: Floats) -> Floats:
        return self.regression_.coefficients(xy, self.positions_, product=True)

    def surface_errors(self, xy: Floats) -> Floats:
        return self.regression_.standard_errors(xy, self.positions_, product=True)

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        fit = self.regression_
        summary = {
            fit.kernel.bandwidth_name: fit.kernel.bandwidth,
            "time_scale_m_per_step": fit.kernel.time_scale,
            "effective_parameters": fit.influence.sum(),
            "aicc": fit.aicc,
            "r2_in_sample": fit.r2,
            "residual_persistence": fit.persistence,
        }
        return {"bandwidth": pd.DataFrame([summary])}
