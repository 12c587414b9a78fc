"""Any raster: one layer per band, or one layer that changes with time."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from finegrid.core.arrays import Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer, Nature, Role
from finegrid.core.limits import require_within_limit
from finegrid.covariates.base import Covariate, Layers
from finegrid.covariates.rebinning import Rebinning, Timing
from finegrid.covariates.site import StudyArea
from finegrid.io.options import RasterOptions, TableOptions
from finegrid.io.rasters import Raster
from finegrid.io.sources import Source
from finegrid.runtime.errors import InputError, listing

# A long stack is resampled in batches of about this many values.
BATCH = 2**25
SUFFIXES = (".tif", ".tiff", ".vrt", ".nc", ".nc4", ".cdf", ".zarr", ".img", ".asc", ".jp2", ".bil")


class RasterLayers(Covariate, Timing, RasterOptions):
    """A raster's values, resampled by area."""

    path: Source = Field(description="The raster, or a list or pattern of files on one grid.")
    nature: Nature = Field(
        "level",
        description='An "amount" per pixel keeps its sum. A "level" or "share" is averaged.',
    )
    statistic: Literal["mean", "max"] = Field("mean", description="A unit's summary of its cells.")
    role: Role | None = Field(None, description="What models may take the layer for.")
    timed: bool | None = Field(
        None,
        description="Whether the bands are time steps of one layer. By default they are if there "
        "are several, labelled with times, and the study has time steps or `hours` is set.",
    )

    def read(self, site: StudyArea) -> tuple[Raster, Rebinning | list[str]]:
        raster = site.open_raster(self.path, self, self.nature)
        if (stamps := self._stamps(raster, site)) is not None:
            return raster, self.rebinning(stamps, site, raster.name)
        remedy = "Choose some with `bands`, or set `timed = true`."
        require_within_limit("categories", raster.count, f"{raster.name}, band by band,", remedy)
        names = [str(label).removesuffix(" 00:00:00") for label in raster.labels]
        if len(set(names)) < len(names):
            names = [str(number) for number in range(1, len(names) + 1)]
        return raster, names if raster.count > 1 else [""]

    def layers(self, window: Grid, data: tuple[Raster, Rebinning | list[str]]) -> Layers:
        raster, bands = data
        if isinstance(bands, Rebinning):
            values = {"": rebinned(raster, bands, window, self.nature)}
        else:
            values = dict(zip(bands, raster.resample(window, self.nature), strict=True))
        layers = {}
        for name, array in values.items():
            if self.nature == "share":
                require_shares(array, raster.name)
            timed = array.ndim == 3
            layer = Layer(name, self.nature, role=self.role, statistic=self.statistic, timed=timed)
            layers[layer] = array
        return layers

    def _stamps(self, raster: Raster, site: StudyArea) -> pd.Index | None:
        options = TableOptions(timezone=self.timezone)
        if self.timed is not None or self.hours or self.step:
            return None if self.timed is False else raster.stamps(options)
        if raster.count == 1 or site.times.kind == "static":
            return None
        try:
            return raster.stamps(options)
        except InputError:
            site.tell(f"the bands of {raster.name} have no times, so each is a layer of its own.")
            return None


def rebinned(raster: Raster, rebinning: Rebinning, window: Grid, nature: Nature) -> Floats:
    """A stack on the study's steps. Each cell's mean is over the bands in which it is known."""
    weights = rebinning.weights
    bands = np.unique(weights.indices)
    if weights.nnz == weights.shape[0]:
        return rebinning.shaped(raster.resample(window, nature, weights.indices.tolist()))
    sums, known = np.zeros((2, weights.shape[0], window.size), np.float32)
    for batch in np.array_split(bands, min(len(bands) * window.size // BATCH + 1, len(bands))):
        values = raster.resample(window, nature, batch.tolist()).reshape(len(batch), -1)
        part, valid = weights[:, batch].astype(np.float32), ~np.isnan(values)
        steps = np.flatnonzero(np.diff(part.indptr))
        sums[steps] += part[steps] @ np.where(valid, values, 0)
        known[steps] += part[steps] @ valid
    return rebinning.shaped(ratio(sums, known, np.nan).reshape(-1, *window.shape))


def is_raster(source: Any) -> bool:
    """For kinds that take features too: whether an input is a raster, by its type or name."""
    if isinstance(source, Path):
        return source.name.lower().removesuffix(".gz").endswith(SUFFIXES)
    return not isinstance(source, pd.DataFrame | pd.Series)


def single_band(raster: Raster) -> Raster:
    if raster.count > 1:
        raise InputError(
            f"{raster.name} has the bands {listing(raster.labels)}. Choose one with `band`."
        )
    return raster


def require_shares(values: Floats, name: str) -> None:
    for value in values[(values < -1e-4) | (values > 1 + 1e-4)][:1]:
        raise InputError(
            f'{name} gives {value:g}, but a share lies from 0 to 1. Set `nature = "level"`, or '
            "declare the value as missing."
        )
