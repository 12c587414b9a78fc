"""Inputs that break tools in this field, from the study to the files that it writes."""

import csv
import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401  (adds the `rio` accessor)
import shapely
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import CRS as Crs

from finegrid import InputError, compare, load_comparison, load_run, load_study, make_map, score
from finegrid.runs.folders import staged_folder
from tests.builders import CRS, X0, Y0, box
from tests.covariates.inputs import FEET, tif
from tests.studies import TOWN, frame, study_of, town, write_town

PAIR = [box(0, 0, 200, 100), box(200, 0, 400, 100)]


def saved(run, out):
    """The run folder without its report, which takes most of the time."""
    with staged_folder(out, run.manifest) as folder:
        run.write(folder)
    return out


def bands(path):
    with rasterio.open(path) as raster:
        return raster.read()


def notes(run):
    return "\n".join(note["text"] for note in run.manifest["notes"])


def weights(path, **keys):
    return {"w": {"kind": "raster", "path": path, "nature": "amount", **keys}}


def test_outside_is_nan_and_an_empty_unit_is_zero_in_every_output(tmp_path):
    shapes = [box(0, 0, 150, 100), box(150, 0, 300, 100), box(400, 0, 500, 100)]
    counts = pd.DataFrame({"id": list("abc"), "H6": [30, 60, 0], "H7": [0, 0, 0]})
    out = saved(make_map(study_of(frame(shapes), counts={"path": counts}), "area"), tmp_path / "o")
    expected = [[[20, 30, 40, np.nan, 0]], [[0, 0, 0, np.nan, 0]]]
    assert_allclose(bands(out / "map.tif"), expected)
    assert_allclose(xr.load_dataset(out / "map.nc", engine="h5netcdf")["count"], expected)
    assert_allclose(load_run(out).map.to_xarray(), expected)
    with rasterio.open(out / "map.tif") as raster:
        assert raster.read_masks(1).tolist() == [[255, 255, 255, 0, 255]]
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"


def test_counts_beyond_32_bits_reach_the_map_exactly(tmp_path):
    people = [2**41 + 2, 2**25 + 2]
    out = saved(make_map(study_of(frame(PAIR, people)), "area"), tmp_path / "out")
    assert bands(out / "map.tif").ravel().tolist() == [2**40 + 1] * 2 + [2**24 + 1] * 2
    assert pd.read_csv(out / "totals.csv")["mapped"].tolist() == people


def test_a_unit_without_a_count_is_predicted_flagged_and_never_scored(tmp_path):
    shapes = [box(x, 0, x + 100, 100) for x in range(0, 600, 100)]
    study = study_of(frame(shapes, ["10", None, "", "NA", "30", "20"]), compare={"folds": 3})
    totals = pd.read_csv(saved(make_map(study, "area"), tmp_path / "out") / "totals.csv")
    assert totals["predicted"].tolist() == [False, True, True, True, False, False]
    assert_allclose(totals["mapped"], [10, 20, 20, 20, 30, 20])
    assert set(compare(study, "area").predictions["unit"]) == set("aef")


def test_odd_geometries_lose_nobody():
    bow_tie = shapely.Polygon(np.add([(0, 0), (200, 100), (200, 0), (0, 100)], (X0, Y0)))
    parts = shapely.MultiPolygon([box(200, 0, 300, 100), box(400, 0, 500, 100)])
    solid, speck = shapely.force_3d(box(300, 0, 400, 100), 9), box(510, 10, 510.01, 10.01)
    units = frame([bow_tie, parts, solid, speck, None], [10, 40, 7, 3, 0])
    run = make_map(study_of(units), "area")
    assert_allclose(run.map.raster(), [[5, 5, 20, 7, 20, 3]])
    for told in ("repaired 1", "Z and M", "dropped 'e'"):
        assert told in notes(run)


def test_gaps_in_a_raster_drop_no_cell_and_no_total(tmp_path):
    path = tif(tmp_path / "w.tif", np.float32([[1, 2, -9999, 3]]), north=100)
    units = frame([box(0, 0, 400, 100), box(400, 0, 600, 100)], [80, 10])
    with pytest.raises(InputError, match=r"w\.tif.*nodata"):
        study_of(units, covariates=weights(path)).region()
    run = make_map(study_of(units, covariates=weights(path, nodata=-9999)), "proportional")
    assert_allclose(run.map.raster(), [[10, 20, 20, 30, 5, 5]], rtol=1e-6)
    assert "covers 66.7%" in notes(run)
    assert "no data on 50.0%" in notes(run)


