"""Any model, fitted to one day at a time."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.errors import NotApplicable
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.core.views import cells_during, region_during
from finegrid.models.base import Model, Probabilistic


def day_by_day(model: Model) -> "Daily":
    """Wrap a model so that each calendar day has a fit of its own."""
    return ProbabilisticDaily(model) if isinstance(model, Probabilistic) else Daily(model)


class Daily(Model):
    """A fit of `model` per local calendar day. Time steps without a date are one day."""

    def __init__(self, model: Model) -> None:
        self.model = model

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

        self.models_: list[Any] = list(run_tasks(fit_day, self.days_.values(), portable=True))
        return self

    def predict(self, cells: Cells) -> Floats:
        return np.hstack([model.predict(day) for model, day in self._by_day(cells)])

    def for_refits(self) -> Self:
        return type(self)(self.model.for_refits())

    def tables(self) -> dict[str, pd.DataFrame]:
        parts: dict[str, list[pd.DataFrame]] = {}
        for day, model in zip(self.days_, self.models_, strict=True):
            for name, table in model.tables().items():
                table = table.reset_index() if any(table.index.names) else table
                parts.setdefault(name, []).append(table.assign(day=day)[["day", *table]])
        return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}

    def _by_day(self, cells: Cells) -> list[tuple[Any, Cells]]:
        days = [cells_during(cells, steps) for steps in self.days_.values()]
        return list(zip(self.models_, days, strict=True))


class ProbabilisticDaily(Daily):
    def sample(self, cells: Cells, draws: int, seed: int = 0) -> Floats:
        # Days share a seed: their errors persist, and independent draws would average them away.
        days = [model.sample(day, draws, seed) for model, day in self._by_day(cells)]
        return np.concatenate(days, axis=2)
