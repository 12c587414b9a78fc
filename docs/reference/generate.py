"""A MkDocs hook that replaces each `<!-- generated: NAME -->` with a reference made from code."""

import inspect
import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from typer.main import get_command

import finegrid
from finegrid.cli import app
from finegrid.core.cells import Cells
from finegrid.core.maps import CountMap
from finegrid.core.region import Region
from finegrid.covariates.site import StudyArea
from finegrid.io.options import RasterOptions, TableOptions, VectorOptions
from finegrid.runs.compare_run import CompareRun
from finegrid.runs.map_run import MapRun
from finegrid.runtime.registry import Registry
from finegrid.study.inputs import Inputs

READING = {VectorOptions: "Vector files", TableOptions: "Tables", RasterOptions: "Rasters"}
RETURNED = (MapRun, CompareRun, CountMap, Inputs, Region, Cells, StudyArea)


def on_page_markdown(markdown: str, **_: Any) -> str:
    makers = {maker.__name__: maker for maker in (study_file, command_line, python)}
    return re.sub(r"<!-- generated: (\w+) -->", lambda at: "\n\n".join(makers[at[1]]()), markdown)


def study_file() -> Iterator[str]:
    yield "## Top level"
    yield from _tables(finegrid.Study, "")
    yield "## Covariates"
    yield "Each is a table `[covariates.NAME]`, whose `kind` is one of these."
    for name in finegrid.KINDS.names():
        yield f"### {name}"
        yield from _tables(finegrid.KINDS[name], "covariates.NAME.")
    yield "## Models"
    yield "Parameters go under `[models.NAME]`."
    for name in finegrid.MODELS.names():
        yield f"### {name}"
        yield from _model(finegrid.make_model(name))
    yield "## Land-use study"
    yield from _tables(finegrid.LandUseStudy, "")
    yield "## Reading files"
    for options, title in READING.items():
        yield f"### {title}"
        yield from _tables(options, "")


def command_line(command: Any = None, name: str = "finegrid") -> Iterator[str]:
    command = command or get_command(app)
    if not hasattr(command, "commands"):
        yield f"## {name}"
        context = command.context_class(command, info_name=name, terminal_width=100)
        yield f"```text\n{command.get_help(context)}\n```"
    for word, each in getattr(command, "commands", {}).items():
        yield from command_line(each, f"{name} {word}")


def python() -> Iterator[str]:
    named = {name: getattr(finegrid, name) for name in finegrid.__all__}
    for name, value in (named | {each.__name__: each for each in RETURNED}).items():
        yield f"## {name}"
        if isinstance(value, Registry):
            yield f"Each {value.what} by name: {_codes(value.names())}."
            yield from _members(Registry)
        elif inspect.isclass(value):
            yield _text(value)
            yield from _members(value)
        else:
            yield f"```text\n{name}{_signature(value)}\n```"
            yield _text(value)


def _tables(schema: type[BaseModel], prefix: str) -> Iterator[str]:
    """A schema's own keys, and then each table inside it."""
    readings = [each for each in READING if each in schema.__mro__[1:]]
    shared = {key: field for each in readings for key, field in each.model_fields.items()}
    rows, inner = ["| key | default | meaning |", "|---|---|---|"], {}
    for key, field in schema.model_fields.items():
        if table := _inner_table(field):
            inner[prefix + key] = table
        elif key not in shared or field.description != shared[key].description:
            meaning = field.description or ""
            if choices := _choices(field.annotation):
                meaning += f" Takes {_codes(map(_toml, choices))}."
            default = "required" if field.is_required() else _default(field.default)
            rows.append(f"| `{key}` | {default} | {meaning} |")
    yield _text(schema)
    yield "\n".join(rows)
    if titles := [READING[each].lower() for each in readings]:
        links = (f"[{title}](#{title.replace(' ', '-')})" for title in titles)
        yield f"It also takes the keys for reading {', '.join(links)}."
    for path, table in inner.items():
        yield f"### [{path}]"
        yield from _tables(table, f"{path}.")


def _inner_table(field: FieldInfo) -> type[BaseModel] | None:
    if get_origin(field.annotation) is dict:
        return None
    kinds = (each for each in (field.annotation, *get_args(field.annotation)) if _is_table(each))
    return next(kinds, None)


def _is_table(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, BaseModel) and kind is not finegrid.Covariate


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return list(dict.fromkeys(each for part in get_args(annotation) for each in _choices(part)))


def _model(model: finegrid.Model) -> Iterator[str]:
    yield f"```text\n{inspect.getdoc(model)}\n```"
    if parameters := model.get_params(deep=False):
        rows = [f"| `{key}` | {_default(value)} |" for key, value in parameters.items()]
        yield "\n".join(["| parameter | default |", "|---|---|", *rows])


def _members(owner: type) -> Iterator[str]:
    if fields := getattr(owner, "__dataclass_fields__", None):
        yield f"Attributes: {_codes(fields)}."
    own = [each for each in reversed(owner.__mro__) if each.__module__.startswith("finegrid")]
    rows = []
    for name, member in {name: at for each in own for name, at in vars(each).items()}.items():
        if name.startswith("_"):
            continue
        if inspect.isfunction(member) or isinstance(member, property | cached_property):
            call = _signature(member) if inspect.isfunction(member) else ""
            rows.append(f"| `{name}{call}` | {' '.join(_text(member).split())} |")
    if rows:
        yield "\n".join(["| member | meaning |", "|---|---|", *rows])


def _signature(function: Any) -> str:
    """Names and defaults. Spelled out in full, the annotations would bury them."""
    given = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(plain))


def _text(value: Any) -> str:
    return inspect.cleandoc(value.__doc__ or "")


def _default(value: Any) -> str:
    return "" if value is None else f"`{_toml(value)}`"


def _toml(value: Any) -> str:
    return json.dumps(to_jsonable_python(value, fallback=repr))


def _codes(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)
