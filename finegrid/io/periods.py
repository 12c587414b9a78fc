"""What numbered time steps count: hours, months, years, or something that nothing tells."""

import re
from collections.abc import Sequence

import pandas as pd

from finegrid.core.times import Kind
from finegrid.io.names import words
from finegrid.runtime.errors import InputError

NAMES: dict[Kind, str] = {
    "hour": "h hh hr hrs hour hours hourly hod hora heure stunde uur ora tunti 時 時間 時刻 시간",
    "day": "day days doy dow weekday dia día jour 日",
    "week": "week weeks wk semana semaine woche 週",
    "month": "month months mon mth mes mês mois monat maand mese kuukausi 月 월",
    "quarter": "quarter qtr trimestre quartal",
    "number": "step timestep period wave round",
}
KINDS = {word: kind for kind, names in NAMES.items() for word in names.split()}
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
    told = next((KINDS[word] for word in named if word in KINDS), None)
    if any(map(CLOCK_MARK.search, labels)) or "".join(named) == "timeofday":
        told = "hour"
    if told:
        return "number" if told == "hour" and last > 24 else told
    if AGES.intersection(named):
        raise ages_or_times(where, steps)
    # Months run from 1 to 12, and other series count up from 0 or 1 to any end.
    counts_up = first <= 1 and steps.nunique() == last - first + 1
    if first >= 0 and last <= 24 and (last >= 23 or (not counts_up and (last > 12 or first < 1))):
        return "hour"
    return "number" if all(label[0] in "tT" for label in labels) else None


def ages_or_times(where: str, steps: pd.Index) -> InputError:
    return InputError(
        f"{where}: the numbers {steps.min():g} to {steps.max():g} may be ages or other groups, "
        "and not times. If so, set `count` to a column of totals, or to a list of the columns to "
        'add up. If they are times, set `time_kind = "step"`, or "hour", "day", "week" or "month".'
    )
