"""An install and a home that cannot be written. Paths below a file stop even root."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import finegrid
from tests.studies import write_town

SETTINGS = ("XDG_", "NUMBA_", "MPL", "PYTENSOR", "FINEGRID_", "HF_")
SCRIPT = """
import multiprocessing, os, stat
from concurrent.futures import ProcessPoolExecutor

import numba  # A script may have imported it already.

import finegrid


def total():
    from finegrid.models.contract import toy_region

    return toy_region().area.sum()


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert abs(pool.submit(total).result() - 9) < 1e-6
    import finegrid.models.bayes.arviz_bridge
    import finegrid.models.bayes.nuts
    import matplotlib.pyplot
    import pytensor

    private = os.environ["XDG_CACHE_HOME"]
    assert pytensor.config.compiledir.is_relative_to(private)
    assert stat.S_IMODE(os.stat(private).st_mode) == 0o700
    print(finegrid.__file__)
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python on a copy of the package in which nothing can be cached."""
    package = tmp_path / "site" / "finegrid"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(finegrid.__file__).parent, package, ignore=ignore)
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (tmp_path / "file").touch()
    (tmp_path / "temporary files").mkdir()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(SETTINGS)}
    paths = {"PYTHONPATH": "site", "HOME": "file/home", "TMPDIR": "temporary files"}

    def run(*arguments, **changed):
        folders = {key: str(tmp_path / path) for key, path in (paths | changed).items()}
        command = sys.executable, *arguments
        done = subprocess.run(
            command, cwd=tmp_path, env=environment | folders, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert not list((tmp_path / "temporary files").glob("finegrid-*"))
        return done

    return run


@pytest.mark.slow
def test_the_command_line_compares_and_maps_without_a_word_from_a_library(python, tmp_path):
    study = write_town(tmp_path)
    for command in (["compare", "--models", "area"], ["map", "--model", "area"]):
        done = python("-m", "finegrid", *command, study, "--out", command[0])
        assert [line for line in done.stderr.splitlines() if not line.startswith("Note: ")] == []
    counts = finegrid.load_run(tmp_path / "map").map
    np.testing.assert_allclose(counts.unit_totals(), finegrid.load_study(study).region().counts)


@pytest.mark.slow
def test_a_script_and_its_workers_compile_in_a_private_folder(python, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = python("script.py")
    assert Path(done.stdout.strip()).is_relative_to(tmp_path / "site")
    assert "matplotlib" not in done.stderr.lower()


def test_a_writable_home_is_left_to_the_libraries(python, tmp_path):
    code = "import os; before = dict(os.environ); import finegrid; print(before == os.environ)"
    assert python("-c", code, HOME="home").stdout == "True\n"
    assert python("-c", code).stdout == "False\n"
    assert not (tmp_path / "home").exists()
