"""The study-file keys that say how a file is to be read."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, field_validator, model_validator

from finegrid.io.keys import Keys, Several


def _known_zone(zone: str | None) -> str | None:
    try:
        return None if zone is None else ZoneInfo(zone).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'{zone!r} is not a time zone like "Europe/Helsinki"') from None


TimeZone = Annotated[
    str | None,
    Field(description='Zone of local times, such as "Europe/Helsinki".'),
    AfterValidator(_known_zone),
]
Signs = Annotated[tuple[str | int | float, ...], Several]


class TableOptions(Keys):
    """How to read a table. A key is needed only where the file leaves room for doubt."""

    sheet: str | None = Field(
        default=None, description="Sheet of a workbook, if several would fit."
    )
    encoding: str | None = Field(
        default=None,
        description='Text encoding if not UTF-8, such as "cp1252", "cp932" or "utf-16".',
    )
    separator: str | None = Field(
        default=None,
        min_length=1,
        max_length=1,
        description="Character between the cells of a row.",
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="Decimal mark.")
    thousands: Literal[",", ".", " ", "'"] | None = Field(
        default=None, description="Thousands separator."
    )
    missing: Signs = Field(
        default=(), description='Values that stand for "not known", such as ["<5", -1].'
    )
    zero: Signs = Field(default=(), description='Signs that stand for exactly zero, such as ["-"].')
    time_kind: Literal["hour", "day", "week", "month", "quarter", "year", "step"] | None = Field(
        default=None, description="What times that are plain numbers count, if no name tells."
    )
    date_format: str | None = Field(
        default=None,
        description='Spelling of dates, such as "%d/%m/%Y"; or "excel" or "unix" numbers.',
    )
    dayfirst: bool | None = Field(
        default=None, description="Whether 01/02/2024 is the 1st of February."
    )
    timezone: TimeZone = None

    @field_validator("time_kind", mode="before")
    @classmethod
    def _singular(cls, value: Any) -> Any:
        return value.lower().removesuffix("s") if isinstance(value, str) else value

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` must differ")
        if both := set(map(str, self.missing)) & set(map(str, self.zero)):
            raise ValueError(f"{min(both)!r} is in both `missing` and `zero`. Keep it in one")
        return self


class VectorOptions(TableOptions):
    """How to read polygons, lines or points."""

    layer: str | None = Field(default=None, description="Layer of a file that holds several.")
    crs: str | int | None = Field(
        default=None,
        description='CRS of the coordinates, such as "EPSG:4326". Overrides the file\'s.',
    )
    x: str | None = Field(default=None, description="Column of longitudes or eastings, in a table.")
    y: str | None = Field(default=None, description="Column of latitudes or northings, in a table.")


class RasterOptions(Keys):
    """How to read a raster."""

    crs: str | int | None = Field(
        default=None, description='CRS of the raster, such as "EPSG:3067". Overrides the file\'s.'
    )
    nodata: float | tuple[float, ...] | None = Field(
        default=None, description="Stored values that stand for no data, besides those tagged."
    )
    absent: Literal["unknown", "zero"] | None = Field(
        default=None,
        description="What a pixel with no data means. By default, the file's contents settle it.",
    )
    variable: str | None = Field(default=None, description="Variable of a NetCDF or Zarr data set.")
    band: int | str | None = Field(
        default=None, description="The band to use: its number from 1, or label."
    )
    bands: tuple[int | str, ...] | None = Field(
        default=None, min_length=1, description="The bands to use, in order. By default, all."
    )

    @property
    def declared(self) -> tuple[float, ...]:
        """The values of `nodata`, be they none, one or several."""
        if self.nodata is None:
            return ()
        return self.nodata if isinstance(self.nodata, tuple) else (self.nodata,)

    @model_validator(mode="after")
    def _band_or_bands(self) -> Self:
        if self.band is not None and self.bands is not None:
            raise ValueError("give `band` or `bands`, not both")
        return self


TABLE_DEFAULTS = TableOptions()
VECTOR_DEFAULTS = VectorOptions()
RASTER_DEFAULTS = RasterOptions()
