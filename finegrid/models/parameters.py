"""Constraints on parameters. They are declared as annotations, and checked here."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, wraps
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from finegrid.runtime.errors import InputError, unknown

LARGEST_SEED = 2**31 - 1
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, le=1)]
Seed = Annotated[int, Field(ge=0, le=LARGEST_SEED)]

F = TypeVar("F", bound=Callable[..., Any])
_TYPES = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
# A plug-in's own rules, which pydantic words better than their annotations do.
_RULES = ("value_error", "assertion_error", "multiple_of", "string_pattern_mismatch")


def require(name: str, value: Any, hint: Any) -> None:
    """Refuse a value that its annotation does not allow.

    >>> require("subsample", 2, Share)
    Traceback (most recent call last):
    finegrid.runtime.errors.InputError: subsample is 2. It should be a number above 0 and at most 1.
    """
    for form in _forms(value):
        try:
            _validator(hint).validate_python(form, strict=True)
            return
        except ValidationError as error:
            problem, *others = error.errors()
    if problem["type"] == "literal_error" and not others:
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "")
        raise InputError(unknown(name, problem["input"], choices.split(", ")))
    rule = problem["msg"] if problem["type"] in _RULES else f"It should be {_allowed(hint)}"
    raise InputError(f"{name} is {value!r}. {rule}.")


def require_valid(model: Any, name: str | None = None) -> None:
    """Refuse parameters that fit neither the constructor's annotations nor the model's rules."""
    try:
        for key, hint in _hints(model.__class__).items():
            value = getattr(model, key, None)
            if hasattr(type(value), "check_parameters"):
                require_valid(value, None if key == "model" else key)
            elif key == "seed" and isinstance(value, int):
                require(key, value, Seed)
            elif hasattr(model, key):
                require(key, value, hint)
        if hasattr(model, "check_parameters"):
            model.check_parameters()
    except InputError as error:
        if name is None:
            raise
        raise InputError(f"Model {name!r}: {error}") from None


def checked(function: F) -> F:
    """Hold a function's keyword options, but for its arrays, to their annotations."""
    hints = get_type_hints(function, include_extras=True)

    @wraps(function)
    def checking(*args: Any, **options: Any) -> Any:
        for key, value in options.items():
            if key in hints and hints[key] not in (ArrayLike, ArrayLike | None):
                require(key, value, hints[key])
        return function(*args, **options)

    return checking  # type: ignore[return-value]


@cache
def _hints(model: type[Any]) -> dict[str, Any]:
    """Each parameter's annotation, or its parent's. A plug-in's may be beyond resolving."""
    hints = dict.fromkeys(list(inspect.signature(model.__init__).parameters)[1:], Any)
    for each in reversed(model.__mro__):
        with suppress(NameError, TypeError):
            for key, hint in get_type_hints(each.__init__, include_extras=True).items():  # type: ignore[misc]
                # Pydantic has no one error for a hint that it cannot check, such as a protocol.
                with suppress(Exception):
                    if key in hints and _validator(hint):
                        hints[key] = hint
    return hints


@cache
def _validator(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))


def _forms(value: Any) -> Iterator[Any]:
    """A value, and its equals: NumPy's numbers count as Python's, and any sequence as another."""
    yield value
    yield (value := _plain(value))
    if isinstance(value, list | tuple | range):
        yield tuple(map(_plain, value))
        yield list(map(_plain, value))


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def _allowed(hint: Any) -> str:
    """An annotation in words."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is Annotated:
        field = FieldInfo.from_annotation(hint)
        bounds = [
            f"{words} {getattr(rule, key)}"
            for key, words in _BOUNDS.items()
            for rule in field.metadata
            if getattr(rule, key, None) is not None
        ]
        words = f"{_allowed(parts[0])} {' and '.join(bounds)}".replace("number at", "number of at")
        if any(getattr(rule, "allow_inf_nan", True) is False for rule in field.metadata):
            words = words.replace("a number", "a finite number")
        return field.description or words.strip()
    if kind in (Union, UnionType):
        return ", or ".join(_allowed(part) for part in parts if part is not NoneType)
    if kind is Literal:
        return " or ".join(map(repr, parts))
    if kind is tuple and parts and ... not in parts:
        return f"a list of {len(parts)}: {', then '.join(map(_allowed, parts))}"
    if kind in _TYPES or not (isinstance(kind, type) and issubclass(kind, Iterable)):
        return _TYPES.get(kind, f"a {getattr(kind, '__name__', kind)}")
    if issubclass(kind, Mapping):
        return "a table"
    return f"a list in which each item is {_allowed(parts[0])}" if parts else "a list"
