"""Attributes beyond the paper's 60, from the same inputs: colour, shape and neighbours."""

import logging
from collections.abc import Collection
from typing import Literal

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from finegrid.core.arrays import Floats, ratio
from finegrid.io.rasters import Raster
from finegrid.parcels.cover import shares_of_brightness
from finegrid.parcels.roads import metric_crs
from finegrid.spatial.tiles import Tile, moments_per_parcel

log = logging.getLogger(__name__)

Extra = Literal["colour", "shape", "neighbours"]
EXTRAS: tuple[Extra, ...] = ("colour", "shape", "neighbours")
MOST_BANDS = 16
NEIGHBOURS = 6  # A region of a map borders on about six others.


def with_extras(
    parcels: gpd.GeoSeries,
    attributes: pd.DataFrame,
    extras: Collection[Extra] = EXTRAS,
    *,
    image: Raster | None = None,
) -> pd.DataFrame:
    """The table of `parcel_attributes` with more groups. Colour needs an image of several bands."""
    in_metres = parcels.to_crs(metric_crs(parcels))
    groups = {name: attributes[name] for name in attributes.columns.unique(0)}
    if "colour" in extras and image is not None and image.count > 1:
        groups["colour"] = colour_attributes(parcels, image)
    if "shape" in extras:
        groups["shape"] = shape_attributes(in_metres)
    if "neighbours" in extras:
        groups["neighbours"] = neighbour_means(in_metres, pd.concat(groups.values(), axis=1))
    return pd.concat(groups, axis=1, names=attributes.columns.names)


def colour_attributes(parcels: gpd.GeoSeries, image: Raster) -> pd.DataFrame:
    """The mean and SD of the pixels' brightness, and of each band's share of it."""
    bands = np.linspace(0, image.count - 1, min(image.count, MOST_BANDS)).round().astype(int)
    if len(bands) < image.count:
        log.info("%s: colour is measured in %d evenly spaced bands.", image.name, len(bands))
    names = ["brightness", *(f"band{band + 1}_share" for band in bands)]

    def layers(tile: Tile) -> list[Floats]:
        pixels = image.read(tile.window.bounds, bands.tolist())[0]
        return [pixels.mean(axis=0), *shares_of_brightness(pixels.T).T]

    mean, sd = moments_per_parcel(parcels, image.grid, layers, names)
    return pd.concat([mean.add_suffix("_MN"), sd.add_suffix("_SD")], axis=1)


def shape_attributes(parcels: gpd.GeoSeries) -> pd.DataFrame:
    """The size and outline of parcels in a metric CRS, whichever way they are turned."""
    shapes = parcels.to_numpy()
    area, rectangles = shapely.area(shapes), shapely.oriented_envelope(shapes)
    # A rectangle's sides follow from their sum and their product.
    middle, product = shapely.length(rectangles) / 4, shapely.area(rectangles)
    length = middle + np.sqrt((middle**2 - product).clip(0))
    columns = {
        "area_ha": area / 1e4,
        "width_m": ratio(product, length, np.nan),
        "elongation": ratio(length**2, product, np.nan),
        "rectangularity": ratio(area, product, np.nan),
        "compactness": ratio(4 * np.pi * area, shapely.length(shapes) ** 2, np.nan),
    }
    return pd.DataFrame(columns, parcels.index)


def neighbour_means(parcels: gpd.GeoSeries, attributes: pd.DataFrame) -> pd.DataFrame:
    """Each attribute's mean over the other parcels whose centres are nearest."""
    xy = shapely.get_coordinates(parcels.centroid)
    values = attributes.to_numpy(float)
    sums, known = np.zeros((2, *values.shape))
    _, nearest = KDTree(xy).query(xy, range(1, min(NEIGHBOURS + 1, len(xy)) + 1))
    for others in nearest.T[1:]:
        theirs = values[others]
        sums += np.nan_to_num(theirs)
        known += ~np.isnan(theirs)
    means = pd.DataFrame(ratio(sums, known, np.nan), attributes.index, attributes.columns)
    return means.add_prefix("near_")
