"""Where people are at each time, as phones or other sensors see it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
import shapely
from pydantic import Field, model_validator
from scipy import sparse

from finegrid.core.arrays import Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.sentinels import impossible_counts, spelled
from finegrid.core.times import Times
from finegrid.covariates.base import Covariate, Layers
from finegrid.covariates.identity import fingerprints_of, identity
from finegrid.covariates.raster import is_raster, rebinned
from finegrid.covariates.rebinning import HourWindow, Rebinning, Timing
from finegrid.covariates.shapes import Areas, Points, spread
from finegrid.covariates.site import StudyArea
from finegrid.io.options import RasterOptions, TableOptions, VectorOptions
from finegrid.io.panels import ValueTable, read_panel, to_panel
from finegrid.io.rasters import Raster, open_raster
from finegrid.io.sources import Source
from finegrid.io.stamps import distinct_stamps
from finegrid.io.vectors import Features, read_features
from finegrid.runtime.cache import Cache
from finegrid.runtime.errors import InputError
from finegrid.runtime.hashing import digest

log = logging.getLogger(__name__)

# Weighted records whose stamps all fall on multiples of these minutes are taken for snapshots.
SNAPSHOT = 5
UNTIMED = Rebinning(sparse.csr_array([[1.0]]), timed=False)


@dataclass(frozen=True, eq=False)
class Records:
    """Places, and their amounts as (steps, places)."""

    places: Points | Areas
    amounts: Floats | sparse.csr_array

    def on(self, window: Grid) -> Floats:
        portions = self.places.portions(window)
        steps = np.empty((self.amounts.shape[0], *window.shape), np.float32)
        for step in range(len(steps)):
            if isinstance(self.amounts, np.ndarray):
                steps[step] = spread(portions, self.amounts[step], window)
            else:
                steps[step] = (self.amounts[[step]] @ portions).toarray().reshape(window.shape)
        return steps


class Activity(Covariate, Timing, VectorOptions, RasterOptions):
    """Activity per cell and time step, from points, a raster stack, or places with a table."""

    path: Source = Field(description="Points, polygons, or a raster with one band per time.")
    time: str | None = Field(None, description="Column of times, for points or a long table.")
    count: str | None = Field(
        None,
        description='Column of amounts, or a pattern such as "users_*" for a wide table. '
        "Without it, each point counts 1.",
    )
    id: str | None = Field(None, description="Column of ids, if the amounts are in a table.")
    table: Source = Field(None, description="Long or wide table of amounts by id and time.")
    table_id: str | None = Field(None, description="Column of ids in `table`. By default, `id`.")
    absent: Literal["unknown", "zero"] | None = Field(
        None,
        description="What it means that a table or a raster has no value for a place and time. "
        "By default it is unknown in a table, and a raster's contents settle it.",
    )
    events: bool | None = Field(
        None,
        description="Whether points are events, summed within a step, or snapshots, averaged. By "
        "default they are snapshots if they have a `count` and all fall on multiples of 5 minutes.",
    )

    @model_validator(mode="after")
    def _can_join(self) -> Self:
        if self.table is not None and self.id is None:
            raise ValueError("`table` needs `id`, the column that joins it to the places")
        return self

    def steps(self, hours: HourWindow | None = None) -> Times:
        """The activity's own time steps, within an inclusive window of hours."""
        if self.hours is not None:
            raise InputError(
                "An activity with `hours` is one average, and has no time steps. "
                "Move `hours` to [adjust]."
            )
        # Finding the steps of a large table takes as long as building its layer.
        cache, own = Cache.default(), identity(self, fingerprints_of(self))
        key = own and digest(own, "steps", hours)
        if key and (entry := cache.load(key)):
            return Times.from_names(*entry[0])
        times = self._steps(hours)
        if key:
            cache.store(key, [times.names, times.zone, times.kind], [])
        return times

    def _steps(self, hours: HourWindow | None) -> Times:
        if is_raster(self.path):
            raster = open_raster(self.path, options=self)
            name, stamps = raster.name, raster.stamps(self)
        elif self.table is not None:
            panel = self._table()
            name, stamps = panel.name, _stamps(panel)
        else:
            features = self._features()
            name, stamps = features.name, self._readings(features)[0]
        if stamps is None:
            raise InputError(f"{name} has no times. Set `time` to their column.")
        return self.own_steps(stamps, hours, name)

    def read(self, site: StudyArea) -> tuple[Raster | Records, Rebinning]:
        if is_raster(self.path):
            raster = site.open_raster(self.path, self, "amount")
            if raster.count == 1 and not self.hours:
                return raster, UNTIMED
            return raster, self.rebinning(raster.stamps(self), site, raster.name)
        features = self._features()
        places = _places(features, site)
        site.near(features, places.boxes)
        if isinstance(places, Areas):
            site.facts["covered"] = places.cover_of_units(site)
        stamps, values = self._readings(features)
        if stamps is None and self.hours:
            raise InputError(f"{features.name} has no times for `hours`. Set `time`.")
        name = Path(self.table).name if isinstance(self.table, Path) else features.name
        stored = values if isinstance(values, np.ndarray) else values.data
        for value in map(spelled, stored[impossible_counts(stored)][:1]):
            raise InputError(
                f"{name} has impossible or negative activity. If {value} stands for no data, "
                f"declare it with `missing = [{value}]`."
            )
        rebinning = UNTIMED
        if stamps is not None:
            events = sparse.issparse(values) and self._are_events(stamps)
            rebinning = self.rebinning(stamps, site, name, events=events)
        amounts = (
            rebinning.weights @ values if sparse.issparse(values) else _mean(rebinning, values)
        )
        return Records(places, amounts), rebinning

    def layers(self, window: Grid, data: tuple[Raster | Records, Rebinning]) -> Layers:
        source, rebinning = data
        if isinstance(source, Records):
            values = rebinning.shaped(source.on(window))
        else:
            values = rebinned(source, rebinning, window, "amount")
        return {Layer("", "amount", role="activity", timed=rebinning.timed): values}

    def _features(self) -> Features:
        named = [self.id] if self.table is not None else [self.time, self.count]
        columns = [] if self._is_wide else [column for column in named if column]
        return read_features(self.path, columns=columns, options=self)

    @property
    def _is_wide(self) -> bool:
        """Whether the features themselves have one column per time."""
        patterned = "*" in self.count if self.count else self.id is not None
        return self.table is None and self.time is None and patterned

    def _table(self) -> ValueTable:
        options = TableOptions(**self.model_dump(include=set(TableOptions.model_fields)))
        id_ = self.table_id or str(self.id)
        return read_panel(self.table, id=id_, count=self.count, time=self.time, options=options)

    def _readings(self, features: Features) -> tuple[pd.Index | None, Floats | sparse.csr_array]:
        """Distinct stamps, and (stamps, features) amounts: dense from a table, else sparse."""
        if self.table is not None:
            panel = self._table().onto(features.ids(str(self.id)), features.name, strict=False)
        elif self._is_wide:
            if self.id is None:
                raise InputError(f"{features.name}: a wide table needs `id`, a column of ids.")
            panel = to_panel(features, id=self.id, count=self.count)
        else:
            return self._rows(features)
        values = panel.total.T
        # A time for which nothing at all was recorded is a gap, whatever `absent` says.
        recorded = np.isfinite(values).any(axis=1)
        if not recorded.any():
            raise InputError(f"{panel.name} has no amounts. Check the key `count`.")
        stamps = _stamps(panel)
        values = np.nan_to_num(values[recorded]) if self.absent == "zero" else values[recorded]
        return None if stamps is None else stamps[recorded], values

    def _rows(self, features: Features) -> tuple[pd.Index | None, sparse.csr_array]:
        amounts = features.numbers(self.count) if self.count else np.ones(len(features))
        rows = np.flatnonzero(np.isfinite(amounts))
        if not len(rows):
            raise InputError(f"{features.name} has no amounts. Check the key `count`.")
        if len(rows) < len(features):
            log.warning(
                "%s: left out %d rows with no amount.", features.name, len(features) - len(rows)
            )
        stamp, stamps = np.zeros(len(rows), int), None
        if self.time:
            stamp, stamps = distinct_stamps(features.take(rows).stamps(self.time))
        shape = stamp.max() + 1, len(features)
        return stamps, sparse.csr_array((amounts[rows], (stamp, rows)), shape=shape)

    def _are_events(self, stamps: pd.Index) -> bool:
        if self.events is not None:
            return self.events
        if self.count is None:
            return True
        if isinstance(stamps, pd.DatetimeIndex):
            clock = stamps.tz_localize(None)
            return not clock.equals(clock.floor(f"{SNAPSHOT}min"))
        return bool((np.rint(stamps.to_numpy() * 60) % SNAPSHOT).any())


def _places(features: Features, site: StudyArea) -> Points | Areas:
    shapes = features.geometry.to_numpy()
    if (shapely.get_dimensions(shapes) == 2).all():
        return Areas(features.to_crs(site.grid.crs).geometry)
    if (shapely.get_num_coordinates(shapes) != 1).any():
        raise InputError(
            f"{features.name} should hold only single points or only polygons. Split the file."
        )
    return Points(site.grid, site.points(features))


def _stamps(panel: ValueTable) -> pd.Index | None:
    return None if panel.times.kind == "static" else panel.times.index.rename(panel.times.kind)


def _mean(rebinning: Rebinning, values: Floats) -> Floats:
    """Each place's mean over the stamps at which it is known."""
    known = ~np.isnan(values)
    return ratio(rebinning.weights @ np.where(known, values, 0), rebinning.weights @ known, np.nan)
