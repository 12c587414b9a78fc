"""The first thing that a user runs, through the installed command."""

import subprocess
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import finegrid
from finegrid.models.registry import COMPARED


@pytest.mark.slow
@pytest.mark.lowest
def test_the_demo_runs_a_whole_study_and_no_library_warns(tmp_path):
    command = Path(sysconfig.get_path("scripts")) / "finegrid"
    done = subprocess.run([command, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [
        line for line in done.stderr.strip().splitlines() if not line.startswith("Note: ")
    ] == []

    folder = tmp_path / "finegrid-demo"
    scores = pd.read_csv(folder / "scores.csv")
    assert set(scores.loc[scores["status"] == "ok", "model"]) == {*COMPARED, "area"}
    totals = pd.read_csv(folder / "totals.csv")
    assert totals["mapped"].to_numpy() == pytest.approx(totals["count"].to_numpy())
    with xr.open_dataset(folder / "map.nc") as counts:
        assert float(counts["count"].sum()) == pytest.approx(totals["count"].sum(), rel=1e-5)
    blocks = finegrid.aggregate(folder, folder / "truth" / "blocks.parquet", over_time=True)
    assert (blocks["q95"] > blocks["q05"]).mean() > 0.9
    assert "Models compared" in (folder / "report.html").read_text("utf-8")
