"""Rasters from files or xarray objects, read by window and brought onto any grid."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import Any, Self

import numpy as np
import pandas as pd
from affine import Affine
from numpy.typing import NDArray

from finegrid.core.arrays import Bools
from finegrid.core.grid import Grid
from finegrid.core.projection import Bounds
from finegrid.core.sentinels import HUGE, find_sentinel, spelled
from finegrid.io.bands import Band, Stack, Window
from finegrid.io.crs import choose_crs
from finegrid.io.options import RASTER_DEFAULTS, TABLE_DEFAULTS, RasterOptions, TableOptions
from finegrid.io.stacks import RasterSource, open_stack, select_bands
from finegrid.io.stamps import parse_stamps, times_in_labels
from finegrid.runtime.errors import InputError, require_choice
from finegrid.spatial.regrid import Footprints, Placement, Values, full_turn
from finegrid.spatial.tiles import window_under

log = logging.getLogger(__name__)

TILE_VALUES = 2**22  # Pixels x layers held at once.
SURROUNDINGS = 2**24  # Pixels x layers that show a file's habits.
# The year in the names of annual night lights, VNL_v22_npp-j01_2022_... and F182012.v4c_...
PRODUCT_YEAR = re.compile(
    r"(?:VNL_v\d+_[a-z][\w-]*?_|F\d\d)((?:19|20)\d\d)(?:\d\d-\d{6})?(?![^._])"
)


@dataclass(frozen=True, eq=False)
class Raster:
    """Bands on one north-up grid. `bands` arguments are positions from 0, as in `labels`."""

    name: str
    grid: Grid
    _bands: tuple[Band, ...]
    _south_up: bool

    @property
    def count(self) -> int:
        return len(self._bands)

    @property
    def is_labelled(self) -> bool:
        return all(band.label is not None for band in self._bands)

    @property
    def labels(self) -> list[Any]:
        """Each band's description, time or file name; failing those, its number from 1."""
        return [i if band.label is None else band.label for i, band in enumerate(self._bands, 1)]

    @property
    def tags_zero(self) -> bool:
        """Whether 0 is a mark for no data."""
        return any(band.zero in band.nodata for band in self._bands)

    @property
    def absent_is_zero(self) -> bool:
        return any(band.absent_is_zero for band in self._bands)

    def with_zero_untagged(self) -> Self:
        bands = (replace(b, nodata=tuple(set(b.nodata) - {b.zero})) for b in self._bands)
        return replace(self, _bands=tuple(bands))

    def with_absent_as_zero(self, bands: Sequence[int] | None = None) -> Self:
        """A copy whose empty pixels read 0. Gaps between its tiles stay unknown."""
        chosen = range(self.count) if bands is None else set(bands)
        filled = (replace(b, absent_is_zero=i in chosen) for i, b in enumerate(self._bands))
        return replace(self, _bands=tuple(filled))

    def stamps(self, options: TableOptions = TABLE_DEFAULTS) -> pd.Index:
        """The time of each band, from labels such as H6, 2017 or lights_2020-01."""
        if not self.is_labelled:
            raise InputError(
                f"{self.name}: its bands have no times. Describe each band by its hour, year or "
                "date, or give one file per time step with the time in its name."
            )
        labels = self.labels
        if all(isinstance(label, str) for label in labels):
            years = [found[1] for label in labels if (found := PRODUCT_YEAR.match(label))]
            labels = years if len(years) == len(labels) else times_in_labels(labels)
        return parse_stamps(
            labels, options, lambda i: f"{self.name}, band {i + 1}", header=str(self.labels[0])
        )

    def read(
        self, bounds: Bounds | None = None, bands: Sequence[int] | None = None
    ) -> tuple[Values, Grid]:
        """The pixels under a box in the raster's CRS, as (bands, h, w) with NaN for nodata."""
        if not (grid := window_under(self.grid, self.grid.bounds if bounds is None else bounds)):
            raise InputError(
                f"{self.name} lies outside the study area. Check the keys `path` and `crs`."
            )
        (top, left), (height, width) = self.grid.offset(grid), grid.shape
        return self._load(np.s_[top : top + height, left : left + width], self._choose(bands)), grid

    def resample(
        self, grid: Grid, nature: str, bands: Sequence[int] | None = None
    ) -> NDArray[np.float32]:
        """The bands on another grid, with NaN where nothing is known.

        An "amount" is shared out by area, so that its sum is kept. A "level" or a "share" is
        averaged over the known part of each cell.
        """
        require_choice("nature", nature, ("amount", "share", "level"))
        chosen = self._choose(bands)

        def load(window: Window) -> Values:
            values = self._load(window, chosen)
            if nature == "amount" and (negative := values[values < 0]).size:
                # Real losses come in many sizes, and a code such as -200 in one.
                if negative.min() == negative.max() <= -9 and not negative[0] % 1:
                    raise self._untagged((negative[0] - chosen[0].offset) / chosen[0].scale)
                log.warning("%s holds negative amounts, which are summed as they are.", self.name)
            return values

        return self._regrid(grid, len(chosen), load, mean=nature != "amount")

    def shares(self, grid: Grid, classes: Mapping[str, Sequence[int]]) -> NDArray[np.float32]:
        """The share of each class in the known part of each cell, from the first band's codes."""

        def load(window: Window) -> Values:
            (codes,) = self._load(window, self._bands[:1])
            member = np.array([np.isin(codes, list(some)) for some in classes.values()], np.float32)
            member[:, np.isnan(codes)] = np.nan
            return member

        return self._regrid(grid, len(classes), load, mean=True)

    def cover(self, grid: Grid, marks: Callable[[Values], Bools], band: int = 0) -> Values:
        """The share of each whole cell that lies on the pixels of a band that `marks` picks."""
        result = np.zeros(grid.shape, np.float32)
        for cells, footprints, window in self._tiles(grid, 1):
            marked = marks(self._load(window, self._choose([band]))).astype(np.float32)
            result[cells] = footprints.gather(marked, window, mean=False)[0] / footprints.areas()
        return np.nan_to_num(result).clip(0, 1)

    def around(self, grid: Grid) -> Iterator[tuple[Values, Bools]]:
        """The pixels under and near a grid in squares, each with its gaps between tiles.

        A small raster is given whole. Values are not checked, since most will not be used.
        """
        outline = Placement(grid, self.grid).outline()
        reach = math.isqrt(SURROUNDINGS // self.count)
        side = max(math.isqrt(TILE_VALUES // self.count), 1)
        spans = []
        for span, size in zip(outline.window(self.grid), self.grid.shape, strict=True):
            spare = max(reach - (span.stop - span.start), 0)
            start = min(max(min(span.start - spare // 2, size - reach), 0), span.start)
            stop = max(min(start + reach, size), span.stop)
            spans.append([slice(at, min(at + side, stop)) for at in range(start, stop, side)])
        for rows, columns in product(*spans):
            yield self._pixels((rows, columns), self._bands, checked=False)

    def codes(self, grid: Grid) -> list[int]:
        """The distinct class codes of the first band in the window under a grid, in order."""
        found = np.empty(0)
        for _, _, window in self._tiles(grid, 1):
            found = np.union1d(found, pd.unique(self._load(window, self._bands[:1]).ravel()))
            found = found[~np.isnan(found)]
            for value in found[found % 1 != 0][:1]:
                raise InputError(
                    f"{self.name} holds {value:g}, but class codes are whole numbers. "
                    'Use `kind = "raster"` for a measured quantity.'
                )
        return [int(code) for code in found]

    def _choose(self, bands: Sequence[int] | None) -> Sequence[Band]:
        return self._bands if bands is None else [self._bands[i] for i in bands]

    def _regrid(
        self, grid: Grid, layers: int, load: Callable[[Window], Values], *, mean: bool
    ) -> NDArray[np.float32]:
        result = np.full((layers, *grid.shape), np.nan, np.float32)
        for cells, footprints, window in self._tiles(grid, layers):
            result[:, *cells] = footprints.gather(load(window), window, mean=mean)
        return result

    def _tiles(self, grid: Grid, layers: int) -> Iterator[tuple[Window, Footprints, Window]]:
        """Blocks of cells, halved until they and the pixels under them fit in little memory."""
        placement = Placement(grid, self.grid)
        budget = max(TILE_VALUES // max(layers, 1), 1)
        blocks = [(range(grid.shape[0]), range(grid.shape[1]))]
        while blocks:
            rows, columns = blocks.pop()
            cells = len(rows) * len(columns)
            if cells <= budget:
                footprints = placement.footprints(rows, columns)
                window = footprints.window(self.grid)
                pixels = (window[0].stop - window[0].start) * (window[1].stop - window[1].start)
                if not pixels:
                    continue
                if pixels <= budget or cells == 1:
                    block = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
                    yield block, footprints, window
                    continue
            # Wide blocks suit files that are stored row by row.
            if len(rows) > 1 and 16 * len(rows) >= len(columns):
                half = len(rows) // 2
                blocks += [(rows[half:], columns), (rows[:half], columns)]
            else:
                half = len(columns) // 2
                blocks += [(rows, columns[half:]), (rows, columns[:half])]

    def _load(self, window: Window, bands: Sequence[Band]) -> Values:
        return self._pixels(window, bands, checked=True)[0]

    def _pixels(self, window: Window, bands: Sequence[Band], checked: bool) -> tuple[Values, Bools]:
        """The values in a window, and which of them lie in gaps between tiles."""
        (rows, columns), (height, width) = window, self.grid.shape
        start = columns.start % width
        stop = start + columns.stop - columns.start
        if stop > width:  # The window crosses the seam of a global raster.
            parts = slice(start, width), slice(0, stop - width)
            sides = [self._pixels((rows, part), bands, checked=checked) for part in parts]
            values, gaps = (np.concatenate(each, axis=2) for each in zip(*sides, strict=True))
            return values, gaps
        columns = slice(start, stop)
        if self._south_up:
            rows = slice(height - rows.stop, height - rows.start)
        layers, gaps = [], np.zeros((len(bands), rows.stop - rows.start, stop - start), bool)
        for store, group in groupby(bands, key=lambda band: band.store):
            together = list(group)
            stored = store.read([band.index for band in together], (rows, columns))
            layers += [self._decode(*pair, checked) for pair in zip(stored, together, strict=True)]
        for layer, gap, band in zip(layers, gaps, bands, strict=True):
            if band.tiles is not None:
                gap[:] = band.gaps((rows, columns))
                layer[gap] = np.nan
        values = np.stack(layers) if len(layers) > 1 else layers[0][None]
        return (values[:, ::-1], gaps[:, ::-1]) if self._south_up else (values, gaps)

    def _decode(self, stored: NDArray[Any], band: Band, checked: bool) -> Values:
        # float32 only where it holds every stored value exactly.
        values = np.ma.getdata(stored).astype(np.result_type(stored.dtype, np.float32))
        if np.ma.is_masked(stored):
            values[np.ma.getmaskarray(stored)] = np.nan
        for nodata in band.nodata:
            values[np.abs(values) > HUGE if abs(nodata) > HUGE else values == nodata] = np.nan
        top = np.iinfo(stored.dtype).max if stored.dtype.kind in "iu" else None
        if checked and (mark := find_sentinel(values, top)) is not None:
            raise self._untagged(mark)
        if (band.scale, band.offset) != (1, 0):
            values = values.astype(np.float64) * band.scale + band.offset
        if band.absent_is_zero:
            values[np.isnan(values)] = 0
        return values

    def _untagged(self, mark: float | np.floating) -> InputError:
        return InputError(
            f"{self.name} holds {spelled(mark)}, which looks like a mark for missing data but is "
            f"not tagged as one. Declare it with `nodata = {spelled(mark)}`."
        )


def open_raster(source: RasterSource, *, options: RasterOptions = RASTER_DEFAULTS) -> Raster:
    """Describe a raster without reading its values. Several files on one grid make a stack."""
    return _placed(open_stack(source, options.variable), options)


def grid_like(source: RasterSource, variable: str | None, crs: str | int | None) -> Grid:
    """The cells of a raster. `crs` is for one that has none: cells cannot be reprojected."""
    stack = open_stack(source, variable)
    grid = _placed(stack, RasterOptions(crs=crs)).grid
    if crs and stack.crs and grid.crs != _placed(stack, RASTER_DEFAULTS).grid.crs:
        raise InputError(f"{stack.name} has another CRS, which the grid takes: leave `crs` out.")
    return grid


def _placed(stack: Stack, options: RasterOptions) -> Raster:
    t, (height, _) = stack.transform, stack.shape
    if t.b or t.d or t.a < 0:
        raise InputError(f"{stack.name} is rotated or mirrored. Warp it to a north-up grid first.")
    upright = Affine(t.a, 0, t.c, 0, -abs(t.e), max(t.f, t.f + t.e * height))
    bounds = t.c, upright.f + upright.e * height, t.c + t.a * stack.shape[1], upright.f
    crs = choose_crs(options.crs, stack.crs, bounds, stack.name)
    if stack.in_km and crs.is_projected:
        upright = Affine.scale(1000 / crs.axis_info[0].unit_conversion_factor) @ upright
    grid = Grid(crs, upright, stack.shape)
    # A global raster may repeat its first columns after its last.
    grid = grid.window(0, 0, height, full_turn(grid) or grid.shape[1])
    chosen = select_bands(stack, options)
    bands = tuple(replace(band, nodata=band.nodata + options.declared) for band in chosen)
    raster = Raster(stack.name, grid, bands, t.e > 0)
    return raster.with_absent_as_zero() if options.absent == "zero" else raster
