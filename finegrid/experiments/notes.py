"""What finegrid logs during a run, kept for the report and the manifest."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Note(NamedTuple):
    level: str
    text: str


class _Recorder(logging.Handler):
    def __init__(self, notes: list[Note]) -> None:
        super().__init__(logging.INFO)
        self.notes = notes

    def emit(self, record: logging.LogRecord) -> None:
        note = Note(record.levelname.lower(), record.getMessage())
        if note in self.notes:
            return
        self.notes.append(note)
        # Having a handler would otherwise hide warnings from scripts that set up no logging.
        fallback = logging.lastResort
        if fallback and record.levelno >= fallback.level and not logging.root.handlers:
            fallback.handle(record)


@contextmanager
def recording(notes: list[Note]) -> Iterator[list[Note]]:
    """Append to `notes` each distinct message that finegrid logs."""
    logger, recorder = logging.getLogger("finegrid"), _Recorder(notes)
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(recorder)
    try:
        yield notes
    finally:
        logger.removeHandler(recorder)
        logger.setLevel(level)
