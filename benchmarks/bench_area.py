"""Area weighting against tobler."""

import geopandas as gpd
import numpy as np
import shapely

from benchmarks.harness import Row, row, timed
from finegrid.core.allocation import allocate
from finegrid.core.grid import Grid
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.models.area import Area

UNITS, SIDE, CELL = 331, 40_000, 100


def simulated_units() -> gpd.GeoDataFrame:
    """Voronoi polygons with a vertex every 50 m, which fill a square of 160,000 cells."""
    rng = np.random.default_rng(0)
    corner = np.array([400_000, 4_400_000])
    frame = shapely.box(*corner, *(corner + SIDE))
    seeds = shapely.multipoints(corner + SIDE * rng.beta(2, 2, (UNITS, 2)))
    shapes = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=frame))
    shapes = shapely.segmentize(shapely.intersection(shapes, frame), 50)
    return gpd.GeoDataFrame({"people": rng.lognormal(10, 1, UNITS)}, geometry=shapes, crs=32650)


def area() -> Row:
    """From polygons to counts per cell. tobler is given its cells ready made."""
    from tobler.area_weighted import area_interpolate

    units = simulated_units()
    grid = Grid.covering(units.geometry, CELL)
    assert grid.size == 160_000

    def ours() -> np.ndarray:
        region = Region.build(Units.create(units.index, units.geometry, units["people"]), grid)
        return allocate(region, Area().fit(region).predict).raster()

    x, y = grid.centres(np.arange(grid.size))
    boxes = shapely.box(x - CELL / 2, y - CELL / 2, x + CELL / 2, y + CELL / 2)
    cells = gpd.GeoDataFrame(geometry=boxes, crs=grid.crs)
    first, _ = timed(ours)
    seconds, raster = timed(ours, repeats=5)
    peer_seconds, theirs = timed(lambda: area_interpolate(units, cells, ["people"], n_jobs=1))
    np.testing.assert_allclose(raster.ravel(), theirs["people"], rtol=1e-5)
    return row(seconds, "tobler", peer_seconds, first_call_seconds=first)


JOBS = {"area": area}
