"""`map --draws`, `aggregate` and `score`, from the command line and from Python."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401  (it adds the `rio` accessor)
import shapely
import xarray as xr
from typer.testing import CliRunner

import finegrid
from benchmarks.bench_draws import PLANS, daily_scores
from finegrid import InputError
from finegrid.cli import app
from finegrid.experiments import city
from tests.builders import CRS, box

HOURS = [6, 7]


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def frame(shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=shapes, crs=CRS)


UNITS = frame([box(0, 0, 150, 100), box(150, 0, 300, 100)], id=["a", "b"], people=[30, 60])
THIRDS = frame([box(x, 0, x + 100, 100) for x in (0, 100, 200)], id=list("xyz"), n=[10, 30, 50])
LONG = pd.DataFrame({"id": list("zzyyxx"), "hour": HOURS * 3, "n": [50, 80, 30, 60, 10, 40]})


def static(**options):
    units = {"path": UNITS, "id": "id", "count": "people"}
    study = finegrid.Study(units=units, grid={"resolution": 100})
    return finegrid.make_map(study, "area", **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An hourly run that maps 20, 30, 40 and then twice that. It has been moved."""
    root = tmp_path_factory.mktemp("hourly")
    UNITS.assign(H6=[30, 60], H7=[60, 120]).to_file(root / "units.gpkg")
    THIRDS.to_crs(4326).to_file(root / "thirds.gpkg")
    (root / "study.toml").write_text(
        '[units]\npath = "units.gpkg"\nid = "id"\ncount = "H*"\n[grid]\nresolution = 100\n'
        '[map]\nmodel = "area"\nexceed = [25]\n'
    )
    cli("map", root / "study.toml", "--out", root / "first", "--draws", 60)
    return (root / "first").rename(root / "run")


def read(path):
    with rasterio.open(path) as raster:
        return raster.read()[:, 0]


def test_a_moved_folder_makes_the_same_draws_again(folder):
    run = finegrid.load_run(folder)
    again = run.uncertainty.to_xarray()
    for name in ("sd", "cv", "q05", "q95", "exceed_25"):
        np.testing.assert_array_equal(read(folder / f"{name}.tif"), again[name][:, 0])
    assert (read(folder / "q05.tif") < read(folder / "map.tif")).all()
    assert (read(folder / "map.tif") < read(folder / "q95.tif")).all()
    cv = read(folder / "sd.tif") / read(folder / "map.tif")
    np.testing.assert_allclose(read(folder / "cv.tif"), cv, rtol=1e-5)
    assert json.loads((folder / "run.json").read_text())["draws"] == 60
    page = (folder / "report.html").read_text("utf-8")
    assert "How sure the map is" in page and "could not be made" not in page


def test_aggregate_writes_a_row_per_zone_and_time_in_order(folder, tmp_path):
    shapes = [box(200, 0, 300, 100), box(5000, 0, 5100, 100), box(0, 0, 150, 100), None]
    frame(shapes, name=["=z", "off", "a", "none"]).to_crs(4326).to_file(tmp_path / "zones.gpkg")
    out = tmp_path / "sums.csv"
    said = cli("aggregate", folder, tmp_path / "zones.gpkg", "--out", out, "--id", "name")
    table = pd.read_csv(out)
    assert "2 of 4 zones lie off the map" in said
    assert list(table) == ["zone", "time", "mean", "sd", "q05", "q95"]
    assert table["zone"][::2].tolist() == ["'=z", "off", "a", "none"]
    assert table["time"].tolist() == HOURS * 4
    np.testing.assert_allclose(table["mean"], [40, 80, 0, 0, 30, 60, 0, 0], atol=1e-6)
    np.testing.assert_allclose(table["q95"][:2], read(folder / "q95.tif")[:, 2], rtol=1e-5)
    assert table["q05"][2:].equals(table["q95"][2:])

    daily = finegrid.aggregate(folder, THIRDS, over_time=True)
    assert daily["zone"].tolist() == [0, 1, 2] and "time" not in daily
    np.testing.assert_allclose(daily["mean"], [30, 45, 60])


def test_without_draws_there_is_only_the_mean():
    assert list(finegrid.aggregate(static(), THIRDS.geometry)) == ["zone", "mean"]
    assert "coverage" not in finegrid.score(static(), THIRDS, "n")


def test_unconstrained_draws_give_a_unit_a_width():
    assert finegrid.aggregate(static(draws=30, constrained=False), UNITS)["sd"].min() > 1


def test_scores_match_a_sum_by_hand():
    [whole, *classes] = finegrid.score(static(), THIRDS, "n").itertuples()
    assert whole[5:] == pytest.approx((20 / 180, 0.75, np.sqrt(200 / 3), 20 / 3, 20 / 180))
    assert sum(each.zones for each in classes) == 3
    assert finegrid.score(static(), THIRDS[:2], "n")["misplaced"][0] == pytest.approx(50 / 80)
    unknown = THIRDS.assign(n=[10, 30, np.nan])
    assert finegrid.score(static(), unknown, "n")["misplaced"][0] == pytest.approx(10 / 80)


