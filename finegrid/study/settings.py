"""The tables of a study file."""

import math
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, FiniteFloat, field_validator, model_validator
from pyproj import CRS
from pyproj.exceptions import CRSError

from finegrid.core.allocation import Level
from finegrid.core.families import FamilyName
from finegrid.evaluation.ablation import Mode
from finegrid.evaluation.holdouts import Split
from finegrid.io.keys import Keys, Several, plain_key
from finegrid.io.options import TableOptions, VectorOptions
from finegrid.io.sources import Source
from finegrid.models.registry import COMPARED
from finegrid.runtime.errors import require_choice

Hour = Annotated[int, Field(ge=0, le=23)]
MOST_SWEPT = 1000


def _known_crs(name: Any) -> Any:
    try:
        CRS(name)
    except CRSError:
        raise ValueError('is not a known CRS: write it as in "EPSG:3067"') from None
    return name


class UnitSettings(VectorOptions):
    """The polygons whose counts are known."""

    path: Source = Field(description="A file of polygons, or a GeoDataFrame.")
    id: str = Field(description="The column of unique ids.")
    count: str | list[str] | None = Field(
        None, description="The column of counts, or several (age groups) that add up to the total."
    )
    parent: str | None = Field(None, description="The column that names a coarser level.")
    covariates: Annotated[list[str], Several] = Field(
        [], description="Columns of numbers that describe whole units, to use as covariates."
    )
    allocate_from: Level = Field(
        "unit", description="Whose totals a map keeps. Models are trained on the units either way."
    )


class CountSettings(TableOptions):
    """Counts in a table of their own, long (a time column) or wide (a column per time step)."""

    path: Source = Field(description="A CSV, xlsx or Parquet file, or a DataFrame.")
    id: str | None = Field(None, description="The column of unit ids. Default: as under [units].")
    time: str | None = Field(None, description="The column of hours, months, years or dates.")
    count: str | list[str] | None = Field(
        None, description="The column of counts, or several. Leave it out for a wide table."
    )


class ExposureSettings(VectorOptions):
    """Who is at risk. With it, the study's counts are cases, and its models fit rates."""

    path: Source = Field(description="Polygons with counts, a raster of counts, or a run folder.")
    count: str | None = Field(None, description="The polygons' column of people at risk.")
    family: FamilyName = Field(
        "poisson", description='How cases arise. "binomial" is for a share of the people.'
    )
    model: str = Field("auto", description="The model that spreads the polygons' counts.")
    nodata: float | None = Field(None, description="A raster's untagged mark of nobody.")
    band: int | str | None = Field(None, description="The band of a raster that has several.")
    variable: str | None = Field(None, description="The variable of a NetCDF or Zarr data set.")

    @field_validator("family", mode="before")
    @classmethod
    def _plainly(cls, value: Any) -> Any:
        return plain_key(value).replace(" ", "_")


class GridSettings(Keys):
    """The cells of the map."""

    resolution: float | None = Field(None, gt=0, description="The side of a cell, in metres.")
    crs: Annotated[str | int, AfterValidator(_known_crs)] | None = Field(
        None,
        description="Default: the units' own if it is true to scale, else a local one. With "
        "`like`, the CRS of a raster that has none.",
    )
    like: Source = Field(None, description="A raster whose cells to use, instead of `resolution`.")
    variable: str | None = Field(None, description="The variable of `like`, if it has several.")

    @model_validator(mode="after")
    def _one_definition(self) -> Self:
        if (self.resolution is None) == (self.like is None):
            raise ValueError("needs either `resolution` (in metres) or `like` (a raster)")
        return self


class AdjustSettings(Keys):
    """Turns one census into counts per time step, by the units' shares of activity."""

    activity: str = Field(description="The name of a covariate of kind `activity`.")
    hours: tuple[Hour, Hour] | None = Field(None, description="The first and last hour to map.")
    keep_total: bool = Field(True, description="Hold every step to the census total.")


