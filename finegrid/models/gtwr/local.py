"""What the models with local coefficients have in common."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.region import Region
from finegrid.models.base import nearest_observed_step, scale_to_totals
from finegrid.models.gtwr.lattice import linear_prediction
from finegrid.models.gtwr.observations import finite_array
from finegrid.models.robust import Robust
from finegrid.runtime.errors import NotApplicable

if TYPE_CHECKING:
    import xarray as xr

CEILING = 100  # no cell is predicted denser than this many times the densest unit


class LocalModel(Robust):
    """Regresses unit densities on unit means, with coefficients that vary over the map.

    A time step without any count takes the coefficients of the nearest one that has some.
    """

    @abstractmethod
    def fit_surfaces(self, region: Region) -> float:
        """Fit, and return the spacing in metres of a lattice that resolves the surfaces."""

    @abstractmethod
    def surfaces(self, xy: Floats) -> Floats:
        """Coefficients as (places, time steps, terms), the intercept first."""

    @abstractmethod
    def surface_errors(self, xy: Floats) -> Floats:
        """The standard errors of `surfaces`."""

    def learn(self, region: Region) -> None:
        if not region.layers:
            raise NotApplicable("This model needs at least one covariate. Add one, or use area.")
        self.layers_, self.times_ = region.layers, region.times
        self.step_ = nearest_observed_step(region)
        self.spacing_ = self.fit_surfaces(region)
        self.ceiling_ = CEILING * float(np.nanmax(region.density))
        # Cutting off negative densities adds to the total.
        self.scale_ = scale_to_totals(self._weights, region)

    def density(self, cells: Cells) -> Floats:
        return self._weights(cells) * self.scale_

    def coefficients(self, xy: ArrayLike) -> "xr.Dataset":
        """`estimate` and `standard_error` by place, time and term. Places are as `Cells.xy`."""
        import xarray as xr

        xy = finite_array("xy", xy, (None, 2))
        dimensions = ("place", "time", "term")
        return xr.Dataset(
            {
                "estimate": (dimensions, self.surfaces(xy)),
                "standard_error": (dimensions, self.surface_errors(xy)),
            },
            coords={
                "x": ("place", xy[:, 0]),
                "y": ("place", xy[:, 1]),
                "time": self.times_.names,
                "term": self.terms(),
            },
        )

    def terms(self) -> list[str]:
        return ["intercept", *(layer.name for layer in self.layers_)]

    def _weights(self, cells: Cells) -> Floats:
        density = linear_prediction(cells, self.layers_, self.surfaces, self.spacing_)
        return np.clip(density, 0, self.ceiling_, out=density)
