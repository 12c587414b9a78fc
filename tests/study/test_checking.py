import re
import sys

import geopandas as gpd
import numpy as np
import pytest
from numpy.testing import assert_allclose

from finegrid import InputError, check, compare, init_study, load_study, make_map
from finegrid.cli import main
from tests.builders import box
from tests.covariates.inputs import tif
from tests.studies import TOWN, frame, study_of, town, write_town

FAULTS = """
[covariates.lost]
kind = "roads"
path = "unit.gpkg"

[covariates.elsewhere]
kind = "terrain"
path = "far.tif"

[covariates.column]
kind = "polygons"
path = "units.gpkg"
attribute = "peeple"

[covariates.typo]
kind = "bildings"

[covariates.half]
kind = "terrain"
path = "half.tif"

[models.rf]
trees = 0

[counts]
path = "counts.csv"
count = "n"

[reprot]
"""


def run(monkeypatch, capsys, *arguments):
    """The exit status and the output of a command."""
    monkeypatch.setattr(sys, "argv", ["finegrid", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code, "".join(capsys.readouterr())


def test_every_problem_is_found_in_one_pass(tmp_path, monkeypatch, capsys):
    text = TOWN.replace('count = "people"', "").replace('"lm"', '"lmm"') + FAULTS
    study = write_town(tmp_path, text)
    tif(tmp_path / "far.tif", np.ones((2, 2)), west=90_000)
    tif(tmp_path / "half.tif", np.arange(30.0).reshape(6, 5), north=600)
    (tmp_path / "counts.csv").write_text("id,n\na,1\nzz,2\n")
    expected = [
        "Did you mean 'report'",
        "Did you mean 'buildings'",
        "Did you mean 'lm'",
        "Model 'rf': trees",
        "not in units.gpkg: 'zz'. Without a row there: 'b'",
        "Did you mean 'units.gpkg'",
        "far.tif misses the units",
        "Did you mean 'people'",
    ]
    found = check(study)
    assert len(found.problems) == len(expected)
    for problem, part in zip(found.problems, expected, strict=True):
        assert part in problem
    sound = found.covariates.set_index("covariate")
    assert sound["crs"].to_dict() == {"shops": "EPSG:32632", "half": "EPSG:32632"}
    assert sound["kind"].to_dict() == {"shops": "pois", "half": "terrain"}
    assert sound.loc["half", "covered"] == 0.5
    assert found.layers.set_index("layer").loc["half.altitude", "missing"] == pytest.approx(0.5)
    status, output = run(monkeypatch, capsys, "check", study)
    assert status == 2
    assert all(part in output for part in [*expected, "8 problems", "half.altitude"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('id = "id"', 'id = "code"', "Unknown column 'code'"),
        ('count = "people"', 'count = "id"', "missing"),
        ("resolution = 100", "resolution = 0.001", "the limit is"),
        ("[grid]", '[adjust]\nactivity = "shops"\n[grid]', "Unknown activity"),
        ("resolution = 100", "resolutoin = 100", "Did you mean 'resolution'"),
    ],
)
def test_a_fault_in_the_units_or_the_grid_hides_none_in_a_covariate(tmp_path, old, new, message):
    study = write_town(tmp_path, TOWN.replace(old, new).replace("32632", "32633"))
    first, second = check(study).problems
    assert message in first
    assert "shops.csv misses the units" in second


def test_without_units_the_other_files_are_still_looked_for(tmp_path):
    (tmp_path / "study.toml").write_text(TOWN)
    first, second = check(tmp_path / "study.toml").problems
    assert "units.gpkg does not exist" in first
    assert "shops.csv does not exist" in second


def test_a_sound_study_gives_the_size_of_the_job(tmp_path, monkeypatch, capsys):
    status, output = run(monkeypatch, capsys, "check", write_town(tmp_path))
    assert status == 0
    for fact in ("6 x 10 = 60 cells of 100 m", "known for 12 units", "6 fits", "shops.count"):
        assert fact in output


def test_too_few_units_stop_only_a_study_that_asks_for_a_comparison():
    units = town()[0].iloc[:4]
    found = check(study_of(units))
    assert not found.problems
    assert "can be mapped, but not yet compared" in found.notes[0].text
    [problem] = check(study_of(units, compare={"folds": 5})).problems
    assert "4 units with counts cannot be split into 5 folds" in problem


def test_init_writes_a_study_that_runs(tmp_path, monkeypatch, capsys):
    units = town()[0].iloc[:6].rename(columns={"id": "Area code", "people": "POP2020"})
    units.assign(km2=np.arange(6) / 7, pop_density=2).to_crs(4326).to_file(tmp_path / "my {a}.gpkg")
    monkeypatch.chdir(tmp_path)
    status, output = run(monkeypatch, capsys, "init", "my {a}.gpkg", "--out", "work/study.toml")
    assert status == 0
    assert "The ids are 'Area code', and the counts are 'POP2020'" in output
    study = load_study("work/study.toml")
    assert_allclose(make_map(study).map.unit_totals().ravel(), units["POP2020"])
    assert compare(study, "area").scores["status"].tolist() == ["ok"]
    (tmp_path / "work" / "study.toml").write_text("mine")
    with pytest.raises(InputError, match="was edited"):
        init_study("my {a}.gpkg", "work/study.toml")


def test_every_commented_key_of_a_new_study_is_valid(tmp_path):
    frame([box(0, 0, 900_000, 900_000)]).to_file(tmp_path / "units.gpkg")
    path = init_study(tmp_path / "units.gpkg", tmp_path / "study.toml")
    text = path.read_text().replace('# count = "population"\n', "", 1)
    path.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text))
    study = load_study(path)
    assert (len(study.covariates), study.counts.time, study.grid.resolution) == (6, "hour", 1000)


