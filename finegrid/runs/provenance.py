"""What a run folder records so that its numbers can be reproduced."""

from pathlib import Path
from typing import Any, Protocol

from finegrid.runtime.hashing import package_versions
from finegrid.runtime.messages import Message


class Recorded(Protocol):
    """Any kind of study file."""

    @property
    def name(self) -> str: ...

    @property
    def seed(self) -> int: ...

    def origin(self) -> Path | None: ...

    def resolved(self) -> dict[str, Any]: ...

    def checksums(self) -> dict[str, str]: ...


def heading(command: str, study: Recorded) -> dict[str, Any]:
    """The part of a manifest that is known before any input is read."""
    file = study.origin()
    return {
        "command": command,
        "name": study.name,
        "study_file": file and str(file),
        "study": study.resolved(),
    }


def manifest(command: str, study: Recorded, notes: list[Message], **details: Any) -> dict[str, Any]:
    return {
        **heading(command, study),
        **details,
        "seed": study.seed,
        "checksums": study.checksums(),
        "versions": package_versions(),
        "notes": [note._asdict() for note in notes],
    }
