"""The two ways in which finegrid declines a job, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file or parameter, the cause and the remedy."""


class NotApplicable(InputError):
    """A model cannot use these units or layers. A comparison records why and goes on."""


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Name the first few items.

    >>> listing("abcde", limit=2)
    "'a', 'b' and 3 more"
    """
    names = [repr(str(item)) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def unknown(what: str, name: object, valid: Iterable[object]) -> str:
    """Say that a name is not known, with the nearest one that is.

    >>> unknown("model", "bayse", ["bayes", "lm"])
    "Unknown model 'bayse'. Did you mean 'bayes'? Choose from 'bayes', 'lm'."
    """
    choices = {str(choice).casefold(): str(choice) for choice in valid}
    nearest = get_close_matches(str(name).casefold(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    options = f" Choose from {listing(choices.values(), limit=20)}." if choices else ""
    return f"Unknown {what} {str(name)!r}.{hint}{options}"


def require_choice(what: str, value: object, allowed: Iterable[object]) -> None:
    """Refuse a parameter whose value is not among those allowed."""
    allowed = list(allowed)
    if value not in allowed:
        raise InputError(unknown(what, value, allowed))
