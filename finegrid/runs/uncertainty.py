"""The uncertainty of a map: its draws, their summaries per cell, and how they were calibrated."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.maps import CountMap, labelled
from finegrid.core.region import Region
from finegrid.io.writers import write_geotiff
from finegrid.models.base import Model, Probabilistic
from finegrid.report.maps import map_section
from finegrid.report.page import Section
from finegrid.report.uncertainty import uncertainty_section
from finegrid.runs.stored_draws import save_draws
from finegrid.study.document import Study
from finegrid.study.settings import MapSettings
from finegrid.uncertainty.calibration import (
    SURFACES,
    HeldOutCounts,
    held_out_counts,
    posterior_surfaces,
)
from finegrid.uncertainty.dispersion import dispersion, unit_facts
from finegrid.uncertainty.draws import Draws, Kept
from finegrid.uncertainty.precision import precision
from finegrid.uncertainty.residuals import Errors, local_errors
from finegrid.uncertainty.summaries import cell_summaries

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)
FEW_DRAWS = 19


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`held_out` has the model's predictions of the counted units, which 0.1.0 did not save."""

    draws: Draws
    exceed: tuple[float, ...] = ()
    held_out: HeldOutCounts | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls, counts: CountMap, model: Model, region: Region, study: Study, settings: MapSettings
    ) -> Self:
        """Calibrate draws around the map that a fitted model made of a region."""
        if (size := settings.draws) < FEW_DRAWS:
            log.warning("%d draws span less than a 90%% interval. Use 200 or so.", size)
        observed = region.observed()
        held_out = held_out_counts(model, observed, seed=study.seed)
        known, predicted = observed.counts, held_out.predicted
        errors = Errors.from_held_out(known, predicted).in_space(known, predicted, observed.xy)
        surfaces = None
        if isinstance(model, Probabilistic):
            surfaces = posterior_surfaces(
                model, region, counts, min(size, SURFACES), seed=study.seed
            )
        kept: Kept = study.units.allocate_from if settings.constrained else "none"
        table = dispersion(facts_of(counts, region, held_out))
        draws = Draws(counts, errors, size, study.seed, kept, surfaces, dispersion=table)
        return cls(draws, tuple(dict.fromkeys(settings.exceed)), held_out)

    @cached_property
    def rasters(self) -> dict[str, Floats]:
        """`sd`, `q05`, `q95`, `exceed_X` and `cv` per cell, as (time steps, rows, columns)."""
        return cell_summaries(self.draws, self.exceed)

    @cached_property
    def precision(self) -> pd.DataFrame:
        """The typical 90% interval by size of zone, at the time step with the largest total."""
        return precision(self.draws, self.draws.fullest_step)

    def to_xarray(self) -> "xr.Dataset":
        """The same with coordinates, on the grid of the map's own `to_xarray`."""
        import xarray as xr

        grid, times = self.draws.map.grid, self.draws.map.times
        return xr.Dataset({n: labelled(v, grid, times, n) for n, v in self.rasters.items()})

    def sections(self, model: str) -> list[Section]:
        """The map with its SD as a second layer, and how sure it is."""
        layers = {"Standard deviation": self.rasters["sd"].__getitem__}
        return [
            map_section(self.draws.map, model, layers),
            uncertainty_section(self.draws, self.rasters, self.precision, model, self.held_out),
        ]

    def write(self, folder: Path) -> None:
        """Add the summary maps and the draws to a run folder that holds the map."""
        grid, steps = self.draws.map.grid, self.draws.map.times.names
        save_draws(folder / "pieces", self.draws)
        for name, bands in self.rasters.items():
            write_geotiff(folder / f"{name}.tif", grid, steps, bands.__getitem__)


def facts_of(counts: CountMap, region: Region, held_out: HeldOutCounts) -> pd.DataFrame:
    """What sets the scatter in each unit of a region's map."""
    predicted = np.full(region.counts.shape, np.nan)
    predicted[region.units.observed] = held_out.predicted
    return unit_facts(counts, *local_errors(region.counts, predicted, region.xy))
