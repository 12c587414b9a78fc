"""What finegrid logs during a run, kept for the report and the manifest."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from finegrid.runtime.messages import Message, listening


class Note(NamedTuple):
    level: str
    text: str


@contextmanager
def recording(notes: list[Note]) -> Iterator[list[Note]]:
    """Append to `notes` each distinct message that this thread and its tasks log."""

    def keep(message: Message) -> None:
        _, level, text = message
        if (note := Note(logging.getLevelName(level).lower(), text)) not in notes:
            notes.append(note)

    logger = logging.getLogger("finegrid")
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        with listening(keep):
            yield notes
    finally:
        logger.setLevel(level)


@contextmanager
def noting(manifest: Mapping[str, Any]) -> Iterator[None]:
    """Add to a manifest's notes what is logged while a run is written or reported."""
    with recording([Note(**note) for note in manifest["notes"]]) as notes:
        yield
    manifest["notes"][:] = [note._asdict() for note in notes]


def all_notes(*manifests: Mapping[str, Any]) -> list[dict[str, str]]:
    """The distinct notes of several runs."""
    return list({note["text"]: note for each in manifests for note in each["notes"]}.values())
