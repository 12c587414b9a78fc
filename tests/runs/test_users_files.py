"""No command loses a file of the user's, and none trusts a damaged one of its own."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose

import finegrid as fg
from finegrid import InputError
from finegrid.cli import main
from finegrid.core.grid import Grid
from finegrid.experiments import city, demo
from finegrid.io.writers import write_geotiff
from finegrid.report.page import Page, Section, Table
from finegrid.runs import mapping
from finegrid.runs.folders import staged_folder
from tests.builders import box
from tests.studies import frame, study_of

STUDY = """\
[units]
path = "units.gpkg"
id = "id"
[counts]
path = "counts.csv"
count = "people"
[grid]
resolution = 100
[map]
model = "area"
"""
PAIR = [box(0, 0, 200, 100), box(200, 0, 400, 100)]
MAP = "map city/study.toml --out run"
AGGREGATE = "aggregate run city/units.gpkg --out"
SCORE = "score run city/units.gpkg --count people --out"


def write_study(folder, people=30, text=STUDY):
    (folder := Path(folder)).mkdir(parents=True)
    frame(PAIR, [people, 60]).to_file(folder / "units.gpkg")
    (folder / "counts.csv").write_text(f"id,people\na,{people}\nb,60\n")
    (folder / "study.toml").write_text(text)


def contents(folder="."):
    return {each: each.read_bytes() for each in Path(folder).rglob("*") if each.is_file()}


def total(run):
    return fg.load_run(run).map.counts.sum()


def append(path, text="mine\n"):
    with Path(path).open("a") as file:
        file.write(text)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with a study. A refused one must change nothing."""
    monkeypatch.chdir(tmp_path)
    write_study("city")
    # Figures take most of the time, and are not what is tested.
    sections = [Section("Units", [Table("units", pd.DataFrame({"n": [2]}), "")])]
    monkeypatch.setattr(mapping.MapRun, "sections", lambda _: sections)

    def run(command, refused=None):
        before = contents()
        monkeypatch.setattr(sys, "argv", ["finegrid", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        output = "".join(capsys.readouterr())
        assert stop.value.code == (2 if refused else 0), output
        if refused:
            assert refused in output
            assert contents() == before
        return output

    return run


@pytest.mark.parametrize("command", [AGGREGATE, SCORE])
def test_a_table_replaces_only_its_own_unedited_self(cli, command):
    cli(MAP)
    for target in "city/counts.csv", "run/totals.csv", "run/tables/units.csv":
        cli(f"{command} {target} --overwrite", refused="an input")
    Path("mine.csv").write_text("mine")
    cli(f"{command} mine.csv", refused="--overwrite")
    cli(f"{command} mine.csv --overwrite")
    cli(f"{SCORE if command == AGGREGATE else AGGREGATE} mine.csv", refused="not on record")
    cli(f"{command} run/zones.csv")
    Path("city/counts.csv").write_text("id,people\na,40\nb,60\n")
    cli(MAP)
    for target in "mine.csv", "run/zones.csv":
        cli(f"{command} {target}")
        table = pd.read_csv(target)
        assert (table["mean"].sum() if "mean" in table else table["mapped"][0]) == 100
    shutil.copy("mine.csv", "same.csv")
    cli(f"{command} same.csv")
    append("mine.csv")
    cli(f"{command} mine.csv", refused="was edited")


def test_the_studys_inputs_are_known_after_the_project_has_moved(cli):
    cli(MAP)
    Path("new").mkdir()
    for name in "city", "run":
        Path(name).rename(f"new/{name}")
    command = "aggregate new/run new/city/units.gpkg --out new/city/counts.csv --overwrite"
    cli(command, refused="an input")


def test_a_rerun_keeps_added_files_and_refuses_edited_ones_before_fitting(cli, monkeypatch):
    cli(MAP)
    mine = ["run/tables/mine.csv", "run/notes.txt", "run/pieces/mine.npy"]
    for path in mine:
        append(path)
    cli(MAP)
    for edited, text in ("run/totals.csv", "mine"), ("run/run.json", None):
        record = json.loads(Path("run/run.json").read_text())
        Path(edited).write_text(text or json.dumps(record | {"remark": "mine"}))
        with monkeypatch.context() as patch:
            patch.setattr(mapping, "make_map", lambda *_, **__: pytest.fail("It fitted."))
            cli(MAP, refused="was edited")
        cli(f"{MAP} --overwrite")
        assert "mine" not in Path(edited).read_text()
    assert [Path(path).read_text() for path in mine] == ["mine\n"] * 3


def test_overwriting_replaces_files_and_never_folders(cli):
    Path("run/tables").mkdir(parents=True)
    Path("run/map.tif").mkdir()
    for path in "run/tables/mine.csv", "run/tables/units.csv", "run/map.tif/mine":
        append(path)
    cli(MAP, refused="other work")
    cli(f"{MAP} --overwrite", refused="map.tif is a folder")
    shutil.rmtree("run/map.tif")
    cli(f"{MAP} --overwrite")
    assert Path("run/tables/mine.csv").read_text() == "mine\n"
    assert Path("run/tables/units.csv").read_text() == "n\n2\n"


@pytest.mark.parametrize("name", ["", 'name = "units"\n'])
def test_a_study_is_known_by_its_file_through_edits_and_moves(cli, name):
    write_study("old/2020/city", 20, name + STUDY)
    write_study("old/2021/city", 21, name + STUDY)
    cli("map old/2020/city/study.toml --out old/run")
    cli("map old/2021/city/study.toml --out old/run", refused="2020")
    with pytest.raises(InputError, match="other work"):
        fg.make_map(fg.load_study("old/2021/city/study.toml").replace(seed=1)).save("old/run")
    Path("old").rename("new")
    Path("new/2020/city/study.toml").write_text(name + STUDY.replace("100", "50"))
    cli("map new/2020/city/study.toml --out new/run")
    Path("new/run").rename("run")
    cli("map new/2020/city/study.toml --out run")
    assert (total("run"), fg.load_run("run").map.grid.shape) == (80, (2, 8))
    Path("new/2020").rename("2020")
    cli("map 2020/city/study.toml --out run", refused=None if name else "other work")


def write(out, files, overwrite=False):
    with staged_folder(out, {"command": "map", "name": "town"}, overwrite=overwrite) as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)


def texts(folder):
    files = contents(folder).items()
    return {p.relative_to(folder).as_posix(): b.decode() for p, b in files if p.name != "run.json"}


def test_an_edited_file_that_is_no_longer_an_output_outlives_overwriting(tmp_path, caplog):
    write(tmp_path, {"a": "1", "b": "1", "sub/c": "1"})
    append(tmp_path / "b", "mine")
    write(tmp_path, {"a": "2"}, overwrite=True)
    assert texts(tmp_path) == {"a": "2", "b": "1mine"}
    assert not (tmp_path / "sub").exists()
    assert "edited them: 'b'." in caplog.text
    with pytest.raises(InputError, match="b is not on record"):
        write(tmp_path, {"a": "3", "b": "3"})


def test_a_run_without_checksums_is_replaced_only_on_request(tmp_path):
    write(tmp_path, {"a": "1", "tables/mine": "1", "map.zarr/0": "1"})
    old = {"format": 1, "command": "map", "name": "town", "files": ["a", "tables", "map.zarr"]}
    (tmp_path / "run.json").write_text(json.dumps(old))
    new = {"a": "2", "tables/b": "2", "map.zarr/0": "2"}
    with pytest.raises(InputError, match=r"0\.1\.0.*--overwrite"):
        write(tmp_path, new)
    write(tmp_path, new, overwrite=True)
    assert texts(tmp_path) == new | {"tables/mine": "1"}


def test_what_a_gis_left_beside_a_raster_is_neither_lost_nor_stale(tmp_path):
    write(tmp_path, {"a.tif": "1"})
    append(tmp_path / "a.tif.ovr", "mine")
    write(tmp_path, {"a.tif": "1"})
    assert texts(tmp_path) == {"a.tif": "1", "a.tif.ovr": "mine"}
    write(tmp_path, {"a.tif": "2"})
    assert {Path(name).suffix: text for name, text in texts(tmp_path).items()} == {
        ".tif": "2",
        ".old": "mine",
    }


def test_simulate_and_demos_spare_an_edited_study_and_an_added_covariate(cli, monkeypatch):
    def small(folder, record):
        city.simulate(folder, "national", scale=1e-4)
        return pd.DataFrame()

    monkeypatch.setattr(demo, "DEMOS", {"hourly": small, "csfc": small})
    simulate = "simulate --size national --scale 0.0001 --out sim"
    for first, then, out in [
        (simulate, simulate, Path("sim")),
        ("demo", "demo --study csfc", Path("finegrid-demo")),
    ]:
        cli(first)
        append(out / "covariates/mine.csv")
        cli(then)
        append(out / "study.toml", "# mine")
        cli(then, refused="study.toml was edited")
        cli(f"{then} --overwrite")
        assert "# mine" not in (out / "study.toml").read_text()
        assert (out / "covariates/mine.csv").read_text() == "mine\n"


def test_writers_of_loose_files_repeat_and_spare_edits(cli):
    def simulate(**how):
        return city.simulate("sim", "national", scale=1e-4, **how)

    def report(**how):
        return Page("Mine", []).write("city", **how)

    def init(**how):
        return fg.init_study("city/units.gpkg", "new.toml", count="people", **how)

    for writer in simulate, report, init:
        writer()
        append(path := writer(), "# edit")
        with pytest.raises(InputError, match="was edited"):
            writer()
        assert path.read_text("utf-8").endswith("# edit")
        assert not writer(overwrite=True).read_text("utf-8").endswith("# edit")
    cli("init city/units.gpkg --count people --out city/study.toml", refused="--overwrite")
    cli("init city/units.gpkg --count people --out city/study.toml --overwrite")
    cli("init city/units.gpkg --out city/units.gpkg --overwrite", refused="an input")


def saved(run, out):
    with staged_folder(out, run.manifest) as folder:
        run.write(folder)
    return out


def zero(path, size):
    """Blank a stretch in the middle of a file, as a failing disk does."""
    data = bytearray(path.read_bytes())
    start = len(data) // 16 * 8
    data[start : start + size] = bytes(size)
    path.write_bytes(data)


@pytest.mark.parametrize("checksums", [True, False])
@pytest.mark.parametrize("name", ["counts", "cell", "counts_1"])
def test_a_map_with_a_blanked_page_is_damaged(tmp_path, name, checksums):
    units = frame(PAIR, young=[10, 20], old=[20, 40], district="x")
    keys = {"count": ["young", "old"], "parent": "district", "allocate_from": "parent"}
    out = saved(fg.make_map(study_of(units, resolution=4, keys=keys), "area"), tmp_path / "run")
    if not checksums:
        record = json.loads((out / "run.json").read_text())
        del record["outputs"]
        (out / "run.json").write_text(json.dumps(record))
    append(out / "totals.csv")
    assert_allclose(fg.aggregate(out, units)["mean"], [45, 45])
    zero(out / "pieces" / f"{name}.npy", 4096)
    with pytest.raises(InputError, match="damaged"):
        fg.aggregate(out, units)


def test_a_comparison_with_a_changed_score_is_damaged(tmp_path):
    units = frame([box(x, 0, x + 100, 100) for x in range(0, 600, 100)], [1, 2, 3, 4, 5, 6])
    out = saved(fg.compare(study_of(units, compare={"folds": 2}), "area"), tmp_path / "run")
    assert len(fg.load_comparison(out).scores) == 1
    (out / "scores.csv").write_text((out / "scores.csv").read_text().replace("area", "aria"))
    with pytest.raises(InputError, match=r"scores\.csv is not as it was written.*damaged"):
        fg.load_comparison(out)


def test_a_carriage_return_in_an_id_stays_in_its_cell(tmp_path):
    run = fg.make_map(study_of(frame(PAIR, [30, 60], ["a\r=1+1", "b"])), "area")
    with (saved(run, tmp_path / "run") / "totals.csv").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["unit", "a\r=1+1", "b"]


def test_groups_may_have_long_names(tmp_path):
    groups = {"é" * 299 + "a": [10, 20], "é" * 299 + "b": [20, 40]}
    study = study_of(frame(PAIR, **groups), keys={"count": list(groups)})
    out = fg.make_map(study, "area").save(tmp_path / "run")
    for name, expected in zip(sorted(out.glob("map_*.tif")), (30, 60), strict=True):
        with rasterio.open(name) as raster:
            assert raster.read().sum() == expected
    assert list(fg.load_run(out).map.groups) == list(groups)


def test_every_raster_of_a_run_holds_a_custom_crs(tmp_path):
    crs = pyproj.CRS("+proj=eqearth +lon_0=9 +datum=WGS84")
    counts = {"path": pd.DataFrame({"id": ["a", "b"], "2020": [1, 2], "2021": [3, 4]})}
    study = study_of(frame(PAIR), counts=counts, grid={"resolution": 100, "crs": crs.to_wkt()})
    out = saved(fg.make_map(study, "area"), tmp_path / "run")
    for name in "map.tif", "trend.tif":
        with rasterio.open(shutil.copy(out / name, tmp_path)) as raster:
            assert crs.equals(raster.crs.to_wkt())
    with xr.open_dataset(out / "map.nc") as dataset:
        assert crs.equals(dataset["spatial_ref"].attrs["crs_wkt"])


@pytest.mark.parametrize(("name", "files"), [("eqearth", 1), ("healpix", 2)])
def test_a_crs_without_geotiff_keys_is_kept(tmp_path, name, files):
    crs = pyproj.CRS(f"+proj={name} +lon_0=9 +datum=WGS84")
    grid = Grid(crs, rasterio.Affine(100, 0, 0, 0, -100, 0), (600, 600))
    write_geotiff(tmp_path / "a.tif", grid, ["band"], lambda _: np.ones(grid.shape))
    assert len(contents(tmp_path)) == files
    with rasterio.open(tmp_path / "a.tif") as raster:
        assert crs.equals(raster.crs.to_wkt())
        assert (raster.read().sum(), raster.overviews(1)) == (360_000, [2])
        assert raster.descriptions == ("band",)


def test_truth_for_part_of_the_map_gives_both_figures(cli):
    cli(MAP)
    frame([box(0, 0, 100, 100), box(100, 0, 200, 100)], [18, 12]).to_file("part.gpkg")
    output = cli("score run part.gpkg --count people --out scores.csv")
    assert "Misplaced share: 110.00%\nInside the truth's polygons: 10.00%" in output
    assert_allclose(
        pd.read_csv("scores.csv").loc[0, ["misplaced", "misplaced_inside"]].tolist(), [1.1, 0.1]
    )
    assert "Inside" not in cli("score run city/units.gpkg --count people")
