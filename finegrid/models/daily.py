"""Any model, fitted to one day at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from finegrid.core.arrays import Bools, Floats
from finegrid.core.cells import Cells
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.core.views import cells_during, region_during
from finegrid.models.base import Flag, Model
from finegrid.models.scope import admitted
from finegrid.models.wrapper import Wrapper, if_offered
from finegrid.runtime.errors import NotApplicable

if TYPE_CHECKING:
    import xarray as xr


class Daily(Wrapper):
    """A fit of `model` per local calendar day. Time steps without a date are one day."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def wrapped(self) -> Model:
        return self.models_[0] if hasattr(self, "models_") else self.model

    def fit(self, region: Region) -> Self:
        times = region.times
        dates = times.index.date if times.kind == "date" else np.full(len(times), "all")
        edges = [0, *(np.flatnonzero(dates[1:] != dates[:-1]) + 1).tolist(), len(times)]
        self.days_ = {str(dates[start]): slice(start, stop) for start, stop in pairwise(edges)}
        for day, steps in self.days_.items():
            if np.isnan(region.counts[:, steps]).all():
                raise NotApplicable(f"No unit has a count on {day}, so it cannot be fitted alone.")

        def fit_day(steps: slice) -> Model:
            return clone(self.model).fit(region_during(region, steps).observed())

        self.models_: list[Model] = list(run_tasks(fit_day, self.days_.values(), portable=True))
        self.held_out_ = self._held_out(region)
        return self

    def delegate(self, method: str, /, *args: Any, **options: Any) -> Any:
        """The days' answers: as one table, as one dataset along time, or else by day."""
        if not hasattr(self, "models_"):
            return super().delegate(method, *args, **options)
        import xarray as xr

        answers = self._ask(method, *args, **options)
        first = next(iter(answers.values()))
        if isinstance(first, pd.DataFrame):
            return _stacked(answers)
        if isinstance(first, xr.Dataset) and "time" in first.dims:
            return xr.concat(list(answers.values()), "time", data_vars="all", join="outer")
        return first if len(answers) == 1 else answers

    def predict(self, cells: Cells) -> Floats:
        return np.hstack(list(self._ask("predict", cells).values()))

    @if_offered
    def sample(self, cells: Cells, draws: int, seed: int = 0) -> Floats:
        # Days share a seed: their errors persist, and independent draws would average them away.
        return np.concatenate(list(self._ask("sample", cells, draws, seed).values()), axis=2)

    @if_offered
    def count_quantiles(self, region: Region, levels: Floats) -> Floats | None:
        days = list(self._ask("count_quantiles", region, levels).values())
        return None if any(day is None for day in days) else np.hstack(days)

    def tables(self) -> dict[str, pd.DataFrame]:
        days = self._ask("tables")
        names = dict.fromkeys(name for tables in days.values() for name in tables)
        return {
            name: _stacked({day: tables[name] for day, tables in days.items() if name in tables})
            for name in names
        }

    def summary(self) -> str:
        days = self._ask("summary")
        if len(distinct := set(days.values())) == 1:
            return distinct.pop()
        return " ".join(f"On {day}: {text}" for day, text in days.items() if text)

    def flags(self) -> list[Flag]:
        """A cell is flagged if it is on any day."""
        named: dict[str, tuple[Flag, list[Any]]] = {}
        for day, flags in self._ask("flags").items():
            for flag in flags:
                named.setdefault(flag.name, (flag, []))[1].append((self.days_[day], flag.applies))
        return [replace(flag, applies=partial(_on_any_day, days)) for flag, days in named.values()]

    def datasets(self) -> dict[str, "xr.DataTree"]:
        days = self._ask("datasets")
        return {
            f"{name}_{day}" if len(days) > 1 else name: dataset
            for day, datasets in days.items()
            for name, dataset in datasets.items()
        }

    def _ask(self, method: str, /, *args: Any, **options: Any) -> dict[str, Any]:
        """Each day's answer. It sees cells and regions at its own time steps."""

        def during(value: Any, steps: slice) -> Any:
            if isinstance(value, Cells):
                return cells_during(admitted(self, value), steps)
            if isinstance(value, Region):
                return region_during(admitted(self, value), steps)
            return value

        return {
            day: getattr(model, method)(
                *(during(value, steps) for value in args),
                **{key: during(value, steps) for key, value in options.items()},
            )
            for (day, steps), model in zip(self.days_.items(), self.models_, strict=True)
        }

    def _held_out(self, region: Region) -> Floats | None:
        """The days' own held-out predictions, which spare the draws their refits."""
        predicted = np.full(region.counts.shape, np.nan)
        for steps, model in zip(self.days_.values(), self.models_, strict=True):
            if (own := getattr(model, "held_out_", None)) is None:
                return None
            predicted[np.isfinite(region.counts[:, steps]).any(axis=1), steps] = own
        return predicted


day_by_day = Daily


def _stacked(days: dict[str, pd.DataFrame]) -> pd.DataFrame:
    tables = (each.reset_index() if any(each.index.names) else each for each in days.values())
    dated = (table.assign(day=day) for day, table in zip(days, tables, strict=True))
    stacked = pd.concat(dated, ignore_index=True)
    return stacked[["day", *stacked.columns.drop("day")]]


def _on_any_day(days: list[tuple[slice, Callable[[Cells], Bools]]], cells: Cells) -> Bools:
    return np.any([applies(cells_during(cells, steps)) for steps, applies in days], axis=0)
