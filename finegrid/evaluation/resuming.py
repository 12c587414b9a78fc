"""Finished fits, kept on disk until their comparison is done, so that it can be resumed."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from finegrid.io.fingerprint import fingerprint
from finegrid.models.base import Model
from finegrid.runtime.cache import Cache
from finegrid.runtime.hashing import digest, package_source, source_of
from finegrid.runtime.journal import Journal

log = logging.getLogger(__name__)

_open: ContextVar[list[Journal] | None] = ContextVar("open journals", default=None)


@contextmanager
def resumable() -> Iterator[list[Journal]]:
    """Keep the fits made in a block until the outermost such block ends without an error.

    A finished run leaves none, so a rerun is a real one, and its `seconds` are its own.
    """
    if (journals := _open.get()) is not None:
        yield journals
        return
    token = _open.set(journals := [])
    try:
        yield journals
    finally:
        _open.reset(token)
    for journal in journals:
        journal.remove()


class FinishedFits:
    """The results of fits, as plain values. Each model has a file of its own in the cache.

    `inputs` is a hash of all that the data was built from. Without it, nothing is kept.
    """

    def __init__(self, inputs: str | None, models: Iterable[Model]) -> None:
        self._journals: dict[int, tuple[Journal, dict[str, Any]]] = {}
        if inputs is None:
            return
        cache, code = Cache.default(), package_source("core", "models", "evaluation")
        for model in models:
            if (key := key_of(inputs, code, model)) and (journal := cache.journal(key)):
                self._journals[id(model)] = journal, journal.read()

    @property
    def journals(self) -> list[Journal]:
        return [journal for journal, _ in self._journals.values()]

    def recall(self, model: Model, key: str | None) -> Any:
        """What was kept for a fit, or None."""
        return self._journals[id(model)][1].get(key or "") if id(model) in self._journals else None

    def keep(self, model: Model, key: str | None, result: Any) -> None:
        if key and id(model) in self._journals:
            self._journals[id(model)][0].add(key, result)


def key_of(*parts: Any) -> str | None:
    """A hash of values, settings and the code of their classes. None if that cannot be known."""
    try:
        return digest(_described(parts))
    except TypeError as reason:
        log.debug("These fits cannot be resumed: %s", reason)
        return None


def _described(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return {"array": fingerprint(np.asarray(value))}
    if isinstance(value, list | tuple):
        return [_described(each) for each in value]
    if isinstance(value, Mapping):
        return {"table": _described(list(value.items()))}
    if isinstance(value, Model):
        settings = value.get_params(deep=False)
    elif is_dataclass(value):
        settings = {field.name: getattr(value, field.name) for field in fields(value)}
    else:
        raise TypeError(f"the contents of a {type(value).__name__} are unknown")
    kind: type = type(value)
    if (code := source_of(kind)) is None:
        raise TypeError(f"{kind.__name__} is defined in no file")
    return {"code": code, "settings": _described(settings)}
