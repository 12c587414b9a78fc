"""The share of each land-cover class in each cell."""

from typing import Annotated

from pydantic import Field

from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.limits import require_within_limit
from finegrid.covariates.base import Covariate, Layers
from finegrid.covariates.raster import single_band
from finegrid.covariates.site import StudyArea
from finegrid.io.keys import Several
from finegrid.io.options import RasterOptions
from finegrid.io.rasters import Raster
from finegrid.io.sources import Source
from finegrid.runtime.errors import InputError, listing

Codes = Annotated[tuple[int, ...], Several]
Classes = dict[str, tuple[int, ...]]


class LandCover(Covariate, RasterOptions):
    """Class shares from a raster of codes."""

    path: Source = Field(description="The raster of class codes.")
    classes: dict[str, Codes] | None = Field(
        None,
        min_length=1,
        description="Codes by class, as { green = [3, 4] }. By default, each code is a class.",
    )

    def read(self, site: StudyArea) -> tuple[Raster, Classes]:
        raster = single_band(site.open_raster(self.path, self, "codes"))
        codes = codes_under(raster, site, self.classes)
        if raster.absent_is_zero and not self.absent:
            codes = [code for code in codes if code]  # Empty land is in no class.
        classes = self.classes or {str(code): (code,) for code in codes}
        remedy = 'Merge them with `classes`, or use `kind = "raster"` for a measured quantity.'
        require_within_limit("categories", len(classes), raster.name, remedy)
        if unnamed := sorted(set(codes).difference(*classes.values())):
            site.tell(f"the codes {listing(unnamed)} of {raster.name} are in none of the classes.")
        return raster, classes

    def layers(self, window: Grid, data: tuple[Raster, Classes]) -> Layers:
        raster, classes = data
        shares = raster.shares(window, classes)
        return {Layer(name, "share"): share for name, share in zip(classes, shares, strict=True)}


def codes_under(raster: Raster, site: StudyArea, classes: Classes | None) -> list[int]:
    """The codes under the grid. There must be some, and the classes must name at least one."""
    codes = raster.codes(site.grid)
    if not codes:
        raise InputError(f"{raster.name} has no data over the units. Check `nodata` and `crs`.")
    if classes and not any(set(codes) & set(some) for some in classes.values()):
        raise InputError(
            f"{raster.name} has none of the codes in `classes` over the units. "
            f"Choose from {listing(codes, limit=20)}."
        )
    return codes
