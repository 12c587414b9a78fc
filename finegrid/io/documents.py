"""TOML files read into pydantic models, with messages for the person who typed them."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from finegrid.core.errors import InputError

Document = TypeVar("Document", bound=BaseModel)


def load_document(path: str | Path, schema: type[Document]) -> Document:
    """Read a study file. Paths in it are relative to it, and keys may be in any letter case."""
    path = Path(path)
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a study file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and write paths "
            "with forward slashes."
        ) from None
    return validate(content, schema, source=str(path), folder=path.parent)


def validate(content: Any, schema: type[Document], *, source: str, folder: Path) -> Document:
    try:
        return schema.model_validate(content, context={"folder": folder})
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem) for problem in error.errors())
        separator = "\n  " if len(problems) > 1 else " "
        raise InputError(f"{source}:{separator}{separator.join(problems)}") from None


def _explain(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "missing":
        return f"`{key}` is missing. Add it."
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"]).removesuffix(".")
        return f"`{key}`: {reason}." if key else f"{reason}."
    return f"`{key}` is {problem['input']!r}. {problem['msg']}."
