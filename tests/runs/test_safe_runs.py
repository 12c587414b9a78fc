"""Runs that are killed, interrupted, doubled, moved, or starved of disk."""

import json
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from finegrid import (
    InputError,
    aggregate,
    compare,
    computing,
    load_comparison,
    load_run,
    load_study,
    make_map,
    score,
)
from finegrid.evaluation.resuming import key_of
from finegrid.models.linear import Linear
from finegrid.runs.folders import staged_folder
from finegrid.runs.manifests import read_manifest
from finegrid.runtime.journal import Journal
from tests.builders import CRS, box
from tests.studies import TOWN, town, write_town

ROOT = Path(__file__).parents[2]


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("FINEGRID_CACHE", str(tmp_path / "cache"))
    return write_town(tmp_path / "town")


def journals(study):
    return list(study.parents[1].glob("cache/fits-*"))


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.predictions, second.predictions, check_exact=True)
    scores = (each.scores.drop(columns="seconds") for each in (first, second))
    pd.testing.assert_frame_equal(*scores, check_exact=True)


class Counted(Linear):
    """Counts its fits, and is interrupted at every fit after some."""

    fits, allowed = 0, None

    def fit(self, region):
        if Counted.fits == Counted.allowed:
            raise KeyboardInterrupt
        Counted.fits += 1
        return super().fit(region)


def fits_of(study, allowed=None, model=None):
    """How many of three folds a comparison fits, and its result."""
    Counted.fits, Counted.allowed = 0, allowed
    with computing(workers=1):
        scores_alone = load_study(study).replace(report={"explain": [], "map": False})
        run = compare(scores_alone, {"counted": model or Counted()})
    return Counted.fits, run


def interrupt(study):
    with pytest.raises(KeyboardInterrupt):
        fits_of(study, allowed=2)


def test_an_interrupted_comparison_resumes_and_a_finished_one_leaves_nothing(study):
    fits, undisturbed = fits_of(study)
    assert (fits, journals(study)) == (3, [])
    interrupt(study)
    fits, resumed = fits_of(study)
    assert (fits, journals(study)) == (1, [])
    assert_same(resumed, undisturbed)


@pytest.mark.parametrize("change", ["counts", "covariate", "key", "seed", "grid", "parameter"])
def test_no_fit_is_resumed_after_a_change(study, change):
    interrupt(study)
    units, shops = town()
    if change == "counts":
        units.assign(people=units["people"] + 1).to_file(study.with_name("units.gpkg"))
    elif change == "covariate":
        shops[1:].to_csv(study.parent / "data" / "shops.csv")
    texts = {
        "key": TOWN.replace('x = "x"', 'x = "x"\nbandwidth = 90'),
        "seed": f"seed = 1\n{TOWN}",
        "grid": TOWN.replace("= 100", "= 50"),
    }
    study.write_text(texts.get(change, TOWN))
    assert fits_of(study, model=Counted(response="log") if change == "parameter" else None)[0] == 3


