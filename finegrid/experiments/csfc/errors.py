"""Errors by unit and by class of density, of our maps and of other people's."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.breaks import natural_breaks
from finegrid.core.metrics import scores
from finegrid.core.region import Region

CLASSES = {1: ["medium"], 2: ["low", "high"], 3: ["low", "medium", "high"]}
# The ranges of the paper's table A1. Each includes its lower end.
EDGES = (-0.7, -0.2, 0.0, 0.2, 1.0, 3.0)
RANGES = ("−1 to −0.7", "−0.7 to −0.2", "−0.2 to 0", "0 to 0.2", "0.2 to 1", "1 to 3", "3 and over")
UNDEFINED = "count of zero"


def unit_errors(region: Region, mapped: Mapping[str, Floats]) -> pd.DataFrame:
    """A row per map and unit. `mapped` holds each map's counts per unit, averaged over time."""
    observed = np.nanmean(region.counts, axis=1)
    density = observed / region.area
    limits = natural_breaks(density, 3)
    classes = pd.Categorical.from_codes(limits.searchsorted(density), CLASSES[len(limits)])
    units = pd.DataFrame({"unit": region.units.ids, "density_class": classes})
    units = units.assign(area_km2=region.area, observed=observed)
    maps = [units.assign(map=name, predicted=counts) for name, counts in mapped.items()]
    table = pd.concat(maps, ignore_index=True)
    table["error"] = table["predicted"] - table["observed"]
    table["relative_error"] = table["error"] / table["observed"].where(table["observed"] > 0)
    return table[["map", *table.columns.drop("map")]]


def scores_by_class(errors: pd.DataFrame) -> pd.DataFrame:
    """Each map's scores on all units, and on those of each density class."""
    rows = []
    for name, own in errors.groupby("map", sort=False):
        for label, part in [("all", own), *own.groupby("density_class", observed=True)]:
            found = scores(part["observed"].to_numpy(), part["predicted"].to_numpy())
            found["within_20_percent"] = (part["relative_error"].dropna().abs() <= 0.2).mean()
            rows.append({"map": name, "density_class": label, "units": len(part)} | found)
    return pd.DataFrame(rows)


def error_ranges(errors: pd.DataFrame) -> pd.DataFrame:
    """Table A1: the number and the share of each class's units in each range of relative error."""
    relative = errors["relative_error"].to_numpy()
    codes = np.where(np.isnan(relative), len(RANGES), np.digitize(relative, EDGES))
    names = [*RANGES, UNDEFINED] if np.isnan(relative).any() else RANGES
    keys = {
        "map": pd.Categorical(errors["map"], errors["map"].unique()),
        "relative_error": pd.Categorical.from_codes(codes, names),
        "density_class": errors["density_class"].array,
    }
    counts = pd.DataFrame(keys).groupby(list(keys), observed=False).size().unstack()
    shares = counts / counts.groupby("map", observed=True).transform("sum")
    parts = [each for name in counts for each in (counts[name], shares[name])]
    columns = [f"{name}_{kind}" for name in counts for kind in ("units", "share")]
    return pd.concat(parts, axis=1, keys=columns).reset_index()
