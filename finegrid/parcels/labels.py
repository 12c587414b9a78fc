"""The land use of parcels, by majority from labelled polygons."""

import logging

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from finegrid.core.arrays import Labels, ratio
from finegrid.runtime.errors import InputError

log = logging.getLogger(__name__)

PURE = 0.75  # A parcel whose purity is above this is pure, and any other is mixed.


def majority_labels(
    parcels: gpd.GeoSeries,
    regions: gpd.GeoSeries,
    classes: Labels,
    *,
    min_cover: float = 0.5,
    source: str = "labels",
) -> pd.DataFrame:
    """The `label` that covers most of each parcel, and its share of the labelled part (`purity`).

    `classes` has a name or None for each region. Both results are missing where regions cover
    less than `min_cover` of the parcel.
    """
    codes, names = pd.factorize(pd.Series(classes), sort=True)
    shapes = parcels.to_numpy()
    labelled = shapely.make_valid(regions.to_crs(parcels.crs).to_numpy()[codes >= 0])
    parcel, region = shapely.STRtree(labelled).query(shapes, "intersects")
    pieces = pd.Series(shapely.intersection(shapes[parcel], labelled[region]), dtype=object)
    # Regions may overlap, and no land is to count twice.
    areas, covered = np.zeros((len(shapes), max(len(names), 1))), np.zeros(len(shapes))
    for key, part in pieces.groupby([parcel, codes[codes >= 0][region]]):
        areas[key] = shapely.union_all(part.to_numpy()).area
    for key, part in pieces.groupby(parcel):
        covered[key] = shapely.union_all(part.to_numpy()).area
    share = covered / shapely.area(shapes)
    known = (covered > 0) & (share >= min_cover - 1e-9)
    if not known.any():
        raise InputError(
            f"{source}: labelled polygons cover at most {share.max():.0%} of any parcel, and "
            f"`min_cover` is {min_cover:g}. Lower it, or check `crs` and `classes`."
        )
    if not known.all():
        log.info(
            "%s: %d of %d parcels get no label, as less than %g%% of each is labelled "
            "(`min_cover`). They are classified, but not learned from or scored.",
            *(source, (~known).sum(), len(known), 100 * min_cover),
        )
    columns = {
        "label": np.where(known, np.asarray(names, object)[areas.argmax(axis=1)], None),
        "purity": np.where(known, ratio(areas.max(axis=1), areas.sum(axis=1)), np.nan),
    }
    return pd.DataFrame(columns, index=parcels.index)
