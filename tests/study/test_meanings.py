"""Months, ages, degrees and dashes are not taken for hours, time steps, metres and gaps."""

import json
import re
import tomllib

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_allclose

import finegrid as fg
from finegrid import InputError
from finegrid.core.views import region_during
from finegrid.io.stored_map import read_map, save_map
from finegrid.io.vectors import read_features
from tests.builders import CRS, box
from tests.studies import frame, study_of

UNITS = frame([box(0, 0, 100, 100), box(100, 0, 300, 100)])
MONTHS = range(1, 13)


def offered(error):
    """The keys that a message offers, as they are when pasted."""
    return [tomllib.loads(each) for each in re.findall(r"`(\w+ = [^`]+)`", str(error.value))]


def long(column, steps, **keys):
    table = pd.DataFrame(
        [(id, t, 10 * t) for id in "ab" for t in steps], columns=["id", column, "n"]
    )
    return {"path": table, "time": column, **keys}


def wide(headers, **keys):
    return {"path": pd.DataFrame({"id": ["a", "b"], **dict.fromkeys(headers, 1)}), **keys}


def points(column, stamps, amounts, **keys):
    table = {column: stamps, "n": amounts}
    places = gpd.GeoDataFrame(table, geometry=[box(0, 0, 50, 50).centroid] * len(stamps), crs=CRS)
    return {"phones": {"kind": "activity", "path": places, "time": column, "count": "n", **keys}}


@pytest.mark.parametrize(
    ("counts", "kind"),
    [
        (long("month", MONTHS), "month"),
        (long("MES", MONTHS), "month"),
        (long("time", MONTHS), "number"),
        (long("time", MONTHS, time_kind="Months"), "month"),
        (long("time", MONTHS, time_kind="hour"), "hour"),
        (long("hour", MONTHS), "hour"),
        (long("time_of_day", MONTHS), "hour"),
        (long("day_of_month", range(1, 25)), "day"),
        (long("time", range(6, 24)), "hour"),
        (long("time", range(1, 19)), "number"),
        (long("time", range(24), time_kind="step"), "number"),
        (long("time", range(1, 53)), "number"),
        (long("time", [2010, 2020]), "year"),
        (wide(map(str, MONTHS)), "number"),
        (wide([f"H{h}" for h in MONTHS]), "hour"),
        (wide([f"H{h}" for h in MONTHS], count="H*"), "hour"),
        (wide([f"month_{m}" for m in MONTHS], count="month_*"), "month"),
        (wide([f"weekday_{h}" for h in range(24)], count="weekday_*"), "hour"),
        (long("weekday_hour", range(24)), "hour"),
        (long("day_hour", range(6, 10)), "hour"),
        (long("time_period", range(24)), "hour"),
        (long("step", range(24)), "number"),
        (long("month", range(1, 25)), "number"),
        (wide([f"mon_{h}" for h in range(24)], count="mon_*"), "hour"),
        (wide([f"visitors_{t}" for t in range(48)], count="visitors_*"), "number"),
        (wide([f"pop_{t}" for t in range(22)], count="pop_*"), "number"),
    ],
)
def test_the_kind_of_time_is_stated_or_told_by_a_name(counts, kind):
    assert study_of(UNITS, counts=counts).inputs.units.times.kind == kind


def test_a_kind_read_from_a_name_is_noted_with_its_key(caplog):
    caplog.set_level("INFO", "finegrid")
    study_of(UNITS, counts=long("mon", MONTHS)).region()
    assert re.search(r"'mon'.*read as months.*`time_kind`", caplog.text)


def test_months_stay_months_in_the_report_and_the_run_folder(tmp_path):
    study = study_of(UNITS, counts=long("month", MONTHS))
    assert region_during(study.region(), slice(2, 4)).times.kind == "month"
    fg.make_map(study, "area").save(tmp_path / "run")
    report = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert "per month" in report
    assert not re.search(r"by day|at night|Through the day|\b06:00\b", report)
    assert fg.load_run(tmp_path / "run").map.times == study.region().times


