"""Fine-tuning against a loop that runs the whole network, and a study of 8,000 tiles.

The tiles are real Sentinel-2 pixels, repeated. Their proxy is made up from their brightness.
"""

import os
import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from pyproj import CRS

from benchmarks.harness import data_folder, row, timed, timed_process
from finegrid import Study
from finegrid.core.grid import Grid
from finegrid.core.parallel import computing
from finegrid.covariates.imagery.kind import Imagery
from finegrid.io.writers import write_geotiff, write_layer

SIDE = 32
WEIGHTS, SIZE, EPOCHS = (Imagery.model_fields[key].default for key in ("weights", "size", "epochs"))


def scene(rows, columns):
    """An image of rows x columns tiles, and the brightness of each."""
    with rasterio.open(data_folder() / "landuse_muenster" / "s2_city.tif") as file:
        image = file.read([3, 2, 1])
    shape = rows * SIDE, columns * SIDE
    image = np.pad(image, [(0, 0), (0, shape[0]), (0, shape[1])], "reflect")
    image = image[:, : shape[0], : shape[1]]
    return image, image.reshape(3, rows, SIDE, columns, SIDE).mean(axis=(0, 2, 4))


def fine_tuning():
    """The peer is given the same fused, low-precision trunk, so only the reuse is measured."""
    from finegrid.covariates.imagery.resnet import Backbone, one_thread
    from finegrid.covariates.imagery.tuning import Trainer, fine_tune, frozen_outputs

    image, brightness = scene(16, 20)
    tiles = image.reshape(3, 16, SIDE, 20, SIDE).transpose(1, 3, 0, 2, 4).reshape(-1, 3, SIDE, SIDE)
    tiles = (tiles / np.percentile(tiles, 99)).clip(0, 1)
    labels = np.digitize(brightness.ravel(), np.quantile(brightness, [0.25, 0.5, 0.75]))
    test, train = np.split(np.arange(len(tiles)), [len(tiles) // 5])
    backbone = Backbone(WEIGHTS, device="cpu")

    def ours(epochs):
        frozen = frozen_outputs(backbone, tiles, SIZE)
        return fine_tune(Trainer(backbone, 4), frozen, labels, train, test, epochs)

    def plain_epoch():
        losses = [
            trainer.step(frozen_outputs(backbone, tiles[rows], SIZE), labels[rows])
            for rows in trainer.shuffled(train)
        ]
        trainer.classify(frozen_outputs(backbone, tiles[test], SIZE))
        return np.mean(losses)

    with one_thread(), computing(workers=1):
        trainer = Trainer(backbone, 4)
        first_loss = plain_epoch()
        epoch_seconds, _ = timed(plain_epoch)
        seconds, history = timed(lambda: ours(EPOCHS))
    np.testing.assert_allclose(history[0]["loss"], first_loss, rtol=0.02)
    details = {"tiles": len(tiles), "epochs": EPOCHS, "precision": str(backbone.dtype)}
    peer = "the whole network every epoch"
    return row(seconds, peer, EPOCHS * epoch_seconds, extrapolated=True, **details)


def image_features():
    """From files to 25 layers with default settings, fine-tuning included, and no cache."""
    image, brightness = scene(80, 100)
    cells = Grid(CRS(32632), Affine(500, 0, 480_000, 0, -500, 5_000_000), brightness.shape)
    pixels = Grid(cells.crs, cells.transform @ Affine.scale(1 / SIDE), image.shape[1:])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        colours = ["red", "green", "blue"]
        write_geotiff(folder / "image.tif", pixels, colours, list(image).__getitem__, "uint16")
        write_layer(folder / "proxy.tif", brightness, cells)
        area = gpd.GeoSeries([shapely.box(*cells.bounds)], crs=cells.crs)
        gpd.GeoDataFrame({"id": ["a"], "count": [1]}, geometry=area).to_file(folder / "units.gpkg")
        measured = timed_process("-m", __name__, folder)
    return row(measured.pop("seconds"), tiles=cells.size, **measured)


def build_layers(folder):
    os.environ["FINEGRID_CACHE_GB"] = "0"
    image = {"kind": "imagery", "path": folder / "image.tif", "proxy": folder / "proxy.tif"}
    region = Study(
        units={"path": folder / "units.gpkg", "id": "id", "count": "count"},
        grid={"resolution": 500},
        covariates={"image": image},
    ).region()
    assert (region.pieces.sum(), len(region.layers)) == (8000, 25)
    assert max(region.zonal.missing.values()) < 1e-9


JOBS = {"fine_tuning": fine_tuning, "image_features": image_features}

if __name__ == "__main__":
    build_layers(Path(sys.argv[1]))
