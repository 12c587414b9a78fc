import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine
from pyproj import CRS

from finegrid.core.grid import Grid
from finegrid.runtime.errors import InputError
from tests.builders import X0, Y0, box

SHAPES = gpd.GeoSeries([box(30, 30, 970, 470)], crs=32632)


def test_edges_fall_on_multiples_of_the_resolution_in_the_units_own_crs():
    grid = Grid.covering(SHAPES, 100)
    assert grid.bounds == (X0, Y0, X0 + 1000, Y0 + 500)
    assert grid.crs == SHAPES.crs


@pytest.mark.parametrize("crs", [4326, 3857])
def test_a_crs_that_is_not_true_to_scale_gives_way_to_a_local_one(crs):
    assert Grid.covering(SHAPES.to_crs(crs), 100) == Grid.covering(SHAPES, 100)


def test_resolution_is_in_metres_on_a_grid_in_feet():
    grid = Grid.covering(SHAPES.to_crs("+proj=utm +zone=32 +datum=WGS84 +units=ft"), 100)
    assert grid.shape == (5, 10)
    np.testing.assert_allclose(grid.cell_areas(), 0.01)
    np.testing.assert_allclose(grid.xy(np.array([0])), [[X0 + 50, Y0 + 450]])


def test_geographic_cells_have_their_true_areas():
    grid = Grid(CRS(4326), Affine(0.01, 0, 24, 0, -0.01, 61), (100, 3))
    cell = shapely.box(24, 60.99, 24.01, 61)
    area = abs(CRS(4326).get_geod().geometry_area_perimeter(cell)[0]) / 1e6
    assert grid.cell_areas()[0, 0] == pytest.approx(area, rel=1e-6)
    assert grid.cell_areas()[-1, 0] > 1.02 * area


def test_a_window_knows_where_it_lies():
    grid = Grid.covering(SHAPES, 100)
    window = grid.window(-2, 3, 4, 5)
    assert grid.offset(window) == (-2, 3)
    assert grid.span(window.bounds) == (-2, 3, 4, 5)


def test_an_absurd_resolution_is_refused_with_the_cell_count():
    with pytest.raises(InputError, match=r"413,6\d\d,\d\d\d,\d\d\d cells.*in metres"):
        Grid.covering(SHAPES, 0.001)


def test_a_stray_polygon_on_another_continent_is_refused():
    shapes = gpd.GeoSeries(
        [shapely.box(9, 45, 9.1, 45.1), shapely.box(-70, -30, -69, -29)], crs=4326
    )
    with pytest.raises(InputError, match="stray unit"):
        Grid.covering(shapes, 100)
