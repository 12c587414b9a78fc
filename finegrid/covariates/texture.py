"""The moments and the texture of an image's band in each cell."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from finegrid.core.arrays import Floats, Ints, ratio, sum_by
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.covariates.base import Covariate, Layers
from finegrid.covariates.pixels import bounds_in, fine_pixel, per_cell
from finegrid.covariates.raster import single_band
from finegrid.covariates.site import StudyArea
from finegrid.io.options import RasterOptions
from finegrid.io.rasters import Raster
from finegrid.io.sources import Source
from finegrid.parcels.attributes import grey_span
from finegrid.spatial.texture import PAPER_GLCM, SPECTRAL, Glcm, spectral_attributes


class Image(RasterOptions):
    """An image, and how its texture is measured. `band` picks its near infrared."""

    path: Source = Field(description="The image.")
    window: int = Field(PAPER_GLCM.window, description="Side of the texture window, in pixels.")
    shift: int = Field(PAPER_GLCM.shift, description="Distance within a pair, in pixels.")
    levels: int = Field(PAPER_GLCM.levels, description="Number of grey levels.")

    @model_validator(mode="after")
    def _measurable(self) -> Self:
        _ = self.glcm
        return self

    @property
    def glcm(self) -> Glcm:
        return Glcm(self.window, self.shift, self.levels)


class Texture(Covariate, Image):
    """Four moments and four co-occurrence measures of the pixels in each cell."""

    def read(self, site: StudyArea) -> tuple[Raster, tuple[float, float]]:
        raster = single_band(site.open_raster(self.path, self))
        fine_pixel(raster, site)
        return raster, grey_span(raster, bounds_in(raster, site.grid))

    def layers(self, window: Grid, data: tuple[Raster, tuple[float, float]]) -> Layers:
        raster, span = data

        def measure(pixels: Grid, cells: Ints, count: int) -> dict[str, Floats]:
            def mean(layer: Floats) -> Floats:
                known = (cells >= 0) & ~np.isnan(layer)
                number = np.bincount(cells[known], minlength=count).astype(float)
                return ratio(sum_by(cells[known], layer[known], count), number, np.nan)

            found = spectral_attributes(raster.read(pixels.bounds)[0][0], span, self.glcm, mean)
            for name in ("NIR_SKEW", "NIR_KURT"):
                found[name][found["NIR_SD"] == 0] = 0
            return found

        found = per_cell(raster, window, measure, SPECTRAL, margin=self.window // 2)
        return {Layer(name): values for name, values in found.items()}
