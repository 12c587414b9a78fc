import pandas as pd
import pytest

from finegrid.io.writers import write_csv
from finegrid.runs.folders import staged_folder
from finegrid.runs.manifests import read_manifest
from finegrid.runtime.errors import InputError


def run(out, file, *, command="map", overwrite=False, fail=False):
    with staged_folder(out, {"command": command, "name": "town"}, overwrite=overwrite) as folder:
        (folder / file).write_text("new")
        if fail:
            raise OSError("disk full")


def names(folder):
    return sorted(each.name for each in folder.iterdir())


def test_a_failed_run_leaves_nothing_and_spares_the_earlier_one(tmp_path):
    with pytest.raises(OSError, match="disk full"):
        run(tmp_path / "out", "a", fail=True)
    assert names(tmp_path) == []
    run(tmp_path / "out", "a")
    with pytest.raises(OSError, match="disk full"):
        run(tmp_path / "out", "b", fail=True)
    assert names(tmp_path / "out") == ["a", "run.json"]


def test_a_rerun_replaces_its_own_files(tmp_path):
    run(tmp_path, "a")
    run(tmp_path, "b")
    assert names(tmp_path) == ["b", "run.json"]
    assert read_manifest(tmp_path)["files"] == ["b"]


def test_other_work_is_refused_and_a_users_file_outlives_overwriting(tmp_path):
    run(tmp_path, "scores", command="compare")
    with pytest.raises(InputError, match="other work"):
        run(tmp_path, "a")
    (tmp_path / "thesis.tex").write_text("mine")
    run(tmp_path, "a", overwrite=True)
    assert names(tmp_path) == ["a", "run.json", "thesis.tex"]


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade finegrid"):
        read_manifest(tmp_path)


def test_text_that_looks_like_a_formula_stays_text(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=id": ["=SUM(A1)", "-1", "-1+A1"], "n": -2}))
    assert (tmp_path / "t.csv").read_text().split() == [
        "'=id,n",
        "'=SUM(A1),-2",
        "-1,-2",
        "'-1+A1,-2",
    ]
