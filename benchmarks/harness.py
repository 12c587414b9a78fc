"""What every benchmark shares: clocks, the row that it reports and the real cases."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from threadpoolctl import threadpool_limits

T = TypeVar("T")
Row = dict[str, Any]


def data_folder() -> Path:
    if "FINEGRID_DATA" not in os.environ:
        raise LookupError("FINEGRID_DATA does not name the folder of real cases")
    return Path(os.environ["FINEGRID_DATA"])


def timed(job: Callable[[], T], *, repeats: int = 1) -> tuple[float, T]:
    """The least CPU time of a job on one thread, in seconds, and its answer."""
    seconds = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = time.process_time()
            answer = job()
            seconds.append(time.process_time() - start)
    return min(seconds), answer


def timed_process(*arguments: object, **variables: object) -> Row:
    """Wall time, CPU time and peak memory of `python ARGUMENTS`, with more of an environment."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6),
    }


def run_job(module: str, name: str) -> Row:
    """Run a job with no kernel compiled yet, and add the CPU time that compiling them took."""
    clock = _CompileClock()
    with tempfile.TemporaryDirectory() as empty, event.install_listener("numba:compile", clock):
        numba.config.CACHE_DIR = empty
        return {"name": name} | import_module(module).JOBS[name]() | {"compile_seconds": clock.sum}


class _CompileClock(event.Listener):
    """Times finegrid's kernels, and not a peer's. Numba compiles in one thread at a time."""

    def __init__(self) -> None:
        self.sum, self.starts = 0.0, []

    def on_start(self, _: event.Event) -> None:
        self.starts.append(time.thread_time())

    def on_end(self, compiled: event.Event) -> None:
        start = self.starts.pop()
        if not self.starts and compiled.data["dispatcher"].__module__.startswith("finegrid."):
            self.sum += time.thread_time() - start


def row(
    seconds: float, peer: str | None = None, peer_seconds: float | None = None, **details: Any
) -> Row:
    """One result. Details include `first_call_seconds` and, for a slow peer, `extrapolated`."""
    ratio = None if peer_seconds is None else peer_seconds / seconds
    return {
        "seconds": seconds,
        "peer": peer,
        "peer_seconds": peer_seconds,
        "ratio": ratio,
    } | details