def test_a_fit_is_keyed_by_its_models_code_and_by_every_number(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    keys = set()
    for name, body in ("first", "a = 1"), ("second", "a = 2"):
        source = f"from finegrid.models.area import Area\nclass Mine(Area):\n    {body}\n"
        (tmp_path / f"{name}_version.py").write_text(source)
        keys.add(key_of(__import__(f"{name}_version").Mine()))
    long = np.zeros(5000)
    keys |= {key_of(long), key_of(np.where(np.arange(5000) == 2500, 1.0, long))}
    assert len(keys - {None}) == 4
    assert key_of(Linear(response=lambda: 1)) is None


def test_a_damaged_fit_is_done_again(study):
    undisturbed = fits_of(study)[1]
    interrupt(study)
    for path in journals(study):
        path.write_bytes(path.read_bytes().replace(b".", b"", 1))
    fits, resumed = fits_of(study)
    assert fits == 2
    assert_same(resumed, undisturbed)


def test_a_journal_cut_at_any_byte_gives_whole_records_and_takes_more(tmp_path):
    journal, records = Journal(tmp_path / "j"), {"a": [0.1 + 0.2, "x\ny"], "b": [12345]}
    for key, value in records.items():
        journal.add(key, value)
    whole = journal.path.read_bytes()
    for size in range(len(whole) + 1):
        journal.path.write_bytes(whole[:size])
        journal.add("c", 1)
        found = journal.read()
        assert found.pop("c") == 1
        assert found in ({}, {"a": records["a"]}, records)
    assert found == records


# The command line, with a model that notes each fit and signals its own process at the fifth.
CHILD = """
import os, signal, time
from pathlib import Path
from finegrid import MODELS
from finegrid.cli import main
from finegrid.models.linear import Linear

fits = []

class Mortal(Linear):
    def fit(self, region):
        fits.append(1)
        if len(fits) == 5 and os.environ["FATE"]:
            cache = Path(os.environ["FINEGRID_CACHE"])
            while sum(each.read_text().count("\\n") for each in cache.glob("fits-*")) < 4:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.Signals[os.environ["FATE"]])
            time.sleep(3600)
        return super().fit(region)

signal.signal(signal.SIGINT, signal.default_int_handler)
MODELS.register("mortal", Mortal)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("death", ["SIGKILL", "SIGINT"])
def test_a_rerun_after_a_death_halfway_equals_an_undisturbed_run(study, monkeypatch, death):
    study.write_text(TOWN.replace("folds = 3", "folds = 8") + "[report]\nmap = false\nexplain = []")
    script, out = study.with_name("child.py"), study.with_name("out")
    script.write_text(CHILD)
    options = ["--out", out, "--models", "mortal", "--workers", "1"]

    def run(fate):
        monkeypatch.setenv("FATE", fate)
        command = [sys.executable, script, "compare", study, *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    died = run(death)
    assert died.returncode == -signal.Signals[death]
    assert "Traceback" not in died.stderr
    assert not out.exists()
    rerun = run("")
    assert rerun.returncode == 0, rerun.stderr
    assert "Resuming: 4 of 24 fits" in rerun.stderr
    assert not journals(study)
    assert_same(load_comparison(out), compare(study, {"mortal": Linear()}))


@pytest.mark.slow
def test_a_full_disk_never_leaves_a_short_file(study):
    command = [sys.executable, "-m", "tests.runs.full_disk", study.parent]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    said = [line for line in child.stderr.splitlines() if not line.startswith("_tiff")]
    assert (child.returncode, said) == (0, [])
    report = json.loads(child.stdout)
    assert len(report) == 7
    for outcomes in report.values():
        assert set(outcomes[:-1]) == {"refused"}, report
        assert outcomes[-1] == "whole"


def write(out, *names, command="map", overwrite=False, study=None):
    record = {"command": command, "name": "town", "study": study}
    with staged_folder(out, record, overwrite=overwrite) as folder:
        for name in names:
            (folder / name).write_text(command)


def test_a_second_run_into_one_folder_is_refused_and_harms_nothing(tmp_path):
    with staged_folder(tmp_path / "out", {"command": "map", "name": "town"}) as folder:
        (folder / "first").write_text("mine")
        with pytest.raises(InputError, match="Another run is writing"):
            write(tmp_path / "out", "second")
    assert sorted(contents(tmp_path)) == ["out/first", "out/run.json"]


def test_work_that_arrives_during_a_run_is_spared(tmp_path):
    record = {"command": "map", "name": "town"}
    with pytest.raises(InputError, match="other work"), staged_folder(tmp_path, record) as folder:
        (folder / "a").write_text("new")
        (tmp_path / "a").write_text("mine")
    assert contents(tmp_path) == {"a": b"mine"}


def test_a_run_that_dies_while_swapping_files_never_opens_and_is_replaced(tmp_path, monkeypatch):
    write(tmp_path, "a", "b", "old")
    replace = Path.replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Path, "replace", lambda old, new: 1 / 0 if new.name == "b" else replace(old, new)
        )
        write(tmp_path, "a", "b")
    with pytest.raises(InputError, match="not a finished run"):
        read_manifest(tmp_path)
    (tmp_path / ".partial" / "files").mkdir(parents=True)
    (tmp_path / ".partial" / "files" / "litter").touch()
    write(tmp_path, "b")
    assert sorted(contents(tmp_path)) == ["b", "run.json"]


def test_overwriting_never_removes_the_studys_own_inputs(tmp_path):
    write(tmp_path, "units.gpkg", command="simulate")
    before, reads = contents(tmp_path), {"units": {"path": str(tmp_path / "units.gpkg")}}
    for earlier in "a run", "nothing":
        with pytest.raises(InputError, match=r"would remove units\.gpkg, an input"):
            write(
                tmp_path, "units.gpkg" if earlier == "nothing" else "a", overwrite=True, study=reads
            )
        assert contents(tmp_path) == before
        (tmp_path / "run.json").unlink(missing_ok=True)
        before.pop("run.json", None)


def test_an_unnamed_study_is_named_after_its_folder_and_file(tmp_path):
    first, second = (write_town(tmp_path / each, TOWN.partition("\n")[2]) for each in "ab")
    assert (load_study(first).name, load_study(second).name) == ("a/study.toml", "b/study.toml")


@pytest.mark.slow
def test_the_number_of_workers_changes_no_number(study):
    models = ["lm", "gtwr", "bayes", "rf", "xgboost", "csfc", "boosted", "auto"]
    runs = []
    for workers in (1, 3):
        with computing(workers=workers):
            mapped = make_map(study, "auto", draws=20)
            with staged_folder(out := study.with_name(f"{workers}"), mapped.manifest) as folder:
                mapped.write(folder)
            runs.append((compare(study, models), contents(out)))
    (first, files), (second, others) = runs
    assert set(first.scores["status"]) == {"ok"}
    assert_same(first, second)
    assert "sd.tif" in files
    assert [name for name in files if files[name] != others[name]] == []


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_run_folders_load_after_a_move_without_their_inputs_and_run_no_code(study, tmp_path):
    mapped, compared = make_map(study), compare(study)
    for name, run in ("map", mapped), ("scores", compared):
        with staged_folder(study.with_name(name), run.manifest) as folder:
            run.write(folder)
        study.with_name(name).rename(tmp_path / name)
    shutil.rmtree(study.parent)
    assert_array_equal(load_run(tmp_path / "map").map.raster(), mapped.map.raster())
    assert_same(load_comparison(tmp_path / "scores"), compared)
    units = town()[0]
    np.testing.assert_allclose(aggregate(tmp_path / "map", units)["mean"], units["people"])
    assert score(tmp_path / "map", units, "people")["misplaced"][0] < 0.1
    with pytest.raises(InputError, match="holds no whole comparison"):
        load_comparison(tmp_path / "map")

    # Without checksums, as in a folder from 0.1.0.
    manifest = read_manifest(tmp_path / "map")
    del manifest["outputs"]
    (tmp_path / "map" / "run.json").write_text(json.dumps(manifest))
    counts, trap = tmp_path / "map" / "pieces" / "counts.npy", Trap(tmp_path / "sprung")
    for damage in (
        lambda: counts.write_bytes(counts.read_bytes()[:-8]),
        lambda: np.save(counts, np.ones((3, 1))),
        lambda: np.save(counts, np.array([trap], object)),
        lambda: counts.write_bytes(pickle.dumps(trap)),
    ):
        damage()
        with pytest.raises(InputError, match="holds no whole map"):
            load_run(tmp_path / "map")
    assert not trap.path.exists()


def test_format_1_of_a_run_folder_stays_readable(tmp_path):
    """Written here without finegrid. A change that breaks this needs a new format number."""
    (pieces := tmp_path / "pieces").mkdir()
    manifest = {"format": 1, "command": "map", "name": "Old", "model": "area", "files": ["pieces"]}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    times = ["2024-10-27T03:00:00+03:00", "2024-10-27T03:00:00+02:00"]
    layout = {"crs": CRS, "transform": [100, 0, 500_000, 0, -100, 5_000_100], "shape": [1, 3]}
    layout |= {"times": times, "timezone": "Europe/Helsinki"}
    (pieces / "layout.json").write_text(json.dumps(layout))
    shapes = [box(0, 0, 150, 100), box(150, 0, 200, 100)]
    units = gpd.GeoDataFrame({"id": ["a", "b"], "parent": "p"}, geometry=shapes, crs=CRS)
    units.to_parquet(pieces / "units.parquet")
    arrays = {
        "starts": [0, 2, 3],
        "cell": [0, 1, 1],
        "area": [0.01, 0.005, 0.005],
        "counts": [[20.0, 2], [10, 1], [5, 6]],
        "unit_counts": [[30.0, 3], [5, np.nan]],
    }
    for name, values in arrays.items():
        np.save(pieces / f"{name}.npy", values)
    run = load_run(tmp_path)
    assert_array_equal(run.map.to_xarray()[:, 0], [[20, 15, np.nan], [2, 7, np.nan]])
    assert run.map.times.names == times
    assert run.totals()["predicted"].tolist() == [False, False, False, True]


def test_a_new_run_has_the_keys_of_format_1(study, tmp_path):
    with staged_folder(tmp_path / "out", make_map(study).manifest):
        pass
    manifest = read_manifest(tmp_path / "out")
    assert manifest["format"] == 1
    assert manifest.keys() >= {"command", "name", "seed", "study", "checksums", "versions", "files"}
    assert manifest["checksums"].keys() == {"units", "shops: path"}
