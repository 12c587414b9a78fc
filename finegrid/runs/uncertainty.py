"""The uncertainty of a map: its draws, their summaries per cell, and how they were calibrated."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

import pandas as pd
from sklearn.base import clone

from finegrid.core.arrays import Floats
from finegrid.core.maps import CountMap, labelled
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.evaluation.ablation import Selection
from finegrid.io.writers import write_geotiff
from finegrid.models.base import Model, Probabilistic
from finegrid.models.bayes import Bayes
from finegrid.models.wrapper import innermost
from finegrid.report.maps import map_section
from finegrid.report.page import Section
from finegrid.report.posterior import coefficients_section, posterior_section
from finegrid.report.scores import selection_labels
from finegrid.report.uncertainty import uncertainty_section
from finegrid.runs.reporting import attempt
from finegrid.runs.stored_draws import save_draws
from finegrid.study.document import Study
from finegrid.study.settings import MapSettings
from finegrid.uncertainty.calibration import (
    SURFACES,
    HeldOutCounts,
    held_out_counts,
    posterior_surfaces,
)
from finegrid.uncertainty.draws import Draws, Kept
from finegrid.uncertainty.residuals import Errors
from finegrid.uncertainty.summaries import cell_summaries

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)
FEW_DRAWS = 19
MOST_SELECTIONS = 8


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`held_out` has the model's predictions of the counted units, unless loaded from a folder."""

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
        errors, surfaces = Errors.from_held_out(observed.counts, held_out.predicted), None
        if isinstance(model, Probabilistic):
            surfaces = posterior_surfaces(
                model, region, counts, min(size, SURFACES), seed=study.seed
            )
        kept: Kept = study.units.allocate_from if settings.constrained else "none"
        draws = Draws(counts, errors, size, study.seed, kept, surfaces)
        return cls(draws, tuple(dict.fromkeys(settings.exceed)), held_out)

    @cached_property
    def rasters(self) -> dict[str, Floats]:
        """`sd`, `q05`, `q95` and `exceed_X` per cell, as (time steps, rows, columns)."""
        return cell_summaries(self.draws, self.exceed)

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
            *attempt(
                "How sure the map is",
                lambda: uncertainty_section(self.draws, self.rasters, model, self.held_out),
            ),
        ]

    def write(self, folder: Path) -> None:
        """Add the summary maps and the draws to a run folder that holds the map."""
        grid, steps = self.draws.map.grid, self.draws.map.times.names
        save_draws(folder / "pieces", self.draws)
        for name, bands in self.rasters.items():
            write_geotiff(folder / f"{name}.tif", grid, steps, bands.__getitem__)


def posterior_sections(name: str, model: Model) -> list[Section]:
    """A fitted model's posterior against its prior, if it has one."""
    if not isinstance(innermost(model), Bayes):
        return []

    def section() -> Section:
        posterior, prior = cast(Bayes, model).draws(), cast(Bayes, model).prior_draws()
        label = f"{name} (all days pooled)" if "day" in posterior else name
        return posterior_section(label, _pooled(posterior), _pooled(prior))

    return attempt("The posterior", section)


def coefficient_sections(
    models: Mapping[str, Model], region: Region, selections: Sequence[Selection]
) -> list[Section]:
    """The first Bayesian model's coefficients, fitted to all units under each selection."""
    name = next((key for key in models if isinstance(innermost(models[key]), Bayes)), None)
    if name is None or not region.layers:
        return []
    labels = selection_labels([each.name for each in selections])
    shown = selections[-MOST_SELECTIONS:]

    def posterior(selection: Selection) -> pd.DataFrame:
        return _pooled(clone(models[name]).fit(region.select(selection.layers(region)[0])).draws())

    def section() -> Section:
        tables = run_tasks(posterior, shown, label=f"Fitting {name} to all units", portable=True)
        named = {labels[each.name]: table for each, table in zip(shown, tables, strict=True)}
        return coefficients_section(name, named)

    return attempt("Coefficients by covariates", section)


def _pooled(draws: pd.DataFrame) -> pd.DataFrame:
    """The draws of a fit per day as one sample, of the parameters that every day has."""
    return draws.select_dtypes("number").dropna(axis="columns")
