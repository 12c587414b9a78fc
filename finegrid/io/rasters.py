"""Rasters from files or xarray objects, read by window and brought onto any grid."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from affine import Affine
from numpy.typing import NDArray

from finegrid.core.errors import InputError, require_choice
from finegrid.core.grid import Grid
from finegrid.core.projection import Bounds
from finegrid.core.sentinels import HUGE, find_sentinel, spelled
from finegrid.io.bands import Band, Stack, Window, open_gdal
from finegrid.io.crs import choose_crs
from finegrid.io.names import FilePath, expand, find
from finegrid.io.options import RASTER_DEFAULTS, TABLE_DEFAULTS, RasterOptions, TableOptions
from finegrid.io.regrid import SNAP, Footprints, Placement, Values
from finegrid.io.stamps import is_stamp, parse_stamps, times_in_labels

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["Raster", "RasterOptions", "RasterSource", "open_raster"]

log = logging.getLogger(__name__)

RasterSource: TypeAlias = "FilePath | Sequence[FilePath] | xr.DataArray | xr.Dataset"

TILE_VALUES = 2**22  # Pixels x layers held at once.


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

    def stamps(self, options: TableOptions = TABLE_DEFAULTS) -> pd.Index:
        """The time of each band, from labels such as H6, 2017 or lights_2020-01."""
        if not self.is_labelled:
            raise InputError(
                f"{self.name}: its bands have no times. Describe each band by its hour, year or "
                "date, or give one file per time step with the time in its name."
            )
        labels = self.labels
        if all(isinstance(label, str) for label in labels):
            labels = times_in_labels(labels)
        return parse_stamps(labels, options, lambda i: f"{self.name}, band {i + 1}")

    def read(
        self, bounds: Bounds | None = None, bands: Sequence[int] | None = None
    ) -> tuple[Values, Grid]:
        """The pixels under a box in the raster's CRS, as (bands, h, w) with NaN for nodata."""
        height, width = self.grid.shape
        top, left, bottom, right = self.grid.span(self.grid.bounds if bounds is None else bounds)
        top, bottom = np.clip([top, bottom], 0, height).tolist()
        left, right = np.clip([left, right], 0, width).tolist()
        if top == bottom or left == right:
            raise InputError(
                f"{self.name} lies outside the study area. Check the keys `path` and `crs`."
            )
        values = self._load((slice(top, bottom), slice(left, right)), self._choose(bands))
        return values, self.grid.window(top, left, bottom, right)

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
            if nature == "amount" and (values < 0).any():
                log.warning(
                    "%s holds negative amounts. If they stand for no data, set `nodata`.", self.name
                )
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
        (rows, columns), (height, width) = window, self.grid.shape
        start = columns.start % width
        stop = start + columns.stop - columns.start
        if stop > width:  # The window crosses the seam of a global raster.
            parts = slice(start, width), slice(0, stop - width)
            return np.concatenate([self._load((rows, part), bands) for part in parts], axis=2)
        columns = slice(start, stop)
        if self._south_up:
            rows = slice(height - rows.stop, height - rows.start)
        layers = []
        for store, group in groupby(bands, key=lambda band: band.store):
            together = list(group)
            stored = store.read([band.index for band in together], (rows, columns))
            layers += [self._decode(*pair) for pair in zip(stored, together, strict=True)]
        values = np.stack(layers) if len(layers) > 1 else layers[0][None]
        return values[:, ::-1] if self._south_up else values

    def _decode(self, stored: NDArray[Any], band: Band) -> Values:
        # float32 only where it holds every stored value exactly.
        values = stored.astype(np.result_type(stored.dtype, np.float32))
        for nodata in band.nodata:
            values[np.abs(values) > HUGE if abs(nodata) > HUGE else values == nodata] = np.nan
        top = np.iinfo(stored.dtype).max if stored.dtype.kind in "iu" else None
        if (mark := find_sentinel(values, top)) is not None:
            raise InputError(
                f"{self.name} holds {spelled(mark)}, which looks like a mark for missing data but "
                f"is not tagged as one. Declare it with `nodata = {spelled(mark)}`."
            )
        if (band.scale, band.offset) != (1, 0):
            return values.astype(np.float64) * band.scale + band.offset
        return values


