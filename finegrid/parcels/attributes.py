"""The 60 attributes of parcels, in four groups."""

import logging
from collections.abc import Mapping, Sequence

import geopandas as gpd
import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats
from finegrid.core.projection import Bounds
from finegrid.io.rasters import Raster
from finegrid.parcels.cover import Cover
from finegrid.parcels.points import WEEKEND, poi_attributes, post_attributes
from finegrid.parcels.roads import metric_crs
from finegrid.runtime.errors import InputError, listing
from finegrid.spatial.landscape import METRICS, landscape_metrics
from finegrid.spatial.patches import find_patches
from finegrid.spatial.texture import PAPER_GLCM, SPECTRAL, Glcm, spectral_attributes
from finegrid.spatial.tiles import Tile, per_parcel, window_under

log = logging.getLogger(__name__)

GROUPS = ("spectral", "landscape", "pois", "posts")
SAMPLED_PIXELS, STRIP_PIXELS = 2**20, 2**22


def parcel_attributes(
    parcels: gpd.GeoSeries,
    *,
    image: Raster | None = None,
    cover: Cover | None = None,
    pois: Mapping[str, gpd.GeoSeries] | None = None,
    posts: gpd.GeoSeries | None = None,
    glcm: Glcm = PAPER_GLCM,
    poi_radius: float = 100,
    post_radius: float = 100,
    weekend: Sequence[int] = WEEKEND,
) -> pd.DataFrame:
    """A row per parcel and a column per (group, attribute), for the inputs that are given.

    `image` has the near-infrared band first, `pois` holds points by class, and `posts` is indexed
    by local time. An attribute that a parcel does not have is NaN.
    """
    in_metres, groups = parcels.to_crs(metric_crs(parcels)), {}
    if image is not None:
        groups["spectral"] = image_attributes(parcels, image, glcm)
    if cover is not None:
        groups["landscape"] = cover_attributes(parcels, cover)
    if pois:
        groups["pois"] = poi_attributes(in_metres, pois, radius=poi_radius)
    if posts is not None:
        groups["posts"] = post_attributes(in_metres, posts, radius=post_radius, weekend=weekend)
    if not groups:
        raise InputError("Parcels have no attributes without an image, land cover, POIs or posts.")
    return pd.concat(groups, axis=1, names=["group", "attribute"])


def image_attributes(parcels: gpd.GeoSeries, image: Raster, glcm: Glcm) -> pd.DataFrame:
    span = grey_span(image, tuple(parcels.to_crs(image.grid.crs).total_bounds))

    def measure(tile: Tile) -> dict[str, Floats]:
        return spectral_attributes(image.read(tile.window.bounds, [0])[0][0], span, glcm, tile.mean)

    table = per_parcel(parcels, image.grid, measure, SPECTRAL, margin=glcm.window // 2)
    if (black := (table["NIR_SD"] == 0) & (table["NIR_MN"].abs() <= 1e-6 * np.ptp(span))).any():
        log.warning(
            "%s is 0 throughout %d parcels (%s). If 0 marks pixels with no data, set `nodata = 0`.",
            *(image.name, black.sum(), listing(table.index[black])),
        )
    return _checked(table, image, "spectral and texture attributes")


def cover_attributes(parcels: gpd.GeoSeries, cover: Cover) -> pd.DataFrame:
    def measure(tile: Tile) -> pd.DataFrame:
        patches = find_patches(cover.read(tile.window), tile.zones(), tile.window.cell_size)
        return landscape_metrics(patches, len(tile.parcels))

    table = per_parcel(parcels, cover.raster.grid, measure, METRICS)
    table = _checked(table, cover.raster, "landscape metrics")
    for metric, name in (("PLAND_i", "impervious"), ("PD_v", "vegetation")):
        if not table[metric].any():
            log.warning(
                "%s: no parcel has a pixel of %s. Check `classes`.", cover.raster.name, name
            )
    return table


def grey_span(image: Raster, bounds: Bounds) -> tuple[float, float]:
    """The 1st and 99th percentiles of the first band in a box, so that glints waste no levels."""
    values = np.empty(0)
    if window := window_under(image.grid, bounds):
        (rows, columns), step = window.shape, window.size // SAMPLED_PIXELS + 1
        tall = max(STRIP_PIXELS // columns, 1)
        strips = (window.window(r, 0, min(r + tall, rows), columns) for r in range(0, rows, tall))
        samples = [image.read(strip.bounds, [0])[0].ravel()[::step].copy() for strip in strips]
        values = np.concatenate(samples)
    if np.isnan(values).all():
        raise InputError(f"{image.name} has no pixel in the study area. Check `path` and `crs`.")
    low, high = np.nanpercentile(values, [1, 99])
    return float(low), float(high)


def _checked(table: pd.DataFrame, raster: Raster, what: str) -> pd.DataFrame:
    blank = table.isna().all(axis=1)
    if blank.all():
        raise InputError(
            f"{raster.name} has no pixel in any parcel. Check `path` and `crs`, and that its "
            "pixels are smaller than the parcels."
        )
    if blank.any():
        log.warning(
            "%s has no pixel in %d of %d parcels (%s): they lie outside it, on nodata, or are "
            "smaller than its pixels. They have no %s, and are classified on the rest. To leave "
            "them out, give a [boundary].",
            *(raster.name, blank.sum(), len(blank), listing(table.index[blank]), what),
        )
    return table
