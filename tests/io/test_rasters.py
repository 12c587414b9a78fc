import pickle
from concurrent.futures import ThreadPoolExecutor

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import shapely
import xarray as xr
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import CRS

from finegrid import InputError, Study
from finegrid.core.grid import Grid
from finegrid.io import rasters
from finegrid.io.rasters import RasterOptions, open_raster

WEST, NORTH = 380_000, 6_680_000
CORNER = Affine(100, 0, WEST, 0, -100, NORTH)
FEET = "+proj=utm +zone=35 +ellps=GRS80 +units=us-ft"


def grid(size, shape, shift=0):
    return Grid(CRS(3067), Affine(size, 0, WEST + shift, 0, -size, NORTH - shift), shape)


def tiff(path, values, *, labels=None, **profile):
    values = np.array(values, ndmin=3)
    profile = {"crs": "EPSG:3067", "transform": CORNER} | profile
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(path, "w", "GTiff", dtype=values.dtype, **shape, **profile) as file:
        file.write(values)
        if labels:
            file.descriptions = labels
    return path


def array(values):
    height, width = np.shape(values)[-2:]
    coords = {"y": NORTH - 50 - 100 * np.arange(height), "x": WEST + 50 + 100 * np.arange(width)}
    dims = ("time", "y", "x")[-np.ndim(values) :]
    return xr.DataArray(values, coords, dims, name="light").rio.write_crs(3067)


def squares(cells):
    x, y = cells.centres(np.arange(cells.size))
    dx, dy = cells.transform.a / 2, cells.transform.e / 2
    return gpd.GeoSeries(shapely.box(x - dx, y + dy, x + dx, y - dy), crs=cells.crs)


def test_nodata_is_left_out_of_means_and_sums(tmp_path):
    raster = open_raster(tiff(tmp_path / "a.tif", [[1.0, 2], [-9999, 3]], nodata=-9999))
    assert_array_equal(raster.resample(grid(200, (1, 2)), "level"), [[[2, np.nan]]])
    assert_array_equal(raster.resample(grid(200, (1, 2)), "amount"), [[[6, np.nan]]])
    assert_array_equal(raster.resample(raster.grid, "share"), [[[1, 2], [np.nan, 3]]])
    assert_array_equal(raster.resample(grid(50, (1, 4)), "amount"), [[[0.25, 0.25, 0.5, 0.5]]])
    assert np.isnan(raster.resample(grid(100, (2, 2), shift=9000), "level")).all()


@pytest.mark.parametrize("fill", [-3.4e38, np.finfo("f4").min, 9.96921e36, 1e20, -9999, -32767])
def test_fill_values_must_be_tagged_or_declared(tmp_path, fill):
    values = np.float32([[1, fill]])
    with pytest.raises(InputError, match=r"dem\.tif holds.*`nodata = (\S+)`") as error:
        open_raster(tiff(tmp_path / "dem.tif", values)).read()
    advised = RasterOptions(nodata=float(str(error.value).split("= ")[1].strip("`.")))
    for raster in (
        open_raster(tmp_path / "dem.tif", options=advised),
        open_raster(tiff(tmp_path / "tagged.tif", values, nodata=fill)),
    ):
        assert_array_equal(raster.read()[0], [[[1, np.nan]]])


@given(
    crs=st.sampled_from([3067, 3879, 3857, 3035, FEET]),
    size=st.floats(45, 400),
    seed=st.integers(0, 99),
)
def test_resampling_equals_the_intersection_of_polygons(crs, size, seed):
    random = np.random.default_rng(seed)
    values = np.where(random.random((5, 6)) < 0.2, np.nan, random.gamma(1, 9, (5, 6)))
    raster = open_raster(array(values))
    pixels = squares(raster.grid)
    target = Grid.covering(pixels, size, crs=crs).padded(1)
    cells = squares(target).to_crs(3067).to_numpy()
    shared = shapely.area(shapely.intersection(cells[:, None], pixels.to_numpy())) / 1e4
    sums, cover = shared @ np.nan_to_num(values.ravel()), shared @ np.isfinite(values.ravel())
    amount, level = (raster.resample(target, nature).ravel() for nature in ("amount", "level"))
    assert np.nansum(amount, dtype=float) == pytest.approx(np.nansum(values), rel=1e-6)
    some = cover > 1e-3
    assert_allclose(amount[some], sums[some], rtol=1e-4)
    assert_allclose(level[some], sums[some] / cover[some], rtol=1e-4)
    assert np.isnan(level[cover == 0]).all()


