"""What an empty pixel means, kind by kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from finegrid import InputError, Study, make_map
from finegrid.io import rasters
from tests.builders import CRS, box
from tests.covariates.inputs import GRID, bind, build, frame, grid_in, tif

BUILT = np.random.default_rng(0).random(GRID.shape) < 0.3
AMOUNTS = np.where(BUILT, np.arange(1.0, 81).reshape(GRID.shape), 0).astype(np.float32)


def tagged(tmp_path, values, fill=-9999, **keys):
    """A raster in which zeros are stored as no data."""
    return tif(tmp_path / "a.tif", np.where(values == 0, fill, values), nodata=fill, **keys)


def test_nobody_is_put_on_land_that_is_tagged_as_empty(tmp_path):
    path = tagged(tmp_path, np.float32([[0, 0, 3, 4], [8, 0, 5, 9]]), north=200)
    units = frame([box(0, 0, 200, 200), box(200, 0, 400, 200)], id=["A", "B"], n=[100, 210])
    study = Study(
        units={"path": units, "id": "id", "count": "n"},
        grid={"resolution": 100},
        covariates={"c": {"kind": "raster", "path": path, "nature": "amount"}},
    )
    mapped = make_map(study, "proportional").map.raster()
    assert_allclose(mapped, [[0, 0, 30, 40], [100, 0, 50, 90]], 1e-6)


@pytest.mark.parametrize("fill", [0, -9999, np.nan])
@pytest.mark.parametrize(
    ("kind", "keys", "unit"),
    [
        ("raster", {"nature": "amount"}, 1),
        ("raster", {"nature": "share"}, 1),
        ("activity", {}, 1),
        ("nightlights", {}, 0.01),
    ],
)
def test_scattered_values_without_a_zero_have_nothing_between(tmp_path, kind, keys, unit, fill):
    path = tagged(tmp_path, AMOUNTS / 100, fill)
    assert_allclose(build(kind, path, **keys)["it"], unit * AMOUNTS / 100, 1e-6)


@pytest.mark.parametrize("kind", ["raster", "terrain"])
@pytest.mark.parametrize("fill", [0, -9999])
def test_a_level_is_unknown_where_it_is_empty_unless_the_key_says_zero(tmp_path, kind, fill):
    path = tagged(tmp_path, AMOUNTS, fill)
    assert_array_equal(np.isnan(next(iter(build(kind, path).values()))), ~BUILT)
    assert_array_equal(next(iter(build(kind, path, absent="zero").values())), AMOUNTS)


@pytest.mark.parametrize("keys", [{"absent": "unknown"}, {"nodata": 0}])
def test_a_key_can_say_that_empty_amounts_are_unknown(tmp_path, keys):
    layer = build("raster", tagged(tmp_path, AMOUNTS, 0), nature="amount", **keys)["it"]
    assert_array_equal(np.isnan(layer), ~BUILT)


def test_zeros_stored_anywhere_make_empty_pixels_unknown_in_every_window(tmp_path, monkeypatch):
    monkeypatch.setattr(rasters, "TILE_VALUES", 16)
    values = np.pad(np.where(BUILT, AMOUNTS, np.nan), (0, 9), constant_values=1)
    values[-1] = 0
    bound = bind("raster", tif(tmp_path / "a.tif", values), nature="amount")
    (corner,) = bound(GRID.window(0, 0, 3, 3)).values()
    assert_array_equal(np.isnan(corner), ~BUILT[:3, :3])


def test_a_window_without_values_is_as_empty_as_the_rest(tmp_path):
    values = AMOUNTS.copy()
    values[:3, :3] = 0
    bound = bind("raster", tagged(tmp_path, values), nature="amount")
    assert_array_equal(*bound(GRID.window(0, 0, 3, 3)).values(), np.zeros((3, 3)))


def test_stray_pixels_land_past_the_edge_and_a_blank_band_are_unknown(tmp_path):
    values = np.ones(GRID.shape, np.float32)
    values[2, 2] = values[5, 5] = 0
    assert_array_equal(
        np.isnan(build("raster", tagged(tmp_path, values), nature="amount")["it"]), values == 0
    )
    west = np.array([AMOUNTS[:, :6], np.zeros((8, 6))])
    layers = build("raster", tagged(tmp_path, west), nature="amount")
    assert_array_equal(layers["it.1"], np.pad(west[0], [(0, 0), (0, 4)], constant_values=np.nan))
    assert np.isnan(layers["it.2"]).all()


def test_one_area_of_values_is_refused_if_it_cuts_through_units(tmp_path):
    values = np.zeros(GRID.shape, np.float32)
    values[:, :5] = 3
    layer = build("raster", tagged(tmp_path, values), nature="amount")["it"]
    assert_array_equal(np.isnan(layer), values == 0)
    values[:, 5:7] = 3
    path = tagged(tmp_path, values)
    with pytest.raises(InputError, match=r'a\.tif is empty on 30%.*`absent = "zero"`'):
        build("raster", path, nature="amount")
    assert_array_equal(build("raster", path, nature="amount", absent="zero")["it"], values)


@pytest.mark.parametrize("fill", [0, 9])
@pytest.mark.parametrize("invert", [False, True])
def test_a_mask_is_a_share_of_the_whole_cell(tmp_path, fill, invert):
    water = np.zeros((32, 40), np.uint8)
    water[0, 0] = water[4:8, :4] = 1
    expected = np.zeros(GRID.shape)
    expected[:2, 0] = 1 / 16, 1
    layer = build("mask", tagged(tmp_path, water, fill, pixel=25), invert=invert)["it"]
    assert_allclose(layer, 1 - expected if invert else expected)


def test_land_that_a_mask_does_not_know_stays_habitable(tmp_path):
    path = tif(tmp_path / "a.tif", np.uint8([[1, 0, 9]]), nodata=9, west=50)
    assert_allclose(build("mask", path)["it"][0, :5], [0.5, 0.5, 0, 0, 0])
    assert_allclose(build("mask", path, invert=True)["it"][0, :5], [0, 0.5, 0.5, 0, 0])
    turned = build("mask", path, grid=grid_in(3035, 70))["it"]
    assert turned.sum() * 70**2 == pytest.approx(100**2, rel=0.01)


def test_a_raster_of_one_code_gives_the_share_that_it_marks(tmp_path):
    settled = np.zeros((16, 20), np.uint8)
    settled[0, 0] = 255
    path = tagged(tmp_path, settled, 0, pixel=50)
    ((name, layer),) = build("landcover", path).items()
    assert name == "it.255"
    assert_allclose(layer[0, :2], [0.25, 0])
    assert_allclose(build("raster", path)["it"][0, :2], [255 / 4, 0])


def test_holes_in_a_full_land_cover_are_unknown(tmp_path):
    codes = np.where(BUILT, 0, np.uint8([10, 50] * 5))
    assert_array_equal(np.isnan(build("landcover", tagged(tmp_path, codes, 0))["it.50"]), BUILT)


def fine(empty):
    """Values on pixels of 12.5 m, 64 by 80, with NaN where `empty` says."""
    values = np.random.default_rng(1).integers(1, 5, (64, 80)).astype(np.float32)
    values[empty] = np.nan
    return values


SPECKS = np.random.default_rng(2).random((64, 80)) < 0.7


@pytest.mark.parametrize("stray", [1, 0, np.nan])
@pytest.mark.parametrize("specks", [False, True])
@pytest.mark.parametrize("at", [(5, 5), (30, 60)])
def test_a_bare_margin_of_amounts_is_refused_whatever_one_pixel_holds(tmp_path, stray, specks, at):
    values = fine(SPECKS & specks)
    values[:, 50:] = np.nan
    values[at] = stray
    path, grid = tif(tmp_path / "a.tif", values, pixel=12.5), grid_in(CRS, 12.5, 0)
    with pytest.raises(InputError, match='`absent = "zero"`'):
        build("raster", path, grid=grid, nature="amount")


@pytest.mark.parametrize(
    ("kind", "keys", "gap"),
    [
        ("landcover", {}, np.s_[:, 32:]),
        ("nightlights", {}, np.s_[:, 32:]),
        ("raster", {"nature": "share"}, np.s_[16:40, 32:56]),
    ],
)
def test_a_margin_or_a_cloud_stays_unknown_beside_a_stray_hole(tmp_path, kind, keys, gap):
    values = fine(gap) / (10 if keys else 1)
    values[5, 5] = np.nan
    layer, *_ = build(kind, tif(tmp_path / "a.tif", values, pixel=12.5), **keys).values()
    # Night lights reach one pixel into a gap.
    assert_array_equal(np.isnan(layer[:, 5:]), np.isnan(fine(gap))[::8, 40::8])


def test_one_stored_zero_leaves_scattered_amounts_with_nothing_between(tmp_path):
    values = fine(SPECKS)
    values[0, 0] = 0
    layer = build("raster", tif(tmp_path / "a.tif", values, pixel=12.5), nature="amount")["it"]
    assert_allclose(layer, np.nansum(values.reshape(8, 8, 10, 8), axis=(1, 3)), 1e-6)
