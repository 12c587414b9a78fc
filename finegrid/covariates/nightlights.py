"""Monthly composites of night lights, cleaned and averaged over years."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import ndimage

from finegrid.core.arrays import Floats, Ints, ratio
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.overlap import cell_shares
from finegrid.covariates.base import Covariate, Layers
from finegrid.covariates.site import StudyArea
from finegrid.io.bands import Band, Window
from finegrid.io.keys import Several
from finegrid.io.options import RasterOptions
from finegrid.io.rasters import Raster, open_raster
from finegrid.io.sources import Source
from finegrid.io.vectors import read_features
from finegrid.runtime.errors import InputError, listing
from finegrid.spatial.tiles import window_under

Month = Annotated[int, Field(ge=1, le=12)]
FEW_MONTHS = 6


@dataclass(frozen=True, eq=False)
class Period:
    """The bands that are averaged, those of their cloud-free counts, and that of the mask."""

    bands: Ints
    count_bands: Ints
    mask_band: int
    ceiling: float = np.inf


@dataclass(frozen=True, eq=False)
class Composites:
    """A store of one cleaned band per period, made from the months a window at a time."""

    radiance: Raster
    cloudfree: Raster | None
    mask: Raster | None
    zero_is_dark: bool
    periods: Sequence[Period]

    def read(self, indexes: Sequence[int], window: Window) -> Floats:
        rows, columns = window
        pixels = self.radiance.grid.window(rows.start, columns.start, rows.stop, columns.stop)
        periods = [self.periods[index] for index in indexes]
        padded = [repaired(self.mean(each, pixels.padded(1)), each.ceiling) for each in periods]
        return np.array(padded, np.float32)[:, 1:-1, 1:-1]

    def mean(self, period: Period, pixels: Grid) -> Floats:
        """The masked mean of the observed months, or NaN where there is none."""
        total, weight = np.zeros((2, *pixels.shape))
        dark = np.zeros(pixels.shape, bool)
        for start in range(0, len(period.bands), 12):
            months = slice(start, start + 12)
            values = self.radiance.resample(pixels, "level", period.bands[months].tolist())
            if self.cloudfree:
                seen = self.cloudfree.resample(pixels, "level", period.count_bands[months].tolist())
            else:
                seen = ((values != 0) | self.zero_is_dark).astype(np.float32)
                dark |= (values == 0).any(axis=0)
            seen = np.where((seen > 0) & np.isfinite(values), seen, 0)
            total += (seen * np.nan_to_num(values)).sum(axis=0)
            weight += seen.sum(axis=0)
        # With no counts to say otherwise, a pixel that reads zero all year is dark.
        mean = np.where(dark & (weight == 0), 0, ratio(total, weight, np.nan).clip(min=0))
        if self.mask:
            mean[self.mask.resample(pixels, "level", [period.mask_band])[0] <= 0] = 0
        return mean

    def raster(self) -> Raster:
        bands = (Band(self, index, None, (), 1, 0) for index in range(len(self.periods)))
        return Raster(self.radiance.name, self.radiance.grid, tuple(bands), False)


class NightLights(Covariate, RasterOptions):
    """Mean radiance by year. It is an amount, radiance x km2, so that models see the radiance."""

    path: Source = Field(description="Monthly or annual radiance: bands, or files named by date.")
    cloudfree: Source = Field(None, description="Cloud-free counts of the same months, as weights.")
    skip_months: Annotated[tuple[Month, ...], Several] = Field(
        (), description="Months to leave out, such as [5, 6, 7]."
    )
    zero: Literal["unobserved", "dark"] = Field(
        "unobserved", description="What a month's radiance of exactly 0 means, without `cloudfree`."
    )
    mask: Source = Field(
        None, description="Annual composites. Pixels that are not above 0 in the nearest are dark."
    )
    ceiling: float | None = Field(None, gt=0, description="Brighter pixels are outliers.")
    ceiling_within: Source = Field(
        None, description="Polygons whose brightest pixel sets the ceiling of each year."
    )
    years: Annotated[tuple[int, ...], Several] = Field(
        (), description="Years to average to one layer. By default each of the study's, or all."
    )

    def read(self, site: StudyArea) -> tuple[StudyArea, Raster, Ints | None]:
        """The composites, and the one that each time step takes if they change with time."""
        radiance = site.open_raster(self.path, self, "light")
        site.worth_caching = True
        cloudfree = mask = None
        # One key declares the fill values of all three, but 0 has a meaning in these two.
        fills = tuple(value for value in self.declared if value)
        if self.mask is not None:
            unreported = replace(site, facts={})
            mask = unreported.open_raster(self.mask, RasterOptions(nodata=fills), "mask")
        if self.cloudfree is not None:
            cloudfree = open_raster(
                self.cloudfree, options=RasterOptions(crs=self.crs, nodata=fills)
            )
        dark = self.zero == "dark"
        if radiance.count == 1 and not radiance.is_labelled:
            periods, step = [_undated(radiance, cloudfree, mask)], None
            if self.years or len(self._spans(site)[0]) > 1:
                site.warn(f"{radiance.name} has no date, so it serves every year.")
        else:
            periods, step = self._periods(radiance, cloudfree, mask, site)
            # No pixel is under cloud for a whole year.
            dark = dark or _months(radiance).freqstr != "M"
        raw = Composites(radiance, cloudfree, mask, dark, periods)
        ceilings = np.minimum(self.ceiling or np.inf, self._brightest(raw, site))
        periods = [replace(each, ceiling=top) for each, top in zip(periods, ceilings, strict=True)]
        return site, replace(raw, periods=periods).raster(), step

    def layers(self, window: Grid, data: tuple[StudyArea, Raster, Ints | None]) -> Layers:
        site, composites, step = data
        amounts = composites.resample(window, "level") * site.areas(window)
        return {Layer("", "amount", timed=step is not None): amounts[0 if step is None else step]}

    def _periods(
        self, radiance: Raster, cloudfree: Raster | None, mask: Raster | None, site: StudyArea
    ) -> tuple[list[Period], Ints | None]:
        months = _months(radiance)
        counted = _months(cloudfree).get_indexer(months) if cloudfree else np.arange(len(months))
        spans, step = self._spans(site)
        periods = []
        for years in spans:
            bands = self._bands(months, years, radiance.name, site)
            if cloudfree and (absent := bands[counted[bands] < 0]).size:
                raise InputError(
                    f"{cloudfree.name} has no counts for {listing(months[absent])}. Give them "
                    f"for every month of {radiance.name}, or leave `cloudfree` out."
                )
            nearest = 0
            if mask and mask.count > 1:
                nearest = np.abs(_months(mask).year - np.mean(months.year[bands])).argmin()
            periods.append(Period(bands, counted[bands], int(nearest)))
        return periods, step

    def _spans(self, site: StudyArea) -> tuple[list[Sequence[int]], Ints | None]:
        """The years of each composite, where none stands for all."""
        if self.years or site.times.years is None:
            return [self.years], None
        years, step = np.unique(site.times.years, return_inverse=True)
        return [[year] for year in years.tolist()], step if len(years) > 1 else None

    def _bands(
        self, months: pd.PeriodIndex, years: Sequence[int], name: str, site: StudyArea
    ) -> Ints:
        monthly = months.freqstr == "M"
        usable = ~(months.month.isin(self.skip_months) & monthly)
        if absent := [year for year in years or () if year not in months.year[usable]]:
            raise InputError(
                f"{name} has nothing for {listing(absent)}: it runs from {months.min()} to "
                f"{months.max()}. Check `skip_months`, or choose others with `years`."
            )
        bands = np.flatnonzero(usable & months.year.isin(years or months.year))
        if not bands.size:
            raise InputError(f"`skip_months` leaves nothing of {name}. Skip fewer months.")
        if monthly and len(bands) < FEW_MONTHS:
            site.warn(f"a mean of {name} rests on the months {listing(months[bands])} alone.")
        return bands

    def _brightest(self, raw: Composites, site: StudyArea) -> Floats:
        """Each period's highest value within the reference polygons."""
        if self.ceiling_within is None:
            return np.full(len(raw.periods), np.inf)
        grid, brightest = raw.radiance.grid, np.zeros(len(raw.periods))
        references = read_features(self.ceiling_within, geometry="polygon").to_crs(grid.crs)
        for shape in references.geometry:
            if pixels := window_under(grid, shape.bounds):
                inside = cell_shares([shape], pixels).indices
                values = np.array([raw.mean(each, pixels).ravel()[inside] for each in raw.periods])
                brightest = np.maximum(brightest, np.nan_to_num(values).max(axis=1, initial=0))
        if not brightest.all():
            raise InputError(
                f"{raw.radiance.name} has no light within {references.name}. Give a raster that "
                "reaches those polygons, or a number as `ceiling`."
            )
        low, high = brightest.min(), brightest.max()
        site.tell(f"{references.name} sets ceilings from {low:.4g} to {high:.4g}.")
        return brightest


