"""The paper's tables: correlations, errors by year, and the errors of another map."""

from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import stats

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.metrics import scores
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.io.rasters import RasterSource, open_raster
from finegrid.runs.scoring import score
from finegrid.runtime.errors import InputError, listing, require_choice


def correlation_tests(region: Region) -> pd.DataFrame:
    """Pearson's r of each layer with the density, and its p-value.

    A unit's years are not independent, so each unit counts once, with its means over them.
    """
    known = np.isfinite(region.counts)
    density, rows = region.density.mean(axis=1, where=known), []
    for layer in region.layers:
        values = region.column(layer).mean(axis=1, where=known)
        varies = all(each.std() > 1e-6 * abs(each.mean()) for each in (values, density))
        r, p = stats.pearsonr(values, density) if varies else (np.nan, np.nan)
        rows.append({"layer": layer.name, "set": layer.set, "r": r, "p_value": p})
    return pd.DataFrame(rows)


def errors_by_year(predictions: pd.DataFrame) -> pd.DataFrame:
    """Errors of one model's held-out units at each time step, and over all of them."""
    steps = {str(time): rows for time, rows in predictions.groupby("time")}
    rows = []
    for name, some in ((steps if len(steps) > 1 else {}) | {"all": predictions}).items():
        observed, predicted = some["observed"].to_numpy(), some["predicted"].to_numpy()
        spreads = {"rsd_predicted": rsd(predicted), "rsd_observed": rsd(observed)}
        rows.append({"time": name} | scores(observed, predicted) | spreads)
    return pd.DataFrame(rows)


def rsd(values: Floats) -> float:
    """The standard deviation as a percentage of the mean.

    >>> rsd(np.array([1.0, 3.0]))
    50.0
    """
    return float(100 * values.std() / values.mean()) if values.any() else np.nan


@dataclass(frozen=True, eq=False)
class Outside:
    """Someone else's raster of the same quantity, scored on the study's units.

    `scores` has a row for each step in common, and `cells` is the latest on the study's grid.
    """

    name: str
    scores: pd.DataFrame
    step: int
    cells: Floats

    @classmethod
    def of(cls, source: RasterSource, units: Units, grid: Grid, year: int | None = None) -> Self:
        raster, names = open_raster(source), units.times.names
        counted = [name for at, name in enumerate(names) if np.isfinite(units.counts[:, at]).any()]
        if year is not None:
            require_choice("year with counts", str(year), counted)
            counted = [str(year)]
        labels = [str(label) for label in raster.labels]
        if raster.count > 1:
            labels = [str(stamp).removesuffix(" 00:00:00") for stamp in raster.stamps()]
        elif len(counted) == 1:
            labels = counted
        if not (shared := [name for name in counted if name in labels]):
            raise InputError(
                f"{raster.name} has the bands {listing(raster.labels)}, and none is named as one "
                f"of the time steps {listing(counted)}. If it has one band, give its --year."
            )
        rows = []
        for name in shared:
            counts = {"count": units.counts[:, names.index(name)]}
            truth = gpd.GeoDataFrame(counts, geometry=units.geometry)
            step = name if raster.count > 1 else None
            table = score(source, truth, "count", step=step, within=units.geometry)
            rows.append({"time": name} | dict(table.loc[0, ["r2", "rmse", "mae"]]))
        [cells] = raster.resample(grid, "amount", [labels.index(shared[-1])])
        return cls(raster.name, pd.DataFrame(rows), names.index(shared[-1]), cells)

    def beside(self, errors: pd.DataFrame) -> pd.DataFrame:
        """For each step in common, the forest's row of `errors_by_year` and then this raster's."""
        if len(errors) == 1:
            errors = errors.assign(time=self.scores["time"][0])
        ours = self.scores[["time"]].merge(errors)[self.scores.columns]
        table = pd.concat({"Forest, held out": ours, self.name: self.scores}, names=["map", "row"])
        return table.sort_values("row", kind="stable").droplevel("row")
