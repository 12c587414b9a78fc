import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial.distance import cdist

from finegrid.io.rasters import open_raster
from finegrid.io.writers import write_geotiff
from finegrid.parcels.attributes import parcel_attributes
from finegrid.parcels.extras import (
    colour_attributes,
    neighbour_means,
    shape_attributes,
    with_extras,
)
from tests.parcels.test_attributes import GRID, PARCELS, boxes, points


def image(path, bands):
    write_geotiff(path, GRID, [f"b{i}" for i in range(len(bands))], bands.__getitem__)
    return open_raster(path)


def test_colour_describes_the_parcels_own_known_pixels(tmp_path):
    bands = np.random.default_rng(0).gamma(3, 500, (3, *GRID.shape))
    bands[1, :20] = np.nan
    found = colour_attributes(PARCELS, image(tmp_path / "rgb.tif", bands)).iloc[1]
    own = bands[:, 20:50, 55:145]
    for name, layer in (("brightness", own.mean(axis=0)), ("band3_share", own[2] / own.sum(0))):
        expected = [layer.mean(), layer.std()]
        np.testing.assert_allclose(found[[f"{name}_MN", f"{name}_SD"]], expected, rtol=1e-4)


def test_many_bands_are_thinned(tmp_path):
    found = colour_attributes(PARCELS, image(tmp_path / "many.tif", np.ones((40, *GRID.shape))))
    assert found.shape[1] == 2 * 17
    np.testing.assert_allclose(found[["band1_share_MN", "band40_share_MN"]], 1 / 16)


@pytest.mark.parametrize("angle", [0, 33])
def test_shape_does_not_depend_on_the_turn(angle):
    (whole, corner) = boxes((0, 0, 200, 50), (150, 30, 200, 50))
    found = shape_attributes(gpd.GeoSeries([whole, whole - corner]).rotate(angle))
    expected = [[1, 50, 4, 1, 0.16 * np.pi], [0.9, 50, 4, 0.9, 0.144 * np.pi]]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("count", [3, 30])
def test_neighbours_are_the_six_nearest_others_and_skip_blanks(count):
    rng = np.random.default_rng(count)
    xy, table = rng.uniform(0, 900, (count, 2)), pd.DataFrame({"a": rng.normal(size=count)})
    table.loc[1, "a"] = np.nan
    expected = [table["a"][row].mean() for row in cdist(xy, xy).argsort()[:, 1:7]]
    found = neighbour_means(gpd.GeoSeries(shapely.points(xy)).buffer(1), table)
    np.testing.assert_allclose(found["near_a"], expected)


def test_extras_leave_the_papers_attributes_as_they_are(tmp_path):
    paper = parcel_attributes(PARCELS, pois={"shop": points([[9, 9]])})
    pd.testing.assert_frame_equal(with_extras(PARCELS, paper, []), paper)
    grey = image(tmp_path / "grey.tif", np.ones((1, *GRID.shape)))
    wider = with_extras(PARCELS.to_crs(4326), paper, image=grey)
    pd.testing.assert_frame_equal(wider["pois"], paper["pois"])
    assert wider.columns.unique("group").tolist() == ["pois", "shape", "neighbours"]
    assert wider.loc[0, ("shape", "area_ha")] == pytest.approx(4, rel=0.01)
