"""Whether a raster's empty pixels mean "unknown" or "nothing there".

It is settled once for a study, from the pixels around its grid, so that no block can differ.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import ndimage

from finegrid.core.arrays import Bools
from finegrid.core.overlap import cell_shares
from finegrid.io.options import RasterOptions
from finegrid.io.rasters import Raster
from finegrid.runtime.errors import InputError

if TYPE_CHECKING:
    from finegrid.covariates.site import StudyArea

# What the pixels hold. A surface, such as altitude or an image, has a value everywhere.
Content = Literal["surface", "level", "amount", "share", "light", "codes", "mask"]

# Under this share of a raster, or of the units' area, empty pixels are taken for strays.
FEW = 0.05


@dataclass(frozen=True)
class Pattern:
    """Where a raster that stores no zero is empty."""

    # The positions of the bands that hold any value.
    bands: list[int]
    pixels: int
    empty: int
    # Whether all of its values are the same.
    is_marker: bool
    # Whether values have holes or form islands, as opposed to one area with a margin.
    is_scattered: bool


def settle_absence(
    raster: Raster, content: Content, options: RasterOptions, site: "StudyArea"
) -> Raster:
    """The raster, with 0 in its empty pixels if they mean that nothing is there."""
    if options.absent or 0 in options.declared or content == "surface":
        return raster
    if raster.tags_zero and content in ("amount", "share", "light", "mask"):
        return raster.with_zero_untagged()
    if content == "level" and not raster.tags_zero:
        return raster
    if (found := _pattern(raster, site)) is None:
        return raster
    if content == "mask":
        return raster.with_absent_as_zero()
    if not found.empty:
        return raster
    share = found.empty / found.pixels
    if found.is_marker and raster.tags_zero:
        nothing = True
    elif content == "level" or found.empty == 1 or share < FEW:
        nothing = False
    elif content in ("light", "codes"):
        # Clouds leave holes too, but not over most of a finished product.
        nothing = found.is_scattered and (found.is_marker or share > 0.5)
    elif not (nothing := found.is_scattered):
        _refuse_if_it_matters(raster, found.bands[0], site)
    if not nothing:
        return raster
    site.tell(
        f"{raster.name} stores no zero, so its empty pixels are read as nothing there. If they "
        'are not known, set `absent = "unknown"`.'
    )
    return raster.with_absent_as_zero(found.bands)


def _pattern(raster: Raster, site: "StudyArea") -> Pattern | None:
    """None if the raster stores zeros: it has a way to say "nothing", so the rest is unknown."""
    pixels, empty = 0, np.zeros(raster.count, int)
    low, high, scattered = np.inf, -np.inf, False
    for values, gaps in raster.around(site.grid):
        if (values == 0).any():
            return None
        known = ~np.isnan(values)
        blank = ~known & ~gaps
        pixels += values[0].size
        empty += blank.sum(axis=(1, 2))
        low = np.fmin(low, np.fmin.reduce(values, axis=None))
        high = np.fmax(high, np.fmax.reduce(values, axis=None))
        scattered = scattered or any(map(_is_scattered, ~blank))
    # A band with no value at all is a time step without a record.
    bands = np.flatnonzero(empty < pixels).tolist()
    return Pattern(bands, pixels * len(bands), int(empty[bands].sum()), low == high, scattered)


def _is_scattered(filled: Bools) -> bool:
    if filled.all():
        return False
    margin = np.pad(~filled, 1, constant_values=True)
    return ndimage.label(filled)[1] > 1 or ndimage.label(margin)[1] > 1


def _refuse_if_it_matters(raster: Raster, band: int, site: "StudyArea") -> None:
    """One area of values may be a town in empty land, or all that was surveyed.

    It makes no difference to a unit that has no value at all, which is even either way.
    """
    known = raster.cover(site.grid, np.isfinite, band)
    reached = raster.with_absent_as_zero().cover(site.grid, np.isfinite, band)
    units = cell_shares(site.units.make_valid().to_numpy(), site.grid)
    empty = units @ (reached - known).ravel()
    if (share := empty[units @ known.ravel() > 0].sum() / units.sum()) >= FEW:
        raise InputError(
            f"{raster.name} is empty on {share:.0%} of the units' area, and stores no zero. Set "
            '`absent = "zero"` if nothing is there, or `absent = "unknown"` if that is not known.'
        )
