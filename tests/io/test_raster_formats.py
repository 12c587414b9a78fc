"""Mosaics, packed and damaged files, and the conventions of NetCDF and Zarr."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import CRS

from finegrid import InputError, Study
from finegrid.core.grid import Grid
from finegrid.core.times import Times
from finegrid.io.rasters import RasterOptions, open_raster
from tests.builders import X0, Y0, box
from tests.covariates.inputs import GRID, build, frame, tif

VALUES = np.arange(1, 81, dtype=np.float32).reshape(GRID.shape)


def vrt(path, *tiles, pixel=100, width=10):
    """A mosaic of (name, first column, columns)."""
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="{int(name[0] != "/")}">{name}'
        f'</SourceFilename><SrcRect xOff="0" yOff="0" xSize="{size}" ySize="8"/>'
        f'<DstRect xOff="{left}" yOff="0" xSize="{size}" ySize="8"/></SimpleSource>'
        for name, left, size in tiles
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="8"><SRS>{GRID.crs.to_string()}</SRS>'
        f"<GeoTransform>{X0},{pixel},0,{Y0 + 800},0,{-pixel}</GeoTransform>"
        f'<VRTRasterBand dataType="Float32" band="1">{sources}</VRTRasterBand></VRTDataset>'
    )
    return path


def cube(values, **attrs):
    coords = {"y": Y0 + 750 - 100.0 * np.arange(8), "x": X0 + 50 + 100.0 * np.arange(10)}
    array = xr.DataArray(values, coords, ("time", "y", "x")[-values.ndim :], name="v", attrs=attrs)
    return array.assign_coords(crs=((), 0, {"crs_wkt": GRID.crs.to_wkt()}))


def read(path, **keys):
    return open_raster(path, options=RasterOptions(**keys)).resample(GRID, "level")


@pytest.mark.parametrize("keys", [{}, {"absent": "zero"}])
def test_a_gap_between_tiles_is_unknown(tmp_path, keys):
    tif(tmp_path / "t.tif", VALUES[:, :4] - 1)
    inner = vrt(tmp_path / "inner.vrt", ("t.tif", 0, 4), ("t.tif", 6, 4))
    expected = np.hstack([VALUES[:, :4] - 1, np.full((8, 2), np.nan), VALUES[:, :4] - 1])
    for path in (inner, vrt(tmp_path / "outer.vrt", ("inner.vrt", 0, 10))):
        assert_array_equal(build("raster", path, nature="amount", **keys)["it"], expected)


@pytest.mark.parametrize("where", ["zip", "gzip", "netcdf", "memory"])
def test_a_changed_tile_behind_a_vrt_gives_the_new_layer(tmp_path, where):
    packed, tile = tmp_path / f"t.{where}", tmp_path / "t.tif"
    name = {
        "zip": f"/vsizip/{packed}/t.tif",
        "gzip": f"/vsigzip/{packed}",
        "netcdf": 'NETCDF:"t.nc":v',
        "memory": f"/vsimem/{tmp_path.name}.tif",
    }[where]
    path, identities = vrt(tmp_path / "m.vrt", (name, 0, 10), pixel=50), []
    units = {"path": frame([box(0, 0, 1000, 800)], id=[1], n=1), "id": "id", "count": "n"}
    for values in (np.ones_like(VALUES), VALUES):
        tif(name if where == "memory" else tile, values)
        if where == "zip":
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(tile, "t.tif")
        elif where == "gzip":
            packed.write_bytes(gzip.compress(tile.read_bytes()))
        elif where == "netcdf":
            cube(values).to_netcdf(tmp_path / "t.nc", engine="h5netcdf")
        assert np.nansum(build("raster", path, nature="amount")["it"]) == values.sum()
        layer = {"kind": "raster", "path": path}
        study = Study(units=units, grid={"resolution": 100}, covariates={"c": layer})
        identities.append(study.inputs.identity)
    assert identities == [None, None] if where == "memory" else len({*identities} - {None}) == 2


@pytest.mark.parametrize("fourth", [0, np.arange(10)])
def test_a_fourth_band_of_bytes_hides_nothing(tmp_path, fourth):
    bands = np.uint8([VALUES, VALUES + 1, VALUES + 2, np.broadcast_to(fourth, GRID.shape)])
    assert_array_equal(read(tif(tmp_path / "a.tif", bands)), bands)


def test_true_transparency_hides_the_colours(tmp_path):
    path = tif(tmp_path / "a.tif", np.uint8([VALUES] * 3 + [255 * (VALUES > 9)]))
    assert_array_equal(read(path, bands=[4, 1])[1], np.where(VALUES > 9, VALUES, np.nan))


@pytest.mark.parametrize("west", [-180.5, -0.5])
def test_a_global_raster_may_repeat_a_column(west):
    lon, lat = west + 0.5 + np.arange(361), np.arange(-10.0, -25, -1)
    values = np.broadcast_to(lon % 360, (15, 361))
    raster = open_raster(xr.DataArray(values, {"lat": lat, "lon": lon}))
    fiji = Grid(CRS(3460), Affine(20_000, 0, 2_000_000, 0, -20_000, 4_000_000), (2, 16))
    (found,) = raster.resample(fiji, "level")
    assert_allclose(found[:, [0, 6, 11]], [[179, 180, 181]] * 2)
    assert np.isfinite(found).all()


@pytest.mark.parametrize("driver", ["GTiff", "ENVI", "PNG", "EHdr", "AAIGrid", "netCDF", "gzip"])
def test_a_cut_file_is_an_error(tmp_path, driver):
    noise = np.random.default_rng(0).integers(1, 200, (160, 200), np.uint8)
    whole = tif(tmp_path / "whole.tif", noise, pixel=5)
    path = tmp_path / {"netCDF": "cut.nc", "gzip": "cut.tif.gz"}.get(driver, "cut.bin")
    if driver == "gzip":
        path.write_bytes(gzip.compress(whole.read_bytes()))
    else:
        rasterio.shutil.copy(whole, path, driver=driver)
    assert_allclose(read(path), read(whole))
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(InputError, match=r"cut\..*whole"):
        read(path)


def test_a_tiff_that_has_lost_its_scale_is_an_error(tmp_path):
    path = tif(tmp_path / "a.tif", VALUES)
    with rasterio.open(path, "r+") as file:
        file.scales = [0.5]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="tags are cut off"):
        read(path)


def test_a_damaged_zarr_chunk_is_an_error(tmp_path):
    cube(VALUES).to_zarr(path := tmp_path / "a.zarr", zarr_format=2, consolidated=False)
    (path / "v/0.0").write_bytes((path / "v/0.0").read_bytes()[:9])
    with pytest.raises(InputError, match=r"a\.zarr cannot be read"):
        read(path)


@pytest.mark.parametrize("signed", [False, True])
def test_nodata_names_the_stored_value_of_a_packed_variable(tmp_path, signed):
    stored = np.where(VALUES == 1, 65535, VALUES).astype(np.uint16)
    attrs = {"scale_factor": 0.5} | ({"_Unsigned": "true"} if signed else {})
    cube(stored.view(np.int16) if signed else stored, **attrs).to_netcdf(path := tmp_path / "a.nc")
    with pytest.raises(InputError, match="`nodata = 65535`"):
        read(path)
    assert_array_equal(read(path, nodata=65535)[0], np.where(VALUES == 1, np.nan, VALUES / 2))


@pytest.mark.parametrize("described", ["wkt", "cf", "key"])
def test_coordinates_may_be_in_kilometres(tmp_path, described):
    array, keys = cube(VALUES), {}
    array = array.assign_coords({d: (d, array[d].data / 1000, {"units": "km"}) for d in "xy"})
    if described == "cf":
        mapping = GRID.crs.to_cf() | {"false_easting": 500.0}
        del mapping["crs_wkt"]
        array = array.assign_coords(crs=((), 0, mapping)).assign_attrs(grid_mapping="crs")
    elif described == "key":
        keys = {"crs": "+proj=utm +zone=32 +datum=WGS84 +units=km"}
    array.to_netcdf(tmp_path / "a.nc")
    assert_allclose(read(tmp_path / "a.nc", **keys)[0], VALUES, 1e-5)


@pytest.mark.parametrize(
    ("units", "calendar", "steps", "expected"),
    [
        ("days since 2020-01-01", "noleap", [59, 365], ["2020-03-01", "2021-01-01"]),
        ("days since 2021-01-01", "360_day", [59, 60], ["2021-02-28", "2021-03-01"]),
        ("months since 1960-01-01", "standard", [720.5, 721.5], ["2020-01-01", "2020-02-01"]),
        ("years since 2000-1-1 00:00", "365_day", [0, 20], ["2000-01-01", "2020-01-01"]),
        ("hours since 2020-01-01", "standard", [6, 7], ["2020-01-01 06:00", "2020-01-01 07:00"]),
    ],
)
def test_times_of_any_calendar_are_dates(tmp_path, units, calendar, steps, expected):
    time = ("time", steps, {"units": units, "calendar": calendar})
    stack = cube(np.array([VALUES, VALUES])).assign_coords(time=time)
    stack.to_netcdf(tmp_path / "a.nc")
    stack[1].to_netcdf(tmp_path / "b.nc")
    assert open_raster(tmp_path / "a.nc").stamps().tolist() == list(pd.to_datetime(expected))
    assert open_raster(tmp_path / "b.nc").labels == [pd.Timestamp(expected[1])]


@pytest.mark.parametrize(("bands", "version"), [(1, 2), (3, 2), (1, 3)])
def test_zarr_as_gdal_writes_it(tmp_path, bands, version):
    values, path = np.array([VALUES + band for band in range(bands)]), tmp_path / "a.zarr"
    rasterio.shutil.copy(tif(tmp_path / "a.tif", values), path, "Zarr", format=f"ZARR_V{version}")
    assert_array_equal(read(path), values)


@pytest.mark.parametrize(
    "names",
    [
        (
            "VNL_v21_npp_2021_global_vcmslcfg_c202205302300.average_masked.dat.tif.gz",
            "VNL_v22_npp-j01_2022_global_vcmslcfg_c202303062300.average_masked.dat.tif.gz",
        ),
        ("VNL_v2_npp_202104-202203_global_vcmcfg.tif", "VNL_v21_npp_2022_global_vcmslcfg.tif"),
        ("F162021.v4b_web.stable_lights.avg_vis.tif", "F182022.v4c_web.stable_lights.avg_vis.tif"),
    ],
)
def test_annual_night_lights_under_their_producers_names(tmp_path, names):
    folder, years = tmp_path / "lights", np.array([VALUES - 1, 2 * VALUES])
    folder.mkdir()
    for name, values in zip(names, years, strict=True):
        content = tif(tmp_path / "a.tif", values).read_bytes()
        (folder / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    layer = build("nightlights", folder / "*", Times.from_labels([2021, 2022]))["it"]
    assert_allclose(layer, years / 100, 1e-5)
    # A year in which a pixel is dark counts in its mean.
    assert_allclose(build("nightlights", folder / "*")["it"], years.mean(axis=0) / 100, 1e-5)
    assert len(list(folder.iterdir())) == 2
