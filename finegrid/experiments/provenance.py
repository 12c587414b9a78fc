"""What a run folder records so that its numbers can be reproduced."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, requires, version
from typing import Any, Protocol

from finegrid.experiments.notes import Note


class Study(Protocol):
    """Any kind of study file."""

    @property
    def name(self) -> str: ...

    @property
    def seed(self) -> int: ...

    def resolved(self) -> dict[str, Any]: ...

    def checksums(self) -> dict[str, str]: ...


def manifest(command: str, study: Study, notes: list[Note], **details: Any) -> dict[str, Any]:
    return {
        "command": command,
        "name": study.name,
        **details,
        "seed": study.seed,
        "study": study.resolved(),
        "checksums": study.checksums(),
        "versions": package_versions(),
        "notes": [note._asdict() for note in notes],
    }


def package_versions() -> dict[str, str]:
    """Python, finegrid and those of its dependencies that are installed."""
    versions = {"python": platform.python_version()}
    needed = [line for line in requires("finegrid") or [] if "extra == 'dev'" not in line]
    for name in ["finegrid", *(re.split(r"[^\w.-]", line)[0] for line in needed)]:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
