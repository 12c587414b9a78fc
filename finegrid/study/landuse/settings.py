"""The tables of a land-use study file. Each knows how to read its input."""

import logging
from typing import Annotated, Literal, Self

import geopandas as gpd
import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field, model_validator

from finegrid.core.arrays import Floats, Labels
from finegrid.core.limits import require_within_limit
from finegrid.core.units import Units
from finegrid.covariates.categories import Merger, Names, merged, unmatched
from finegrid.covariates.landcover import Codes
from finegrid.covariates.raster import single_band
from finegrid.covariates.texture import Image
from finegrid.io.keys import Keys, Several
from finegrid.io.names import fold
from finegrid.io.options import RasterOptions, VectorOptions
from finegrid.io.rasters import Raster, open_raster
from finegrid.io.sources import Source
from finegrid.io.vectors import Features, Shape, read_features
from finegrid.parcels.cover import MappedCover
from finegrid.parcels.extras import EXTRAS, Extra
from finegrid.parcels.roads import LEVELS, WIDTHS, parcels_from_roads
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)

Metres = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Radius = Annotated[
    float, Field(ge=10, allow_inf_nan=False, description="Search radius of the kernel, in metres.")
]
Day = Literal["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def _distinct(classes: dict[str, Names]) -> dict[str, Names]:
    """Classes name columns of a GeoPackage, which ignores letter case."""
    if len({name.casefold() for name in classes}) < len(classes):
        raise ValueError("two classes differ only in letter case. Merge them, or rename one")
    return classes


ClassNames = Annotated[dict[str, Names], Field(min_length=1), AfterValidator(_distinct)]


class VectorFile(VectorOptions):
    """A file of features. As [boundary], the polygons of the study area."""

    path: Source = Field(description="The file, or a GeoDataFrame.")

    def features(self, geometry: Shape, *columns: str | None) -> Features:
        wanted = [column for column in columns if column]
        return read_features(self.path, columns=wanted, options=self, geometry=geometry)


class RoadSettings(VectorFile):
    """The roads that enclose parcels."""

    category: str | None = Field(None, description='Column of road types. Default: "highway".')
    levels: tuple[Names, ...] = Field(LEVELS, description="Road types by level. No other counts.")
    widths: tuple[Metres, ...] = Field(WIDTHS, min_length=1, description="Metres, for each level.")
    extend: Metres = Field(100, description="How far a loose end may be extended, in metres.")
    min_area_m2: Metres = Field(5000, description="Smaller pieces are dropped.")

    @model_validator(mode="after")
    def _width_per_level(self) -> Self:
        if len(self.levels) != len(self.widths):
            raise ValueError(f"has {len(self.levels)} `levels`, so it needs as many `widths`")
        kinds = pd.Index([kind for level in self.levels for kind in set(map(fold, level))])
        if kinds.has_duplicates:
            raise ValueError(f"puts {listing(kinds[kinds.duplicated()])} in two `levels`. Keep one")
        return self

    def parcels(self, boundary: gpd.GeoSeries | None) -> gpd.GeoSeries:
        roads = self.features("line", self.category)
        widths = self._widths(roads)
        counted = ~np.isnan(widths)
        keys = self.model_dump(include={"extend", "min_area_m2"})
        lines, widths = roads.geometry[counted], widths[counted]
        parcels = parcels_from_roads(lines, widths, boundary=boundary, source=roads.name, **keys)
        return parcels.set_axis(pd.RangeIndex(1, len(parcels) + 1, name="parcel"))

    def _widths(self, roads: Features) -> Floats:
        if self.category is None and "highway" not in map(fold, roads.columns):
            log.warning(
                "%s has no column 'highway', so every road is %g m wide. Name the column of road "
                "types with `category`, and sort them with `levels`.",
                *(roads.name, self.widths[-1]),
            )
            return np.full(len(roads), self.widths[-1])
        column = self.category or "highway"
        kinds = pd.Series(roads.text(column), dtype=object)
        codes, types = pd.factorize(kinds)
        width_of = np.full(len(types) + 1, np.nan)  # The last is for blanks.
        levels = {str(number): level for number, level in enumerate(self.levels)}
        for some, width in zip(merged(levels, column, types).values(), self.widths, strict=True):
            width_of[some] = width
        widths = width_of[codes]
        others = listing(kinds[np.isnan(widths)].fillna("").value_counts().index)
        if np.isnan(widths).all():
            raise InputError(
                f"{roads.name}: no road has a type that is in `levels`. Sort its types into "
                f'levels, as in levels = [["A"], ["B"], ["C", "D"]]. It has {others}.'
            )
        if others:
            log.info(
                "%s: roads of the types %s are in no level, and cut no parcel.", roads.name, others
            )
        return widths


class ParcelSettings(VectorFile):
    """Parcels that are already drawn."""

    id: str | None = Field(None, description="Column of unique ids. Default: numbers from 1.")
    label: str | None = Field(None, description="Column of land uses, blank where not known.")
    classes: ClassNames | None = Field(None, description="Values of `label`, merged into classes.")

    def read(self) -> tuple[gpd.GeoSeries, pd.Series | None]:
        """The parcels by id, and their labels if they have any."""
        features = self.features("polygon", self.id, self.label)
        ids = features.ids(self.id) if self.id else np.arange(1, len(features) + 1)
        # Parcels must be as distinct as units, or one could be both trained and tested on.
        Units.create(ids, features.geometry, source=features.name)
        index = pd.Index(ids, name="parcel")
        labels = self.label and pd.Series(classes_of(features, [self.label], self.classes), index)
        return features.geometry.set_axis(index), labels if self.label else None


class Classed(VectorFile):
    """Features that each belong to a class. As [cover_samples], polygons of land cover."""

    category: Annotated[tuple[str, ...], Several] = Field(
        min_length=1, description="The column of categories, or several. The first match counts."
    )
    classes: ClassNames | None = Field(
        None,
        description='Categories merged into classes, as { business = ["cafe", "shop=*"] }. '
        "Features in none are left out. By default, each category is a class.",
    )

    def read(self, geometry: Shape) -> tuple[Features, Labels]:
        features = self.features(geometry, *self.category)
        return features, classes_of(features, list(self.category), self.classes)


class LabelSettings(Classed):
    """Polygons of known land use."""

    min_cover: float = Field(
        0.5, ge=0, le=1, description="The share of a parcel that they must cover to label it."
    )


class PoiSettings(Classed):
    """Points of interest."""

    radius: Radius = 100

    def by_class(self, labelled: gpd.GeoSeries | None = None) -> dict[str, gpd.GeoSeries]:
        """The points of each class, less those that are `labelled` polygons read as points."""
        features, classes = self.read("point")
        if labelled is not None:
            spots = features.geometry.to_wkb().isin(labelled.representative_point().to_wkb())
            own = spots.to_numpy() & pd.notna(classes)
            classes = np.where(own, np.array(None), classes)
            if pd.isna(classes).all():
                raise InputError(
                    f"{features.name}: every POI is one of the labelled polygons, so it would give "
                    "its label away. Take [pois] from other features."
                )
            if own.any():
                log.warning(
                    "%s: %d POIs are left out. They are labelled polygons, and would give their "
                    "labels away.",
                    *(features.name, own.sum()),
                )
        names = sorted(set(classes[pd.notna(classes)]))
        require_within_limit("categories", len(names), features.name, "Merge them with `classes`.")
        return {name: features.geometry[classes == name] for name in names}


class PostSettings(VectorFile):
    """Posts with a place and a time."""

    time: str = Field(description="The column of dates and times.")
    weekend: Annotated[tuple[Day, ...], Several] = Field(
        ("Saturday", "Sunday"), description="The days of the weekend."
    )
    radius: Radius = 100

    def by_local_time(self) -> gpd.GeoSeries:
        features = self.features("point", self.time)
        times = features.stamps(self.time)
        if not isinstance(times, pd.DatetimeIndex) or (times == times.normalize()).all():
            raise InputError(
                f"{features.name}: column {self.time!r} needs a date and a time of day, such as "
                "2024-01-31 06:30. Check the key `time`."
            )
        in_utc = self.date_format == "unix" or str(times.tz) in ("UTC", "UTC+00:00")
        if in_utc and self.timezone is None:
            raise InputError(
                f"{features.name}: its times are not on a local clock, but posts are binned by "
                'local time. Set `timezone`, for example to "Asia/Shanghai".'
            )
        return features.geometry.set_axis(times)


class ImageSettings(Image):
    """The image behind the spectral attributes, and perhaps the land cover."""

    def near_infrared(self) -> Raster:
        return single_band(open_raster(self.path, options=self))

    def all_bands(self) -> Raster:
        return open_raster(self.path, options=self.model_copy(update={"band": None}))


class CoverSettings(RasterOptions):
    """A land-cover map."""

    path: Source = Field(description="The raster of class codes.")
    classes: dict[str, Codes] = Field(description="Codes of `impervious`, `vegetation` and others.")

    def read(self) -> MappedCover:
        return MappedCover(single_band(open_raster(self.path, options=self)), self.classes)


class ExtraSettings(Keys):
    """Which attributes join those of the paper."""

    groups: Annotated[tuple[Extra, ...], Several] = Field(
        EXTRAS, description="Further groups from the same inputs. [] leaves the paper's alone."
    )


def classes_of(features: Features, columns: list[str], classes: Merger | None) -> Labels:
    """Each feature's class or None, by the first column that gives it one."""
    members = [member for some in (classes or {}).values() for member in set(map(fold, some))]
    if len(set(members)) < len(members):
        raise InputError(f"{features.name}: `classes` puts a category in two classes. Keep one.")
    found: Labels = np.full(len(features), None)
    commonest: dict[str, str] = {}
    unused = classes or {}
    for column in columns:
        text = pd.Series(features.text(column), dtype=object)
        codes, values = pd.factorize(text)
        # Without `classes` each category is one, in the commonest of its spellings.
        commonest = {fold(value): value for value in text.value_counts().index[::-1]} | commonest
        merger = classes or {name: [name] for name in commonest.values()}
        class_of = np.full(len(values) + 1, None)  # The last is for blanks.
        for name, positions in merged(merger, column, values).items():
            class_of[positions] = name
        found = np.where(pd.isna(found), class_of[codes], found)
        unused = {"": unmatched(unused, column, values)}
    if (left := pd.isna(found)).all():
        raise InputError(
            f"{features.name}: no feature is in a class. Check `classes` against the values of "
            f"{columns[-1]!r}: {listing(values, limit=20) or 'there are none'}."
        )
    if unused[""]:
        log.warning("%s has no %s, which `classes` names.", features.name, listing(unused[""]))
    if left.any():
        log.info("%s: %d of %d features are in no class.", features.name, left.sum(), len(found))
    return found
