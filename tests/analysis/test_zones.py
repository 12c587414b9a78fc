import geopandas as gpd
import numpy as np
import pytest
import shapely

from finegrid.analysis.zones import Zones, zone_sums
from finegrid.core.allocation import allocate
from finegrid.models.area import Area
from finegrid.runtime.errors import InputError
from tests.builders import CRS, X0, Y0, box, region_of


def even_map(shapes, counts, **options):
    region = region_of(shapes, counts, **options)
    return allocate(region, Area().fit(region).predict)


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_a_shared_cell_is_split_by_unit_and_not_by_area(crs):
    shapes = [box(0, 0, 150, 100), box(150, 0, 300, 100)]
    counts = even_map(shapes, [30, 60])
    zones = [*shapes, box(100, 0, 150, 50), box(-500, -500, 900, 900), box(900, 0, 950, 50), None]
    laid = Zones.on(counts, gpd.GeoSeries(zones, crs=CRS).to_crs(crs))
    np.testing.assert_allclose(laid.sums(counts)[:, 0], [30, 60, 5, 90, 0, 0], atol=1e-6)
    assert laid.on_map.tolist() == [True] * 4 + [False] * 2
    assert laid.partial[:2].nnz == 0


@pytest.mark.parametrize("block_cells", [None, 9])
def test_sums_match_area_weighting_by_geometry(block_cells):
    corners = np.array([[0, 0], [930, 40], [700, 810], [20, 760]]) + np.array([X0, Y0])
    shapes = [shapely.Polygon(corners[[0, 1, 2]]), shapely.Polygon(corners[[0, 2, 3]])]
    counts = even_map(shapes, [700, 90], block_cells=block_cells)
    centres = np.random.default_rng(0).uniform(0, 900, (30, 2)) + np.array([X0, Y0])
    zones = gpd.GeoSeries(shapely.points(centres), crs=CRS).buffer(170)
    expected = sum(
        count * zones.intersection(shape).area / shape.area
        for count, shape in zip([700, 90], shapes, strict=True)
    )
    np.testing.assert_allclose(zone_sums(counts, zones)[:, 0], expected, atol=1e-6)


def test_zones_may_span_the_world_or_lie_on_its_far_side():
    counts = even_map([box(0, 0, 300, 100)], [30])
    zones = gpd.GeoSeries([shapely.box(-180, -90, 180, 90), shapely.box(98, -1, 99, 1)], crs=4326)
    np.testing.assert_allclose(zone_sums(counts, zones)[:, 0], [30, 0])


def test_zones_need_a_crs():
    counts = even_map([box(0, 0, 100, 100)], [1])
    with pytest.raises(InputError, match="no CRS"):
        zone_sums(counts, gpd.GeoSeries([box(0, 0, 50, 50)]))
