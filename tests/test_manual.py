"""The samples in the README and the manual, and the examples, run as they are written."""

import re
import runpy
import shlex
import shutil
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import finegrid
from finegrid.cli import app
from finegrid.experiments import city
from finegrid.io.documents import validate

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
CLUSTERS = "docs/clusters.md"
SHELLS = "sh", "console"
# What a sample of a few tables leaves out.
STUDY = {"units": {"path": "u.gpkg", "id": "id", "count": "n"}, "grid": {"resolution": 100}}
LAND_USE = {"parcels": {"path": "p.gpkg", "label": "use"}}


def samples(page, *languages):
    """Each fenced block in these languages, as (language, text)."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    return [block for block in blocks if block[0] in languages]


def pages_with(*languages):
    return [page for page in PAGES if samples(page, *languages)]


def commands(text):
    lines = [shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()]
    return [words[1:] for words in lines if words[:1] == ["finegrid"]]


@pytest.fixture(scope="module")
def built():
    return city.build_city("small")


@pytest.fixture(scope="module")
def written(built, tmp_path_factory):
    return city.write_city(built, tmp_path_factory.mktemp("city")).parent


@pytest.fixture
def folder(written, tmp_path, monkeypatch):
    """An empty working folder, in which simulating the default city only copies it."""
    simulate = city.simulate

    def copy(out, size="small", *, seed=0, plan="monocentric", scale=1, **options):
        if (size, seed, plan) != ("small", 0, "monocentric") or options:
            return simulate(out, size, seed=seed, plan=plan, scale=scale, **options)
        return shutil.copytree(written, out, dirs_exist_ok=True) / "study.toml"

    monkeypatch.setattr(city, "simulate", copy)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    for registry in (finegrid.MODELS, finegrid.KINDS):
        monkeypatch.setattr(registry, "entries", dict(registry.entries))


@pytest.mark.parametrize("page", pages_with(*SHELLS))
def test_commands_have_the_arguments_and_options_shown(page):
    for words in (words for _, text in samples(page, *SHELLS) for words in commands(text)):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("finegrid", words)


@pytest.mark.parametrize("page", pages_with("toml"))
def test_study_files_are_valid(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "plugin")
    for _, text in samples(page, "toml"):
        tables = tomllib.loads(text)
        if "project" in tables:
            for registry in (finegrid.MODELS, finegrid.KINDS):
                registry.entries |= tables["project"]["entry-points"][registry.group]
        elif tables.keys() <= finegrid.Study.model_fields.keys():
            validate(STUDY | tables, finegrid.Study, source=page, folder=ROOT)
        else:
            validate(LAND_USE | tables, finegrid.LandUseStudy, source=page, folder=ROOT)


def prepare(page, built):
    """Stand in for what a page has the reader run first: a demo's inputs."""
    if page.endswith("land-use.md"):
        from finegrid.experiments.landuse.simulated import write_land_use_study

        write_land_use_study(built, Path("finegrid-demo"))
        shutil.copytree(ROOT / "examples", "examples")
    elif page.endswith("electricity.md"):
        from finegrid.experiments.electricity.simulated import write_electricity_study

        write_electricity_study(built, Path("finegrid-demo"), images=False)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in pages_with("python") if page != CLUSTERS])
def test_python_samples_run(page, built, folder):
    script = folder / "sample.py"
    script.write_text("\n".join(text for _, text in samples(page, "python")), "utf-8")
    prepare(page, built)
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.slow
def test_the_cluster_sample_runs_as_a_script_and_listens_to_this_machine_only(tmp_path):
    (tmp_path / "sample.py").write_text(samples(CLUSTERS, "python")[0][1], "utf-8")
    hosts = set()
    with psutil.Popen([sys.executable, "sample.py"], cwd=tmp_path) as job:
        while job.poll() is None:
            with suppress(psutil.Error):  # A process may end while it is asked.
                for process in (job, *job.children(recursive=True)):
                    hosts |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
            time.sleep(0.2)
    assert (job.returncode, hosts) == (0, {"127.0.0.1"})
    assert finegrid.load_run(tmp_path / "run").draws.size == 200


@pytest.mark.slow
def test_the_walk_through_ends_in_a_map_that_beats_an_even_spread(folder):
    printed = ""
    for language, text in samples("docs/your-city.md", "sh", "toml"):
        if language == "toml":
            with (folder / "study.toml").open("a", encoding="utf-8") as study:
                study.write(text)
            continue
        for words in commands(text):
            result = CliRunner().invoke(app, words, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            printed += result.output
    auto, even = map(float, re.findall(r"Misplaced share: ([\d.]+)%", printed))
    assert auto < 0.8 * even


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "column"),
    [("compare_models", "misplaced"), ("ablate_covariates", "r2"), ("map_uncertainty", "coverage")],
)
def test_examples_run(name, column, folder, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert column in capsys.readouterr().out