def test_zero_weights_and_a_whole_mask_keep_the_count_and_name_the_unit(tmp_path):
    path = tif(tmp_path / "w.tif", np.float32([[0, 0, 0, 0, 1, 3]]), north=100)
    units = frame([box(0, 0, 400, 100), box(400, 0, 600, 100)], [500, 8])
    lake = {"lake": {"kind": "mask", "path": frame([box(390, -10, 700, 200)])}}
    run = make_map(study_of(units, covariates=weights(path)), "proportional")
    assert_allclose(run.map.raster(), [[125, 125, 125, 125, 2, 6]])
    assert "no weight to any cell of 'a'" in notes(run)
    run = make_map(study_of(units, covariates=lake), "area")
    assert_allclose(run.map.unit_totals().ravel(), [500, 8])
    assert "'b' lie wholly under the mask" in notes(run)


def town_map(units, shops, **grid):
    covariates = {"shops": {"kind": "pois", "path": shops}}
    study = study_of(units, covariates=covariates, grid={"resolution": 100, **grid})
    return make_map(study, "proportional").map


@pytest.fixture(scope="module")
def plain():
    units, shops = town()
    shops = gpd.GeoDataFrame(geometry=gpd.points_from_xy(shops.x, shops.y), crs=CRS)
    return units, shops, town_map(units, shops).raster()


ESRI = Crs("+proj=tmerc +lon_0=8.7 +x_0=1234 +datum=WGS84").to_wkt("WKT1_ESRI")


@pytest.mark.parametrize("crs", [4326, 3857, FEET, ESRI], ids=["degrees", "web", "feet", "esri"])
def test_any_crs_gives_the_map_of_projected_metres(tmp_path, plain, crs):
    units, shops, expected = plain
    units.to_crs(crs).to_file(tmp_path / "units.shp")
    shops.to_crs(3035).to_file(tmp_path / "shops.gpkg")
    # A CRS that is true to scale is kept, and one that is turned would have other cells.
    grid = {"crs": CRS} if crs == ESRI else {}
    mapped = town_map(tmp_path / "units.shp", tmp_path / "shops.gpkg", **grid)
    assert_allclose(mapped.raster(), expected, rtol=1e-5, atol=1e-5)


def test_units_across_the_date_line_get_a_small_grid():
    shapes = [shapely.box(179.9, -17, 179.99, -16.9), shapely.box(-179.99, -17, -179.9, -16.9)]
    units = frame(shapes, [5, 7]).set_crs(4326, allow_override=True)
    run = make_map(study_of(units, resolution=1000), "area")
    assert run.map.grid.size < 400
    assert_allclose(run.region.area, 106, rtol=0.01)
    assert not notes(run)


def test_places_that_cannot_be_right_name_the_file_and_the_remedy(tmp_path, plain):
    units, shops, _ = plain
    swap = lambda shapes: shapes.to_crs(4326).transform(np.fliplr)  # noqa: E731
    shops.set_geometry(swap(shops)).to_file(tmp_path / "swapped.gpkg")
    with pytest.raises(InputError, match=r"swapped\.gpkg misses the units.*look swapped"):
        town_map(units, tmp_path / "swapped.gpkg")
    with pytest.raises(InputError, match="look swapped"):
        town_map(units.set_geometry(swap(units)), shops)
    units.to_file(tmp_path / "bare.shp")
    (tmp_path / "bare.prj").unlink()
    with pytest.raises(InputError, match=r"bare\.shp has no coordinate.*Set `crs`"):
        town_map(tmp_path / "bare.shp", shops)


