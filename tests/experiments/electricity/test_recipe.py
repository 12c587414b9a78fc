import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from scipy import stats
from typer.testing import CliRunner

from finegrid import InputError, load_run, load_study
from finegrid.analysis.trends import GRADES, trends
from finegrid.cli import app
from finegrid.core.layers import Layer
from finegrid.core.overlap import cell_shares
from finegrid.core.times import Times
from finegrid.covariates import imagery
from finegrid.experiments.demo import demo
from finegrid.experiments.electricity.simulated import RATES
from finegrid.experiments.electricity.statistics import Outside, correlation_tests, errors_by_year
from tests.builders import box, region_of
from tests.covariates.inputs import GRID, UNITS, tif

YEARS = Times.from_labels([2013, 2014])


def test_a_unit_counts_once_in_a_correlation_however_many_years_it_has():
    rng = np.random.default_rng(0)
    light, density = rng.random((2, 12))
    layers = {Layer("light"): [light], Layer("flat"): [np.full(12, 0.3)]}
    shapes = [box(100 * at, 0, 100 * at + 100, 100) for at in range(12)]
    region = region_of(shapes, np.column_stack([density, 2 * density]), layers, times=YEARS)
    tests = correlation_tests(region).set_index("layer")
    r = np.corrcoef(light, density)[0, 1]
    p = 2 * stats.t.sf(abs(r) * np.sqrt(10 / (1 - r**2)), 10)
    assert tests.loc["light", ["r", "p_value"]].tolist() == pytest.approx([r, p], 1e-5)
    assert np.isnan(tests.loc["flat", "r"])


def test_errors_by_year():
    held_out = {"time": [2013, 2013, 2014, 2014], "observed": [1.0, 3, 2, 6]}
    errors = errors_by_year(pd.DataFrame(held_out | {"predicted": [2.0, 2, 2, 3]}))
    assert errors["time"].tolist() == ["2013", "2014", "all"]
    assert errors.iloc[0, 1:].tolist() == pytest.approx([0, 1, 1, 0, 50])
    assert errors.iloc[1, 1:].tolist() == pytest.approx([-0.125, 4.5**0.5, 1.5, 20, 50])


def test_an_outside_raster_is_scored_on_the_years_that_it_shows(tmp_path):
    units = UNITS.with_counts([[40, 60], [40, 100]], YEARS)
    bands = np.ones((3, 8, 10)) * np.array([5, 1, 2])[:, None, None]
    stack = tif(tmp_path / "stack.tif", bands, labels=["2012", "2013", "2014"])
    other = Outside.of(stack, units, GRID)
    assert other.scores["time"].tolist() == ["2013", "2014"]
    assert other.scores["mae"].tolist() == pytest.approx([0, 20], abs=1e-4)
    assert (other.step, other.cells.sum()) == (1, 160)
    single = tif(tmp_path / "single.tif", bands[1])
    assert Outside.of(single, units, GRID, 2014).scores["mae"].tolist() == pytest.approx([40])
    with pytest.raises(InputError, match="--year"):
        Outside.of(single, units, GRID)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The demo as a user without PyTorch gets it."""
    folder = tmp_path_factory.mktemp("electricity") / "demo"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(imagery, "is_installed", lambda: False)
        demo(folder, "electricity")
    return folder


def check_totals(folder):
    residents = pd.read_csv(folder / "residents.csv").pivot(index="unit_id", columns="year")
    expected = residents.to_numpy() * list(RATES.values())
    np.testing.assert_allclose(load_run(folder).map.unit_totals(), expected, 1e-9)
    with rasterio.open(folder / "map.tif") as file:
        assert file.descriptions == tuple(map(str, RATES))
        totals = np.nansum(file.read(), axis=(1, 2), dtype=float)
    np.testing.assert_allclose(totals, expected.sum(axis=0), 1e-6)


def check_growth(folder):
    counts = load_run(folder).map
    trend = trends(counts)
    districts = gpd.read_file(folder / "truth/districts.gpkg").set_index("name")
    shares = cell_shares(districts.to_crs(counts.grid.crs).geometry.to_numpy(), counts.grid)
    inside = dict(zip(districts.index, shares.toarray() > 0.5, strict=True))
    grades = trend.cell_grades().ravel()
    assert inside["boom"][grades == GRADES.index("fast growth")].mean() > 0.8
    assert (grades[inside["decline"]] == GRADES.index("decline")).mean() > 0.6
    blocks = gpd.read_parquet(folder / "truth/blocks.parquet").to_crs(counts.grid.crs)
    pieces = cell_shares(blocks.geometry.to_numpy(), counts.grid)
    slopes = np.polyfit(list(RATES), blocks.filter(like="kwh").to_numpy().T, 1)[0]
    true, mapped = slopes / pieces.sum(axis=1) @ pieces, np.nan_to_num(trend.cells.ravel())
    assert np.corrcoef(true, mapped)[0, 1] > 0.8


@pytest.mark.slow
def test_totals_are_kept_and_planted_growth_is_recovered(plain):
    check_totals(plain)
    check_growth(plain)


@pytest.mark.slow
def test_the_report_flags_the_response_and_says_how_to_add_images(plain):
    report = (plain / "report.html").read_text()
    assert "The response is derived" in report
    assert ".[imagery]" in report
    assert "could not be made" not in report
    for table in ("outside", "correlation_tests", "importance_rf", "model_gini_importance"):
        assert len(pd.read_csv(plain / "tables" / f"{table}.csv")) > 1
    errors = pd.read_csv(plain / "tables/errors_by_year.csv")
    assert len(errors) == 8
    assert errors["r2"].between(0.4, 0.95).all()
    assert json.loads((plain / "run.json").read_text())["parameters"]["pooled"]


@pytest.mark.slow
def test_the_command_runs_on_one_year_and_follows_the_study(plain, tmp_path):
    text = (plain / "study.toml").read_text()
    text = text.replace("residents.csv", "first.csv").replace("folds = 5", "folds = 2")
    (plain / "first.toml").write_text(f"{text}\n[models.rf]\ntrees = 20\n")
    pd.read_csv(plain / "residents.csv").query("year == 2013").to_csv(plain / "first.csv")
    assert len(load_study(plain / "first.toml").region().times) == 1
    out, outside = tmp_path / "run", plain / "inputs/product.tif"
    arguments = ["recipe", "electricity", plain / "first.toml", "--out", out, "--outside", outside]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    assert json.loads((out / "run.json").read_text())["parameters"]["trees"] == 20
    assert pd.read_csv(out / "tables/outside.csv")["time"].tolist() == [2013, 2013]


@pytest.mark.slow
@pytest.mark.imagery
def test_the_demo_with_image_features(tmp_path):
    folder = tmp_path / "demo"
    demo(folder, "electricity")
    check_totals(folder)
    check_growth(folder)
    report = (folder / "report.html").read_text()
    assert "Grad-CAM" in report
    assert "could not be made" not in report
    effect = pd.read_csv(folder / "tables/image_effect.csv")
    assert effect["covariates"].tolist() == ["without imagery", "all"]
    assert len(pd.read_csv(folder / "gini_importance.csv")) == 3 + 25 + 1
    assert (folder / "imagery_extractor.safetensors").stat().st_size > 1e7
