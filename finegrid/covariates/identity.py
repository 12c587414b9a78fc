"""What a covariate's layers depend on: its keys, its inputs and its code."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from finegrid.io.fingerprint import UNHASHED, fingerprint
from finegrid.runtime.hashing import digest, package_source, source_of


def fingerprints_of(keys: BaseModel) -> dict[str, str]:
    """A checksum of each field that holds a file, or data in memory."""
    return {key: fingerprint(value) for key, value in _flat(keys).items() if _is_input(value)}


def identity(keys: BaseModel, fingerprints: dict[str, str]) -> str | None:
    """A hash of a covariate's keys, inputs and code. None if one of them cannot be hashed."""
    if UNHASHED in fingerprints.values():
        return None
    values = _flat(keys)
    for key in fingerprints:
        # A file's folder does not matter, but its name appears in messages.
        values[key] = Path(values[key]).name if isinstance(values[key], str | Path) else None
    code = source_of(type(keys))
    shared = package_source("core", "spatial", "io", "parcels", "covariates")
    return code and digest(code, shared, values, fingerprints)


def _flat(keys: Iterable[tuple[Any, Any]], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in keys:
        if isinstance(value, dict | BaseModel) and value:
            flat |= _flat(dict(value).items(), f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _is_input(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_input, value))
    if isinstance(value, str):  # A plug-in may type its path as text.
        return "." in value and os.path.isfile(value)  # noqa: PTH113 (never raises)
    in_memory = isinstance(value, pd.DataFrame | pd.Series | np.ndarray)
    return in_memory or isinstance(value, Path) or type(value).__module__.startswith("xarray")