class CompareSettings(Keys):
    """What `finegrid compare` does."""

    models: list[str] = Field(list(COMPARED), min_length=1, description="The models to compare.")
    ablation: Mode = Field("incremental", description="How covariate sets are combined.")
    collinearity: float = Field(
        0.9, gt=0, le=1, description="The correlation above which an entering set displaces."
    )
    protocol: Literal["held_out", "unit_means", "coarse_to_fine", "in_sample"] = Field(
        "held_out",
        description="Cross-validate on sums over cells, or on unit means; or fit and allocate on "
        "parents and score on their units; or "
        "fit on the units, allocate from parents and score on the same units.",
    )
    folds: int = Field(10, ge=2, description="The number of folds.")
    split: Split | Annotated[list[Split], Field(min_length=1)] = Field(
        ["random", "spatial"],
        description="How folds are made: random, spatial, parent, buffered or forward. The first "
        "gives the scores. Others check the models on all covariates, in at most five folds.",
    )
    repeats: int = Field(1, ge=1, le=100, description="How often the first split is drawn anew.")
    block_size: float | None = Field(
        None, gt=0, description="The side of spatial blocks in metres. Default: a region per fold."
    )
    buffer: float | None = Field(
        None, ge=0, description="Metres kept clear around buffered folds, between unit centres."
    )

    @field_validator("split", mode="before")
    @classmethod
    def _known_splits(cls, value: Any) -> Any:
        for name in value if isinstance(value, list | tuple) else [value]:
            require_choice("split", name, get_args(Split))
        return value

    @property
    def splits(self) -> list[Split]:
        return [self.split] if isinstance(self.split, str) else list(dict.fromkeys(self.split))


class SweepSettings(Keys):
    """Settings to vary. A comparison also scores every combination of them."""

    resolution: list[Annotated[FiniteFloat, Field(gt=0)]] = Field(
        [], description="Sides of a cell to try, in metres. Default: only the study's own grid."
    )
    models: dict[str, dict[str, Annotated[list[Any], Field(min_length=1)]]] = Field(
        {}, description="By model name, a list of values per parameter. Default: those compared."
    )

    @model_validator(mode="after")
    def _of_some_size(self) -> Self:
        if not self.resolution and not self.models:
            raise ValueError("needs `resolution`, or a table such as [sweep.models.csfc]")
        variants = sum(math.prod(map(len, table.values())) for table in self.models.values())
        if (count := max(variants, 1) * max(len(self.resolution), 1)) > MOST_SWEPT:
            raise ValueError(
                f"has {count:,} combinations, and the limit is {MOST_SWEPT:,}. Vary less at a time"
            )
        return self


class PlaceSettings(VectorOptions):
    """Polygons of kinds of place, such as homes and offices, whose rhythms are compared."""

    path: Source = Field(description="A file of polygons, or a GeoDataFrame.")
    category: str = Field(description="The column that names the kind of place.")
    min_area_km2: float = Field(0.01, ge=0, description="Smaller places are left out.")
    min_count: float = Field(100, ge=0, description="Places with a lower mean count are left out.")


class ReportSettings(Keys):
    """What the report holds beyond the scores and the map."""

    explain: list[str] | None = Field(
        None, description="Compared models whose covariates are ranked. Default: the best one."
    )
    map: bool = Field(True, description="Whether a comparison also maps, with its best model.")
    selection_maps: bool = Field(False, description="Also map under each covariate selection.")
    windows: dict[str, tuple[Hour, Hour]] | None = Field(
        None,
        min_length=1,
        description="First and last hours to average over, by name. Default: three hours each.",
    )
    places: PlaceSettings | None = None


class MapSettings(Keys):
    """What `finegrid map` does."""

    model: str = Field("auto", description="The model to map with. With [exposure], `bayes`.")
    draws: int = Field(0, ge=0, description="Draws for the maps of uncertainty: 200 is usual.")
    exceed: list[FiniteFloat] = Field(
        [], description="Counts per cell. For each, a map of the probability of exceeding it."
    )
    exceed_rate: list[FiniteFloat] = Field(
        [], description="With [exposure]: the same for the underlying risk, in cases per person."
    )
    constrained: bool = Field(True, description="Whether every draw keeps the totals.")
