"""The study as a covariate sees it, and the check that an input lies over its units."""

import logging
from dataclasses import dataclass, field
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS

from finegrid.core.arrays import Bools, Floats
from finegrid.core.grid import Grid
from finegrid.core.projection import Bounds, reproject
from finegrid.core.times import Times
from finegrid.covariates.absence import PixelContent, settle_absence
from finegrid.io.options import RasterOptions
from finegrid.io.rasters import Raster, open_raster
from finegrid.io.vectors import Features
from finegrid.runtime.errors import InputError
from finegrid.spatial.regrid import full_turn

log = logging.getLogger(__name__)

# Features thin out towards a study's edge, so only a larger gap among them is worth a warning.
FULL_RASTER, FULL_FEATURES = 0.999, 0.8


@dataclass(eq=False)
class StudyArea:
    """The entry's name, the units in the grid's CRS, the whole grid and the time steps.

    `facts` collects what `describe` reports.
    """

    name: str
    units: gpd.GeoSeries
    grid: Grid
    times: Times
    facts: dict[str, Any] = field(default_factory=dict)
    worth_caching: bool = True

    def warn(self, message: str) -> None:
        """Tell the user of a repair or an oddity, now and on every cache hit."""
        log.warning("Covariate %r: %s", self.name, message)

    def tell(self, message: str) -> None:
        """As `warn`, for a plain fact."""
        log.info("Covariate %r: %s", self.name, message)

    def sides(self, window: Grid) -> Floats:
        """Height and width of a window's cells in metres, each (rows, 1)."""
        rows = self.grid.offset(window)[0] + np.arange(window.shape[0])
        return np.array(self.grid.sides(rows.clip(0, self.grid.shape[0] - 1)))[:, :, None]

    def areas(self, window: Grid) -> Floats:
        """The km2 of a window's cells, as (rows, 1)."""
        return self.sides(window).prod(axis=0) / 1e6

    def open_raster(
        self, source: Any, options: RasterOptions, content: PixelContent = "surface"
    ) -> Raster:
        """Open a raster that reaches the units. `content` bears on what its empty pixels mean."""
        raster = open_raster(source, options=options)
        covered = self._share(_inside(self.units.to_crs(raster.grid.crs), raster.grid))
        if not covered > 1e-9:
            raise self._misses(raster.name, raster.grid.crs, raster.grid.bounds)
        if covered < FULL_RASTER:
            self.warn(
                f"{raster.name} covers {covered:.1%} of the units' area. The rest has no data."
            )
        self.facts |= {"crs": _crs_name(raster.grid.crs), "bands": raster.count, "covered": covered}
        finer = raster.grid.transform.a < self.grid.transform.a
        self.worth_caching = finer or raster.grid.crs != self.grid.crs
        return settle_absence(raster, content, options, self)

    def points(self, features: Features) -> Floats:
        """(points, 2) coordinates in the grid's CRS, infinite where it has no place for them."""
        xy = shapely.get_coordinates(features.geometry.to_numpy())
        return reproject(xy, features.geometry.crs, self.grid.crs)

    def near(
        self, features: Features, boxes: Floats, reach: float = 0.0, *, everywhere: bool = True
    ) -> Bools:
        """Which features lie within `reach` metres of the grid, given their boxes in its CRS.

        A file with none is refused. One that should reach `everywhere` and does not is reported.
        """
        margin = reach / self.sides(self.grid)[1].min() * self.grid.transform.a
        outwards = margin * np.array([-1, -1, 1, 1])
        near = touching(boxes, self.grid.bounds + outwards)
        units, covered = self.units.bounds.to_numpy(), 0.0
        if near.any():
            extent = np.append(boxes[near, :2].min(axis=0), boxes[near, 2:].max(axis=0))
            covered = self._share(touching(units, extent))
        if not near.any() or not touching(units, extent + outwards).any():
            raise self._misses(features.name, features.geometry.crs, features.geometry.total_bounds)
        if everywhere and covered < FULL_FEATURES:
            self.warn(
                f"{features.name} reaches units that make up {covered:.0%} of the area. "
                "The other units are taken to hold none of its features."
            )
        crs = _crs_name(features.geometry.crs)
        self.facts |= {"crs": crs, "features": int(near.sum()), "covered": covered}
        return near

    def _share(self, of_each_unit: Floats | Bools) -> float:
        share = np.average(of_each_unit, weights=shapely.area(self.units.to_numpy()))
        return round(float(share), 12)

    def _misses(self, name: str, crs: CRS, bounds: Bounds) -> InputError:
        here, there = _centre(crs, bounds), _centre(self.grid.crs, self.grid.bounds)
        remedy = "Check the keys `path` and `crs`, and that longitude and latitude are not swapped."
        if np.allclose(here[::-1], there, atol=1):
            remedy = "Longitude and latitude look swapped. `x` is the longitude."
        return InputError(
            f"{name} misses the units: it lies around longitude {here[0]:.2f}, latitude "
            f"{here[1]:.2f}, and they lie around {there[0]:.2f}, {there[1]:.2f}. {remedy}"
        )


def touching(boxes: Floats, bounds: Bounds | Floats) -> Bools:
    """Which of some (boxes, 4) bounds touch another box."""
    west, south, east, north = bounds
    across = (boxes[:, 0] <= east) & (boxes[:, 2] >= west)
    return across & (boxes[:, 1] <= north) & (boxes[:, 3] >= south)


def _inside(units: gpd.GeoSeries, grid: Grid) -> Floats:
    """The share of each unit that lies on a grid of their CRS."""
    shapes, shares = units.to_numpy(), np.zeros(len(units))
    boxes = shapely.bounds(shapes)
    west, south, east, north = grid.bounds
    # Longitudes may run from 0 to 360, and those of a global raster have no end.
    if full_turn(grid):
        west, east = -180, 180
    for turn in (0, -360) if grid.crs.is_geographic and east > 180 else (0,):
        box = west + turn, south, east + turn, north
        whole = (boxes[:, :2] >= box[:2]).all(axis=1) & (boxes[:, 2:] <= box[2:]).all(axis=1)
        cut = touching(boxes, box) & ~whole & np.isfinite(boxes).all(axis=1)
        valid = shapely.make_valid(shapes[cut])
        part = shapely.intersection(valid, shapely.box(*box))
        shares[whole] = 1
        shares[cut] += shapely.area(part) / shapely.area(valid)
    return shares.clip(0, 1)


def _centre(crs: CRS, bounds: Bounds) -> Floats:
    return reproject(np.reshape(bounds, (2, 2)).mean(axis=0, keepdims=True), crs, CRS(4326))[0]


def _crs_name(crs: CRS) -> str:
    code = crs.to_authority(min_confidence=100)
    return ":".join(code) if code else crs.name