@pytest.mark.parametrize(("crs", "size"), [(3067, 100), (3067, 30), (3067, 750), (3035, 170)])
def test_tiles_do_not_show(monkeypatch, crs, size):
    raster = open_raster(array(np.random.default_rng(0).random((2, 12, 15))))
    target = Grid.covering(squares(raster.grid), size, crs=crs)
    whole = raster.resample(target, "amount")
    monkeypatch.setattr(rasters, "TILE_VALUES", 200)
    assert_allclose(raster.resample(target, "amount"), whole, rtol=1e-6)


def test_the_top_of_16_bits_is_a_fill_value_and_negative_amounts_are_reported(tmp_path, caplog):
    with pytest.raises(InputError, match="`nodata = 65535`"):
        open_raster(tiff(tmp_path / "a.tif", np.uint16([[1, 65535]]))).read()
    saturated = open_raster(tiff(tmp_path / "bright.tif", np.uint16([[50_000, 65535]])))
    assert saturated.read()[0].max() == 65535
    raster = open_raster(tiff(tmp_path / "b.tif", np.float32([[65535, -200]])))
    raster.resample(raster.grid, "level")
    assert not caplog.text
    with pytest.raises(InputError, match="`nodata = -200`"):
        raster.resample(grid(200, (1, 1)), "amount")
    changes = open_raster(tiff(tmp_path / "c.tif", np.float32([[-3, -200]])))
    assert changes.resample(grid(200, (1, 1)), "amount") == -203
    assert "c.tif holds negative amounts" in caplog.text


def test_only_the_window_under_the_grid_is_read():
    raster = open_raster(array([[1.0, 2, -9999]]))
    assert raster.resample(grid(200, (1, 1)), "amount") == 3
    values, window = raster.read((WEST + 150, NORTH - 500, WEST + 160, NORTH + 500))
    assert (values.tolist(), window) == ([[[2]]], raster.grid.window(0, 1, 1, 2))
    with pytest.raises(InputError, match="outside the study area"):
        raster.read((0, 0, 1, 1))


@pytest.mark.parametrize("start", [0, -180])
def test_a_global_raster_has_no_seam(start):
    coords = {"lat": np.arange(-89.5, 90), "lon": np.arange(360) + start + 0.5}
    world = open_raster(xr.DataArray(np.ones((180, 1)) * (coords["lon"] % 360), coords))
    for west in (-2, 178):
        target = Grid(CRS(4326), Affine(1, 0, west, 0, -1, 52), (1, 4))
        assert_array_equal(world.resample(target, "level")[0, 0], (west + np.arange(4) + 0.5) % 360)


def test_large_integers_neither_wrap_nor_drift(tmp_path):
    raster = open_raster(tiff(tmp_path / "a.tif", np.full((40, 40), 2**31 - 3, "int32")))
    assert raster.read()[0][0, 0, 0] == 2**31 - 3
    assert raster.resample(grid(4000, (1, 1)), "amount") == np.float32(1600 * (2**31 - 3))
    small = open_raster(tiff(tmp_path / "b.tif", np.full((2, 2), 200, "uint8")))
    assert small.resample(grid(200, (1, 1)), "amount") == 800


def test_scale_offset_and_masks_apply(tmp_path):
    path = tiff(tmp_path / "a.tif", np.int16([[10, 7, 4]]), nodata=7)
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets = [0.5], [100]
        file.write_mask(np.array([[True, True, False]]))
    assert_array_equal(open_raster(path).read()[0], [[[105, np.nan, np.nan]]])


