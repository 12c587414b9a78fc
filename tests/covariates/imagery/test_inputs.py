"""What needs no PyTorch: keys, tiles and classes."""

import numpy as np
import pytest

from finegrid import InputError
from finegrid.core.times import STATIC
from finegrid.covariates import imagery
from finegrid.covariates.imagery.classes import proxy_classes
from finegrid.covariates.imagery.kind import Imagery
from finegrid.covariates.imagery.tiles import Tiler
from finegrid.covariates.site import StudyArea
from finegrid.io.rasters import open_raster
from tests.covariates.inputs import GRID, UNITS, build, tif


def tiler(path):
    return Tiler.of(
        open_raster(path), StudyArea("it", UNITS.geometry, GRID, STATIC), np.arange(80), 64
    )


@pytest.mark.parametrize("number", [2, 4, 7])
def test_the_silhouette_finds_planted_classes_in_order(number):
    rng = np.random.default_rng(number)
    planted = rng.integers(number, size=400)
    classes = proxy_classes(10 * planted + rng.normal(0, 0.7, 400))
    np.testing.assert_array_equal(classes.labels, planted)
    assert max(classes.silhouettes, key=classes.silhouettes.get) == number


def test_a_flat_proxy_is_refused():
    with pytest.raises(InputError, match="does not fall into"):
        proxy_classes(np.append(np.zeros(500), 9))


def test_a_tile_holds_the_pixels_of_its_cell_in_colour_order(tmp_path):
    image = np.random.default_rng(0).uniform(100, 900, (4, 40, 50)).astype(np.float32)
    image[:, :3, :5], image[:, 5, 5] = np.nan, np.nan
    found = tiler(tif(tmp_path / "a.tif", image, 20, labels=["blue", "green", "red", "nir"]))
    tiles, shown = found.tiles(np.array([37, 0, 11]))
    assert shown.tolist() == [True, False, True]
    assert np.isfinite(tiles).all()
    stretched = (image[[2, 1, 0], 15:20, 35:40].T - found.low) / (found.high - found.low)
    np.testing.assert_allclose(tiles[0], stretched.T.clip(0, 1), atol=1e-6)
    np.testing.assert_allclose([found.low, found.high], [[108] * 3, [892] * 3], atol=8)


def test_unnamed_bands_and_coarse_pixels_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"bands = \[3, 2, 1\]"):
        tiler(tif(tmp_path / "a.tif", np.ones((4, 40, 50)), 20))
    with pytest.raises(InputError, match="pixels of 100 m"):
        tiler(tif(tmp_path / "b.tif", np.ones((3, 8, 10))))


def test_paths_are_relative_to_the_study_and_names_are_left_alone(tmp_path):
    keys = {"years": {"2013": "a.tif"}, "proxy": "b.tif", "weights": "places.pth.tar"}
    kind = Imagery.model_validate(keys, context={"folder": tmp_path})
    assert [kind.years[2013], kind.proxy.path, kind.weights] == [
        tmp_path / name for name in ("a.tif", "b.tif", "places.pth.tar")
    ]
    assert kind.model_dump(mode="json")["proxy"]["kind"] == "raster"
    assert Imagery(**keys | {"weights": "microsoft/resnet-50"}).weights == "microsoft/resnet-50"
    with pytest.raises(InputError, match="either `proxy`"):
        Imagery(path="a.tif")


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setattr(imagery, "is_installed", lambda: False)
    image = tif(tmp_path / "a.tif", np.ones((3, 40, 50)), 20)
    with pytest.raises(InputError, match=r"pip install \S+\[imagery\]"):
        build("imagery", image, proxy=image)
