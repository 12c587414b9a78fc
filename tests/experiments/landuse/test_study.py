import json
import shutil
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import finegrid
from benchmarks import landuse_cases
from finegrid.cli import main
from finegrid.experiments.city import build_city
from finegrid.experiments.demo import demo
from finegrid.experiments.landuse.simulated import write_land_use_study
from finegrid.parcels.classification import classify_parcels
from finegrid.runtime.errors import InputError
from finegrid.study.landuse.document import LandUseStudy
from finegrid.study.landuse.settings import Classed, PostSettings, RoadSettings
from tests.builders import box
from tests.covariates.inputs import frame, lines, points

QUICK = {"mtry": [7], "trees": [60], "folds": 2, "repeats": 1, "runs": 2}
STREETS = [[(x, 0), (x, 300)] for x in (0, 200, 400)] + [[(0, y), (400, y)] for y in (0, 300)]
HOSTILE = "<script>$x^$"


def own_parcels():
    """Forty parcels, of which those with a shop are of one class."""
    corners = 300 * np.indices((8, 5)).reshape(2, -1).T
    uses = np.resize([HOSTILE, "Homes", HOSTILE, "homes "], 40)
    shapes = [box(*corner, *(corner + 200)) for corner in corners]
    return {
        "parcels": {"path": frame(shapes, use=uses), "label": "use"},
        "pois": {"path": points(corners[::2] + 100, kind=["shop"] * 20), "category": "kind"},
        "classifier": QUICK,
    }


def test_own_parcels_in_memory_give_a_run_folder(tmp_path):
    run = finegrid.classify_land_use(finegrid.LandUseStudy(name=HOSTILE, **own_parcels()))
    assert len(run.classification.classes) == 2
    assert run.scores.loc["test", "accuracy"] == 1
    assert run.groups.index.tolist() == ["pois", "pois + shape", "pois + shape + neighbours"]
    parcels = gpd.read_file(run.save(tmp_path / "run") / "parcels.gpkg")
    assert parcels["parcel"].tolist() == list(range(1, 41))
    assert (parcels["predicted"] == parcels["label"]).all()
    report = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert HOSTILE not in report
    assert "&lt;script&gt;" in report


def test_check_reads_a_land_use_study_and_lists_its_problems(tmp_path):
    own_parcels()["parcels"]["path"][:12].to_file(tmp_path / "parcels.gpkg")
    (tmp_path / "study.toml").write_text(
        '[parcels]\npath = "parcels.gpkg"\nlabel = "use"\n[image]\npath = "absent.tif"'
    )
    found = finegrid.check(tmp_path / "study.toml")
    assert found.job == {"parcels": "12, of which 12 labelled"}
    few, absent = found.problems
    assert "two classes of at least 10" in few
    assert "absent.tif does not exist" in absent


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"roads": {"path": "r.gpkg"}}, "Give the parcels once"),
        ({"labels": {"path": "l.gpkg", "category": "use"}}, "Give the labels once"),
        ({"pois": None}, "Give attributes"),
        ({"cover_samples": {"path": "s.gpkg", "category": "c"}}, "classifies an"),
        ({"classifier": {"tres": 5}}, "Did you mean 'trees'"),
        ({"classifier": {"full": "true"}}, "valid boolean"),
        ({"pois": {"path": "p.gpkg", "category": "c", "radius": 0.1}}, "or equal to 10"),
        ({"parcels": {"path": "p.gpkg", "classes": {"a": 1, "A": 2}}}, "only in letter case"),
        ({"roads": {"path": "r.gpkg", "levels": ["a", "b", "A"]}}, "'a' in two `levels`"),
        ({"image": {"path": "i.tif", "shift": 20}}, "odd `window`"),
    ],
)
def test_inconsistent_studies_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        LandUseStudy(**own_parcels() | change)


def test_overlapping_parcels_are_refused():
    twice = frame([box(0, 0, 90, 90)] * 2, use=["a", "a"])
    study = LandUseStudy(**own_parcels() | {"parcels": {"path": twice, "label": "use"}})
    with pytest.raises(InputError, match="overlap"):
        study.labelled_parcels()


def test_labelled_polygons_do_not_return_as_pois(tmp_path, caplog):
    tables, shapes = own_parcels(), [box(0, 0, 200, 200), box(300, 0, 500, 200)]
    frame(shapes, leisure=["park", "gym"]).to_crs(4326).to_file(tmp_path / "map.gpkg")
    table = {"path": tmp_path / "map.gpkg", "category": "leisure"}
    study = LandUseStudy(
        parcels={"path": tables["parcels"]["path"]},
        labels=table | {"classes": {"open": "park"}},
        pois=table | {"layer": "map"},
    )
    found = study.attributes(study.labelled_parcels()[0])["pois"]
    assert found.filter(like="_MN_").columns.tolist() == ["POI_MN_gym"]
    assert "1 POIs are left out" in caplog.text


def test_pois_that_are_all_labels_are_refused():
    tables = own_parcels()
    tables["pois"] = {"path": tables["parcels"]["path"], "category": "use"}
    study = LandUseStudy(**tables)
    with pytest.raises(InputError, match="give its label away"):
        study.attributes(study.labelled_parcels()[0])