def test_shares_and_codes(tmp_path):
    codes = np.uint8([[1, 1, 1, 2, 9, 9], [1, 1, 3, 9, 9, 9]])
    raster = open_raster(tiff(tmp_path / "cover.tif", codes, nodata=9))
    shares = raster.shares(grid(200, (1, 3)), {"built": [1], "green": [2, 3], "sea": [4]})
    assert_allclose(shares[:, 0].T, [[1, 0, 0], [1 / 3, 2 / 3, 0], [np.nan] * 3])
    assert (raster.codes(raster.grid), raster.codes(grid(200, (1, 1)))) == ([1, 2, 3], [1])
    with pytest.raises(InputError, match="whole numbers"):
        open_raster(array([[0.5, 1]])).codes(raster.grid)


VALUES = np.arange(24.0).reshape(2, 3, 4)
MONTHS = pd.DatetimeIndex(["2020-01-01", "2020-02-01"])


@pytest.mark.parametrize("kind", ["tif", "vrt", "nc", "classic", "zarr", "glob", "list", "memory"])
def test_every_format_gives_the_same_raster(tmp_path, kind):
    source = tiff(tmp_path / "a.tif", VALUES, labels=["2020-01", "2020-02"])
    cube = array(VALUES).assign_coords(time=MONTHS)
    if kind == "vrt":
        rasterio.shutil.copy(source, source := tmp_path / "a.vrt", driver="VRT")
    elif kind == "nc":
        packed = {"light": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
        cube.sortby("y").to_netcdf(source := tmp_path / "a.nc", engine="h5netcdf", encoding=packed)
    elif kind == "classic":
        cube.to_netcdf(source := tmp_path / "a.nc", engine="scipy")
    elif kind == "zarr":
        cube.transpose("x", "time", "y").to_zarr(source := tmp_path / "a.zarr", consolidated=False)
    elif kind == "memory":
        source = rioxarray.open_rasterio(source).load()
    elif kind != "tif":
        files = [tiff(tmp_path / f"v2_lights_2020-0{i + 1}_avg.tif", VALUES[i]) for i in (0, 1)]
        source = files if kind == "list" else tmp_path / "v2_*.tif"
    raster = pickle.loads(pickle.dumps(open_raster(source)))
    assert raster.grid == grid(100, (3, 4))
    assert list(raster.stamps()) == list(MONTHS)
    with ThreadPoolExecutor(2) as pool:
        bands = list(pool.map(lambda band: raster.read(bands=[band])[0][0], [0, 1] * 4))
    assert_array_equal(bands, [*VALUES] * 4)
    assert_array_equal(raster.resample(grid(100, (1, 4)), "level"), VALUES[:, :1])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["H9", "H10"], [9, 10]),
        (["phones_2020_h10", "phones_2020_h11"], [10, 11]),
        (["pop_2010_100m", "pop_2020_100m"], [2010, 2020]),
        (["lights_v2_2019", "lights_v2_2020"], [2019, 2020]),
        (["F18_20200101_a", "F18_20200201_a"], list(MONTHS)),
        (["x_2020-01-01_avg", "x_2020-02-01_avg"], list(MONTHS)),
        (["lights_2020"], [2020]),
    ],
)
def test_times_inside_labels(tmp_path, labels, expected):
    raster = open_raster(tiff(tmp_path / "a.tif", VALUES[: len(labels)], labels=labels))
    assert raster.stamps().tolist() == expected


