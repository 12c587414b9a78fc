"""Hashes of settings and of code, and the versions that a result depends on."""

import hashlib
import inspect
import json
import platform
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
LIBRARIES = ("pyogrio", "pyproj", "rasterio", "shapely")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()


@cache
def source_of(kind: type) -> str | None:
    """A hash of the files that define a class and its bases, or None, as in a notebook."""
    hashed = hashlib.sha256(kind.__qualname__.encode())
    for parent in kind.__mro__:
        if parent.__module__.partition(".")[0] not in sys.stdlib_module_names:
            try:
                hashed.update(Path(inspect.getfile(parent)).read_bytes())
            except (OSError, TypeError):
                return None
    return hashed.hexdigest()


@cache
def package_source(*folders: str) -> str:
    """A hash of some of finegrid's own code, and of the versions of its geographic libraries."""
    hashed = hashlib.sha256(" ".join(map(version, LIBRARIES)).encode())
    for folder in folders:
        for path in sorted((PACKAGE / folder).rglob("*.py")):
            hashed.update(path.read_bytes())
    return hashed.hexdigest()


def package_versions() -> dict[str, str]:
    """Python, finegrid and those of its dependencies that are installed."""
    versions = {"python": platform.python_version()}
    needed = [line for line in requires("finegrid") or [] if "extra == 'dev'" not in line]
    for name in ["finegrid", *(re.split(r"[^\w.-]", line)[0] for line in needed)]:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
