"""Folders that finegrid 0.1.0 wrote give the numbers that it gave. See v0_1_0/make.py."""

from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from pandas.testing import assert_frame_equal

import finegrid as fg

OLD = Path(__file__).with_name("v0_1_0")
ZONES = OLD / "zones.parquet"


def test_a_map_gives_the_same_sums_intervals_and_scores():
    sums = fg.aggregate(OLD / "map", ZONES, id="id")
    assert (sums["q05"] < sums["q95"]).all()
    assert_frame_equal(sums, pd.read_csv(OLD / "sums.csv"), check_dtype=False, rtol=1e-5)
    scores = fg.score(OLD / "map", ZONES, "people", over_time=True)
    expected = pd.read_csv(OLD / "map_scores.csv")
    assert_frame_equal(scores[expected.columns], expected, check_dtype=False, rtol=1e-5)


def test_a_map_opens_with_its_draws_and_draws_a_report():
    run = fg.load_run(OLD / "map")
    assert run.totals()["predicted"].sum() == 1
    assert list(run.uncertainty.rasters) == ["sd", "q05", "q95", "exceed_10"]
    for name, values in run.uncertainty.rasters.items():
        with rasterio.open(OLD / "map" / f"{name}.tif") as raster:
            np.testing.assert_allclose(values, raster.read(), rtol=1e-4, atol=1e-6)
    assert "How sure the map is" in run.report().html()


def test_a_comparison_opens_with_what_it_has():
    run = fg.load_comparison(OLD / "compare")
    assert_frame_equal(run.scores, pd.read_parquet(OLD / "scores.parquet"), check_dtype=False)
    assert len(run.predictions) == 2 * 35
    assert run.model_differences.empty and run.shapley.empty and run.residuals is None
    assert f"predicted best by {run.leader}" in run.report().html()
