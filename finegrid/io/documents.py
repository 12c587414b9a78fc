"""TOML files read into pydantic models."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from finegrid.core.errors import InputError
from finegrid.io.keys import Problems, explain, plain_key

Document = TypeVar("Document", bound=BaseModel)


def load_document(path: str | Path, schema: type[Document]) -> Document:
    """Read a study file. Paths in it are relative to it, and keys may be in any letter case."""
    path = Path(path)
    content = read_document(path)
    # A run folder knows its study by name, so two unnamed studies must not share one.
    if "name" in schema.model_fields and "name" not in map(plain_key, content):
        content["name"] = f"{path.resolve().parent.name}/{path.name}"
    return validate(content, schema, source=str(path), folder=path.parent)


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


def validate(content: Any, schema: type[Document], *, source: str, folder: Path) -> Document:
    try:
        return schema.model_validate(content, context={"folder": folder})
    except ValidationError as error:
        raise Problems(source, explain(error)) from None
