"""Folders that finegrid 0.1.0 wrote give the numbers that it gave. See v0_1_0/make.py."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
from pandas.testing import assert_frame_equal

import finegrid as fg
from finegrid.runs.uncertainty import Uncertainty

OLD = Path(__file__).with_name("v0_1_0")
ZONES = OLD / "zones.parquet"


def test_a_map_gives_the_same_sums_and_scores():
    sums, old = fg.aggregate(OLD / "map", ZONES, id="id"), pd.read_csv(OLD / "sums.csv")
    assert_frame_equal(sums.iloc[:, :3], old.iloc[:, :3], check_dtype=False, rtol=1e-5)
    scores = fg.score(OLD / "map", ZONES, "people", over_time=True)
    expected = pd.read_csv(OLD / "map_scores.csv").drop(columns=["coverage", "interval_score"])
    assert_frame_equal(scores[expected.columns], expected, check_dtype=False, rtol=1e-5)


def test_migrated_draws_give_the_intervals_that_the_release_gave():
    """Both sides have many draws, since the folder's own 40 would differ by chance."""
    run, old = fg.load_run(OLD / "map"), pd.read_csv(OLD / "many_draws.csv")
    many = Uncertainty(replace(run.draws, size=10_000))
    sums = fg.aggregate(replace(run, uncertainty=many), ZONES, id="id")
    for name in "q05", "q95":
        assert ((sums[name] - old[name]).abs() < 0.08 * (old["q95"] - old["q05"])).all()
    np.testing.assert_allclose(sums["sd"], old["sd"], rtol=0.1)


def test_a_map_opens_with_its_draws_and_draws_a_report():
    run = fg.load_run(OLD / "map")
    assert run.totals()["predicted"].sum() == 1
    assert list(run.uncertainty.rasters) == ["sd", "q05", "q95", "exceed_10", "cv"]
    for name in "sd", "q05", "q95", "exceed_10":
        with rasterio.open(OLD / "map" / f"{name}.tif") as raster:
            old, new = raster.read(), run.uncertainty.rasters[name]
        assert np.array_equal(np.isnan(old), np.isnan(new))
        assert np.nanmean(new) == pytest.approx(np.nanmean(old), rel=0.1)
    assert "How sure the map is" in run.report().html()


def test_migrated_draws_are_saved_as_they_are(tmp_path):
    run = fg.load_run(OLD / "map")
    again = fg.load_run(run.save(tmp_path / "run"))
    np.testing.assert_array_equal(again.draws[3].counts, run.draws[3].counts)


def test_a_comparison_opens_with_what_it_has():
    run = fg.load_comparison(OLD / "compare")
    assert_frame_equal(run.scores, pd.read_parquet(OLD / "scores.parquet"), check_dtype=False)
    assert len(run.predictions) == 2 * 35
    assert run.model_differences.empty and run.shapley.empty and run.residuals is None
    assert f"predicted best by {run.leader}" in run.report().html()
