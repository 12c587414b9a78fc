"""The main job through the command line, on real cities."""

import subprocess
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio

import finegrid
from finegrid.models.registry import COMPARED

pytestmark = pytest.mark.slow
STUDIES = ["kashiwa/study.toml", "helsinki/study.toml", "helsinki/study_hourly.toml"]


def given_counts(study):
    """The counts as (units, time steps) in the order of their ids, read without finegrid."""
    if study.counts:
        table = pd.read_csv(study.counts.path)
        return table.pivot(index="unit_id", columns="hour", values="population").to_numpy()
    units = gpd.read_file(study.units.path).sort_values("unit_id")
    return units[[study.units.count]].to_numpy()


def run(*arguments):
    command = [sys.executable, "-m", "finegrid", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert all(line.startswith(("Note:", "Warning:")) for line in done.stderr.splitlines())


@pytest.mark.parametrize("path", STUDIES[:2])
def test_six_models_are_compared(data, path, tmp_path):
    run("compare", data / path, "--out", tmp_path)
    scores = pd.read_csv(tmp_path / "scores.csv")
    sets = len(finegrid.load_study(data / path).covariates)
    assert scores["model"].tolist() == [name for name in (*COMPARED, "area") for _ in range(sets)]
    assert set(scores["status"]) <= {"ok", "not applicable"}
    assert scores.groupby("model").tail(1)[["r2", "rmse", "mae"]].notna().all(axis=None)
    assert scores["r2"].max() > 0.5
    assert pd.read_parquet(tmp_path / "predictions.parquet")["fold"].nunique() == 10
    assert "could not be made" not in (tmp_path / "report.html").read_text("utf-8")


def test_six_models_are_compared_by_the_hour(data):
    quick = {"ablation": "full", "folds": 3, "split": "random"}
    found = finegrid.compare(finegrid.load_study(data / STUDIES[2]).replace(compare=quick))
    assert found.scores["model"].tolist() == [*COMPARED, "area"]
    assert (found.scores["status"] == "ok").all() and found.scores["r2"].max() > 0.5
    assert "could not be made" not in found.report().html()


@pytest.mark.parametrize("path", STUDIES)
def test_six_models_keep_every_total(data, path):
    study = finegrid.load_study(data / path)
    for name in COMPARED:
        counts = finegrid.make_map(study, name).map
        assert counts.counts.min() >= 0
        np.testing.assert_allclose(counts.unit_totals(), given_counts(study), 1e-9, err_msg=name)


@pytest.mark.parametrize("path", STUDIES[::2])
def test_the_default_map_is_a_cog_that_holds_everyone(data, path, tmp_path):
    run("map", data / path, "--out", tmp_path)
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        totals = np.nansum(raster.read(), axis=(1, 2), dtype=float)
    np.testing.assert_allclose(totals, given_counts(finegrid.load_study(data / path)).sum(0), 1e-6)
    assert (tmp_path / "map.nc").exists() == (len(totals) > 1)
