import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from finegrid.evaluation.residuals import contiguity, diagnose, spatial_autocorrelation
from finegrid.models.contract import toy_region
from tests.builders import box

SQUARES = [box(100 * x, 100 * y, 100 * x + 100, 100 * y + 100) for y in range(8) for x in range(8)]


def predictions(region, factor):
    steps = len(region.times)
    columns = {
        "unit": region.units.ids.repeat(steps),
        "time": np.tile(region.times.index, len(region)),
        "area_km2": region.area.repeat(steps),
        "observed": region.counts.ravel(),
        "predicted": (region.counts * factor).ravel(),
    }
    return pd.DataFrame(columns).assign(model="m")


def test_an_island_is_joined_to_the_nearest_unit():
    weights = contiguity(gpd.GeoSeries([*SQUARES, box(2000, 0, 2100, 100)]))
    assert weights.neighbors[0] == [1, 8, 9]
    assert weights.neighbors[64] == [7]
    assert 64 in weights.neighbors[7]


def test_morans_i_and_local_p_values_equal_dense_calculations():
    rng = np.random.default_rng(0)
    values = rng.normal(size=64)
    values[[0, 1, 2, 8, 9, 10, 16, 17, 18]] += 3
    weights = contiguity(gpd.GeoSeries(SQUARES))
    dense = weights.full()[0] / weights.full()[0].sum(axis=1, keepdims=True)
    z = values - values.mean()
    statistic, p, local = spatial_autocorrelation(values, weights)
    assert statistic == pytest.approx(z @ dense @ z / (z @ z))
    assert p < 1e-4
    assert local["cluster"][9] == "too high"
    for unit in (20, 45, 63):
        others = rng.permuted(np.tile(np.delete(z, unit), (4000, 1)), axis=1)
        above = np.mean(others[:, : np.count_nonzero(dense[unit])].mean(axis=1) > dense[unit] @ z)
        assert local["p"][unit] == pytest.approx(2 * min(above, 1 - above), abs=0.07)
    pd.testing.assert_frame_equal(local, spatial_autocorrelation(values, weights)[2])


def test_planted_patterns_of_error_are_found():
    region = toy_region(steps=4)
    east = (region.xy[:, :1] > np.median(region.xy[:, 0])) * 1.0
    found = diagnose(predictions(region, 1 + east * [1, 1, 3, 1]), region)
    assert found.moran["moran_i"][0] > 0.5
    assert found.lags["correlation"].round(1).tolist() == [0.7, 0.9, 1]
    assert found.by_time.set_index("time")["rmse"].idxmax() == "8"


def test_classes_run_from_sparse_to_dense():
    region = toy_region()
    dense = region.density > np.quantile(region.density, 0.8)
    found = diagnose(predictions(region, 1 - dense / 2), region)
    np.testing.assert_allclose(found.by_density["bias"], [0, 0, 0, 0, -0.5])
    assert found.lags.empty


def test_perfect_predictions_and_tiny_studies_have_no_spatial_statistics():
    for region, factor in ((toy_region(steps=2), 1), (toy_region(units=3), 2)):
        found = diagnose(predictions(region, factor), region)
        assert found.moran.empty
        np.testing.assert_allclose(found.by_time["bias"], factor - 1)
