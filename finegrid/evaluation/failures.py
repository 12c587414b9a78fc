"""The one guard around fits: a failure loses its own row or section, and never the run."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from finegrid.runtime.errors import NotApplicable

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    status: str
    reason: str


def attempt(work: Callable[[], T], *, fatal: tuple[type[Exception], ...] = ()) -> T | Failure:
    """What the work returns, or why it declined or failed. Only `fatal` errors are raised."""
    try:
        return work()
    except NotApplicable as error:
        return Failure("not applicable", str(error))
    except fatal:
        raise
    except Exception as error:
        log.debug("A fit failed.", exc_info=True)
        return Failure("failed", f"{type(error).__name__}: {error}")


def analysis(title: str, missing: dict[str, str], work: Callable[[], T]) -> T | None:
    """What a section of the report needs, or None, with the reason under its title in `missing`."""
    if not isinstance(result := attempt(work), Failure):
        return result
    log.warning("The report has no section %r. %s", title, result.reason)
    missing[title] = result.reason
    return None
