"""Parcel attributes at the size of the paper's study: 865 parcels on 3,500 x 3,500 pixels."""

import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from pyproj import CRS
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Row, row, timed, timed_process
from finegrid.core.grid import Grid
from finegrid.core.parallel import computing
from finegrid.io.rasters import open_raster
from finegrid.io.writers import write_layer
from finegrid.parcels.attributes import cover_attributes, parcel_attributes
from finegrid.parcels.cover import MappedCover
from finegrid.spatial.tiles import Tile, window_under

PARCELS, SIDE, PIXEL, POIS, POSTS, SUBSET = 865, 3500, 4, 84_150, 504_816, 25
GRID = Grid(CRS(32650), Affine(PIXEL, 0, 430_000, 0, -PIXEL, 4_430_000), (SIDE, SIDE))
CLASSES = {"impervious": [1], "vegetation": [2], "water": [3], "bare": [4]}
# The metrics that pylandstats also has, by its method and class.
SHARED = {
    "PLAND_i": ("proportion_of_landscape", 1),
    "AREA_MN": ("area_mn", None),
    "AREA_MN_i": ("area_mn", 1),
    "AREA_MN_v": ("area_mn", 2),
    "MESH_i": ("effective_mesh_size", 1),
    "MESH_v": ("effective_mesh_size", 2),
    "ED": ("edge_density", None),
    "SHDI": ("shannon_diversity_index", None),
    "SHAPE_SD": ("shape_index_sd", None),
    "SHAPE_MN_i": ("shape_index_mn", 1),
    "PD": ("patch_density", None),
    "PD_v": ("patch_density", 2),
    "LPI": ("largest_patch_index", None),
    "ENN_MN": ("euclidean_nearest_neighbor_mn", None),
    "ENN_SD": ("euclidean_nearest_neighbor_sd", None),
    "LSI_i": ("landscape_shape_index", 1),
}


def scattered(count: int, seed: int) -> gpd.GeoSeries:
    xy = np.random.default_rng(seed).uniform(GRID.bounds[:2], GRID.bounds[2:], (count, 2))
    return gpd.GeoSeries(shapely.points(xy), crs=GRID.crs)


def simulated_parcels() -> gpd.GeoSeries:
    cells = scattered(PARCELS, 0).voronoi_polygons()
    return cells.intersection(shapely.box(*GRID.bounds)).buffer(-5)


def write_rasters(folder: Path) -> None:
    """A smooth random image with patches of some tens of metres, and its four classes."""
    noise = np.random.default_rng(1).standard_normal(GRID.shape, np.float32)
    field = gaussian_filter(noise, 2.5)
    field /= field.std()
    cover = np.array([3, 1, 2, 4], np.uint8)[np.digitize(field, [-1.6, 0.2, 1.4])]
    write_layer(folder / "cover.tif", cover, GRID)
    write_layer(folder / "nir.tif", (3000 + 400 * field + 100 * noise).astype(np.uint16), GRID)


def landscape() -> Row:
    """All 24 metrics from the file, against pylandstats' 16 on parcels that are already cut out."""
    import pylandstats

    parcels = simulated_parcels()
    with tempfile.TemporaryDirectory() as folder, computing(workers=1):
        write_rasters(Path(folder))
        cover = MappedCover(open_raster(Path(folder) / "cover.tif"), CLASSES)
        first, _ = timed(lambda: cover_attributes(parcels, cover))
        seconds, ours = timed(lambda: cover_attributes(parcels, cover), repeats=2)
        subset, cut_out = parcels.sample(SUBSET, random_state=0), []
        for shape in subset:
            window = window_under(GRID, shape.bounds)
            inside = Tile(np.array([shape]), window).zones() == 0
            cut_out.append(np.where(inside, cover.raster.read(window.bounds)[0][0], 0).astype(int))

    def peer(pixels: np.ndarray) -> list[float]:
        land = pylandstats.Landscape(pixels, res=(PIXEL, PIXEL), nodata=0)
        return [
            getattr(land, method)(**({"class_val": code} if code else {}))
            for method, code in SHARED.values()
        ]

    peer(cut_out[0])
    peer_seconds, theirs = timed(lambda: pd.DataFrame(map(peer, cut_out), columns=list(SHARED)))
    # Unlike FRAGSTATS, pylandstats divides variances by n - 1 and takes SHDI from adjacencies.
    comparable = [name for name in SHARED if not name.endswith(("_SD", "SHDI"))]
    np.testing.assert_allclose(ours.loc[subset.index, comparable], theirs[comparable], rtol=1e-6)
    peer_seconds *= parcels.area.sum() / subset.area.sum()
    return row(seconds, "pylandstats", peer_seconds, first_call_seconds=first, extrapolated=True)


def all_attributes() -> Row:
    """All 60 in a fresh process on all cores, imports and the making of the points included."""
    with tempfile.TemporaryDirectory() as folder:
        write_rasters(Path(folder))
        used = timed_process("-m", "benchmarks.bench_parcels", folder)
    return row(used.pop("seconds"), **used)


def _measure(folder: Path) -> None:
    seconds = np.random.default_rng(2).integers(366 * 86_400, size=POSTS)
    table = parcel_attributes(
        simulated_parcels(),
        image=open_raster(folder / "nir.tif"),
        cover=MappedCover(open_raster(folder / "cover.tif"), CLASSES),
        pois={name: scattered(POIS // 4, 3 + i) for i, name in enumerate("abcd")},
        posts=scattered(POSTS, 7).set_axis(pd.to_datetime(seconds, unit="s", origin="2016-01-01")),
    )
    assert table.shape == (PARCELS, 60)
    assert table.notna().any().all()


JOBS = {"landscape": landscape, "parcel_attributes": all_attributes}

if __name__ == "__main__":
    _measure(Path(sys.argv[1]))