def open_raster(source: RasterSource, *, options: RasterOptions = RASTER_DEFAULTS) -> Raster:
    """Describe a raster without reading its values. Several files on one grid make a stack."""
    return _placed(_open(source, options.variable), options)


def grid_like(source: RasterSource, variable: str | None, crs: str | int | None) -> Grid:
    """The cells of a raster. `crs` is for one that has none: cells cannot be reprojected."""
    stack = _open(source, variable)
    grid = _placed(stack, RasterOptions(crs=crs)).grid
    if crs and stack.crs and grid.crs != _placed(stack, RASTER_DEFAULTS).grid.crs:
        raise InputError(f"{stack.name} has another CRS, which the grid takes: leave `crs` out.")
    return grid


def _open(source: RasterSource, variable: str | None) -> Stack:
    if isinstance(source, str | PathLike):
        return _open_files(expand(source), variable)
    if isinstance(source, Sequence):
        return _open_files([path for item in source for path in expand(item)], variable)
    from finegrid.io.cubes import open_cube

    return open_cube(source, variable)


def _placed(stack: Stack, options: RasterOptions) -> Raster:
    t, (height, _) = stack.transform, stack.shape
    if t.b or t.d or t.a < 0:
        raise InputError(f"{stack.name} is rotated or mirrored. Warp it to a north-up grid first.")
    upright = Affine(t.a, 0, t.c, 0, -abs(t.e), max(t.f, t.f + t.e * height))
    bounds = t.c, upright.f + upright.e * height, t.c + t.a * stack.shape[1], upright.f
    grid = Grid(choose_crs(options.crs, stack.crs, bounds, stack.name), upright, stack.shape)
    declared = () if options.nodata is None else tuple(np.ravel(options.nodata).tolist())
    bands = [replace(band, nodata=band.nodata + declared) for band in _select(stack, options)]
    return Raster(stack.name, grid, tuple(bands), t.e > 0)


def _open_files(paths: list[Path], variable: str | None) -> Stack:
    if not paths:
        raise InputError("The list of raster files is empty. Name at least one.")
    first, *rest = stacks = [_open_file(path, variable) for path in paths]
    if not rest:
        return first
    for other in rest:
        same_place = other.transform.almost_equals(first.transform, SNAP * abs(first.transform.a))
        if not same_place or other.shape != first.shape or other.crs != first.crs:
            raise InputError(
                f"{other.name} is not on the grid of {first.name}, so they cannot be stacked. "
                "If they are tiles of one layer, join them with `gdalbuildvrt` and give the VRT."
            )
    bands = [
        replace(band, label=path.stem)
        if len(stack.bands) == 1 and not is_stamp(str(band.label))
        else band
        for path, stack in zip(paths, stacks, strict=True)
        for band in stack.bands
    ]
    return replace(first, name=f"{first.name} and {len(rest)} more", bands=bands)


def _open_file(path: Path, variable: str | None) -> Stack:
    if path.is_dir() or path.suffix.lower() in (".nc", ".nc4", ".cdf"):
        from finegrid.io.cubes import open_cube

        return open_cube(path, variable)
    from rasterio.errors import NotGeoreferencedWarning

    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return open_gdal(path)


def _select(stack: Stack, options: RasterOptions) -> list[Band]:
    wanted = options.bands if options.band is None else (options.band,)
    if wanted is None:
        return stack.bands
    unnamed = all(band.label is None for band in stack.bands)
    labels = [
        str(number if band.label is None else band.label).removesuffix(" 00:00:00")
        for number, band in enumerate(stack.bands, 1)
    ]
    chosen = []
    for band in wanted:
        possible = 1 <= band <= len(labels) if isinstance(band, int) else not unnamed
        if not possible:
            other = ": its bands have no names" if unnamed else ", or a band's label in quotes"
            raise InputError(
                f"{stack.name} has no band {band!r}. Give a number from 1 to {len(labels)}{other}."
            )
        position = band - 1 if isinstance(band, int) else find("band", band, labels, stack.name)
        chosen.append(stack.bands[position])
    return chosen