def test_a_folder_that_names_no_kind_holds_hours(tmp_path):
    save_map(
        tmp_path / "pieces", fg.make_map(study_of(UNITS, counts=long("t", [6, 7])), "area").map
    )
    layout = json.loads((tmp_path / "pieces" / "layout.json").read_text())
    assert layout.pop("time_kind") == "number"
    (tmp_path / "pieces" / "layout.json").write_text(json.dumps(layout))
    assert read_map(tmp_path / "pieces").times.kind == "hour"


@pytest.mark.parametrize(
    "tables",
    [
        {"report": {"windows": {"morning": [6, 8]}}},
        {"covariates": points("t", ["2024-01-02 06:10", "2024-01-02 07:10"], 1)},
        {"covariates": points("t", ["06:00", "06:30", "07:00"], 1)},
    ],
)
def test_plain_steps_ask_for_their_kind_where_it_matters(tables):
    with pytest.raises(InputError) as error:
        study_of(UNITS, counts=long("t", [6, 7]), **tables).region()
    [keys] = offered(error)
    region = study_of(UNITS, counts=long("t", [6, 7], **keys), **tables).region()
    assert region.times.hours.tolist() == [6, 7]


def test_activity_meets_months_by_month_and_never_by_hour():
    dated = points("t", ["2024-02-01 01:00", "2024-01-01 02:00"], [6, 2])
    region = study_of(UNITS, counts=long("month", [1, 2]), covariates=dated).region()
    assert_allclose(region.area @ region.column(region.layers[0]), [2, 6])
    with pytest.raises(InputError, match="in hours, but the counts have theirs in months"):
        study_of(UNITS, counts=long("month", [1, 2]), covariates=points("hour", [1, 2], 1)).region()


def test_activity_in_utc_needs_the_zone_of_the_hours():
    def seen(**keys):
        phones = points("t", ["2024-01-02T04:00Z", "2024-01-02T06:00Z"], [4, 6], **keys)
        region = study_of(UNITS, counts=long("hour", [6]), covariates=phones).region()
        return (region.area @ region.column(region.layers[0])).item()

    with pytest.raises(InputError, match="in UTC") as error:
        seen()
    assert [seen(**keys) for keys in offered(error)] == pytest.approx([4, 6])


def test_a_census_adjusted_by_months_has_months():
    tables = {"covariates": points("month", [1, 2], [3, 4]), "adjust": {"activity": "phones"}}
    for _ in ("built", "cached"):
        assert study_of(UNITS.assign(people=5), **tables).region().times.kind == "month"


@pytest.mark.parametrize(
    "counts",
    [
        wide(["All ages", *map(str, range(90)), "90+"]),
        wide([f"{sex}{age}" for sex in "FM" for age in range(91)], count=["F*", "M*"]),
        wide([f"age_{age}" for age in range(24)], count="age_*"),
        wide(map(str, range(18))),
        wide([f"pop_{age}" for age in range(0, 90, 5)], count="pop_*"),
        long("age", range(5)),
    ],
)
def test_ages_are_no_time_steps_unless_that_is_stated(counts):
    with pytest.raises(InputError, match=r"may be ages.*`count`") as error:
        study_of(UNITS, counts=counts).region()
    [keys] = offered(error)
    assert study_of(UNITS, counts=counts | keys).inputs.units.times.kind == "number"


def test_a_dash_is_unknown_or_zero_as_declared(tmp_path):
    (path := tmp_path / "counts.csv").write_text("id;n\na;120\nb;-\n")
    counts = {"path": path, "count": "n"}
    with pytest.raises(InputError) as error:
        study_of(UNITS, counts=counts).region()
    missing, zero = offered(error)
    assert np.isnan(study_of(UNITS, counts=counts | missing).inputs.units.counts[1])
    run = fg.make_map(study_of(UNITS, counts=counts | zero), "area")
    assert run.map.unit_totals().ravel().tolist() == [120, 0]
    with pytest.raises(InputError, match="both `missing` and `zero`"):
        study_of(UNITS, counts=counts | zero | missing)


