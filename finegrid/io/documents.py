"""TOML files read into pydantic models."""

import re
import tomllib
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from finegrid.io.keys import Keys, Problems, explain, plain_key
from finegrid.runtime.errors import InputError


class Document(Keys):
    """Settings with a `name`, which know the file that they were read from."""

    _file: Path | None = None

    def origin(self) -> Path | None:
        """The study file, by which a run folder tells this study from others."""
        return self._file

    def _revised(self, fields: dict[str, Any]) -> Self:
        """A study with these settings. Under another name it is another study."""
        other = type(self)(**fields)
        other._file = self._file if fields.get("name") == dict(self)["name"] else None
        return other


Schema = TypeVar("Schema", bound=BaseModel)
Loaded = TypeVar("Loaded", bound=Document)


def load_document(path: str | Path, schema: type[Loaded]) -> Loaded:
    """Read a study file. Paths in it are relative to it, and keys may be in any letter case."""
    path = Path(path)
    content = read_document(path)
    file = path.parent.resolve() / path.name
    if "name" not in map(plain_key, content):
        content["name"] = default_name(file)
    document = validate(content, schema, source=str(path), folder=path.parent)
    document._file = file
    return document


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
