"""What a build tells the user, kept so that a cache hit can say it again."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Logger, level and text.
Message = tuple[str, int, str]

_heard: ContextVar[list[Message] | None] = ContextVar("heard", default=None)


class _Recorder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (heard := _heard.get()) is not None:
            heard.append((record.name, record.levelno, record.getMessage()))
        # Python prints warnings itself only while no handler is installed. This one does not count.
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(handler is not self for handler in logger.handlers):
                return
            logger = logger.parent if logger.propagate else None
        if logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


_recorder = _Recorder(logging.INFO)


@contextmanager
def recorded() -> Iterator[list[Message]]:
    """Collect what finegrid logs in this thread. It is still passed on as usual."""
    logging.getLogger("finegrid").addHandler(_recorder)
    heard: list[Message] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def repeat(messages: Iterable[Message]) -> None:
    for name, level, text in messages:
        logging.getLogger(name).log(level, "%s", text)
