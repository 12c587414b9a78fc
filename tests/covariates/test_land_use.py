import numpy as np
import pytest

from finegrid.covariates import pixels
from finegrid.runtime.errors import InputError
from finegrid.spatial.landscape import landscape_metrics
from finegrid.spatial.patches import find_patches
from finegrid.spatial.texture import Glcm
from tests.builders import box
from tests.covariates.inputs import GRID, bind, build, frame, grid_in, overlaid, tif

RNG = np.random.default_rng(0)
COVER = RNG.integers(1, 4, (40, 50)).repeat(2, 0).repeat(2, 1).astype("uint8")
COVER[:10, :10] = 2
BAND = RNG.uniform(0, 1, (80, 100)).astype("float32")
CLASSES = {"impervious": [1], "vegetation": [2]}


def test_land_use_is_the_probability_times_the_share_of_the_cell(tmp_path):
    shapes = [box(30, 20, 480, 790), box(510, 0, 1000, 770)]
    frame(shapes, p_homes=[0.9, 0.25], p_parks=[0.1, 0.75]).to_file(tmp_path / "parcels.gpkg")
    layers = build("landuse", tmp_path)
    assert list(layers) == ["it.homes", "it.parks"]
    np.testing.assert_allclose(layers["it.homes"], overlaid(shapes, [0.9, 0.25]) / 1e4, atol=1e-6)
    with pytest.raises(InputError, match="has no probabilities"):
        build("landuse", frame(shapes, use=["a", "b"]))
    with pytest.raises(InputError, match="outside 0 to 1"):
        build("landuse", frame(shapes, p_homes=[90, 25]))


def test_each_cell_is_a_landscape_of_its_own(tmp_path):
    layers = build("landscape", tif(tmp_path / "cover.tif", COVER, 10), classes=CLASSES)
    own = COVER[30:40, 70:80].astype(int) - 1
    expected = landscape_metrics(find_patches(own, 0 * own, (10, 10)), 1).iloc[0]
    np.testing.assert_allclose([values[3, 7] for values in layers.values()], expected, rtol=1e-6)
    assert layers["it.AREA_MN_i"][0, 0] == 0


def test_texture_is_the_mean_of_the_pixels_windows(tmp_path):
    layers = build("texture", tif(tmp_path / "nir.tif", BAND, 10))
    low, high = np.percentile(BAND, [1, 99])
    entropy = Glcm().measures(((BAND - low) / (high - low) * 32).clip(0, 31).astype(int))[2]
    for name, values in (("it.NIR_MN", BAND), ("it.entropy", entropy)):
        expected = np.nanmean(values.reshape(8, 10, 10, 10), axis=(1, 3))
        np.testing.assert_allclose(layers[name], expected, rtol=1e-5)


@pytest.mark.parametrize("grid", [GRID, grid_in("EPSG:3857", 150)])
@pytest.mark.parametrize("kind", ["landscape", "texture"])
def test_any_window_in_any_blocks_gives_the_same_cells(tmp_path, monkeypatch, kind, grid):
    keys = {"classes": CLASSES} if kind == "landscape" else {}
    source = bind(kind, tif(tmp_path / "in.tif", COVER, 10), grid=grid, **keys)
    whole = source(grid)
    monkeypatch.setattr(pixels, "TILE", 35)
    for layer, part in source(grid.window(2, 3, 7, 9)).items():
        assert np.isfinite(part).any()
        np.testing.assert_allclose(part, whole[layer][2:7, 3:9], atol=1e-5)


def test_pixels_as_large_as_cells_and_unknown_metrics_are_refused(tmp_path):
    with pytest.raises(InputError, match="at most half a cell"):
        build("texture", tif(tmp_path / "coarse.tif", BAND[:8, :10]))
    with pytest.raises(ValueError, match="Did you mean 'SHDI'"):
        build("landscape", "cover.tif", classes=CLASSES, metrics=["SHD"])
