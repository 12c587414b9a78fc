"""Run the named benchmarks, or all, and update `build/bench.json`.

A benchmark is an entry of `JOBS` in a module `bench_*.py`: a function that returns one row.
Each runs in a process of its own.
"""

import json
import pkgutil
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import benchmarks
from benchmarks.harness import run_job

RESULTS = Path("build/bench.json")


def main(names: list[str]) -> None:
    jobs = {}
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name.startswith("bench_"):
            path = f"benchmarks.{module.name}"
            jobs |= dict.fromkeys(import_module(path).JOBS, path)
    if unknown := set(names) - set(jobs):
        sys.exit(f"Unknown benchmarks {sorted(unknown)}. Choose from {sorted(jobs)}.")
    RESULTS.parent.mkdir(exist_ok=True)
    failed = []
    for name in names or jobs:
        try:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                result = process.submit(run_job, jobs[name], name).result()
        except Exception as error:
            if "FINEGRID_DATA" in str(error):
                print(f"{name}: skipped, {error}")
            else:
                traceback.print_exc()
                failed.append(name)
            continue
        print(json.dumps(result), flush=True)
        earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
        results = [*(each for each in earlier if each["name"] != name), result]
        RESULTS.write_text(json.dumps(results, indent=2))
    if failed:
        sys.exit(f"These benchmarks failed: {failed}")


if __name__ == "__main__":
    main(sys.argv[1:])
