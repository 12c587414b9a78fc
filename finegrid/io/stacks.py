"""The bands of a file, of several files on one grid, or of an xarray object."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from finegrid.io.bands import Band, Stack, open_gdal
from finegrid.io.names import FilePath, expand, find
from finegrid.io.options import RasterOptions
from finegrid.io.stamps import is_stamp
from finegrid.runtime.errors import InputError
from finegrid.spatial.regrid import SNAP

if TYPE_CHECKING:
    import xarray as xr

RasterSource: TypeAlias = "FilePath | Sequence[FilePath] | xr.DataArray | xr.Dataset"


def open_stack(source: RasterSource, variable: str | None) -> Stack:
    if isinstance(source, str | PathLike):
        return _open_files(expand(source), variable)
    if isinstance(source, Sequence):
        return _open_files([path for item in source for path in expand(item)], variable)
    from finegrid.io.cubes import open_cube

    return open_cube(source, variable)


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
        replace(band, label=Path(path.name.removesuffix(".gz")).stem)
        if len(stack.bands) == 1 and not is_stamp(str(band.label))
        else band
        for path, stack in zip(paths, stacks, strict=True)
        for band in stack.bands
    ]
    return replace(first, name=f"{first.name} and {len(rest)} more", bands=bands)


def _open_file(path: Path, variable: str | None) -> Stack:
    # The Zarr 3 that GDAL writes may lack fields that other readers require.
    by_gdal = any(b'"_CRS"' in each.read_bytes() for each in path.glob("*/zarr.json"))
    if (path.is_dir() and not by_gdal) or path.suffix.lower() in (".nc", ".nc4", ".cdf"):
        from finegrid.io.cubes import open_cube

        return open_cube(path, variable)
    return open_gdal(path)


def select_bands(stack: Stack, options: RasterOptions) -> list[Band]:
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
