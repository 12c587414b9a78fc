"""A small cache for decompositions."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Keeps the latest few results. It is safe across threads, and is pickled empty."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.results: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self.size,)

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        result = self.results.pop(key, None)
        self.results[key] = result = compute() if result is None else result
        for stale in list(self.results)[: -self.size]:
            self.results.pop(stale, None)
        return result
