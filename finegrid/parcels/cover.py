"""Land cover for the landscape metrics: from a map, or classified from an image."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter

from finegrid.core.arrays import Floats, Ints, Labels
from finegrid.core.grid import Grid
from finegrid.io.names import fold
from finegrid.io.rasters import Raster
from finegrid.models.trees.voting import VotingForest
from finegrid.runtime.errors import InputError, listing
from finegrid.spatial.tiles import Tile, window_under

log = logging.getLogger(__name__)

# The metrics single these out, as classes 0 and 1.
NAMED = ("impervious", "vegetation")
PIXELS_PER_CLASS, TREES = 2000, 30


@dataclass(frozen=True, eq=False)
class MappedCover:
    """A raster of codes. Each of `classes` merges some, and any other is a class of its own."""

    raster: Raster
    classes: Mapping[str, Sequence[int]]

    def __post_init__(self) -> None:
        _in_order(list(self.classes), self.raster.name)
        codes = pd.Index([code for some in self.classes.values() for code in set(some)])
        if codes.has_duplicates:
            raise InputError(
                f"{self.raster.name}: `classes` puts the codes "
                f"{listing(codes[codes.duplicated()])} in two classes. Keep each in one."
            )

    def read(self, window: Grid) -> Ints:
        pixels, codes = pd.factorize(self.raster.read(window.bounds, [0])[0].ravel(), sort=True)
        for value in codes[codes % 1 != 0][:1]:
            raise InputError(
                f"{self.raster.name} holds {value:g}, but land-cover codes are whole numbers. "
                "Give a classified raster."
            )
        names = _in_order(list(self.classes), self.raster.name)
        numbers = np.arange(len(codes)) + len(names)
        for number, name in enumerate(names):
            numbers[np.isin(codes, self.classes[name])] = number
        return np.append(numbers, -1)[pixels].reshape(window.shape)


@dataclass(frozen=True, eq=False)
class ClassifiedCover:
    """A forest's classes for the pixels of an image, with its votes pooled over 3 x 3 pixels."""

    raster: Raster
    forest: VotingForest

    @classmethod
    def train(
        cls, image: Raster, samples: gpd.GeoSeries, classes: Labels, *, seed: int = 0
    ) -> Self:
        """Learn from the pixels in some polygons, each of which has a class or None."""
        classes = np.asarray(classes, object)
        names = _in_order(sorted(set(classes[pd.notna(classes)])), "The land-cover samples")
        shapes, rng = samples.to_crs(image.grid.crs).to_numpy(), np.random.default_rng(seed)
        drawn = []
        for name in names:
            pixels = np.vstack([_pixels_in(image, shape) for shape in shapes[classes == name]])
            if not len(pixels):
                raise InputError(
                    f"No land-cover sample of {name!r} holds a pixel of {image.name}. "
                    "Draw larger ones within the image, or check `crs`."
                )
            drawn.append(rng.permutation(pixels)[:PIXELS_PER_CLASS])
        X = _features(np.vstack(drawn))
        y = np.repeat(np.arange(len(names)), [len(each) for each in drawn])
        mtry = max(round(X.shape[1] ** 0.5), 1)
        forest = VotingForest.grow(X, y, len(names), trees=TREES, mtry=mtry, seed=seed)
        log.info(
            "Land cover (%s) is classified from %s. The out-of-bag accuracy on %d sample pixels "
            "is %.0f%%, which flatters it, as pixels of one sample are alike.",
            *(", ".join(names), image.name, len(y), 100 * forest.out_of_bag_accuracy()),
        )
        return cls(image, forest)

    def read(self, window: Grid) -> Ints:
        bands, padded = self.raster.read(window.padded(1).bounds)
        known = ~np.isnan(bands).any(axis=0)
        votes = np.zeros((*known.shape, self.forest.classes))
        votes[known] = self.forest.probabilities(_features(bands[:, known].T))
        # Whole votes, so that ties fall the same way in every window.
        pooled = np.rint(uniform_filter(votes, (3, 3, 1), mode="constant") * 9 * TREES)
        top, left = padded.offset(window)
        classes = np.where(known, pooled.argmax(axis=2), -1)
        return classes[top : top + window.shape[0], left : left + window.shape[1]]


# Each reads classes on the grid of its raster: 0 is impervious, 1 vegetation, and -1 unknown.
Cover = MappedCover | ClassifiedCover


def shares_of_brightness(pixels: Floats) -> Floats:
    """Each band's share of a pixel, which shade changes little. Bands are on the last axis."""
    return pixels / np.abs(pixels).sum(axis=-1, keepdims=True).clip(1e-30)


def _in_order(names: list[str], source: str) -> list[str]:
    folded = {fold(name): name for name in names}
    if absent := [name for name in NAMED if name not in folded]:
        raise InputError(
            f"{source}: the landscape metrics need the land-cover classes {listing(absent)}, but "
            f"there are only {listing(names) or 'none'}. Name them under `classes`."
        )
    return [folded[name] for name in NAMED] + [name for name in names if fold(name) not in NAMED]


def _pixels_in(image: Raster, shape: object) -> Floats:
    shapes = gpd.GeoSeries([shape])
    if not (window := window_under(image.grid, tuple(shapes.total_bounds))):
        return np.empty((0, image.count))
    pixels = image.read(window.bounds)[0][:, Tile(shapes.to_numpy(), window).zones() == 0].T
    return pixels[~np.isnan(pixels).any(axis=1)]


def _features(pixels: Floats) -> Floats:
    return np.hstack([pixels, shares_of_brightness(pixels)])
