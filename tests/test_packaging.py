"""What ships, what it depends on, and a plug-in that is really installed."""

import ast
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

import finegrid
from tests.studies import TOWN, write_town

ROOT = Path(__file__).parents[1]
PLUGIN = ROOT / "examples" / "plugin"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# xarray imports these for NetCDF and Zarr.
BACK_ENDS = {"h5netcdf", "h5py", "zarr"}


def distribution(requirement):
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-").removesuffix("-cpu")


def imported_modules():
    for path in (ROOT / "finegrid").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_dependency_is_used_and_every_import_is_declared():
    installed = packages_distributions()
    modules = set(imported_modules()) - sys.stdlib_module_names - {"finegrid"}
    used = {distribution(installed.get(module, [module])[0]) for module in modules}
    declared = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["imagery"]
    assert used | BACK_ENDS == set(map(distribution, declared))


def test_the_wheel_holds_the_whole_package_and_nothing_else(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "finegrid").rglob("*") if "__pycache__" not in path.parts)
    assert shipped == {path.relative_to(ROOT).as_posix() for path in files if path.is_file()}
    assert {"finegrid/py.typed", "finegrid/__init__.pyi"} <= shipped


def test_the_citation_and_the_changelog_name_this_version():
    assert f"\nversion: {PROJECT['version']}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {PROJECT['version']}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["analogues.py", "gravity.py"])
def test_a_plug_in_is_one_short_file_and_the_manual_shows_it(name):
    code = (PLUGIN / "finegrid_example" / name).read_text("utf-8")
    assert len(code.splitlines()) < 50
    assert code in (ROOT / "docs" / "plugins.md").read_text("utf-8")


@pytest.mark.slow
def test_an_installed_plug_in_is_found_through_its_entry_points(tmp_path):
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--quiet"
    install = sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site"
    subprocess.run([*install, PLUGIN], check=True)
    tables = '[covariates.centre]\nkind = "gravity"\npath = "centre.gpkg"\ndecay = 300\n'
    tables += "[models.analogues]\nneighbours = 2\n"
    study = write_town(tmp_path, TOWN + tables)
    units = gpd.read_file(tmp_path / "units.gpkg")
    units.nlargest(1, "people").centroid.to_crs(4326).to_file(tmp_path / "centre.gpkg")

    command = sys.executable, "-m", "finegrid", "map", study, "--model", "analogues"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([*command, "--out", tmp_path / "run"], env=environment, check=True)

    run = finegrid.load_run(tmp_path / "run")
    assert run.manifest["parameters"] == {"neighbours": 2}
    assert run.manifest["study"]["covariates"]["centre"]["kind"] == "gravity"
    np.testing.assert_allclose(run.map.unit_totals()[:, 0], units["people"])
    density = run.map.counts[:, 0] / run.map.overlap.area
    assert len(np.unique(density.round())) > len(units)
