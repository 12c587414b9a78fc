"""What a covariate's layers depend on besides its keys: its inputs and its code."""

import hashlib
import inspect
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

PACKAGE = Path(__file__).parents[1]
LIBRARIES = ("pyogrio", "pyproj", "rasterio", "shapely")


def inputs_of(keys: BaseModel) -> dict[str, Any]:
    """The fields that hold a path, or data in memory."""
    return {key: value for key, value in keys if _is_input(value)}


@cache
def code_version(kind: type) -> str | None:
    """A hash of the code behind a kind, or None if it has no file, as in a notebook."""
    digest = hashlib.sha256(f"{kind.__qualname__} {_shared_version()}".encode())
    for parent in kind.__mro__:
        if issubclass(parent, BaseModel) and parent is not BaseModel:
            try:
                digest.update(Path(inspect.getfile(parent)).read_bytes())
            except (OSError, TypeError):
                return None
    return digest.hexdigest()


@cache
def _shared_version() -> str:
    digest = hashlib.sha256(" ".join(map(version, LIBRARIES)).encode())
    for folder in ("core", "io", "covariates"):
        for path in sorted((PACKAGE / folder).glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _is_input(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_input, value))
    in_memory = isinstance(value, pd.DataFrame | pd.Series | np.ndarray)
    return in_memory or isinstance(value, Path) or type(value).__module__.startswith("xarray")
