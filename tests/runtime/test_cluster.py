"""A real scheduler and two workers, each in a process of its own, on loopback."""

import json
import logging
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import rasterio
from distributed import Client
from typer.testing import CliRunner

from finegrid import InputError, compare, computing, make_map
from finegrid.cli import app
from finegrid.core import region
from finegrid.core.parallel import run_tasks
from finegrid.experiments import city
from finegrid.models.forest import RandomForest
from finegrid.runtime import cluster
from finegrid.runtime.shared import Shared
from tests.studies import write_town

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """A client, and the workers' processes. They share no working folder with the tests."""
    folder = tmp_path_factory.mktemp("dask")
    with ExitStack() as stack:

        def start(*arguments):
            command = sys.executable, "-m", "dask", *arguments, *LOOPBACK
            log = stack.enter_context((folder / "log.txt").open("a"))
            process = subprocess.Popen(
                [*command, "--scheduler-file", "scheduler.json"], cwd=folder, stdout=log, stderr=log
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        client = Client(scheduler_file=folder / "scheduler.json", set_as_default=False, timeout=120)
        stack.enter_context(client).wait_for_workers(2, timeout=120)
        yield client, workers


@pytest.mark.slow
@pytest.mark.lowest
def test_a_shared_object_is_sent_once_and_other_tasks_stay_here(dask):
    client, workers = dask
    sent = []

    class Heavy(Shared):
        def __reduce__(self):
            sent.append(1)
            return np.arange, (10,)

    heavy = Heavy()

    def nested(item):
        return os.getpid(), int(heavy[item[0]] + item[1][1] + sum(run_tasks(abs, [-1, -2])))

    with computing(client=client):
        for _ in range(2):
            results = list(run_tasks(nested, [(n, heavy) for n in range(10)], portable=True))
        assert set(run_tasks(lambda _: os.getpid(), range(3))) == {os.getpid()}
    assert [value for _, value in results] == list(range(4, 14))
    assert {pid for pid, _ in results} <= {worker.pid for worker in workers}
    assert len(sent) == 1


@pytest.mark.slow
@pytest.mark.lowest
def test_bad_input_on_a_worker_is_bad_input_here(dask):
    def refuse(item):
        raise InputError(f"Item {item} is wrong.")

    with computing(client=dask[0]), pytest.raises(InputError, match="Item 0 is wrong"):
        list(run_tasks(refuse, range(30), portable=True))


@pytest.mark.slow
def test_the_command_line_compares_and_maps_on_a_cluster(dask, tmp_path):
    client, _ = dask
    study, remote = write_town(tmp_path / "town"), ("--scheduler", client.scheduler.address)

    def tasks_done():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    for command, *options in ("compare",), ("map", "--draws", "20"):
        before = tasks_done()
        arguments = [command, str(study), "--out", str(tmp_path / command), *options, *remote]
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
        assert tasks_done() >= before + 9
        notes = json.loads((tmp_path / command / "run.json").read_text())["notes"]
        assert not [note for note in notes if note["level"] == "warning"]
    found = pd.read_parquet(tmp_path / "compare" / "predictions.parquet")
    np.testing.assert_array_equal(found["predicted"], compare(study).predictions["predicted"])
    with rasterio.open(tmp_path / "map" / "sd.tif") as raster:
        expected = make_map(study, draws=20).uncertainty.rasters["sd"]
        np.testing.assert_array_equal(raster.read(), expected)


@pytest.mark.slow
def test_a_worker_killed_in_mid_run_changes_nothing(dask, tmp_path, monkeypatch):
    client, workers = dask
    study = city.simulate(tmp_path, "national", scale=0.003)
    monkeypatch.setattr(region, "RESIDENT_VALUES", 34 * 6 * 15_000)
    left = []

    class Talking(RandomForest):
        def predict(self, cells):
            logging.getLogger("finegrid.talking").info("Predicted in process %d.", os.getpid())
            return super().predict(cells)

    def kill_one(label, done, total):
        if label == "Predicting cells" and done == 10:
            workers[0].kill()
            workers[0].wait()
            left.append(total - done)

    with computing(client=client, progress=kill_one):
        remote = make_map(study, Talking(trees=20), draws=20)
        summaries = remote.uncertainty.rasters
    assert left[0] > 10 and len(client.nthreads()) == 1
    heard = re.findall(r"in process (\d+)", str(remote.manifest["notes"]))
    # The report's effects are predicted here.
    assert set(map(int, heard)) - {os.getpid()} == {worker.pid for worker in workers}

    local = make_map(study, Talking(trees=20), draws=20)
    np.testing.assert_array_equal(remote.map.raster(), local.map.raster())
    np.testing.assert_array_equal(summaries["q95"], local.uncertainty.rasters["q95"])
    np.testing.assert_allclose(remote.map.unit_totals(), remote.map.units.counts, rtol=1e-12)


def test_a_scheduler_that_does_not_answer_is_bad_input(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler"), computing(client=address):
            pass
