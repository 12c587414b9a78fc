"""Covariate layers at the hourly paper's size, on simulated features and 1.6 M cells."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from benchmarks.harness import Row, row, timed
from finegrid.core.grid import Grid
from finegrid.core.times import STATIC
from finegrid.core.units import Units
from finegrid.covariates.registry import KINDS
from finegrid.covariates.shapes import Areas
from finegrid.spatial.density import gaussian_density
from finegrid.spatial.lines import Segments

CRS, SIDE, CORNER = "EPSG:32650", 126_500, np.array([440_000, 4_380_000])
UNITS = Units.create(["city"], gpd.GeoSeries([shapely.box(*CORNER, *(CORNER + SIDE))], crs=CRS))
GRID = Grid.covering(UNITS.geometry, 100)


def _places(count: int) -> np.ndarray:
    """Points that thin out from the centre."""
    return CORNER + SIDE * np.random.default_rng(0).beta(4, 4, (count, 2))


def _footprints() -> np.ndarray:
    xy = _places(440_000)
    return shapely.box(*xy.T, *(xy + np.random.default_rng(1).uniform(8, 45, xy.shape)).T)


def kernel_density() -> Row:
    """The peer is timed on some cells. It gives centres, so a cell's own spread is added."""
    from sklearn.neighbors import KernelDensity

    xy = _places(1_400_000)
    first, _ = timed(lambda: gaussian_density(*xy[:9].T, GRID, 150))
    seconds, ours = timed(lambda: gaussian_density(*xy.T, GRID, 150))
    cells = np.random.default_rng(1).choice(GRID.size, 4000)
    kernel = KernelDensity(bandwidth=np.hypot(150, 100 / 12**0.5), atol=1e-14, rtol=1e-4)
    fitting, _ = timed(lambda: kernel.fit(xy))
    scoring, theirs = timed(lambda: np.exp(kernel.score_samples(GRID.xy(cells))) * len(xy) * 1e6)
    np.testing.assert_allclose(ours.ravel()[cells], theirs, atol=1e-3 * ours.max())
    peer = fitting + scoring * GRID.size / len(cells)
    return row(seconds, "scikit-learn", peer, first_call_seconds=first, extrapolated=True)


def footprints() -> Row:
    """The peer is timed on a tenth of the buildings."""
    from exactextract import exact_extract
    from exactextract.raster import NumPyRasterSource

    shapes = _footprints()
    some = gpd.GeoDataFrame(geometry=shapes[::10], crs=CRS)
    first, check = timed(lambda: Areas(some.geometry).shares(GRID).sum(axis=0))
    seconds, _ = timed(lambda: Areas(shapes).shares(GRID).sum(axis=0))
    raster = NumPyRasterSource(np.zeros(GRID.shape), *GRID.bounds, srs_wkt=GRID.crs.to_wkt())

    def peer() -> np.ndarray:
        found = exact_extract(raster, some, ["cell_id", "coverage"], output="pandas")
        cell, share = (np.concatenate(found[name].tolist()) for name in ("cell_id", "coverage"))
        return np.bincount(cell.astype(int), share, GRID.size)

    peer_seconds, theirs = timed(peer)
    np.testing.assert_allclose(check, theirs, atol=1e-6)
    return row(
        seconds, "exactextract", 10 * peer_seconds, first_call_seconds=first, extrapolated=True
    )


def road_lengths() -> Row:
    """The peer is timed on a twentieth of the roads, and its cells are built beforehand."""
    steps = np.random.default_rng(1).normal(0, 60, (200_000, 6, 2))
    roads = shapely.linestrings(_places(200_000)[:, None] + steps.cumsum(axis=1))
    some = roads[::20]
    first, check = timed(lambda: Segments.from_lines(some, GRID).per_cell().ravel())
    seconds, _ = timed(lambda: Segments.from_lines(roads, GRID).per_cell())
    used = np.flatnonzero(check)
    cells = shapely.box(*(GRID.xy(used) - 50).T, *(GRID.xy(used) + 50).T)

    def peer() -> np.ndarray:
        road, cell = shapely.STRtree(cells).query(some, "intersects")
        return np.bincount(cell, shapely.length(shapely.intersection(some[road], cells[cell])))

    peer_seconds, theirs = timed(peer)
    np.testing.assert_allclose(check[used], theirs, atol=1e-5)
    return row(seconds, "shapely", 20 * peer_seconds, first_call_seconds=first, extrapolated=True)


def _from_file(kind: str, path: Path, **keys: object) -> Row:
    def build() -> dict:
        return KINDS[kind](path=path, **keys).bind(kind, UNITS, GRID, STATIC)(GRID)

    with patch.dict(os.environ, FINEGRID_CACHE=str(path.parent / "cache")):
        seconds, built = timed(build)
        cached, recalled = timed(build)
    np.testing.assert_equal(built, recalled)
    return row(seconds, cached_seconds=cached, layers=len(built))


def pois_from_file() -> Row:
    """1.4 M points in seven categories, from a CSV of longitudes and latitudes."""
    degrees = gpd.GeoSeries(shapely.points(_places(1_400_000)), crs=CRS).to_crs(4326)
    table = pd.DataFrame({"lon": degrees.x, "lat": degrees.y, "kind": degrees.index % 7})
    with tempfile.TemporaryDirectory() as folder:
        table.round(6).to_csv(path := Path(folder) / "pois.csv", index=False)
        return _from_file("pois", path, x="lon", y="lat", crs=4326, category="kind")


def buildings_from_file() -> Row:
    """440,000 buildings in seven uses, from GeoParquet in Web Mercator."""
    frame = gpd.GeoDataFrame(geometry=_footprints(), crs=CRS).to_crs(3857)
    frame = frame.assign(floors=1 + frame.index % 9, use=frame.index % 7)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_parquet(path := Path(folder) / "buildings.parquet")
        return _from_file("buildings", path, floors="floors", category="use")


JOBS = {
    "kernel_density": kernel_density,
    "footprints": footprints,
    "road_lengths": road_lengths,
    "pois_from_file": pois_from_file,
    "buildings_from_file": buildings_from_file,
}
