"""The uncertainty of a map: its draws, their summaries per cell, and how they were calibrated."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.maps import CountMap, labelled
from finegrid.core.region import Region
from finegrid.io.writers import write_geotiff
from finegrid.models.base import Model
from finegrid.report.maps import map_section
from finegrid.report.page import Section
from finegrid.report.uncertainty import uncertainty_section
from finegrid.study.document import Study
from finegrid.study.settings import MapSettings
from finegrid.uncertainty.calibration import HeldOutCounts, calibrated
from finegrid.uncertainty.draws import Draws, Kept
from finegrid.uncertainty.precision import precision
from finegrid.uncertainty.rates import rate_draws
from finegrid.uncertainty.storage import save_draws
from finegrid.uncertainty.summaries import cell_summaries

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)
FEW_DRAWS = 19


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`held_out` has the model's predictions of the counted units, which 0.1.0 did not save.

    With an exposure, `draws` are of the cases, and `risk` of those that the risk makes expected.
    """

    draws: Draws
    exceed: tuple[float, ...] = ()
    held_out: HeldOutCounts | None = field(default=None, repr=False)
    risk: Draws | None = None
    exceed_rate: tuple[float, ...] = ()

    @classmethod
    def of(
        cls, counts: CountMap, model: Model, region: Region, study: Study, settings: MapSettings
    ) -> Self:
        """Calibrate draws around the map that a fitted model made of a region."""
        if (size := settings.draws) < FEW_DRAWS:
            log.warning("%d draws span less than a 90%% interval. Use 200 or so.", size)
        kept: Kept = study.units.allocate_from if settings.constrained else "none"
        exceed = tuple(dict.fromkeys(settings.exceed))
        if (exposure := study.inputs.exposure) is None:
            draws, held_out = calibrated(counts, model, region, size, study.seed, kept)
            return cls(draws, exceed, held_out)
        cases, risk = rate_draws(counts, model, region, exposure.factors(), size, study.seed, kept)
        return cls(cases, exceed, None, risk, tuple(dict.fromkeys(settings.exceed_rate)))

    @cached_property
    def rasters(self) -> dict[str, Floats]:
        """`sd`, `q05`, `q95`, `exceed_X` and `cv` per cell, as (time steps, rows, columns).

        With an exposure, `rate_sd` and so on are the same of the underlying risk.
        """
        rates = cell_summaries(self.risk, self.exceed_rate, rates=True) if self.risk else {}
        return cell_summaries(self.draws, self.exceed) | {f"rate_{k}": v for k, v in rates.items()}

    @cached_property
    def precision(self) -> pd.DataFrame:
        """The typical 90% interval by size of zone, at the time step with the largest total.

        With an exposure it is of the expected cases, and so of the risk.
        """
        return precision(self.risk or self.draws, self.draws.fullest_step)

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
        if self.risk:
            save_draws(folder / "pieces" / "risk", self.risk)
        for name, bands in self.rasters.items():
            write_geotiff(folder / f"{name}.tif", grid, steps, bands.__getitem__)
