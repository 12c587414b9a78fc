"""TOML files read into pydantic models."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from finegrid.io.keys import Problems, explain
from finegrid.runtime.errors import InputError

Schema = TypeVar("Schema", bound=BaseModel)


def default_name(file: Path) -> str:
    return f"{file.parent.name}/{file.name}"


def read_document(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a study file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Give a study file, saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        at = re.search(r"line (\d+)", str(error))
        line = ", in " + repr(text.split("\n")[int(at[1]) - 1][:100]) if at else ""
        raise InputError(
            f"{path} is not valid TOML: {error}{line}. Put text in straight quotes, use plain "
            "spaces, and write paths with forward slashes."
        ) from None


def validate(content: Any, schema: type[Schema], *, source: str, folder: Path) -> Schema:
    try:
        return schema.model_validate(content, context={"folder": folder})
    except ValidationError as error:
        raise Problems(source, explain(error)) from None
