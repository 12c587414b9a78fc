"""Constants that only finer counts can teach. `python -m benchmarks.fit` fits and writes them."""

import json
import math
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from finegrid.runtime.errors import InputError, require_choice

# Positive numbers, under names such as "blend.weight" whose first word says who reads them.
Lessons = Mapping[str, float]


@cache
def shipped() -> Lessons:
    return dict(json.loads(files("finegrid").joinpath("lessons.json").read_text("utf-8")))


def topic(lessons: Lessons | None, name: str) -> dict[str, float]:
    """One reader's constants, without its name. Those not given are the shipped ones.

    >>> topic({"blend.weight": 0.25}, "blend")["weight"]
    0.25
    """
    known = {**shipped(), **(lessons or {})}.items()
    return {key.partition(".")[2]: value for key, value in known if key.startswith(f"{name}.")}


def require_lessons(lessons: Lessons | None) -> None:
    """Refuse constants that nothing reads, or that are not positive."""
    for key, value in (lessons or {}).items():
        require_choice("lesson", key, shipped())
        if not 0 < value < math.inf:
            raise InputError(f"The lesson {key!r} is {value}. It should be a positive number.")