@pytest.mark.parametrize(("day", "steps"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_a_clock_change_reaches_every_output(tmp_path, day, steps):
    stamps = pd.date_range(day, periods=steps, freq="h", tz="Europe/Helsinki")
    clock = stamps.strftime("%Y-%m-%d %H:%M")
    assert clock[-1] == f"{day} 23:00"
    rows = [(id_, time, 2 * step) for id_ in "ab" for step, time in enumerate(clock)]
    pd.DataFrame(rows, columns=["id", "at", "n"]).to_csv(tmp_path / "n.csv", index=False)
    counts = {"path": tmp_path / "n.csv", "time": "at", "timezone": "Europe/Helsinki"}
    out = saved(make_map(study_of(frame(PAIR), counts=counts), "area"), tmp_path / "out")
    with rasterio.open(out / "map.tif") as raster:
        assert raster.descriptions == tuple(stamp.isoformat() for stamp in stamps)
        assert_array_equal(raster.read()[:, 0, 0], range(steps))
    cube = xr.load_dataset(out / "map.nc", engine="h5netcdf")["count"]
    assert_array_equal(cube["time"], stamps.tz_convert(None))
    assert_array_equal(cube[:, 0, 0], range(steps))
    times = load_run(out).map.times
    assert list(times.index) == list(stamps)
    assert_array_equal(times.hours, stamps.hour)
    assert_array_equal(times.positions, range(steps))


def test_a_long_and_a_wide_table_with_other_ids_give_one_map(tmp_path):
    units = frame(PAIR, ids=["007", "010"])
    (tmp_path / "wide.csv").write_text("id,H10,H9\n10,8,6\n7,4,2\n")
    long = pd.DataFrame({"id": [7, 10, 7, 10], "hour": [9, 9, 10, 10], "n": [2, 6, 4, 8]})
    for counts in {"path": tmp_path / "wide.csv"}, {"path": long, "time": "hour"}:
        mapped = make_map(study_of(units, counts=counts), "area").map.to_xarray()
        assert_allclose(mapped.sel(time=[9, 10])[:, 0], [[1, 1, 3, 3], [2, 2, 4, 4]])


def test_times_of_day_with_minutes_reach_the_outputs_and_are_scored(tmp_path):
    (tmp_path / "wide.csv").write_text("id,06:00,06:20,06:40\na,2,4,6\nb,8,10,12\n")
    units = frame(PAIR)
    out = make_map(study_of(units, counts={"path": tmp_path / "wide.csv"}), "area").save(
        tmp_path / "run"
    )
    with rasterio.open(out / "map.tif") as raster:
        assert raster.descriptions == ("06:00", "06:20", "06:40")
        assert_allclose(raster.read()[:, 0, 0], [1, 2, 3])
    for mapped in (out, out / "map.tif", out / "map.nc"):
        scores = score(mapped, units, table=tmp_path / "wide.csv", id="id")
        assert scores["misplaced"].max() == pytest.approx(0, abs=1e-6)


def test_the_grid_may_be_like_one_of_several_variables(tmp_path):
    cells = {"y": Y0 + np.array([75.0, 25]), "x": X0 + np.arange(25.0, 400, 50)}
    layer = xr.DataArray(np.ones((2, 8)), cells)
    xr.Dataset({"a": layer, "b": layer}).rio.write_crs(CRS).to_netcdf(tmp_path / "both.nc")
    study = study_of(frame(PAIR, [1, 2]), grid={"like": tmp_path / "both.nc", "variable": "b"})
    assert study.region().grid.shape == (2, 8)


def test_jobs_past_the_limits_are_refused_with_their_size_and_cause():
    units = town()[0]
    with pytest.raises(InputError, match=r"600,000,000,\d+ cells.*resolution is in metres"):
        study_of(units, resolution=0.001).region()
    hours = pd.DataFrame({"id": "a", "hour": range(24), "n": 1})
    with pytest.raises(InputError, match=r"1,440,000,000 values \(cells x time steps\)"):
        study_of(units, resolution=0.1, counts={"path": hours, "time": "hour"}).region()
    stamps = pd.date_range("2024", periods=5000, freq="min")
    events = pd.DataFrame({"id": range(5000), "at": stamps, "n": 1})
    with pytest.raises(InputError, match=r"5,000 ids and 5,000 times.*Check the key `time`"):
        study_of(units, counts={"path": events, "time": "at"}).region()


def test_a_stray_polygon_is_named_whether_or_not_the_grid_can_hold_it():
    units = town()[0].to_crs(4326)
    units.loc[3, "geometry"] = shapely.box(-50, -10, -49.99, -9.99)
    with pytest.raises(InputError, match=r"cells, and the limit.*'d' lie far from the rest"):
        study_of(units).region()
    assert "'d' lie far from the rest" in notes(make_map(study_of(units, resolution=2e4), "area"))


HOSTILE = ["=SUM(A1)", "<script>alert(1)</script>", "@cmd", '"><img src=x>', "$\\frac$", "NA"]


def test_hostile_names_stay_text_in_every_table_and_report(tmp_path):
    text = TOWN.replace("Town", "</title><script>alert(2)")
    text = text.replace("covariates.shops", 'covariates."=cmd<script>alert(3) $^$"')
    study = load_study(write_town(tmp_path, text, ids=[*HOSTILE, *"abcdef"]))
    compared = compare(study)
    folders = compared.save(tmp_path / "c"), make_map(study, "lm", draws=20).save(tmp_path / "m")
    for folder in folders:
        page = (folder / "report.html").read_text("utf-8")
        assert "<script>alert" not in page
        assert "<img src=x" not in page
        assert "&lt;script&gt;alert(2)" in page
        assert "could not be made" not in page
        for table in folder.glob("*.csv"):
            cells = [cell for row in csv.reader(table.read_text().splitlines()) for cell in row]
            assert not [cell for cell in cells if cell.startswith(("=", "@"))], table.name
        assert json.loads((folder / "run.json").read_text())["name"] == study.name
    assert "'=SUM(A1)" in (tmp_path / "m" / "totals.csv").read_text()
    assert set(HOSTILE) < set(load_run(tmp_path / "m").map.units.ids)
    pd.testing.assert_frame_equal(load_comparison(tmp_path / "c").scores, compared.scores)
