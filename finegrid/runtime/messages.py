"""What a piece of work tells the user, kept for the report, or to say again on a cache hit."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Logger, level and text.
Message = tuple[str, int, str]
Listener = Callable[[Message], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
# What was printed since the outermost listener began. Folds would say the same again and again.
_printed: ContextVar[set[str] | None] = ContextVar("printed", default=None)


class _Recorder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        for listener in _listeners.get():
            listener((record.name, record.levelno, text))
        # Python prints warnings itself only while no handler is installed. This one does not count.
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(handler is not self for handler in logger.handlers):
                return
            logger = logger.parent if logger.propagate else None
        printed = _printed.get()
        if printed is not None:
            if text in printed:
                return
            printed.add(text)
        if logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


_recorder = _Recorder(logging.INFO)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hear what finegrid logs in this thread and its tasks. It is still passed on as usual."""
    logging.getLogger("finegrid").addHandler(_recorder)
    outer = _listeners.get()
    printed = _printed.set(_printed.get() if outer else set())
    listeners = _listeners.set((*outer, listener))
    try:
        yield
    finally:
        _listeners.reset(listeners)
        _printed.reset(printed)


@contextmanager
def recorded() -> Iterator[list[Message]]:
    heard: list[Message] = []
    with listening(heard.append):
        yield heard


def repeat(messages: Iterable[Message]) -> None:
    for name, level, text in messages:
        logging.getLogger(name).log(level, "%s", text)
