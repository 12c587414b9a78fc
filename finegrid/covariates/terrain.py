"""Altitude and slope from an elevation model."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from finegrid.core.arrays import Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.covariates.base import Covariate, Layers
from finegrid.covariates.categories import layer_name
from finegrid.covariates.raster import single_band
from finegrid.covariates.site import StudyArea
from finegrid.io.keys import Several
from finegrid.io.options import RasterOptions
from finegrid.io.rasters import Raster
from finegrid.io.sources import Source

METRES = {"metres": 1.0, "feet": 0.3048}


class Terrain(Covariate, RasterOptions):
    """Mean altitude in metres, and slope in degrees from each cell's eight neighbours."""

    path: Source = Field(description="The elevation model.")
    measures: Annotated[tuple[Literal["altitude", "slope"], ...], Several] = Field(
        ("altitude", "slope"), min_length=1, description='Any of "altitude" and "slope".'
    )
    unit: Literal["metres", "feet"] = Field("metres", description="Unit of the stored heights.")

    def read(self, site: StudyArea) -> tuple[StudyArea, Raster, int]:
        raster = single_band(site.open_raster(self.path, self))
        # Cells finer than the pixels form terraces, so neighbours are taken a pixel away.
        stride = max(round(max(raster.grid.cell_size) / min(site.grid.cell_size)), 1)
        return site, raster, stride

    def layers(self, window: Grid, data: tuple[StudyArea, Raster, int]) -> Layers:
        site, raster, stride = data
        altitude = raster.resample(window.padded(stride), "level")[0] * METRES[self.unit]
        values = {"altitude": altitude[stride:-stride, stride:-stride]}
        if "slope" in self.measures:
            height, width = site.sides(window) * stride
            rise = np.hypot(_rise(altitude, stride) / height, _rise(altitude.T, stride).T / width)
            rise[np.isnan(values["altitude"])] = np.nan
            values["slope"] = np.degrees(np.arctan(rise))
        return {Layer(layer_name(m, self.measures, "")): values[m] for m in self.measures}


def _rise(altitude: Floats, stride: int) -> Floats:
    """Horn's rise per stride down the rows, from those of its six differences that are known."""
    steps = altitude[stride:] - altitude[:-stride]
    known = ~np.isnan(steps)

    def total(values: Floats) -> Floats:
        both = values[stride:] + values[:-stride]
        return both[:, : -2 * stride] + 2 * both[:, stride:-stride] + both[:, 2 * stride :]

    return ratio(total(np.where(known, steps, 0)), total(known.astype(np.float32)))