def repaired(values: Floats, ceiling: float) -> Floats:
    """Give outliers and gaps the mean of those of their eight neighbours that are neither.

    Without such a neighbour, an outlier is cut to the ceiling and a gap stays one.

    >>> repaired(np.array([[1.0, 99, 3, np.nan, np.nan, 99]]), 10)
    array([[ 1.,  2.,  3.,  3., nan, 10.]])
    """
    sound = values <= ceiling
    sums, neighbours = (
        ndimage.correlate(each, np.ones((3, 3)), mode="constant")
        for each in (np.where(sound, values, 0), sound.astype(float))
    )
    return np.where(~sound & (neighbours > 0), ratio(sums, neighbours), np.minimum(values, ceiling))


def _undated(radiance: Raster, *others: Raster | None) -> Period:
    """A lone composite, which serves every year."""
    for other in (other for other in others if other and other.count > 1):
        raise InputError(
            f"{radiance.name} has no date, so no band of {other.name} can be chosen for it. "
            "Give one band there too."
        )
    return Period(np.zeros(1, int), np.zeros(1, int), 0)


def _months(raster: Raster) -> pd.PeriodIndex:
    """The month of each band, or its year if there is one band a year."""
    stamps: Any = raster.stamps()
    if not isinstance(stamps, pd.DatetimeIndex):
        if stamps.min() < 1000:
            raise InputError(
                f"{raster.name} has the bands {listing(raster.labels)}. Label them by month, as "
                "in 2013-01, or by year."
            )
        stamps = pd.to_datetime(stamps.astype(int).astype(str), format="%Y")
    periods = stamps.tz_localize(None).to_period("Y" if stamps.is_year_start.all() else "M")
    if periods.has_duplicates:
        raise InputError(
            f"{raster.name} has {listing(periods[periods.duplicated()].unique())} more than once. "
            "Give one composite for each."
        )
    return periods
