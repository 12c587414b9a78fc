import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from finegrid.parcels.roads import parcels_from_roads
from finegrid.runtime.errors import InputError

RING = [(0, 0), (400, 0), (400, 300), (0, 300), (0, 0)]


def placed(shapes):
    return gpd.GeoSeries(shapes, crs=32633).translate(500_000, 5_000_000)


def areas(*lines, widths=10, **options):
    roads = placed([shapely.LineString(line) for line in lines])
    return sorted(parcels_from_roads(roads, widths, **options).area.round())


def test_each_level_takes_its_own_width():
    assert areas(RING, [(100, 0), (100, 300)], widths=[40, 20]) == [70 * 260, 270 * 260]


@pytest.mark.parametrize("gap", [0.001, 3, 99])
def test_a_loose_end_is_extended_to_the_road_ahead(gap):
    assert areas(RING, [(100, 0), (100, 300 - gap)]) == [90 * 290, 290 * 290]


def test_a_road_that_reaches_nothing_is_dropped():
    assert areas(RING, [(100, 0), (100, 150)]) == [390 * 290]
    assert areas(RING, [(100, 0), (100, 250)], extend=0) == [390 * 290]


def test_ends_that_just_miss_each_other_are_joined():
    assert len(areas(RING, [(200, 0), (200, 140)], [(202, 300), (202, 160)])) == 2


def test_two_extensions_can_meet_at_a_corner():
    assert areas(RING, [(200, 0), (200, 100)], [(0, 150), (150, 150)])[0] == 190 * 140


def test_an_overshoot_does_not_cut_the_next_parcel():
    assert len(areas(RING, [(320, 0), (320, 300)], [(0, 150), (322, 150)])) == 3


def test_small_pieces_are_dropped():
    assert areas(RING, [(25, 0), (25, 300)]) == [365 * 290]


def test_a_boundary_closes_parcels_and_takes_no_land():
    boundary = placed([shapely.box(0, 0, 400, 300)])
    assert areas([(100, -50), (100, 280)], boundary=boundary) == [95 * 300, 295 * 300]
    with pytest.raises(InputError, match="no road lies within the boundary"):
        areas([(900, 0), (900, 50)], boundary=boundary)


def test_roads_that_enclose_nothing_are_explained():
    with pytest.raises(InputError, match=r"enclose no land.*\[boundary\]"):
        areas([(0, 0), (500, 0)], [(250, -300), (250, 300)])
    with pytest.raises(InputError, match="The largest has 1,600 m2"):
        areas([(0, 0), (50, 0), (50, 50), (0, 50), (0, 0)])


@given(st.integers(0, 10**6))
def test_parcels_are_valid_apart_and_the_same_in_any_order_or_crs(seed):
    rng = np.random.default_rng(seed)
    streets = shapely.linestrings(rng.uniform(0, (400, 300), (6, 2, 2)))
    roads = placed([shapely.LineString(RING), *streets])
    parcels = parcels_from_roads(roads, 10, min_area_m2=500)
    assert parcels.is_valid.all()
    assert parcels.union_all().area == pytest.approx(parcels.area.sum())
    again = parcels_from_roads(roads[::-1].to_crs(4326), 10, min_area_m2=500)
    np.testing.assert_allclose(again.area, parcels.area, rtol=1e-3)
