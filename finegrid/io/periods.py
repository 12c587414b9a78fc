"""What numbered time steps count: hours, months, years, or something that nothing tells."""

import logging
import re
from collections.abc import Sequence

import pandas as pd

from finegrid.core.times import Kind
from finegrid.io.names import words
from finegrid.runtime.errors import InputError

log = logging.getLogger(__name__)

NAMES: dict[Kind, str] = {
    "hour": "h hh hr hrs hour hours hourly hod hora heure stunde uur ora tunti 時 時間 時刻 시간",
    "day": "day days doy dow weekday dia día jour 日",
    "week": "week weeks wk semana semaine woche 週",
    "month": "month months mon mth mes mês mois monat maand mese kuukausi 月 월",
    "quarter": "quarter qtr trimestre quartal",
    "number": "step timestep wave round",
}
KINDS = {word: kind for kind, names in NAMES.items() for word in names.split()}
RANGES = {"month": (1, 12), "quarter": (1, 4), "weekday": (0, 7), "dow": (0, 7)}
SEXES = {"f", "m", "w", "female", "females", "male", "males", "men", "women", "男", "女"}
AGES = {"age", "ages", "aged", "edad", "idade", "âge", "alter", "leeftijd", "年齢"}
CLOCK_MARK = re.compile(r"^h|:|(h|[ap]\.?m\.?)$", re.IGNORECASE)


def kind_of(
    steps: pd.Index, labels: Sequence[str], header: str, stated: str | None, where: str
) -> Kind | None:
    """The kind that a key states, or that the labels, the name above them or their range tell.

    >>> [kind_of(pd.Index([1, 12]), ["1", "12"], name, None, "") for name in ("Month", "time")]
    ['month', None]
    """
    first, last = steps.min(), steps.max()
    if stated == "hour" and last > 24:
        raise InputError(
            f"{where}: the times run to {last:g}, past the hours of a day. Give dates and times, "
            'or set `time_kind = "step"`.'
        )
    if stated:
        return KINDS.get(stated, "year")
    if first >= 1000 and last <= 3000:
        return "year"
    named = words(header)
    told = [word for word in named if word in KINDS]
    is_clock = any(map(CLOCK_MARK.search, labels)) or "".join(named) == "timeofday"
    if is_clock or "hour" in map(KINDS.get, told):
        return "number" if last > 24 else "hour"
    if told:
        kind = KINDS[told[0]]
        low, high = RANGES.get(told[0]) or RANGES.get(kind, (first, last))
        fits = low <= first and last <= high
        # Months 1 to 24 are a series, while "mon" from 0 to 23 is a Monday.
        if fits or first == 1:
            kind = kind if fits else "number"
            log.info(
                "%s: by the name %r, the times are read as %ss. If they are not, set `time_kind`.",
                *(where, header, "plain step" if kind == "number" else kind),
            )
            return kind
    if AGES.intersection(named):
        raise ages_or_times(where, steps)
    # Months run from 1 to 12, and other series count up from 0 or 1 to any end.
    counts_up = first <= 1 and steps.nunique() == last - first + 1
    if first >= 0 and last <= 24 and (last >= 23 or (not counts_up and (last > 12 or first < 1))):
        return "hour"
    return "number" if all(label[0] in "tT" for label in labels) else None


def could_be_ages(steps: pd.Index, pattern: str) -> bool:
    """Whether numbered headers are split by sex, or end where a life or a childhood does.

    >>> [could_be_ages(pd.RangeIndex(n), "pop_*") for n in (22, 48, 91, 96)]
    [False, False, True, False]
    """
    named, last = words(pattern), steps.max()
    if not 12 < last <= 120:
        return False
    if not named:
        return bool(last >= 60 or (steps.min() == 0 and last < 20))
    # Hours and their parts come in whole days.
    return bool(SEXES.intersection(named) or (last >= 60 and len(steps) % 24))


def ages_or_times(where: str, steps: pd.Index) -> InputError:
    return InputError(
        f"{where}: the numbers {steps.min():g} to {steps.max():g} may be ages or other groups, "
        "and not times. If so, set `count` to a column of totals, or to a list of the columns to "
        'add up. If they are times, set `time_kind = "step"`, or "hour", "day", "week" or "month".'
    )
