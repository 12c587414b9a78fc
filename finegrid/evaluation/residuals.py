"""Where and when the models err."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from finegrid.core.arrays import Floats, ratio
from finegrid.core.offsets import log_offset, log_ratio
from finegrid.core.region import Region

PERMUTATIONS = 1999
SIGNIFICANCE = 0.05
FEWEST_UNITS = 8
MOST_LAGS = 24
DENSITY_CLASSES = 5
# Borders that were digitised apart still touch if they come this close, in metres.
TOUCHING = 1.0
# esda's quadrants, for errors that are positive where a model predicts too much.
QUADRANTS = np.array(["none", "too high", "low outlier", "too low", "high outlier"])


@dataclass(frozen=True, eq=False)
class Residuals:
    """Tables with a `model` column. An error is the log of predicted over observed.

    `moran` has global Moran's I, and `local` each unit's mean error and cluster. `lags` has the
    correlation of errors some time steps apart. `by_time` and `by_density` have RMSE and bias.
    """

    moran: pd.DataFrame
    local: pd.DataFrame
    lags: pd.DataFrame
    by_time: pd.DataFrame
    by_density: pd.DataFrame


def diagnose(predictions: pd.DataFrame, region: Region, *, seed: int = 0) -> Residuals:
    """Diagnose the predictions of some models under one covariate selection."""
    observed, predicted = predictions["observed"], predictions["predicted"]
    rows = predictions.assign(
        error=log_ratio(predicted, observed, log_offset(observed.mean())),
        step=region.times.index.get_indexer(predictions["time"]) if len(region.times) > 1 else 0,
        squared=(predicted - observed) ** 2,
        density=observed / predictions["area_km2"],
    )
    scored = region.subset(pd.Index(region.units.ids).isin(rows["unit"].unique()))
    spatial = len(scored) >= FEWEST_UNITS
    weights = contiguity(scored.units.geometry.to_crs(region.grid.metric_crs)) if spatial else None
    moran, local, lags = [], [], []
    for model, own in rows.groupby("model", sort=False):
        errors = own.groupby(["unit", "step"])["error"].mean().unstack()
        errors = errors.reindex(index=scored.units.ids, columns=range(len(region.times)))
        lags += [(model, *each) for each in _autocorrelation(errors.to_numpy())]
        mean = errors.mean(axis=1).to_numpy()
        if spatial and mean.std() > 1e-9:
            statistic, p, clusters = spatial_autocorrelation(mean, weights, seed=seed)
            moran.append((model, statistic, p))
            local.append(clusters.assign(model=model, unit=scored.units.ids, error=mean))
    columns = ["model", "unit", "error", "local_i", "p", "cluster"]

    density = rows.groupby("unit")["density"].mean()
    rank = density.rank(method="first").astype(int) - 1
    classes = rank * min(DENSITY_CLASSES, len(rank)) // len(rank) + 1
    rows["density_class"] = rows["unit"].map(classes)
    ranges = density.groupby(classes).agg(density_from="min", density_to="max")
    by_time = _errors_by(rows, "step")
    by_time.insert(2, "time", np.array(region.times.names)[by_time["step"]])
    return Residuals(
        pd.DataFrame(moran, columns=["model", "moran_i", "p"]),
        pd.concat(local, ignore_index=True)[columns] if local else pd.DataFrame(columns=columns),
        pd.DataFrame(lags, columns=["model", "lag", "correlation"]),
        by_time,
        _errors_by(rows, "density_class").join(ranges, on="density_class"),
    )


def contiguity(polygons: gpd.GeoSeries) -> Any:
    """libpysal weights between polygons that touch. An island is joined to the nearest other."""
    from libpysal.weights import W

    shapes = polygons.to_numpy()
    pairs = shapely.STRtree(shapes).query(shapes, "dwithin", TOUCHING).T
    neighbours: dict[int, set[int]] = {unit: set() for unit in range(len(shapes))}
    for unit, other in pairs[pairs[:, 0] != pairs[:, 1]].tolist():
        neighbours[unit].add(other)
    centres = shapely.get_coordinates(shapely.centroid(shapes))
    tree = KDTree(centres)
    for island in [unit for unit, others in neighbours.items() if not others]:
        nearest = next(int(each) for each in tree.query(centres[island], 2)[1] if each != island)
        neighbours[island].add(nearest)
        neighbours[nearest].add(island)
    return W({unit: sorted(others) for unit, others in neighbours.items()}, silence_warnings=True)


def spatial_autocorrelation(
    values: Floats, weights: Any, *, seed: int = 0
) -> tuple[float, float, pd.DataFrame]:
    """Global Moran's I, its two-sided p-value, and each unit's local I, p-value and cluster."""
    from esda import Moran, Moran_Local

    overall = Moran(values, weights, permutations=0)
    local = Moran_Local(values, weights, permutations=0)
    # esda compiles its own permutations anew in each process, which takes longer than a report.
    rng, others = np.random.default_rng(seed), len(values) - 1
    lag, sizes = weights.sparse @ values, np.diff(weights.sparse.indptr)
    drawn = np.array(
        [rng.choice(others, sizes.max(), replace=False) for _ in range(PERMUTATIONS)]
    ).T
    p = np.empty(len(values))
    for unit, size in enumerate(sizes):
        null = values[drawn[:size] + (drawn[:size] >= unit)].mean(axis=0) - lag[unit]
        rarer = min(np.count_nonzero(null <= 1e-12), np.count_nonzero(null >= -1e-12))
        p[unit] = min(2 * (rarer + 1) / (PERMUTATIONS + 1), 1)
    found = p <= SIGNIFICANCE
    clusters = pd.DataFrame({"local_i": local.Is, "p": p, "cluster": QUADRANTS[local.q * found]})
    return float(overall.I), float(overall.p_rand), clusters


def _autocorrelation(errors: Floats) -> list[tuple[int, float]]:
    correlations = []
    for lag in range(1, min(errors.shape[1], MOST_LAGS + 1)):
        pairs = np.array([errors[:, :-lag].ravel(), errors[:, lag:].ravel()])
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        if pairs.shape[1] > 2 and pairs.std(axis=1).min() > 1e-9:
            correlations.append((lag, float(np.corrcoef(pairs)[0, 1])))
    return correlations


def _errors_by(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """`bias` is the share by which the predicted total exceeds the observed one."""
    means = rows.groupby(["model", column])[["observed", "predicted", "squared"]].mean()
    bias = ratio(means["predicted"].to_numpy(), means["observed"].to_numpy(), np.nan) - 1
    table = {"mean_count": means["observed"], "rmse": np.sqrt(means["squared"]), "bias": bias}
    return pd.DataFrame(table).loc[rows["model"].unique()].reset_index()
