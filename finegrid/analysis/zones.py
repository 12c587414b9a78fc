"""Sums of a map over any polygons, which are intersected with its pieces."""

from dataclasses import dataclass
from typing import Any, Self

import geopandas as gpd
import numpy as np
import shapely
from pyproj import Transformer
from scipy import sparse

from finegrid.core.arrays import Bools, Floats, Ints, ratio
from finegrid.core.grid import Grid
from finegrid.core.maps import CountMap
from finegrid.core.overlap import cell_shares
from finegrid.runtime.errors import InputError

# Reprojection moves borders by a hair. A strip thinner than this share of a cell is no overlap.
HAIRLINE = 1e-4
# Units are intersected in batches of about this many pieces.
BATCH = 2**20


@dataclass(frozen=True, eq=False)
class Zones:
    """Polygons laid on a map. They may overlap each other, or miss the map.

    `whole` is a zone x unit matrix with a 1 where the zone holds all of the unit. `partial` is a
    zone x piece matrix of the shares that a zone takes from the other units that it meets.
    """

    whole: sparse.csr_array
    partial: sparse.csr_array

    @classmethod
    def on(cls, counts: CountMap, zones: gpd.GeoSeries) -> Self:
        """Intersect polygons in any CRS with a map's pieces."""
        if zones.crs is None:
            raise InputError('The zones have no CRS. Name it, as in zones.set_crs("EPSG:4326").')
        grid, starts = counts.grid, counts.overlap.starts
        shapes = _projected(zones, grid)
        units = counts.units.geometry.to_crs(grid.crs).to_numpy()
        unit, zone = shapely.STRtree(shapes).query(units, predicate="intersects")
        parts = shapely.intersection(units[unit], shapes[zone])

        hair = HAIRLINE * grid.transform.a
        whole = shapely.area(parts) > 0.99 * shapely.area(units[unit])
        whole[whole] = _is_thin(shapely.difference(units[unit[whole]], shapes[zone[whole]]), hair)
        cut = ~whole & ~_is_thin(parts, hair)
        ones = np.ones(whole.sum()), (zone[whole], unit[whole])

        unit, zone, parts = unit[cut], zone[cut], parts[cut]
        rows, pieces = [np.empty(0, int)], [np.empty(0, int)]
        shares: list[Floats] = [np.empty(0)]
        for batch in (starts[unit] // BATCH == each for each in np.unique(starts[unit] // BATCH)):
            part, piece, share = _piece_shares(counts, units, unit[batch], parts[batch])
            rows.append(zone[batch][part])
            pieces.append(piece)
            shares.append(share)
        entries = np.concatenate(shares), (np.concatenate(rows), np.concatenate(pieces))
        return cls(
            sparse.csr_array(ones, shape=(len(shapes), len(units))),
            sparse.csr_array(entries, shape=(len(shapes), len(counts.overlap))),
        )

    def __len__(self) -> int:
        return int(self.whole.shape[0])

    @property
    def on_map(self) -> Bools:
        """Which zones meet some unit."""
        return np.diff(self.whole.indptr) + np.diff(self.partial.indptr) > 0

    def sums(self, counts: CountMap) -> Floats:
        """The count in each zone as (zones, time steps), taking each piece as uniform."""
        return self.whole @ counts.unit_totals() + self.partial @ counts.counts


def zone_sums(counts: CountMap, zones: gpd.GeoSeries) -> Floats:
    """A map's count in each polygon, as (zones, time steps). It is 0 off the map."""
    return Zones.on(counts, zones).sums(counts)


def _projected(zones: gpd.GeoSeries, grid: Grid) -> Any:
    """Zones in the grid's CRS, less what lies so far off that it might not survive projection."""
    if zones.crs != grid.crs:
        back = Transformer.from_crs(grid.crs, zones.crs, always_xy=True)
        near = back.transform_bounds(*grid.padded(max(grid.shape) // 4 + 1).bounds)
        if np.isfinite(near).all() and near[0] < near[2]:
            shapes, frame = zones.make_valid().to_numpy().copy(), shapely.box(*near)
            far = ~shapely.contains(frame, shapes)
            clipped = shapely.intersection(shapes[far], frame)
            shapes[far] = shapely.segmentize(clipped, (near[2] - near[0]) / 64)
            zones = gpd.GeoSeries(shapes, crs=zones.crs).to_crs(grid.crs)
    return zones.to_crs(grid.crs).make_valid().to_numpy()


def _is_thin(shapes: Any, width: float) -> Bools:
    return 2 * shapely.area(shapes) <= width * shapely.length(shapes)


def _piece_shares(
    counts: CountMap, units: Any, unit: Ints, parts: Any
) -> tuple[Ints, Ints, Floats]:
    """For parts of units: the part, the piece and the piece's share in the part, of each entry."""
    grid, overlap = counts.grid, counts.overlap
    met, position = np.unique(unit, return_inverse=True)
    inside = cell_shares(parts, grid).tocoo()
    if not inside.nnz:
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    # The overlap's own areas leave out what is masked, so the units are measured again.
    share = ratio(inside.data, cell_shares(units[met], grid)[position[inside.row], inside.col])

    spans = [np.arange(overlap.starts[each], overlap.starts[each + 1]) for each in met]
    pieces = np.concatenate(spans)
    keys = np.repeat(np.arange(len(met)), list(map(len, spans))) * grid.size + overlap.cell[pieces]
    order = np.argsort(keys, kind="stable")
    wanted = position[inside.row] * grid.size + inside.col
    found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    exists = keys[found] == wanted
    return inside.row[exists], pieces[found[exists]], np.where(share > 1 - 1e-9, 1.0, share)[exists]
