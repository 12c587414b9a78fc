import numpy as np
import pytest
from scipy import ndimage

from finegrid.core.times import Times
from finegrid.runtime.errors import InputError
from tests.covariates.inputs import FEET, GRID, bind, build, grid_in, tif

RNG = np.random.default_rng(0)


def plane(path, pixel):
    """Rising 3% to the east and 4% to the south, and reaching 1 km past the units."""
    south, east = (np.mgrid[: 3000 // pixel, : 3000 // pixel] + 0.5) * pixel
    return tif(path, 0.03 * east + 0.04 * south, pixel, west=-1000, north=1800)


def test_slope_is_horns(tmp_path):
    heights = RNG.uniform(0, 50, (10, 12))
    layers = build("terrain", tif(tmp_path / "dem.tif", heights, west=-100, north=900))
    rise = np.hypot(ndimage.sobel(heights, 0), ndimage.sobel(heights, 1))[1:-1, 1:-1] / 800
    np.testing.assert_allclose(layers["it.altitude"], heights[1:-1, 1:-1], rtol=1e-6)
    np.testing.assert_allclose(layers["it.slope"], np.degrees(np.arctan(rise)), atol=1e-4)


@pytest.mark.parametrize(
    ("pixel", "grid"),
    [(10, GRID), (300, GRID), (10, grid_in(4326, 0.001)), (10, grid_in(FEET, 300))],
)
def test_a_plane_has_one_slope_on_any_grid(tmp_path, pixel, grid):
    slope = build("terrain", plane(tmp_path / "dem.tif", pixel), grid=grid)["it.slope"]
    np.testing.assert_allclose(slope, np.degrees(np.arctan(0.05)), rtol=5e-3)


def test_slope_holds_beside_nodata_and_at_the_edge(tmp_path):
    heights = np.tile(np.arange(10.0) / 0.3048, (8, 1))
    heights[3, 4] = -9999
    dem = tif(tmp_path / "dem.tif", heights, nodata=-9999)
    expected = np.where(heights < 0, np.nan, np.degrees(np.arctan(0.01)))
    slope = build("terrain", dem, unit="feet", measures="slope")["it"]
    np.testing.assert_allclose(slope, expected, rtol=1e-5)


def test_land_cover_shares_and_masks(tmp_path):
    codes = RNG.integers(0, 4, (32, 40), np.uint8)
    path = tif(tmp_path / "cover.tif", codes, pixel=25)
    green = np.isin(codes, [2, 3]).reshape(8, 4, 10, 4).mean(axis=(1, 3))
    assert list(build("landcover", path)) == ["it.0", "it.1", "it.2", "it.3"]
    layers = build("landcover", path, classes={"green": [2, 3], "ice": 9})
    np.testing.assert_allclose(layers["it.green"], green)
    assert not layers["it.ice"].any()
    np.testing.assert_allclose(build("mask", path, classes=[2, 3])["it"], green)
    np.testing.assert_allclose(
        build("mask", path, invert=True)["it"], build("landcover", path)["it.0"]
    )
    with pytest.raises(InputError, match="none of the codes"):
        build("landcover", path, classes={"ice": 9})


def test_a_measured_raster_is_no_land_cover(tmp_path):
    path = tif(tmp_path / "dem.tif", np.arange(1280, dtype=np.int16).reshape(32, 40), pixel=25)
    with pytest.raises(InputError, match=r'1,280 categories.*kind = "raster"'):
        build("landcover", path)
    with pytest.raises(InputError, match="a share lies from 0 to 1"):
        build("raster", path, nature="share")


def test_bands_are_layers_or_steps(tmp_path):
    values = RNG.random((3, 20, 25))
    path = tif(tmp_path / "lights.tif", values, pixel=40, labels=["2015", "2016", "2017"])
    assert list(build("raster", path)) == ["it.2015", "it.2016", "it.2017"]
    bound = bind("raster", path, Times((2015, 2017)), nature="amount", statistic="max")
    ((layer, steps),) = bound(GRID).items()
    assert (layer.name, layer.timed, layer.statistic) == ("it", True, "max")
    np.testing.assert_allclose(steps.sum(axis=(1, 2)), values[[0, 2]].sum(axis=(1, 2)), rtol=1e-5)
    mean = build("raster", path, timed=True, nature="amount")["it"]
    assert mean.sum() == pytest.approx(values.sum() / 3, rel=1e-5)
    with pytest.raises(InputError, match="Choose one with `band`"):
        build("terrain", path)


def test_months_are_averaged_to_years_over_what_is_known(tmp_path):
    values = np.ones((3, 8, 10)) * np.array([1, 3, 7])[:, None, None]
    values[0, 0, 0] = np.nan
    path = tif(tmp_path / "lights.tif", values, labels=["2015-01", "2015-02", "2016-01"])
    years = build("raster", path, Times((2015, 2016)))["it"]
    np.testing.assert_allclose(years[:, 0, :2], [[3, 2], [7, 7]])


def test_cover_is_reported_and_a_miss_refused(tmp_path, caplog):
    part = bind("raster", tif(tmp_path / "part.tif", np.ones((8, 3))))
    assert part.describe()["covered"] == pytest.approx(0.3)
    assert "part.tif covers 30.0%" in caplog.text
    with pytest.raises(InputError, match=r"far.tif misses the units.*`crs`"):
        build("raster", tif(tmp_path / "far.tif", np.ones((8, 3)), west=5000))
