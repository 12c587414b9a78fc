"""Units: polygons with ids and the counts known for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from finegrid.core.arrays import Bools, Floats, Ints, Labels, sum_by
from finegrid.core.limits import require_within_limit
from finegrid.core.sentinels import impossible_counts, spelled
from finegrid.core.times import STATIC, Times
from finegrid.runtime.errors import InputError, listing

# Digitising leaves hairlines along borders. More than this share of a unit is a real overlap.
OVERLAP_TOLERANCE = 0.05
# A unit this many times further out than most is taken for a stray.
STRAY_DISTANCE = 30


@dataclass(frozen=True, eq=False)
class Units:
    """Polygons in the order of their ids, so that no result depends on a file's row order.

    `counts` is (units, time steps), NaN where no count is known. `groups` holds counts of the
    same shape, by age for example, that add up to `counts`.
    """

    ids: Labels
    geometry: gpd.GeoSeries
    counts: Floats
    times: Times = STATIC
    parent: Labels | None = None
    groups: Mapping[str, Floats] = field(default_factory=dict)
    source: str = "units"

    @classmethod
    def create(
        cls,
        ids: Any,
        geometry: gpd.GeoSeries,
        counts: Any = None,
        *,
        times: Times = STATIC,
        parent: Any = None,
        source: str = "units",
    ) -> Self:
        """Check and sort units."""
        ids = _as_text(ids)
        _check_polygons(ids, geometry, source)
        unknown = np.full((len(ids), len(times)), np.nan)
        parents = None if parent is None else _as_text(parent)
        units = cls(ids, geometry, unknown, times, parents, source=source)
        if counts is not None:
            units = units.with_counts(counts)
        return units.take(np.argsort(ids, kind="stable"))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def observed(self) -> Bools:
        """Which units have a count at some time step."""
        return np.asarray(np.isfinite(self.counts).any(axis=1))

    def with_counts(
        self,
        counts: Any,
        times: Times | None = None,
        *,
        groups: Mapping[str, Any] | None = None,
        source: str | None = None,
    ) -> Self:
        """The same polygons with other counts, in the order of `ids`, or the sum of `groups`."""
        times = times or self.times

        def checked(values: Any) -> Floats:
            array = np.array(values, float).reshape(len(self), len(times))
            wrong = impossible_counts(array)
            for unit, step in np.argwhere(wrong)[:1]:
                codes = ", ".join(map(spelled, pd.unique(array[wrong])[:8]))
                raise InputError(
                    f"{source or self.source}: unit {self.ids[unit]!r} has the count "
                    f"{spelled(array[unit, step])}. Correct it or, if it stands for no data, "
                    f"declare it with missing = [{codes}]."
                )
            return array

        parts = {name: checked(values) for name, values in (groups or {}).items()}
        total = np.sum(list(parts.values()), axis=0) if parts else checked(counts)
        return replace(self, counts=total, times=times, groups=parts)

    def take(self, index: Ints | Bools) -> Self:
        return replace(
            self,
            ids=self.ids[index],
            geometry=self.geometry.iloc[index].reset_index(drop=True),
            counts=self.counts[index],
            parent=None if self.parent is None else self.parent[index],
            groups={name: counts[index] for name, counts in self.groups.items()},
        )

    def merge(self, labels: Labels) -> tuple[Self, Ints]:
        """One unit per distinct label, and where each old unit went."""
        ids, merged = np.unique(_as_text(labels), return_inverse=True)
        shapes = self.geometry.to_numpy()
        geometry = [shapely.union_all(shapes[merged == unit]) for unit in range(len(ids))]
        units = replace(
            self,
            ids=ids,
            geometry=gpd.GeoSeries(geometry, crs=self.geometry.crs),
            counts=sum_by(merged, self.counts, len(ids)),
            parent=None,
            groups={name: sum_by(merged, part, len(ids)) for name, part in self.groups.items()},
        )
        return units, merged

    def parents(self) -> Labels:
        """The parent of each unit, for jobs that cannot do without."""
        if self.parent is None:
            raise InputError(
                f'{self.source}: no coarser level is named. Set parent = "COLUMN" under [units].'
            )
        return self.parent

    def strays(self) -> str:
        """A sentence naming units that lie far beyond all the others, or nothing."""
        boxes = shapely.bounds(self.geometry.to_numpy())
        offsets = (boxes[:, :2] + boxes[:, 2:]) / 2
        offsets -= np.sort(offsets, axis=0)[len(self) // 2]
        if self.geometry.crs.is_geographic:
            offsets = (offsets + 180) % 360 - 180
        distance = np.hypot(*offsets.T)
        usual = np.quantile(distance, 0.6, method="lower") + (boxes[:, 2:] - boxes[:, :2]).max()
        far = distance > STRAY_DISTANCE * usual
        return f"Units {listing(self.ids[far])} lie far from the rest." if far.any() else ""


def _as_text(values: Any) -> Labels:
    return np.array([str(value) for value in values], dtype=object)


def _check_polygons(ids: Labels, geometry: gpd.GeoSeries, source: str) -> None:
    if not len(ids):
        raise InputError(f"{source} holds no units. Give a file with at least one polygon.")
    require_within_limit("units", len(ids), source, "Split the area, or merge small units.")
    if geometry.crs is None:
        raise InputError(f'{source} has no CRS. Name it with crs = "EPSG:CODE".')
    index = pd.Index(ids)
    if index.has_duplicates:
        raise InputError(
            f"{source}: ids repeat: {listing(index[index.duplicated()].unique())}. "
            "Choose a column of unique ids, or dissolve the rows of each unit into one."
        )
    shapes = geometry.to_numpy()
    area = shapely.area(shapes)
    if (flat := ~(area > 0)).any():
        raise InputError(
            f"{source}: units {listing(ids[flat])} have no area, so their counts have nowhere "
            "to go. Give them a polygon, or remove them."
        )
    first, second = shapely.STRtree(shapes).query(shapes, predicate="intersects")
    first, second = first[first < second], second[first < second]
    shared = shapely.area(shapely.intersection(shapes[first], shapes[second]))
    clash = shared > OVERLAP_TOLERANCE * np.minimum(area[first], area[second])
    if clash.any():
        pairs = [f"{a} and {b}" for a, b in zip(ids[first[clash]], ids[second[clash]], strict=True)]
        raise InputError(
            f"{source}: units overlap: {listing(pairs)}. Keep one level of units, and trim the "
            "borders so that each place lies in one unit."
        )