def test_bands_and_variables_are_chosen_by_key(tmp_path):
    path = tiff(tmp_path / "a.tif", VALUES, labels=["red", "nir"])
    for keys in ({"band": 2}, {"band": "NIR"}, {"bands": [2]}):
        assert_array_equal(open_raster(path, options=RasterOptions(**keys)).read()[0], VALUES[1:])
    with pytest.raises(InputError, match="from 1 to 2"):
        open_raster(path, options=RasterOptions(band=0))
    with pytest.raises(InputError, match=r"'nir'.*from 1 to 2: its bands have no names"):
        open_raster(tiff(tmp_path / "b.tif", VALUES), options=RasterOptions(band="nir"))
    both = xr.Dataset({"a": array(VALUES[0]), "b": array(VALUES[1])})
    with pytest.raises(InputError, match=r"'a', 'b'.*`variable`"):
        open_raster(both)
    assert_array_equal(open_raster(both, options=RasterOptions(variable="b")).read()[0], VALUES[1:])


def test_rasters_that_cannot_be_used(tmp_path):
    bare = tiff(tmp_path / "bare.tif", VALUES, crs=None)
    placed = open_raster(bare, options=RasterOptions(crs="EPSG:3067"))
    assert placed.grid == grid(100, (3, 4))
    with pytest.raises(InputError, match="no times"):
        placed.stamps()
    tile = tiff(tmp_path / "tile.tif", VALUES)
    rasterio.shutil.copy(tile, tmp_path / "mosaic.vrt", driver="VRT")
    tile.unlink()
    for name in ("text.tif", "text.nc"):
        (tmp_path / name).write_text("no raster")
    for source, message in [
        (bare, r"bare\.tif has no coordinate reference system.*`crs`"),
        ([bare, tiff(tmp_path / "other.tif", VALUES[:, :2])], "not on the grid of"),
        (tiff(tmp_path / "turned.tif", VALUES, transform=Affine(9, 1, 0, 1, -9, 0)), "rotated"),
        (array(VALUES).assign_coords(x=[0, 1, 2, 9]), "not evenly spaced"),
        (tmp_path / "mosaic.vrt", r"tile\.tif does not exist"),
        (tmp_path / "text.tif", r"text\.tif cannot be read"),
        (tmp_path / "text.nc", r"text\.nc cannot be read"),
        (tmp_path / "*.jp2", "No file matches"),
    ]:
        with pytest.raises(InputError, match=message):
            open_raster(source)


def test_an_esri_crs_without_a_code_is_read_as_aligned(data):
    raster = open_raster(data / "helsinki/covariates/harmful_land_use.tif")
    values, window = raster.read((370_000, 6_670_000, 390_000, 6_690_000))
    same = Grid(CRS(3067), window.transform, window.shape)
    assert_array_equal(raster.resample(same, "amount"), values)


@pytest.mark.parametrize(
    ("attrs", "packing"),
    [
        ({"valid_range": [0.0, 0.3]}, {}),
        ({"valid_max": 0.3}, {}),
        ({"valid_range": [0, 3]}, {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}),
        ({"valid_range": [0.0, 0.35]}, {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}),
    ],
)
def test_values_outside_a_valid_range_are_not_known(tmp_path, attrs, packing):
    values = array([[0.0, 0.3, 2.5]] * 2).assign_attrs(attrs).rename("v")
    values.encoding |= packing
    values.to_netcdf(tmp_path / "a.nc")
    assert_allclose(open_raster(tmp_path / "a.nc").read()[0], [[[0, 0.3, np.nan]] * 2])


def test_a_grid_like_a_raster_takes_the_crs_that_the_raster_lacks(tmp_path):
    def cells(like, **keys):
        shapes = gpd.GeoDataFrame({"id": [1], "n": 9}, geometry=squares(grid(200, (1, 1))))
        units = {"path": shapes, "id": "id", "count": "n"}
        return Study(units=units, grid={"like": like, **keys}).inputs.grid

    bare, placed = tiff(tmp_path / "bare.tif", VALUES, crs=None), tiff(tmp_path / "a.tif", VALUES)
    with pytest.raises(InputError, match="Set `crs`"):
        cells(bare)
    assert cells(bare, crs=3067) == cells(placed, crs=3067) == grid(100, (2, 2))
    with pytest.raises(InputError, match="leave `crs` out"):
        cells(placed, crs=3035)