def test_init_never_chooses_between_two_counts(tmp_path):
    gpd.GeoDataFrame(town()[0].assign(pop_2010=1, pop_2020=2)).to_file(tmp_path / "units.gpkg")
    with pytest.raises(InputError, match=r"'pop_2010', 'pop_2020' may be counts.*--count"):
        init_study(tmp_path / "units.gpkg", tmp_path / "study.toml")
    path = init_study(tmp_path / "units.gpkg", tmp_path / "study.toml", count="pop_*")
    assert load_study(path).region().times.labels == (2010, 2020)


@pytest.mark.parametrize(
    "count", ["POBLACION", "PERSONAS", "POBTOT", "Einwohner", "totalPop", "人口"]
)
def test_init_goes_by_whole_words(tmp_path, count):
    units = town()[0].rename(columns={"id": "COD_POBLACION", "people": count})
    units.insert(0, "MADRID", range(12))
    units.assign(discount=1, poplars=2, presidents=3, population="Soria").to_file(
        tmp_path / "u.gpkg"
    )
    study = load_study(init_study(tmp_path / "u.gpkg", tmp_path / "study.toml"))
    assert (study.units.id, study.units.count) == ("COD_POBLACION", count)


def test_init_prefers_any_unique_column_to_row_numbers(tmp_path):
    units = town()[0].rename(columns={"id": "ward"}).assign(OBJECTID=range(1, 13))
    units.to_file(tmp_path / "units.gpkg")
    path = init_study(tmp_path / "units.gpkg", tmp_path / "study.toml")
    assert load_study(path).units.id == "ward"


def test_a_command_without_a_study_file_names_its_option(tmp_path, monkeypatch, capsys):
    for layer in ("wards", "districts"):
        town()[0].to_file(tmp_path / "admin.gpkg", layer=layer)
    monkeypatch.chdir(tmp_path)
    status, output = run(monkeypatch, capsys, "init", "admin.gpkg")
    assert status == 2
    assert "Set --layer to one of them" in output


def test_checking_leaves_no_stand_in_with_the_study():
    study = study_of(town()[0], grid={"resolution": 0.001})
    assert check(study).problems
    with pytest.raises(InputError, match="the limit is"):
        study.region()
