"""Principal components of what a network learns when it predicts a proxy from image tiles."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)
from scipy.ndimage import zoom

from finegrid.core.arrays import Floats, Ints
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.parallel import run_tasks
from finegrid.covariates import imagery
from finegrid.covariates.base import BoundCovariate, Covariate, Layers
from finegrid.covariates.identity import identity
from finegrid.covariates.imagery.classes import held_out_areas, proxy_classes
from finegrid.covariates.imagery.tiles import Tiler, squares
from finegrid.covariates.registry import AnyCovariate
from finegrid.covariates.shapes import Areas
from finegrid.covariates.site import StudyArea
from finegrid.io.fingerprint import fingerprint
from finegrid.io.options import RasterOptions
from finegrid.io.sources import Source
from finegrid.runtime.cache import Cache
from finegrid.runtime.errors import InputError, listing
from finegrid.runtime.hashing import digest

if TYPE_CHECKING:
    from finegrid.covariates.imagery.extractor import Extractor

WEIGHT_FILES = (".safetensors", ".pth", ".pt", ".bin", ".tar", ".ckpt")
# The trunk's output for the tiles that are learned from stays in memory: 64 or 128 kB each.
FEWEST_TILES, MOST_TILES, MANY_TILES = 50, 4000, 100_000


def _name_or_file(weights: str | Path, info: ValidationInfo) -> str | Path:
    if isinstance(weights, Path) or weights.lower().endswith(WEIGHT_FILES):
        return TypeAdapter(Source).validate_python(weights, context=info.context)
    return weights


def _table(proxy: Any) -> Any:
    is_raster = isinstance(proxy, str | PathLike) or type(proxy).__module__.startswith("xarray")
    return {"kind": "raster", "path": proxy} if is_raster else proxy


@dataclass(frozen=True, eq=False)
class Scenes:
    """The images, by year if they have one, and the extractor that reads them.

    `known` has features that fitting left behind: cells and their rows, by position of the image.
    """

    site: StudyArea
    tilers: dict[int | None, Tiler]
    cells: Ints
    extractor: "Extractor"
    known: dict[int, tuple[Ints, Floats]] = field(default_factory=dict)

    def features(self, image: int, cells: Ints) -> Floats:
        """(cells, components) from one of the images, NaN where it shows too little."""
        tiler = list(self.tilers.values())[image]
        features = np.full((len(cells), self.extractor.axes.shape[1]), np.nan, np.float32)
        if image in self.known:
            seen, rows = self.known[image]
            _, ours, theirs = np.intersect1d(cells, seen, return_indices=True)
            features[ours] = rows[theirs]
        rest = np.flatnonzero(np.isnan(features[:, 0]))

        def fill(near: Ints) -> None:
            tiles, shown = tiler.tiles(cells[rest[near]])
            features[rest[near][shown]] = self.extractor.features(tiles[shown])

        label = f"Reading {tiler.raster.name}"
        list(run_tasks(fill, squares(cells[rest], self.site.grid), label=label))
        return features


class Imagery(Covariate, RasterOptions):
    """Features of each cell's tile from a ResNet-50 that is fine-tuned on classes of a proxy."""

    path: Source = Field(None, description="A colour image with several pixels per cell.")
    years: dict[int, Source] = Field(
        {}, description="Images by year, instead of `path`. A time step takes the nearest."
    )
    proxy: Annotated[AnyCovariate | None, BeforeValidator(_table)] = Field(
        None, description="What to learn to predict: a raster, or a covariate table of one layer."
    )
    extractor: Source = Field(None, description="A saved extractor to apply, instead of `proxy`.")
    weights: Annotated[str | Path, AfterValidator(_name_or_file)] = Field(
        "timm/resnet50.a1_in1k", description="A ResNet-50: its Hugging Face name, or its file."
    )
    classes: int | None = Field(
        None, ge=2, le=9, description="The number of classes. By default, chosen by silhouette."
    )
    size: int = Field(128, ge=32, le=256, description="Pixels a side to which tiles are scaled.")
    epochs: int = Field(10, ge=1, le=1000, description="Passes over the training tiles.")
    components: int = Field(25, ge=1, le=49, description="Principal components kept as layers.")
    seed: int = Field(0, ge=0, description="The seed of the classes, the split and the training.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.path is None) == (not self.years):
            raise ValueError("needs either `path` (one image) or `years` (an image for each)")
        if (self.proxy is None) == (self.extractor is None):
            raise ValueError("needs either `proxy` (to learn from) or `extractor` (a saved one)")
        return self

    def read(self, site: StudyArea) -> Scenes:
        if not imagery.is_installed():
            raise InputError(
                f"Covariate {site.name!r} needs PyTorch. Install it with: {imagery.INSTALL}"
            )
        from finegrid.covariates.imagery.extractor import Extractor
        from finegrid.covariates.imagery.resnet import Backbone

        cells = np.unique(Areas(site.units.make_valid()).shares(site.grid).indices)
        images: dict[Any, Any] = dict(sorted(self.years.items())) or {None: self.path}
        _nearest_images(site, list(images))
        rasters = {year: site.open_raster(image, self) for year, image in images.items()}
        site.worth_caching = True
        if len(cells) * len(images) > MANY_TILES:
            site.warn(f"{len(cells) * len(images):,} tiles will take long without a GPU.")
        saved = self.extractor and Extractor.load(self.extractor, Backbone(self.weights))
        size = saved.record["size"] if saved else self.size
        tilers = {year: Tiler.of(raster, site, cells, size) for year, raster in rasters.items()}
        scenes = Scenes(site, tilers, cells, saved) if saved else self._fit(site, tilers, cells)
        record = scenes.extractor.record
        accuracy, commonest = record["history"][-1]["accuracy"], record["commonest"]
        (site.tell if accuracy > commonest else site.warn)(
            f"{record['weights']} (SHA-256 {record['sha256'][:12]}), fine-tuned "
            f"{'earlier' if saved else 'here'} on {record['tiles']:,} tiles, gets the class of "
            f"{accuracy:.0%} of the held-out tiles right. The commonest class has {commonest:.0%}."
        )
        return scenes

    def layers(self, window: Grid, data: Scenes) -> Layers:
        grid, components = data.site.grid, data.extractor.axes.shape[1]
        row, column = np.divmod(data.cells, grid.shape[1]) - np.reshape(grid.offset(window), (2, 1))
        inside = (row >= 0) & (row < window.shape[0]) & (column >= 0) & (column < window.shape[1])
        images, step = np.unique(_nearest_images(data.site, list(data.tilers)), return_inverse=True)
        rasters = np.full((components, len(images), *window.shape), np.nan, np.float32)
        for index, image in enumerate(images.tolist()):
            features = data.features(image, data.cells[inside])
            rasters[:, index, row[inside], column[inside]] = features.T
        timed = len(images) > 1
        return {
            Layer(f"pc{number:02d}", timed=timed): values[step if timed else 0]
            for number, values in enumerate(rasters, start=1)
        }

    def _fit(self, site: StudyArea, tilers: dict[Any, Tiler], cells: Ints) -> Scenes:
        """Learn from a sample of the tiles, unless the cache has what the same sample gave."""
        from finegrid.covariates.imagery.extractor import Extractor
        from finegrid.covariates.imagery.resnet import Backbone

        image, cell, tiles, values = self._examples(site, tilers, cells)
        classes = proxy_classes(values, self.classes, seed=self.seed)
        held_out = held_out_areas(site.grid.xy(cell), classes.labels, seed=self.seed)
        backbone, cache = Backbone(self.weights), Cache.default()
        settings = {key: getattr(self, key) for key in ("size", "epochs", "components", "seed")}
        inputs = fingerprint([tiles, values, classes.labels, held_out])
        key = digest(identity(Imagery.model_construct(), {}), inputs, backbone.checksum, settings)
        if entry := cache.load(key):
            (names, record), (features, *arrays) = entry
            fitted = Extractor.from_arrays(backbone, dict(zip(names, arrays, strict=True)), record)
        else:
            fitted, features = Extractor.fit(backbone, tiles, classes.labels, held_out, **settings)
            members = [values[classes.labels == each] for each in np.unique(classes.labels)]
            fitted.record["silhouettes"] = list(classes.silhouettes.items())
            fitted.record["classes"] = [
                {"tiles": len(some), "mean_proxy": float(some.mean())} for some in members
            ]
            learned = fitted.arrays()
            cache.store(key, [list(learned), fitted.record], [features, *learned.values()])
        known = {at: (cell[image == at], features[image == at]) for at in range(len(tilers))}
        return Scenes(site, tilers, cells, fitted, known)

    def _examples(
        self, site: StudyArea, tilers: dict[Any, Tiler], cells: Ints
    ) -> tuple[Ints, Ints, Floats, Floats]:
        """The image, the cell, the tile and the proxy's value of each example."""
        rng, parts = np.random.default_rng(self.seed), []
        proxy, side = self._proxy(site), max(tiler.side for tiler in tilers.values())
        steps = site.times.years
        for index, (year, tiler) in enumerate(tilers.items()):
            values = proxy.mean(axis=0)
            if year is not None and steps is not None and len(proxy) > 1:
                distance = np.abs(steps - year)
                values = proxy[distance == distance.min()].mean(axis=0)
            usable = cells[np.isfinite(values[cells])]
            some = np.sort(rng.permutation(usable)[: MOST_TILES // len(tilers)])
            tiles, shown = tiler.tiles(some)
            if tiler.side < side:
                scale = 1, 1, side / tiler.side, side / tiler.side
                tiles = zoom(tiles, scale, order=1, mode="nearest", grid_mode=True)
            some = some[shown]
            parts.append((np.full(len(some), index), some, tiles[shown], values[some]))
        image, cell, tiles, values = map(np.concatenate, zip(*parts, strict=True))
        if (found := len(np.unique(cell))) < FEWEST_TILES:
            raise InputError(
                f"Covariate {site.name!r}: {found} cells have both a tile and a proxy, and "
                f"learning takes {FEWEST_TILES}. Use smaller cells, or a saved `extractor`."
            )
        return image, cell, tiles, values

    def _proxy(self, site: StudyArea) -> Floats:
        """(time steps or 1, cells), with amounts per km2."""
        assert self.proxy is not None
        own = replace(site, name=f"{site.name}.proxy", facts={})
        built = BoundCovariate(self.proxy, own)(site.grid)
        layers = {layer: values for layer, values in built.items() if not layer.detail_of}
        if len(layers) > 1:
            raise InputError(
                f"The proxy of {site.name!r} gives the layers "
                f"{listing(layer.name for layer in layers)}. Choose one, with `band` or `measures`."
            )
        [(layer, values)] = layers.items()
        values = values / site.areas(site.grid) if layer.nature == "amount" else values
        return values.reshape(-1, site.grid.size)


def _nearest_images(site: StudyArea, years: list[Any]) -> Ints:
    """The position of each time step's image. Of two that are as near, the earlier is taken."""
    if len(years) == 1:
        return np.zeros(len(site.times), int)
    if (steps := site.times.years) is None:
        raise InputError(
            f"Covariate {site.name!r} has images of {listing(years)}, but the counts have no "
            "years. Give one image as `path`."
        )
    return np.abs(steps[:, None] - years).argmin(axis=1)
