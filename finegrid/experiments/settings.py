"""The tables of a study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from pyproj import CRS
from pyproj.exceptions import CRSError

from finegrid.core.allocation import Level
from finegrid.evaluation.ablation import Mode
from finegrid.io.keys import Keys
from finegrid.io.options import TableOptions, VectorOptions
from finegrid.io.sources import Source
from finegrid.models.registry import COMPARED

Hour = Annotated[int, Field(ge=0, le=23)]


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
    allocate_from: Level = Field(
        "unit", description="Whose totals a map keeps. Models are trained on the units either way."
    )


class CountSettings(TableOptions):
    """Counts in a table of their own, long (a time column) or wide (a column per time step)."""

    path: Source = Field(description="A CSV, xlsx or Parquet file, or a DataFrame.")
    id: str | None = Field(None, description="The column of unit ids. Default: as under [units].")
    time: str | None = Field(None, description="The column of hours, dates or years.")
    count: str | list[str] | None = Field(
        None, description="The column of counts, or several. Leave it out for a wide table."
    )


class GridSettings(Keys):
    """The cells of the map."""

    resolution: float | None = Field(None, gt=0, description="The side of a cell, in metres.")
    crs: Annotated[str | int, AfterValidator(_known_crs)] | None = Field(
        None, description="Default: the units' own if it is true to scale, else a local one."
    )
    like: Source = Field(None, description="A raster whose cells to use, instead of the above.")

    @model_validator(mode="after")
    def _one_definition(self) -> Self:
        if (self.resolution is None) == (self.like is None):
            raise ValueError("needs either `resolution` (in metres) or `like` (a raster)")
        if self.like is not None and self.crs is not None:
            raise ValueError("takes its CRS from `like`: leave `crs` out")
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
    protocol: Literal["held_out", "coarse_to_fine", "in_sample"] = Field(
        "held_out",
        description="Cross-validate; or fit and allocate on parents and score on their units; or "
        "fit on the units, allocate from parents and score on the same units.",
    )
    folds: int = Field(10, ge=2, description="The number of folds.")


class MapSettings(Keys):
    """What `finegrid map` does."""

    model: str = Field("bayes", description="The model to map with.")
