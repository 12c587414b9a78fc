"""What a run folder records so that its numbers can be reproduced."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any, Protocol

from finegrid.experiments.notes import Note


class Study(Protocol):
    """Any kind of study file."""

    @property
    def name(self) -> str: ...

    @property
    def seed(self) -> int: ...

    def origin(self) -> Path | None: ...

    def resolved(self) -> dict[str, Any]: ...

    def checksums(self) -> dict[str, str]: ...


def heading(command: str, study: Study) -> dict[str, Any]:
    """The part of a manifest that is known before any input is read."""
    file = study.origin()
    return {
        "command": command,
        "name": study.name,
        "study_file": file and str(file),
        "study": study.resolved(),
    }


def manifest(command: str, study: Study, notes: list[Note], **details: Any) -> dict[str, Any]:
    return {
        **heading(command, study),
        **details,
        "seed": study.seed,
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
