"""Parcels in batches that each lie on a small window of a grid, so that memory stays bounded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from finegrid.core.arrays import Floats, Ints, Labels, ratio
from finegrid.core.grid import Grid
from finegrid.core.overlap import cell_shares
from finegrid.core.parallel import run_tasks
from finegrid.core.projection import Bounds
from finegrid.runtime.errors import InputError

TILE = 768  # A batch holds the parcels whose centres lie in one square of this many pixels.
MOST_PIXELS = 50_000_000  # of one window. Texture takes roughly 100 bytes for each.


@dataclass(frozen=True, eq=False)
class Tile:
    """Some parcels, in the CRS of a window that holds them."""

    parcels: Labels
    window: Grid

    @cached_property
    def shares(self) -> sparse.csr_array:
        return cell_shares(self.parcels, self.window)

    def mean(self, layer: Floats) -> Floats:
        """Each parcel's mean of the known pixels, weighted by the area that it covers of them."""
        values, known = layer.ravel(), ~np.isnan(layer.ravel())
        return ratio(self.shares @ np.where(known, values, 0), self.shares @ known, np.nan)

    def zones(self) -> Ints:
        """The parcel that covers most of each pixel, or -1 if none covers more than half."""
        shares, zones = self.shares, np.full(self.window.size, -1, np.int32)
        for parcel, pieces in enumerate(starmap(slice, pairwise(shares.indptr))):
            zones[shares.indices[pieces][shares.data[pieces] > 0.5]] = parcel
        return zones.reshape(self.window.shape)


def per_parcel(
    parcels: gpd.GeoSeries,
    grid: Grid,
    measure: Callable[[Tile], Mapping[str, Floats] | pd.DataFrame],
    columns: Sequence[str],
    *,
    margin: int = 0,
) -> pd.DataFrame:
    """Measure tile by tile. A parcel that lies off the grid gets NaN."""
    shapes = parcels.to_crs(grid.crs).make_valid().to_numpy()

    def measured(batch: tuple[Ints, Grid]) -> Floats:
        found = measure(Tile(shapes[batch[0]], batch[1]))
        return np.column_stack([found[name] for name in columns])

    batches = list(_batches(shapes, grid, margin))
    values = np.full((len(shapes), len(columns)), np.nan)
    for (rows, _), part in zip(batches, run_tasks(measured, batches), strict=True):
        values[rows] = part
    return pd.DataFrame(values, parcels.index, list(columns))


def moments_per_parcel(
    parcels: gpd.GeoSeries,
    grid: Grid,
    layers: Callable[[Tile], Iterable[Floats]],
    names: Sequence[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The mean and the SD over each parcel of some layers, which are made tile by tile."""
    squares = [f"{name} squared" for name in names]

    def measure(tile: Tile) -> dict[str, Floats]:
        found = {}
        for name, square, layer in zip(names, squares, layers(tile), strict=True):
            found[name], found[square] = tile.mean(layer), tile.mean(np.square(layer, dtype=float))
        return found

    moments = per_parcel(parcels, grid, measure, [*names, *squares])
    mean = moments[list(names)]
    return mean, (moments[squares].to_numpy() - mean**2).clip(lower=0) ** 0.5


def window_under(grid: Grid, bounds: Bounds, margin: int = 0) -> Grid | None:
    """The part of a grid under a box and within `margin` pixels of it, if there is any."""
    span = np.add(grid.span(bounds), [-margin, -margin, margin, margin])
    top, left, bottom, right = span.clip(0, grid.shape * 2).tolist()
    return grid.window(top, left, bottom, right) if top < bottom and left < right else None


def _batches(shapes: Labels, grid: Grid, margin: int) -> Iterator[tuple[Ints, Grid]]:
    boxes = shapely.bounds(shapes)
    centres = grid.position(boxes[:, ::2].mean(axis=1), boxes[:, 1::2].mean(axis=1))
    for rows in pd.Series(shapes).groupby([each // TILE for each in centres]).indices.values():
        if window := window_under(grid, tuple(shapely.total_bounds(shapes[rows])), margin):
            if window.size > MOST_PIXELS:
                raise InputError(
                    f"A parcel spans {window.size:,} pixels of {max(window.cell_size):.3g} m, and "
                    f"the limit is {MOST_PIXELS:,}. Leave out open country with a [boundary], or "
                    "use a coarser raster or a larger `radius`."
                )
            yield rows, window
