"""Forests, natural breaks and CSFC. Run as a module, it maps a simulated grid of Wuhan's size."""

import geopandas as gpd
import numpy as np
import shapely
from scipy import ndimage

from benchmarks.harness import Row, row, timed, timed_process
from finegrid.core.allocation import allocate
from finegrid.core.breaks import natural_breaks
from finegrid.core.grid import Grid
from finegrid.core.layers import ArrayLayers, Layer
from finegrid.core.overlap import cell_shares
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.models.csfc import CSFC
from finegrid.models.trees import from_sklearn, grow_forest


def _training_rows(region: Region) -> tuple[np.ndarray, np.ndarray]:
    observed = region.observed()
    return observed.panel[:, 0], np.log1p(observed.density[:, 0])


def _predict_case(name: str) -> Row:
    from sklearn.ensemble import RandomForestRegressor

    from benchmarks.cases import case

    region = case(name).study.region()
    forest = RandomForestRegressor(250, max_features=1 / 3, random_state=0)
    forest.fit(*_training_rows(region))
    # Each side gets the memory order that suits it, and ours pays for converting the forest.
    columns = region.cells().matrix()
    rows = np.ascontiguousarray(columns)
    first, _ = timed(lambda: from_sklearn(forest).predict(columns))
    seconds, ours = timed(lambda: from_sklearn(forest).predict(columns), repeats=3)
    peer_seconds, theirs = timed(lambda: forest.predict(rows), repeats=3)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    return row(seconds, "scikit-learn", peer_seconds, first_call_seconds=first, case=name)


def forest_predict() -> Row:
    """A scikit-learn forest on all cells of two cities. The lower ratio is reported."""
    results = [_predict_case(name) for name in ("kashiwa_25m", "helsinki")]
    return min(results, key=lambda result: result["ratio"]) | {
        "first_call_seconds": results[0]["first_call_seconds"],
        "ratios": {result["case"]: result["ratio"] for result in results},
    }


def forest_fit() -> Row:
    """250 trees and their out-of-bag predictions, on Kashiwa's units."""
    from sklearn.ensemble import RandomForestRegressor

    from benchmarks.cases import case

    X, y = _training_rows(case("kashiwa_25m").study.region())
    features = X.shape[1] // 3
    peer = RandomForestRegressor(250, max_features=features, oob_score=True, random_state=0)
    first, _ = timed(lambda: grow_forest(X, y, trees=250, split_features=features))
    seconds, ours = timed(lambda: grow_forest(X, y, trees=250, split_features=features), repeats=3)
    peer_seconds, _ = timed(lambda: peer.fit(X, y), repeats=3)
    np.testing.assert_allclose(np.std(ours.out_of_bag - y), np.std(peer.oob_prediction_ - y), 0.05)
    return row(seconds, "scikit-learn", peer_seconds, first_call_seconds=first)


def breaks() -> Row:
    """Five classes of 200,000 simulated counts."""
    import jenkspy

    rng = np.random.default_rng(0)
    counts, floats = np.ceil(rng.lognormal(2.5, 1.3, 200_000)), rng.lognormal(size=1_000_000)
    first, _ = timed(lambda: natural_breaks(counts, 5))
    seconds, ours = timed(lambda: natural_breaks(counts, 5), repeats=5)
    peer_seconds, theirs = timed(lambda: jenkspy.jenks_breaks(counts, 5))
    np.testing.assert_array_equal(ours, theirs[1:])
    million, _ = timed(lambda: natural_breaks(floats, 5))
    return row(
        seconds, "jenkspy", peer_seconds, first_call_seconds=first, million_floats_seconds=million
    )


def csfc_wuhan_size() -> Row:
    """Wall time and memory of a whole process: start, simulate, fit, correct and allocate."""
    cost = timed_process("-m", "benchmarks.bench_trees")
    return row(cost.pop("seconds"), **cost)


def wuhan_sized_region(seed: int = 0) -> Region:
    """1,540 x 1,250 simulated cells in 186 streets, with 12 POI types, buildings and phones."""
    rng = np.random.default_rng(seed)
    corner, extent = np.array([200_000, 3_300_000]), np.array([125_000, 154_000])
    frame = shapely.box(*corner, *(corner + extent))
    seeds = shapely.multipoints(corner + extent * rng.beta(4, 4, (186, 2)))
    streets = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=frame))
    geometry = gpd.GeoSeries(shapely.intersection(streets, frame), crs=32650)
    grid = Grid.covering(geometry, 100)
    field = ndimage.gaussian_filter(rng.normal(size=grid.shape), 12)
    people = rng.poisson(np.exp(1.8 * field / field.std()) * rng.gamma(0.3, 3, grid.shape))
    layers = {
        Layer(f"poi {kind}", "amount", "pois", "poi"): rng.poisson(people * rate)
        for kind, rate in enumerate(np.geomspace(0.001, 0.02, 12))
    }
    built = np.minimum(30 * people * rng.gamma(4, 0.25, grid.shape), 10_000)
    layers[Layer("footprint", "amount", "buildings", "footprint")] = built
    layers[Layer("phones", "amount", "activity", "activity")] = rng.binomial(people, 0.03)
    units = Units.create(range(186), geometry, cell_shares(geometry, grid) @ people.ravel())
    return Region.build(units, grid, [ArrayLayers(grid, layers)])


def map_wuhan_size() -> None:
    region = wuhan_sized_region()
    model = CSFC().fit(region)
    assert region.grid.shape == (1540, 1250) and len(model.applied_) == 3
    np.testing.assert_allclose(allocate(region, model.predict).unit_totals(), region.counts)


JOBS = {
    "forest_predict": forest_predict,
    "forest_fit": forest_fit,
    "breaks": breaks,
    "csfc_wuhan_size": csfc_wuhan_size,
}

if __name__ == "__main__":
    map_wuhan_size()
