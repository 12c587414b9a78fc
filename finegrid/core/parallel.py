"""The one place where work is spread over cores, and where progress is counted."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")
# Called with a label, the tasks done and the tasks in all.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class _Settings:
    workers: int | None = None
    progress: Progress | None = None


_settings: ContextVar[_Settings | None] = ContextVar("settings", default=None)


@contextmanager
def computing(*, workers: int | None = None, progress: Progress | None = None) -> Iterator[None]:
    """Set the number of workers (all cores by default) and who hears of progress."""
    token = _settings.set(_Settings(workers, progress))
    try:
        yield
    finally:
        _settings.reset(token)


def run_tasks(
    function: Callable[[T], R], items: Iterable[T], *, label: str | None = None
) -> Iterator[R]:
    """Apply a function to items in parallel, and yield the results in order.

    Every task has one thread, so numbers do not depend on the number of workers. Tasks that a
    task starts run in turn. Only a few results wait in memory at a time.
    """
    items = list(items)
    settings = _settings.get() or _Settings()
    report = settings.progress if label and items else None
    if report and label:
        report(label, 0, len(items))
    for done, result in enumerate(_results(function, items, settings), start=1):
        if report and label:
            report(label, done, len(items))
        yield result


def _results(function: Callable[[T], R], items: list[T], settings: _Settings) -> Iterator[R]:
    if settings is _INSIDE_TASK:
        yield from map(function, items)
        return
    workers = settings.workers or _cores()
    # A lone task may use the other workers for tasks of its own.
    inner = replace(settings, progress=None) if len(items) == 1 else _INSIDE_TASK

    def task(item: T) -> R:
        _settings.set(inner)
        return function(item)

    with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[R]] = deque()
        try:
            for item in items:
                waiting.append(pool.submit(copy_context().run, task, item))
                if len(waiting) > 4 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_INSIDE_TASK = _Settings(workers=1)
