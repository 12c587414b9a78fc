"""The one place where work is spread over cores or a cluster, and where progress is counted."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from threadpoolctl import threadpool_limits

if TYPE_CHECKING:
    from distributed import Client

    from finegrid.runtime.cluster import Cluster

T = TypeVar("T")
R = TypeVar("R")
# Called with a label, the tasks done and the tasks in all.
Progress = Callable[[str, int, int], None]
# Starts the task for an item, and returns a function that waits for its result.
Submit = Callable[[T], Callable[[], R]]
TASKS_AHEAD = 4


@dataclass(frozen=True)
class _Settings:
    workers: int | None = None
    progress: Progress | None = None
    cluster: "Cluster | None" = None
    inside_task: bool = False


_INSIDE_TASK = _Settings(inside_task=True)
_settings: ContextVar[_Settings | None] = ContextVar("settings", default=None)


@contextmanager
def computing(
    *,
    workers: int | None = None,
    client: "Client | str | None" = None,
    progress: Progress | None = None,
) -> Iterator[None]:
    """Set where tasks run, and who hears of progress.

    `workers` is the number of local threads, by default one per core. With `client`, a Dask
    client or the address of a scheduler, blocks, fits and draws run on that cluster.
    """
    with ExitStack() as stack:
        cluster = None
        if client is not None:
            from finegrid.runtime.cluster import connected

            cluster = stack.enter_context(connected(client))
        stack.callback(_settings.reset, _settings.set(_Settings(workers, progress, cluster)))
        yield


def run_tasks(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    label: str | None = None,
    portable: bool = False,
) -> Generator[R, None, None]:
    """Apply a function to items in parallel, and yield the results in order.

    Every task has one thread, so numbers do not depend on the number of workers. Tasks that a
    task starts run in turn. Only a few results wait in memory at a time.

    `portable` tasks go to the cluster, if there is one. They can be pickled, may run twice, and
    do nothing but log and return.
    """
    items = list(items)
    settings = _settings.get() or _Settings()
    report = settings.progress if label and items else None
    if report and label:
        report(label, 0, len(items))
    for done, result in enumerate(_results(function, items, settings, portable), start=1):
        if report and label:
            report(label, done, len(items))
        yield result


def _results(
    function: Callable[[T], R], items: list[T], settings: _Settings, portable: bool
) -> Iterator[R]:
    if settings.inside_task:
        yield from map(function, items)
        return
    # A lone task stays here, and may use the workers for tasks of its own.
    inner = replace(settings, progress=None) if len(items) == 1 else _INSIDE_TASK
    if portable and settings.cluster and len(items) > 1:
        workers = settings.cluster.threads()
        pool = settings.cluster.pool(partial(_run, inner, function))
    else:
        workers = settings.workers or _cores()
        pool = _threads(partial(_run, inner, function), workers)
    with threadpool_limits(1), pool as submit:
        waiting: deque[Callable[[], R]] = deque()
        for item in items:
            waiting.append(submit(item))
            if len(waiting) > TASKS_AHEAD * workers:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()


@contextmanager
def _threads(function: Callable[[T], R], workers: int) -> Iterator[Submit[T, R]]:
    pool, wait = ThreadPoolExecutor(workers), True
    try:
        yield lambda item: pool.submit(copy_context().run, function, item).result
    except (KeyboardInterrupt, GeneratorExit):
        # A fit may take minutes, and whoever pressed Ctrl-C is not waiting for it.
        wait = False
        raise
    finally:
        pool.shutdown(wait, cancel_futures=True)


def _run(settings: _Settings, function: Callable[[T], R], item: T) -> R:
    _settings.set(settings)
    return function(item)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