@pytest.mark.parametrize("label", [32632, 3857, 3067])
def test_degrees_labelled_as_metres_are_refused_in_every_input(tmp_path, label):
    right, wrong = UNITS.assign(people=[100, 300]), tmp_path / "wrong.geojson"
    right.to_crs(4326).set_crs(label, allow_override=True).to_file(wrong)
    run = fg.make_map(study_of(right), "area")

    def as_units(**keys):
        return study_of(wrong, keys=keys).region().area.sum() / 0.03

    def as_covariate(**keys):
        houses = {"kind": "buildings", "path": wrong, **keys}
        return (
            study_of(right, covariates={"b": houses}).inputs.covariates["b"].describe()["features"]
            / 2
        )

    def as_truth(**keys):
        return 1 - fg.score(run, wrong, "people", **keys)["misplaced"].iloc[0]

    for use in (as_units, as_covariate, as_truth):
        with pytest.raises(InputError, match=r"wrong\.geojson.*look like longitude") as error:
            use()
        assert use(**offered(error)[0]) == pytest.approx(1, abs=1e-3)
    counts = study_of(UNITS, counts={"path": wrong, "count": "people"}).inputs.units.counts
    assert counts.ravel().tolist() == [100, 300]


def test_a_hand_drawn_box_too_wide_for_degrees_is_in_metres():
    def region(*bounds):
        units = gpd.GeoDataFrame({"id": ["a"], "people": [5]}, geometry=[shapely.box(*bounds)])
        return study_of(units.set_crs(3857)).region()

    assert region(10.5, 10.5, 310.5, 80.5).area.sum() == pytest.approx(0.021, rel=0.01)
    for degrees in [(-179.1, 18.9, 179.8, 71.4), (300.2, 40.1, 304.3, 44.4)]:
        with pytest.raises(InputError, match="look like longitude"):
            region(*degrees)


def test_a_town_across_180_degrees_maps_as_it_does_in_metres():
    def placed(shapes, **columns):
        return gpd.GeoDataFrame(columns, geometry=shapes, crs=32760).translate(819_700, 8_140_000)

    def layer(boxes, **columns):
        return gpd.GeoDataFrame(columns, geometry=placed(shapely.box(*np.transpose(boxes))))

    units = layer([(-400, 0, 500, 200), (-400, 200, 0, 400), (0, 200, 500, 400)])
    units = units.assign(id=list("abc"), people=[900, 50, 70])
    houses = layer([(-300, 20, 400, 60), (-350, 250, -320, 280), (310, 210, 340, 290)])
    roads = gpd.GeoDataFrame(geometry=placed([shapely.LineString([(-390, 150), (490, 150)])]))
    assert np.ptp(units.to_crs(4326).bounds.iloc[0, ::2]) > 359

    def study(crs):
        covariates = {
            "b": {"kind": "buildings", "path": houses.to_crs(crs)},
            "r": {"kind": "roads", "path": roads.to_crs(crs)},
        }
        grid = {"resolution": 100, "crs": 32760}
        models = {"proportional": {"layer": "b"}}
        return study_of(units.to_crs(crs), covariates=covariates, grid=grid, models=models)

    sums = [
        [each.area @ each.column(layer).ravel() for layer in each.layers]
        for each in (study(4326).region(), study(32760).region())
    ]
    assert_allclose(*sums, rtol=1e-2)
    degrees, metres = (fg.make_map(study(crs), "proportional") for crs in (4326, 32760))
    for truth in (houses.assign(n=[900, 50, 70]), units.assign(n=units["people"])):
        scores = fg.score(degrees, truth.to_crs(4326), "n"), fg.score(metres, truth, "n")
        assert scores[0]["misplaced"].iloc[0] == pytest.approx(
            scores[1]["misplaced"].iloc[0], abs=1e-3
        )


def test_a_shape_that_spans_the_earth_is_left_whole():
    shapes = gpd.GeoSeries(
        [shapely.box(-180, -60, 180, 60), shapely.box(-100, 0, 100, 10)], crs=4326
    )
    assert shapely.area(read_features(shapes).geometry.to_numpy()).tolist() == [43_200, 2000]
