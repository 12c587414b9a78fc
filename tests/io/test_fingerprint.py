import os
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from shapely import Point

from finegrid.io import fingerprint as module
from finegrid.io.fingerprint import fingerprint

VRT = '<VRTDataset><SourceFilename relativeToVRT="1">t.tif</SourceFilename></VRTDataset>'


@pytest.mark.parametrize(
    ("source", "changed"),
    [
        ("a.shp", "a.dbf"),
        ("a.shp", "a.PRJ"),
        ("t.tif", "t.tif.aux.xml"),
        ("m.vrt", "t.tif"),
        ("z.zarr", "z.zarr/c/0"),
        ("*.tif", "u.tif"),
    ],
)
def test_every_part_of_an_input_counts_but_not_its_folder(tmp_path, source, changed):
    folder = tmp_path / "study [1]"
    (folder / "z.zarr/c").mkdir(parents=True)
    for name in ("a.shp", "a.dbf", "t.tif", "z.zarr/c/0"):
        (folder / name).write_text("old")
    (folder / "m.vrt").write_text(VRT)
    before = fingerprint(folder / source)
    assert fingerprint(shutil.copytree(folder, tmp_path / "moved") / source) == before
    (folder / changed).write_text("new")
    assert fingerprint(folder / source) != before


def test_a_large_file_is_hashed_again_once_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "LARGE", 0)
    path = tmp_path / "a.tif"
    path.write_text("old")
    os.utime(path, (0, 0))
    before = fingerprint(path)
    path.write_text("new")
    assert fingerprint(path) != before


def test_a_lazy_array_is_hashed_by_its_values(tmp_path):
    hashes = set()
    for value in (1, 2, 1):
        xr.DataArray([value], name="v").to_netcdf(tmp_path / "a.nc")
        with xr.open_dataset(tmp_path / "a.nc") as lazy:
            hashes.add(fingerprint(lazy))
    assert len(hashes) == 2


def objects():
    points = gpd.GeoDataFrame({"n": [1]}, geometry=[Point(0, 0)], crs=3067)
    array = xr.DataArray(np.eye(2), {"y": [1, 0], "x": [0, 1]})
    return [
        points,
        points.assign(n=2),
        points.rename(columns={"n": "m"}),
        points.set_crs(3879, allow_override=True),
        points.set_geometry([Point(0, 1e-9)], crs=3067),
        points.geometry,
        points.geometry.set_axis([5]),
        pd.DataFrame({"id": ["a-b", "c"]}),
        pd.DataFrame({"id": ["a", "b-c"]}),
        pd.DataFrame({"id": [1, "a"]}),
        pd.DataFrame({"id": ["1", "a"]}),
        pd.DataFrame({"id": ["1", "a"]}, index=[5, 6]),
        array,
        array + 1,
        array.assign_coords(x=[1, 2]),
        array.assign_attrs(nodata=0),
        array.to_dataset(name="a"),
    ]


def test_objects_in_memory_are_hashed_by_content():
    hashes = [fingerprint(each) for each in objects()]
    assert hashes == [fingerprint(each) for each in objects()]
    assert len(set(hashes)) == len(hashes)
