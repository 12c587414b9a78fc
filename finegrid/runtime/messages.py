"""What a piece of work tells the user, kept for the terminal, the report or a later cache hit."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

_logger = logging.getLogger("finegrid")
# A warning that starts like this stands at the top of a report.
MISLEADING = "May mislead: "


class Message(NamedTuple):
    level: str  # "info" or "warning"
    text: str


Show = Callable[[Message], None]

_recordings: ContextVar[tuple[list[Message], ...]] = ContextVar("recordings", default=())
_show: ContextVar[Show | None] = ContextVar("show", default=None)
# The logger's level before each open recording. Whichever thread ends last restores the first.
_levels: list[int] = []
_lock = threading.Lock()


class _Recorder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = Message(record.levelname.lower(), record.getMessage())
        recordings = _recordings.get()
        shown = bool(recordings) and message in recordings[0]
        for messages in recordings:
            if message not in messages:
                messages.append(message)
        if shown:
            return
        if show := _show.get():
            show(message)
        elif self._alone(record) and record.levelno >= logging.WARNING and logging.lastResort:
            # Python prints warnings itself only while no handler is installed, not even this one.
            logging.lastResort.handle(record)

    def _alone(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger and all(handler is self for handler in logger.handlers):
            logger = logger.parent if logger.propagate else None
        return logger is None


_recorder = _Recorder(logging.INFO)


@contextmanager
def recording(
    messages: list[Message] | None = None, *, show: Show | None = None
) -> Iterator[list[Message]]:
    """Collect the distinct messages that this thread and its tasks log, after any given ones.

    They still reach the user's own handlers. `show` gets each once, however many folds say it.
    """
    messages = [] if messages is None else messages
    _logger.addHandler(_recorder)
    with _lock:
        _levels.append(_logger.level)
        _logger.setLevel(min(_logger.getEffectiveLevel(), logging.INFO))
    with ExitStack() as stack:
        stack.callback(_restore_level)
        stack.callback(_recordings.reset, _recordings.set((*_recordings.get(), messages)))
        stack.callback(_show.reset, _show.set(show or _show.get()))
        yield messages


def _restore_level() -> None:
    with _lock:
        _logger.setLevel(_levels.pop())


def repeat(messages: Iterable[Message]) -> None:
    """Log again what was recorded earlier, or in another process."""
    for level, text in messages:
        _logger.log(logging.getLevelNamesMapping()[level.upper()], "%s", text)


@contextmanager
def noting(manifest: Mapping[str, Any]) -> Iterator[None]:
    """Add to a manifest's notes what is logged while a run is written or reported."""
    with recording([Message(**note) for note in manifest["notes"]]) as notes:
        yield
    manifest["notes"][:] = [note._asdict() for note in notes]


def all_notes(*manifests: Mapping[str, Any]) -> list[dict[str, str]]:
    """The distinct notes of several runs."""
    return list({note["text"]: note for each in manifests for note in each["notes"]}.values())