def test_coverage_is_that_of_aggregate():
    run, truth = static(draws=100), THIRDS.assign(n=[20, 30, 500])
    sums, scores = finegrid.aggregate(run, truth), finegrid.score(run, truth, "n")
    expected = (sums.q95 - sums.q05).mean() + 20 * (500 - sums.q95[2]) / 3
    assert scores.loc[0, ["coverage", "interval_score"]].tolist() == pytest.approx(
        [2 / 3, expected]
    )


def test_long_and_wide_tables_score_folders_and_rasters_alike(folder, tmp_path):
    LONG.to_csv(tmp_path / "long.csv", index=False)
    out = tmp_path / "scores.csv"
    joining = "--table", tmp_path / "long.csv", "--id", "id", "--time", "hour"
    said = cli(
        "score", folder, folder.parent / "thirds.gpkg", "--count", "n", *joining, "--out", out
    )
    assert "Misplaced share: 3.70%" in said
    assert pd.read_csv(out)["misplaced"][0] == pytest.approx(20 / 540)
    wide = LONG.pivot(index="id", columns="hour", values="n").add_prefix("H").reset_index()
    array = finegrid.load_run(folder).map.to_xarray()
    for source in (folder / "map.tif", folder / "map.nc", array):
        joined = finegrid.score(source, THIRDS, "H*", table=wide, id="id")
        assert joined["misplaced"][0] == pytest.approx(20 / 540)
    own = THIRDS.merge(wide)
    assert finegrid.score(folder, own, "H*", over_time=True)["mae"][0] == pytest.approx(10 / 3)
    assert finegrid.score(folder, own, "H7", step=7)["mae"][0] == pytest.approx(0, abs=1e-9)


def test_a_raster_in_degrees_is_scored_on_its_own_grid():
    raster = xr.DataArray([[1.0, 2], [3, np.nan]], {"y": [50.15, 50.05], "x": [8.05, 8.15]})
    shapes = [shapely.box(8, 50, 8.1, 50.2), shapely.box(8.1, 50.1, 8.15, 50.2)]
    truth = gpd.GeoDataFrame({"n": [5, 1]}, geometry=shapes, crs=4326)
    scores = finegrid.score(raster.rio.write_crs(4326), truth, "n")
    assert scores.loc[0, ["mapped", "misplaced"]].tolist() == pytest.approx([5, 2 / 12])


def test_a_study_area_cuts_a_wider_raster_but_not_a_map_of_itself():
    raster, area = static().map.to_xarray(), frame([box(0, 0, 150, 100)], n=[35])
    assert finegrid.score(raster, area, "n")["misplaced"][0] == pytest.approx(55 / 70)
    assert finegrid.score(raster, area, "n", within=area)["mapped"][0] == pytest.approx(35)
    clipped = raster.where(raster < 35)
    assert finegrid.score(clipped, area, "n", within=area)["mapped"][0] == pytest.approx(50)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: finegrid.score(run, THIRDS, "n"), "--over-time"),
        (lambda run: finegrid.score(run, THIRDS), "--count"),
        (lambda run: finegrid.score(run, THIRDS, "m", step=6), "Unknown column 'm'"),
        (lambda run: finegrid.score(run, THIRDS, "n", step=9), "Unknown time step"),
        (lambda run: finegrid.score(run, THIRDS, table=LONG), "--id"),
        (lambda run: finegrid.score(run, THIRDS.assign(H9=1, H10=1), "H*"), "no counts for"),
        (lambda run: finegrid.score(run, THIRDS.assign(n=-1), "n"), "--missing=-1"),
        (lambda run: finegrid.score(run, THIRDS.assign(n=0), "n"), "no count above zero"),
        (lambda run: finegrid.score(-static().map.to_xarray(), THIRDS, "n"), "--nodata=-40"),
        (lambda run: finegrid.aggregate(run, THIRDS.translate(9000)), "no polygon meets"),
        (lambda run: finegrid.aggregate(run.parent, THIRDS), "not a finished run"),
        (lambda run: finegrid.aggregate(run, THIRDS, laier="x"), "Did you mean 'layer'"),
        (lambda run: cli("aggregate", run, "zones.gpkg", "--out", "zones.gpkg"), "ends .csv"),
        (lambda run: static(exceed=[5]), "need draws"),
        (lambda run: static(draws=1), "draws must be"),
        (lambda run: static(draws=-1), "`draws` is -1"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(folder, call, message):
    with pytest.raises(InputError, match=message):
        call(folder)


def test_a_folder_that_lost_its_draws_says_so(tmp_path):
    run = static(draws=20).save(tmp_path / "run")
    (run / "pieces" / "draws.json").write_text("{}")
    with pytest.raises(InputError, match=r"draws\.json.*damaged"):
        finegrid.load_run(run)


@pytest.mark.slow
@pytest.mark.parametrize("plan", PLANS)
def test_intervals_hold_for_daily_means_of_simulated_cities(tmp_path, plan):
    scores = daily_scores(city.simulate(tmp_path, "small", plan=plan), "bayes")
    assert 0.8 <= scores["coverage"][0] <= 0.97
