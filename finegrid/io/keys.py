"""The base of every table in a study file, with messages for the person who typed it."""

import reprlib
from collections.abc import Iterable
from typing import Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from finegrid.runtime.errors import InputError, unknown


class Problems(InputError):
    """Several faults of one input, a line for each."""

    def __init__(self, source: str, problems: Iterable[str]) -> None:
        self.source, self.problems = source, list(dict.fromkeys(problems))
        super().__init__(source, self.problems)

    def __str__(self) -> str:
        separator = "\n  " if len(self.problems) > 1 else " "
        return f"{self.source}:{separator}{separator.join(self.problems)}"


class Keys(BaseModel):
    """Frozen settings whose keys may be in any letter case. A wrong one gets the nearest name."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise Problems(type(self).__name__, explain(error)) from None

    # Otherwise pydantic would build nested tables through `__init__`, and lose their folder.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        keys = {plain_key(key): value for key, value in table.items()}
        if len(keys) < len(table):
            raise ValueError("a key is given twice, in different spellings. Keep one")
        if strange := [key for key in keys if key not in cls.model_fields]:
            raise ValueError("\n".join(unknown("key", key, cls.model_fields) for key in strange))
        for key, value in keys.items():
            # pydantic would read it as 1 or 0.
            if isinstance(value, bool) and not _takes_bool(cls.model_fields[key].annotation):
                raise ValueError(f"`{key}` cannot be {str(value).lower()}. Give it a value")
        return keys


def _several(value: Any) -> Any:
    values = [value] if isinstance(value, str | int | float) else value
    if not isinstance(values, list | tuple):
        return values
    return [each for at, each in enumerate(values) if each not in values[:at]]


# A list in which one item needs no brackets, and a repeated one counts once.
Several = BeforeValidator(_several)


def plain_key(key: object) -> str:
    return str(key).lower().replace("-", "_")


def explain(error: ValidationError) -> list[str]:
    """A line per problem. A value that fits none of a key's types is one problem."""
    lines: list[str] = []
    expected: dict[str, list[str]] = {}
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"] if not _names_a_type(part))
        if problem["type"] == "missing":
            lines.append(f"`{key}` is missing. Add it.")
        elif problem["type"] == "value_error":
            for reason in str(problem["ctx"]["error"]).splitlines():
                lines.append(f"`{key}`: " * bool(key) + f"{reason.removesuffix('.')}.")
        # A list is also called too short once its wrong items are left out.
        elif problem["type"] != "too_short" or len(problem["input"]) < problem["ctx"]["min_length"]:
            is_table = problem["type"] in ("model_type", "dict_type")
            wanted = "Input should be a table of keys" if is_table else problem["msg"]
            given = " ".join(reprlib.repr(problem["input"]).split())
            expected.setdefault(f"`{key}` is {given}.", []).append(wanted)
    for fault, (first, *others) in expected.items():
        choices = [first, *(other.removeprefix("Input should be ") for other in others)]
        lines.append(f"{fault} {', or '.join(choices).replace('Input should', 'It should')}.")
    return lines


def _takes_bool(annotation: Any) -> bool:
    if isinstance(annotation, bool) or annotation in (bool, Any):
        return True
    return any(map(_takes_bool, get_args(annotation)))


def _names_a_type(part: object) -> bool:
    return (
        part in ("str", "int", "float", "bool") or "[" in str(part) or "constrained-" in str(part)
    )
