"""The rhythm of each kind of place."""

import geopandas as gpd
import numpy as np
import pandas as pd

from finegrid.analysis.zones import zone_sums
from finegrid.core.maps import CountMap
from finegrid.runtime.errors import NotApplicable


def profiles(
    counts: CountMap,
    places: gpd.GeoDataFrame,
    kind: str = "kind",
    *,
    min_area_km2: float = 0.01,
    min_count: float = 100,
) -> pd.DataFrame:
    """Per kind of place and time step: the mean and quartiles of the places' standardised counts.

    Each place's series is first given mean 0 and SD 1. Places that are too small, hold too few on
    average or never change are left out, and `places` says how many remain.
    """
    if len(counts.times) < 2:
        raise NotApplicable("Profiles need a map of two time steps or more.")
    large = places.geometry.to_crs(counts.grid.metric_crs).area >= min_area_km2 * 1e6
    places = places[large & places[kind].notna()]
    series = zone_sums(counts, places.geometry) if len(places) else np.empty((0, len(counts.times)))
    mean, spread = series.mean(axis=1), series.std(axis=1)
    kept = (mean >= min_count) & (spread > 1e-6 * mean)
    if not kept.any():
        raise NotApplicable(
            f"No place of at least {min_area_km2:g} km2 holds a changing count of {min_count:g} or "
            "more. Lower min_area_km2 or min_count, and check that the places lie on the map."
        )
    standard = (series[kept] - mean[kept, None]) / spread[kept, None]
    tables = []
    for name, own in pd.DataFrame(standard).groupby(places[kind].to_numpy()[kept]):
        low, high = np.quantile(own, [0.25, 0.75], axis=0)
        keys = {"kind": name, "time": counts.times.names, "places": len(own)}
        tables.append(pd.DataFrame(keys | {"mean": own.mean(), "q25": low, "q75": high}))
    return pd.concat(tables, ignore_index=True)
