"""Whether a raster's empty pixels mean "unknown" or "nothing there".

It is settled once for a study, from the pixels around its grid, so that no block can differ.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import ndimage

from finegrid.core.arrays import Bools, Floats
from finegrid.core.overlap import cell_shares
from finegrid.io.options import RasterOptions
from finegrid.io.rasters import Raster
from finegrid.runtime.errors import InputError

if TYPE_CHECKING:
    from finegrid.covariates.site import StudyArea

# What the pixels hold. A surface, such as altitude or an image, has a value everywhere.
PixelContent = Literal["surface", "level", "amount", "share", "light", "codes", "mask"]

# Under this share of a raster, or of the units' area, empty pixels are taken for strays.
FEW = 0.05
# Under this share, zeros among values are strays, and a hole or an island in a raster is small.
RARE = 0.01
# Small holes or islands make a pattern if they hold this share of the empty pixels or the values.
SCATTERED = 0.1
# The share of the units' area from which solid gaps are refused. A cloud leaves shares unknown.
SOLID_GAPS = {"amount": FEW, "share": 0.25}


@dataclass(frozen=True)
class Pattern:
    """Where a raster that stores next to no zeros is empty."""

    # The positions of the bands that hold any value.
    bands: list[int]
    pixels: int
    empty: int
    # Whether nearly all of its values are the same.
    is_marker: bool
    # Whether values have many holes or form many islands, as opposed to a few solid areas.
    is_scattered: bool


def settle_absence(
    raster: Raster, content: PixelContent, options: RasterOptions, site: "StudyArea"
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
    elif not found.is_scattered:
        nothing = False
        if content in SOLID_GAPS:
            gaps = _gaps_beside_values(raster, found.bands[0], site)
            _refuse_from(SOLID_GAPS[content], gaps, raster)
    # Clouds leave holes too, but not over most of a finished product.
    elif nothing := content in SOLID_GAPS or found.is_marker or share > 0.5:
        _refuse_from(FEW, _voids(raster, found.bands[0], site), raster)
    if not nothing:
        return raster
    site.tell(
        f"{raster.name} has gaps where zeros would be, so they are read as nothing there. If they "
        'are not known, set `absent = "unknown"`.'
    )
    return raster.with_absent_as_zero(found.bands)


def _pattern(raster: Raster, site: "StudyArea") -> Pattern | None:
    """None if the raster stores zeros: it has a way to say "nothing", so the rest is unknown."""
    pixels, empty = 0, np.zeros(raster.count, int)
    held = zeros = alike = holes = islands = 0
    for values, gaps in raster.around(site.grid):
        pixels += values[0].size
        zeros += int(np.count_nonzero(values == 0))
        if zeros >= RARE * pixels * raster.count:
            return None
        known = ~np.isnan(values)
        blank = ~known & ~gaps
        empty += blank.sum(axis=(1, 2))
        if (numbers := values[known]).size:
            held += numbers.size
            alike += int(
                np.count_nonzero(numbers == np.median(numbers[:: numbers.size // 999 + 1]))
            )
        for band in filter(np.any, blank):
            holes += _in_small_patches(band)
            islands += _in_small_patches(~band)
    if zeros > RARE * held:
        return None
    # A band with no value at all is a time step without a record.
    bands = np.flatnonzero(empty < pixels).tolist()
    blanks = int(empty[bands].sum())
    scattered = holes > SCATTERED * blanks or islands > SCATTERED * held
    return Pattern(bands, pixels * len(bands), blanks, alike > (1 - RARE) * held, scattered)


def _in_small_patches(marked: Bools) -> int:
    sizes = np.bincount(ndimage.label(marked)[0].ravel())[1:]
    return int(sizes[sizes <= max(RARE * marked.size, 1)].sum())


def _cover(raster: Raster, band: int, site: "StudyArea") -> tuple[Floats, Floats]:
    """The share of each cell that has values, and the share that is empty."""
    known = raster.cover(site.grid, np.isfinite, band)
    return known, raster.with_absent_as_zero().cover(site.grid, np.isfinite, band) - known


def _gaps_beside_values(raster: Raster, band: int, site: "StudyArea") -> float:
    """The share of the units' area that is empty, but for units that are even either way."""
    known, empty = _cover(raster, band, site)
    units = cell_shares(site.units.make_valid().to_numpy(), site.grid)
    return float((units @ empty.ravel())[units @ known.ravel() > 0].sum() / units.sum())


def _voids(raster: Raster, band: int, site: "StudyArea") -> float:
    """The share of the units' area in empty squares a fifth as wide as the grid."""
    known, empty = _cover(raster, band, site)
    side = max(math.isqrt(empty.size) // 5, 5) | 1
    # By a share, so that a stray value does not break up a void.
    bare = np.where(known > 0, 0.0, empty)
    centres = ndimage.uniform_filter(bare, side, mode="constant") > 1 - RARE
    voids = ndimage.maximum_filter(centres, side)
    units = cell_shares(site.units.make_valid().to_numpy(), site.grid)
    return float((units @ voids.ravel()).sum() / units.sum())


def _refuse_from(limit: float, share: float, raster: Raster) -> None:
    """A solid gap may be empty land, or land that was not surveyed."""
    if share >= limit:
        raise InputError(
            f"{raster.name} is empty on {share:.0%} of the units' area, in large patches. Set "
            '`absent = "zero"` if nothing is there, or `absent = "unknown"` if that is not known.'
        )
