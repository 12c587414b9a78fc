"""What a run folder records so that its numbers can be reproduced."""

from collections.abc import Iterable
from typing import Any

from finegrid.runtime.hashing import package_versions
from finegrid.runtime.messages import Message
from finegrid.study.base import BaseStudy


def heading(command: str, study: BaseStudy) -> dict[str, Any]:
    """The part of a manifest that is known before any input is read."""
    file = study.origin()
    return {
        "command": command,
        "name": study.name,
        "study_file": file and str(file),
        "study": study.resolved(),
    }


def manifest(
    command: str, study: BaseStudy, notes: Iterable[Message], **details: Any
) -> dict[str, Any]:
    return {
        **heading(command, study),
        **details,
        "seed": study.seed,
        "checksums": study.checksums(),
        "versions": package_versions(),
        "notes": [note._asdict() for note in notes],
    }
