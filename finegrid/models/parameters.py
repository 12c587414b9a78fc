"""A model's parameters, checked before any data is read."""

from contextlib import suppress
from functools import cache
from typing import Any, get_type_hints

import numpy as np
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from finegrid.models.base import Model
from finegrid.runtime.errors import InputError, require_choice

LARGEST_SEED = 2**31 - 1
_WORDS = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text in quotes",
    "list_type": "a list",
    "sequence_str": "a list",
    "dict_type": "a table",
}


def require_valid(model: Model, name: str) -> None:
    """Refuse parameters that fit neither the constructor's annotations nor the model's rules."""
    try:
        for key, value in model.get_params(deep=False).items():
            if isinstance(value, Model):
                require_valid(value, key)
            elif kind := _types(type(model)).get(key):
                _require_type(key, value, kind)
            if key == "seed" and isinstance(value, int) and not 0 <= value <= LARGEST_SEED:
                raise InputError(f"seed is {value}. It should lie from 0 to {LARGEST_SEED}.")
        model.check_parameters()
    except InputError as error:
        raise InputError(f"Model {name!r}: {error}") from None


def _require_type(key: str, value: Any, kind: TypeAdapter[Any]) -> None:
    plain = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    try:
        kind.validate_python(plain, strict=True)
    except ValidationError as error:
        # TOML has only lists, where a constructor may ask for a tuple.
        for sequence in (list, tuple) if isinstance(plain, list | tuple | range) else ():
            with suppress(ValidationError):
                kind.validate_python(sequence(plain), strict=True)
                return
        problems = error.errors()
        if [problem["type"] for problem in problems] == ["literal_error"]:
            choices = problems[0]["ctx"]["expected"].replace(" or ", ", ").split(", ")
            require_choice(key, value, [choice.strip("'") for choice in choices])
        wanted = dict.fromkeys(_wanted(problem) for problem in problems)
        raise InputError(f"{key} is {value!r}. It should be {' or '.join(wanted)}.") from None


def _wanted(problem: Any) -> str:
    if problem.get("ctx", {}).get("class") == "Sequence":
        return "a list"
    words = _WORDS.get(problem["type"], problem["msg"].removeprefix("Input should be "))
    in_list = any(isinstance(part, int) for part in problem["loc"])
    return f"a list in which each item is {words}" if in_list else words


@cache
def _types(model: type) -> dict[str, TypeAdapter[Any]]:
    """A validator per annotated parameter. A plug-in's hints may be beyond resolving."""
    types: dict[str, TypeAdapter[Any]] = {}
    config = ConfigDict(arbitrary_types_allowed=True)
    with suppress(NameError, TypeError):
        for key, hint in get_type_hints(model.__init__, include_extras=True).items():  # type: ignore[misc]
            with suppress(PydanticUserError):
                types[key] = TypeAdapter(hint, config=config)
    return types
