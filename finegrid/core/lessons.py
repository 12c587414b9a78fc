"""Constants that only finer counts can teach. `python -m benchmarks.fit` fits and writes them."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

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
