"""Landscape metrics, with each cell as a landscape of its own."""

from typing import Annotated

from pydantic import Field, field_validator

from finegrid.core.arrays import Floats, Ints
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.covariates.base import Covariate, Layers
from finegrid.covariates.landcover import Codes, codes_under
from finegrid.covariates.pixels import fine_pixel, per_cell
from finegrid.covariates.raster import single_band
from finegrid.covariates.site import StudyArea
from finegrid.io.keys import Several
from finegrid.io.options import RasterOptions
from finegrid.io.sources import Source
from finegrid.parcels.cover import MappedCover
from finegrid.runtime.errors import unknown
from finegrid.spatial.landscape import METRICS, landscape_metrics
from finegrid.spatial.patches import find_patches


class Landscape(Covariate, RasterOptions):
    """The pattern of land cover within each cell."""

    path: Source = Field(description="The raster of class codes, finer than the grid.")
    classes: dict[str, Codes] = Field(description="Codes of `impervious`, `vegetation` and others.")
    metrics: Annotated[tuple[str, ...], Several] = Field(
        METRICS, min_length=1, description="The metrics to give. By default, all 24."
    )

    @field_validator("metrics")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in (name for name in names if name not in METRICS):
            raise ValueError(unknown("metric", name, METRICS))
        return names

    def read(self, site: StudyArea) -> tuple[MappedCover, tuple[float, float]]:
        raster = single_band(site.open_raster(self.path, self, "codes"))
        pixel = fine_pixel(raster, site)
        codes_under(raster, site, self.classes)
        return MappedCover(raster, self.classes), pixel

    def layers(self, window: Grid, data: tuple[MappedCover, tuple[float, float]]) -> Layers:
        cover, pixel = data

        def measure(pixels: Grid, cells: Ints, count: int) -> dict[str, Floats]:
            table = landscape_metrics(find_patches(cover.read(pixels), cells, pixel), count)
            # No patch to measure is a fact about a cell, not a gap to fill from its neighbours.
            table = table.fillna(0).where(table["PD"].notna(), axis=0)
            return {name: table[name].to_numpy() for name in self.metrics}

        found = per_cell(cover.raster, window, measure, self.metrics)
        return {Layer(name): values for name, values in found.items()}
