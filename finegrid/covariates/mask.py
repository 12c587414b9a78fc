"""Land where nobody can be, such as water."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.covariates.base import Layers
from finegrid.covariates.categories import Categorised
from finegrid.covariates.landcover import Codes, codes_under
from finegrid.covariates.raster import is_raster, single_band
from finegrid.covariates.shapes import Areas
from finegrid.covariates.site import StudyArea
from finegrid.io.options import RasterOptions
from finegrid.io.sources import Source
from finegrid.runtime.errors import InputError

MaskSource = Callable[[Grid], Floats]


class Mask(Categorised, RasterOptions):
    """The uninhabitable share of each cell. It gets no count, and is not a covariate."""

    path: Source = Field(description="Polygons, or a raster of class codes.")
    classes: Codes | None = Field(
        None, min_length=1, description="The raster's codes to mask. By default, all but 0."
    )
    invert: bool = Field(False, description="Whether the input marks the habitable land instead.")

    def read(self, site: StudyArea) -> MaskSource:
        return self._from_raster(site) if is_raster(self.path) else self._from_polygons(site)

    def layers(self, window: Grid, data: MaskSource) -> Layers:
        return {Layer("", "share", role="mask"): data(window)}

    def _from_raster(self, site: StudyArea) -> MaskSource:
        raster = single_band(site.open_raster(self.path, self, "mask"))
        if self.category:
            raise InputError(
                f"{raster.name} is a raster, with no columns. Name codes in `classes`."
            )
        codes = codes_under(raster, site, {"": self.classes} if self.classes else None)
        marked = self.classes or [code for code in codes if code]
        # Land that is not known has none of these codes, so it stays habitable.
        masked = [code for code in codes if (code in marked) != self.invert]
        return lambda window: raster.cover(window, lambda pixels: np.isin(pixels, masked))

    def _from_polygons(self, site: StudyArea) -> MaskSource:
        features = self.features("polygon")
        if self.classes:
            raise InputError(
                f"{features.name} holds polygons, so `classes` does not apply. Choose among them "
                "with `category` and `categories`."
            )
        areas = Areas(features.to_crs(site.grid.crs).geometry)
        near = site.near(features, areas.boxes, everywhere=False)
        together = self.model_copy(update={"by_category": False})
        (rows,) = together.groups(features, site, near).values()
        areas = areas.dissolved(rows[near[rows]])
        site.facts["covered"] = areas.cover_of_units(site)
        return (lambda window: 1 - areas.cover(window)) if self.invert else areas.cover
