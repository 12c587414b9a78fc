import logging
from contextvars import copy_context

from finegrid.core.parallel import run_tasks
from finegrid.runtime.messages import Message, recording, repeat

log = logging.getLogger("finegrid.talking")


def test_a_message_is_shown_once_and_kept_by_every_open_recording():
    def fold(_):
        with recording() as heard:
            log.info("Same.")
        return heard

    shown, said = [], [Message("info", "Same.")]
    with recording(show=shown.append) as kept:
        assert list(run_tasks(fold, range(3))) == [said] * 3
    assert shown == kept == said


def test_repeated_messages_keep_their_level():
    said = [Message("info", "100%"), Message("warning", "Odd.")]
    with recording() as heard:
        repeat(said)
    assert heard == said


def test_a_recording_that_ends_first_does_not_deafen_another():
    logger = logging.getLogger("finegrid")
    before = logger.level
    (one, first), (other, second) = [(copy_context(), recording()) for _ in range(2)]
    one.run(first.__enter__)
    heard = other.run(second.__enter__)
    one.run(first.__exit__, None, None, None)
    other.run(log.info, "Late.")
    other.run(second.__exit__, None, None, None)
    assert (heard, logger.level) == ([Message("info", "Late.")], before)
