"""Inputs as a study names them: a path relative to the study file, or an object in memory."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer, ValidationInfo


def _resolve(source: Any, info: ValidationInfo) -> Any:
    if isinstance(source, list | tuple):
        return [_resolve(each, info) for each in source]
    if isinstance(source, str | PathLike):
        folder = (info.context or {}).get("folder", Path())
        # Study files written on Windows are run on other systems too.
        return (folder / Path(str(source).replace("\\", "/")).expanduser()).absolute()
    if isinstance(source, int | float | dict):
        raise ValueError("should be a path in quotes")
    return source


def _describe(source: Any) -> Any:
    if isinstance(source, list):
        return [_describe(each) for each in source]
    if source is None or isinstance(source, Path):
        return source and str(source)
    return f"<{type(source).__name__} in memory>"


# Validate with `context={"folder": ...}` to say what paths are relative to.
Source = Annotated[Any, AfterValidator(_resolve), PlainSerializer(_describe, when_used="json")]
