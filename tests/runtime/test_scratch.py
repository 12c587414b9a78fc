import errno
import os
import tempfile

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr

from finegrid import load_run, make_map
from finegrid.core import arrays
from finegrid.core.grid import Grid
from finegrid.io import writers
from finegrid.runtime import scratch
from tests.studies import study_of, town


def on_disk(array):
    return isinstance(array.base, np.memmap)


def hourly_town():
    units, _ = town()
    table = pd.DataFrame({"id": units["id"], "H6": units["people"], "H7": units["people"] + 5})
    return study_of(units, counts={"path": table})


@pytest.fixture
def all_is_large(monkeypatch, tmp_path):
    """Makes every array large, and returns the folder in which they then lie."""

    def begin():
        monkeypatch.setattr(scratch, "MOST_BYTES_IN_MEMORY", 0)
        monkeypatch.setattr(arrays, "STRETCH", 7)
        monkeypatch.setattr(writers, "MOST_NETCDF_VALUES", 0)
        (tmp_path / "scratch").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
        return tmp_path / "scratch"

    return begin


def test_a_map_made_on_disk_is_the_map_made_in_memory(tmp_path, all_is_large):
    def written(name):
        run = make_map(hourly_town(), "area", draws=20)
        (tmp_path / name).mkdir()
        run.write(tmp_path / name)
        return run

    small = written("small")
    folder = all_is_large()
    assert on_disk(written("large").map.counts) and not list(folder.iterdir())
    assert not on_disk(small.map.counts)
    for name in "map.tif", "sd.tif", "q95.tif":
        with (
            rasterio.open(tmp_path / "small" / name) as expected,
            rasterio.open(tmp_path / "large" / name) as found,
        ):
            np.testing.assert_array_equal(found.read(), expected.read())
            assert found.descriptions == expected.descriptions
            assert found.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
    assert not list((tmp_path / "large").glob(".*")) + list((tmp_path / "large").glob("*.nc"))
    with (
        xr.open_dataset(tmp_path / "small" / "map.nc", decode_coords="all") as expected,
        xr.open_zarr(tmp_path / "large" / "map.zarr", decode_coords="all") as found,
    ):
        xr.testing.assert_equal(found.load(), expected)
        assert found.rio.crs == expected.rio.crs == small.map.grid.crs


def test_a_run_with_a_zarr_store_is_saved_twice_and_opened(tmp_path, all_is_large, monkeypatch):
    all_is_large()
    run = make_map(hourly_town(), "area")
    monkeypatch.setattr(type(run), "sections", lambda _: [])
    for _ in range(2):
        run.save(tmp_path / "run")
    np.testing.assert_allclose(load_run(tmp_path / "run").map.unit_totals(), run.map.units.counts)


@pytest.mark.parametrize("fault", ["values lost", "cut short"])
def test_a_raster_that_is_not_whole_on_disk_is_an_error(tmp_path, monkeypatch, fault):
    copy = writers._copy_as_cog

    def faulty(draft, path, side):
        if fault == "values lost":
            with rasterio.open(draft, "r+") as raster:
                raster.write(np.full((100, 600), np.nan), 1, window=((500, 600), (0, 600)))
        copy(draft, path, side)
        if fault == "cut short":
            os.truncate(path, path.stat().st_size - 100)

    monkeypatch.setattr(writers, "_copy_as_cog", faulty)
    grid = Grid(pyproj.CRS(32632), rasterio.Affine(100, 0, 0, 0, -100, 0), (600, 600))
    with pytest.raises(OSError, match="could not be written whole"):
        writers.write_layer(tmp_path / "map.tif", np.ones(grid.shape), grid)


def test_an_earlier_zarr_store_never_shows_through(tmp_path, all_is_large):
    all_is_large()
    writers.write_series(tmp_path, "map", xr.DataArray(np.full((2, 3, 3), np.nan)))
    assert len(list(tmp_path.glob("map.zarr/count/[0-9]*"))) == 2


def test_a_full_disk_is_an_error_and_not_a_crash(all_is_large, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    all_is_large()
    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    with pytest.raises(OSError, match=r"No space left.*Set TMPDIR"):
        scratch.scratch(10)
