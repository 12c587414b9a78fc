"""A statistic of a value that points carry, such as the highest house price."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field

from finegrid.core.arrays import Floats, Ints, ratio, sum_by
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer, Nature
from finegrid.covariates.base import Layers
from finegrid.covariates.categories import Categorised
from finegrid.covariates.rebinning import Timing
from finegrid.covariates.shapes import Points
from finegrid.covariates.site import StudyArea
from finegrid.io.numbers import refuse_fill_values
from finegrid.io.stamps import distinct_stamps
from finegrid.io.vectors import Features
from finegrid.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Valued:
    """Points with their values, and the rows of each category at each time step."""

    points: Points
    values: Floats
    rows: dict[str, list[Ints]]
    timed: bool


class PointValues(Categorised, Timing):
    """The maximum, mean or sum of the values in each cell."""

    value: str = Field(description="The column of values.")
    statistic: Literal["max", "mean", "sum"] = Field(
        "mean", description="How the values in a cell are combined, and then the cells of a unit."
    )
    time: str | None = Field(None, description="The column of years, dates or hours.")
    empty: float | None = Field(
        None,
        allow_inf_nan=False,
        description="The value of a cell without points. By default no data for a mean, else 0.",
    )

    def read(self, site: StudyArea) -> Valued:
        features = self.features("point", self.value, self.time)
        values = features.numbers(self.value)
        refuse_fill_values(values, features.name, self.value)
        if (blank := np.isnan(values)).all():
            raise InputError(f"{features.name}: column {self.value!r} is blank. Check `value`.")
        if blank.any():
            site.warn(f"{blank.sum():,} points have no {self.value!r}, and are left out.")
            features, values = features.take(~blank), values[~blank]
        points = Points(site.grid, site.points(features))
        groups = self.groups(features, site, site.near(features, points.boxes))
        steps, timed = self._steps(features, site)
        rows = {}
        for name, members in groups.items():
            member = np.bincount(members, minlength=len(values)) > 0
            rows[name] = [step[member[step]] for step in steps]
        return Valued(points, values, rows, timed)

    def layers(self, window: Grid, data: Valued) -> Layers:
        portions, empty = data.points.portions(window), self._empty(data.values)
        cell = np.full(len(data.values), -1)
        cell[np.diff(portions.indptr) > 0] = portions.indices
        nature: Nature = "amount" if self.statistic == "sum" else "level"
        statistic: Literal["max", "mean"] = "max" if self.statistic == "max" else "mean"
        layers = {}
        for name, steps in data.rows.items():
            cells = np.empty((len(steps), window.size), np.float32)
            for step, rows in enumerate(steps):
                inside = rows[cell[rows] >= 0]
                cells[step] = self._combined(cell[inside], data.values[inside], window.size, empty)
            layer = Layer(name, nature, statistic=statistic, timed=data.timed)
            layers[layer] = cells.reshape((-1,) * data.timed + window.shape)
        return layers

    def _steps(self, features: Features, site: StudyArea) -> tuple[list[Ints], bool]:
        if self.time is None:
            if self.hours or self.step:
                raise InputError(f"{features.name}: `hours` and `step` need `time`, the column.")
            return [np.arange(len(features))], False
        codes, stamps = distinct_stamps(features.stamps(self.time))
        rebinning = self.rebinning(stamps, site, features.name)
        at_stamp = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())
        chosen = rebinning.weights.indices
        steps = [
            np.concatenate([at_stamp[stamp] for stamp in chosen[start:stop]])
            for start, stop in pairwise(rebinning.weights.indptr)
        ]
        return steps, rebinning.timed

    def _empty(self, values: Floats) -> float:
        if self.empty is not None:
            return self.empty
        # Empty cells must not raise the maximum of a unit whose values are all negative.
        return {"max": min(float(values.min()), 0), "mean": np.nan, "sum": 0}[self.statistic]

    def _combined(self, cell: Ints, values: Floats, cells: int, empty: float) -> Floats:
        number = np.bincount(cell, minlength=cells)
        if self.statistic == "max":
            combined = np.full(cells, -np.inf)
            np.maximum.at(combined, cell, values)
        else:
            combined = sum_by(cell, values, cells)
        if self.statistic == "mean":
            combined = ratio(combined, number.astype(float))
        return np.where(number > 0, combined, empty)
