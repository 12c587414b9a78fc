"""Writes each kind of output under a cap on file size, which fails as a full disk does.

It runs in a process of its own, since a library that meets a full disk may crash.
"""

import json
import resource
import shutil
import sys
from functools import partial
from pathlib import Path

import pandas as pd

from finegrid import load_study, make_map
from finegrid.io import writers
from tests.studies import town

# A raster's draft is not compressed, and takes more room than any output.
AMPLE = 2**22


def attempt(write, cap):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (cap, before[1]))
    try:
        write()
    except OSError:
        return False
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    return True


def caps(size):
    return [100, size // 2, size * 9 // 10, size - 1, AMPLE]


def file_outcomes(write, path):
    write(path)
    size, outcomes = path.stat().st_size, []
    for cap in caps(size):
        path.unlink(missing_ok=True)
        done = attempt(partial(write, path), cap)
        outcomes.append(
            ("whole" if path.stat().st_size == size else "short") if done else "refused"
        )
    return outcomes


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def folder_outcomes(run, home):
    """A refusal must leave all as it was, and the run after it must equal an undisturbed one."""
    out = run.save(home / "out")
    undisturbed = contents(home)
    sizes = sorted(map(len, undisturbed.values()))

    def outcome(cap):
        before = contents(home)
        done = attempt(partial(run.save, out), cap)
        right = contents(home) == (undisturbed if done else before)
        return ("whole" if done else "refused") if right else "changed"

    over_an_earlier_run = [outcome(100), outcome(sizes[-1] - 1)]
    shutil.rmtree(out)
    return [*over_an_earlier_run, outcome(100), outcome(sizes[len(sizes) // 2]), outcome(AMPLE)]


def main(folder):
    units, _ = town()
    table = pd.DataFrame({"id": units["id"], "H6": units["people"], "H7": units["people"] + 5})
    study = load_study(folder / "study.toml").replace(units={"count": None}, counts={"path": table})
    run = make_map(study)
    bands = run.map.raster
    files = {
        "a.tif": lambda path: writers.write_geotiff(path, run.map.grid, ["6", "7"], bands),
        "a.nc": lambda path: writers.write_series(path.parent, "a", run.map.to_xarray()),
        "a.npy": lambda path: writers.write_array(path, run.map.counts),
        "a.gpkg": lambda path: writers.write_geopackage(path, units),
        "a.csv": lambda path: writers.write_csv(path, run.totals()),
        "a.parquet": units.to_parquet,
    }
    report = {name: file_outcomes(write, folder / name) for name, write in files.items()}
    report["folder"] = folder_outcomes(run, folder / "runs")
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