def test_road_types_decide_widths_and_paths_cut_nothing(caplog):
    roads = lines(STREETS, highway=["Primary", "footway", "tertiary", "residential", "road"])
    assert RoadSettings(path=roads).parcels(None).area.tolist() == pytest.approx([370 * 290])
    assert len(RoadSettings(path=roads[["geometry"]]).parcels(None)) == 2
    assert "every road is 10 m wide" in caplog.text
    with pytest.raises(InputError, match="no road has a type that is in `levels`"):
        RoadSettings(path=roads, levels=[["A"]], widths=[9]).parcels(None)


def test_roads_come_from_an_openstreetmap_extract(tmp_path):
    corners = [(7.0, 51.0), (7.004, 51.0), (7.004, 51.002), (7.0, 51.002)]
    nodes = "".join(f'<node id="{i}" lon="{x}" lat="{y}"/>' for i, (x, y) in enumerate(corners, 1))
    ways = "".join(
        f'<way id="{i}"><nd ref="{i}"/><nd ref="{i % 4 + 1}"/><tag k="highway" v="tertiary"/></way>'
        for i in range(1, 5)
    )
    (tmp_path / "town.osm").write_text(f'<osm version="0.6">{nodes}{ways}</osm>')
    (parcel,) = RoadSettings(path=tmp_path / "town.osm").parcels(None)
    block = gpd.GeoSeries([shapely.Polygon(corners)], crs=4326).to_crs(32632)[0]
    assert parcel.area == pytest.approx(block.buffer(-10).area, rel=1e-4)


def test_classes_are_matched_in_several_columns(caplog):
    pois = points([[0, 0]] * 4, amenity=["School", None, "bench", "cafe"], shop=[*"ab", None, None])
    classes = {"public": ["school", "zoo"], "business": ["shop=*", "amenity=cafe"]}
    _, found = Classed(path=pois, category=["amenity", "shop"], classes=classes).read("point")
    assert found.tolist() == ["public", "business", None, "business"]
    assert "has no 'zoo'" in caplog.text
    with pytest.raises(InputError, match="no feature is in a class"):
        Classed(path=pois, category="amenity", classes={"a": ["zoo"]}).read("point")


@pytest.mark.parametrize(
    ("stamp", "keys"), [("2024-06-07T23:30:00Z", {}), (1717803000, {"date_format": "unix"})]
)
def test_universal_times_need_a_zone_and_are_moved_to_it(stamp, keys):
    posts = {"path": points([[0, 0]], at=[stamp]), "time": "at", **keys}
    with pytest.raises(InputError, match="Set `timezone`"):
        PostSettings(**posts).by_local_time()
    local = PostSettings(**posts, timezone="Asia/Shanghai").by_local_time().index
    assert local.tz_localize(None)[0] == pd.Timestamp("2024-06-08 07:30")


def test_posts_without_a_time_of_day_are_refused():
    with pytest.raises(InputError, match="a date and a time of day"):
        PostSettings(path=points([[0, 0]], at=["2024-06-07"]), time="at").by_local_time()


@pytest.mark.slow
def test_the_demo_leaves_parcels_a_report_and_a_study_that_checks(tmp_path):
    scores = demo(tmp_path / "demo", "landuse")
    parcels = gpd.read_file(tmp_path / "demo" / "parcels.gpkg")
    assert len(scores)
    assert parcels["predicted"].notna().all()
    assert (tmp_path / "demo" / "report.html").is_file()
    found = finegrid.check(tmp_path / "demo" / "study.toml")
    assert found.problems == []
    assert found.job["parcels"].startswith(f"{len(parcels):,}, ")


@pytest.mark.slow
def test_the_example_study_classifies_the_simulated_city(tmp_path, monkeypatch):
    generated = write_land_use_study(build_city("small"), tmp_path / "finegrid-demo")
    (tmp_path / "examples").mkdir()
    study = Path(
        shutil.copy(Path(__file__).parents[3] / "examples/landuse.toml", tmp_path / "examples")
    )
    assert LandUseStudy.load(study).checksums() == LandUseStudy.load(generated).checksums()
    tables = study.read_text().split("[classifier]")[0]
    study.write_text(tables + "[classifier]\n" + "\n".join(f"{k} = {v}" for k, v in QUICK.items()))
    out = tmp_path / "run"
    monkeypatch.setattr(sys, "argv", ["finegrid", "landuse", str(study), "--out", str(out)])
    with pytest.raises(SystemExit, match="0"):
        main()
    parcels = gpd.read_file(out / "parcels.gpkg")
    assert len(parcels.loc[:, "NIR_MN":"posts_weekend_21_24"].columns) == 60
    tested = parcels[parcels["split"] == "test"]
    assert (tested["predicted"] == tested["label"]).mean() > 0.8
    assert tested["label"].value_counts(normalize=True).max() < 0.7
    assert len(pd.read_csv(out / "tables" / "groups.csv")) == 15
    notes = json.loads((out / "run.json").read_text())["notes"]
    assert {note["level"] for note in notes} == {"info"}


@pytest.mark.slow
@pytest.mark.parametrize("case", [landuse_cases.muenster, landuse_cases.baltimore])
def test_real_cities_run_from_raw_roads_and_beat_guessing_with_the_defaults(data, case):
    study = case(data)
    parcels, labels = study.labelled_parcels()
    assert parcels.is_valid.all()
    assert parcels.area.min() >= 5000
    attributes = study.attributes(parcels)
    scores = sum(classify_parcels(parcels, attributes, labels, seed=s).scores for s in range(2)) / 2
    lead = scores.loc["test"] - scores.loc["test, commonest class"]
    assert lead["accuracy"] > 0
    assert lead["balanced_accuracy"] > 0.1
