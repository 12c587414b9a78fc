import numpy as np
import pytest

from finegrid.core.allocation import allocate
from finegrid.core.layers import Layer
from finegrid.models.area import Area
from finegrid.study.adjustment import adjust_census
from tests.builders import box, region_of

WEIGHT = Layer("weight")
WATER = Layer("water", "share", role="mask")
HALVES = [box(0, 0, 200, 100), box(200, 0, 400, 100)]


def by_weight(cells):
    return cells.column(WEIGHT).astype(float)[:, None]


def by_area(region, **options):
    return allocate(region, Area().fit(region.observed()).predict, **options)


def test_a_shared_cell_gets_a_piece_of_each_unit():
    region = region_of([box(0, 0, 150, 100), box(150, 0, 300, 100)], [30, 60])
    np.testing.assert_allclose(by_area(region).raster(), [[20, 30, 40]])


def test_outside_is_nan_and_an_empty_unit_is_zero():
    region = region_of([box(0, 0, 100, 100), box(200, 0, 300, 100)], [0, 7])
    np.testing.assert_array_equal(by_area(region).raster(), [[0, np.nan, 7]])


def test_a_unit_far_smaller_than_a_cell_loses_nobody():
    speck = box(10, 10, 10.1, 10.1)
    region = region_of([speck, box(0, 0, 200, 100).difference(speck)], [40, 100])
    assert by_area(region).raster().sum() == pytest.approx(140, rel=1e-12)


def test_a_unit_without_weight_is_spread_evenly_and_named(caplog):
    region = region_of([box(0, 0, 200, 200)], [500], {WEIGHT: np.zeros((2, 2))})
    np.testing.assert_allclose(allocate(region, by_weight).raster(), 125)
    assert "no weight to any cell of 'a'" in caplog.text


def test_a_unit_without_a_count_is_predicted_and_named(caplog):
    np.testing.assert_allclose(by_area(region_of(HALVES, [10, np.nan])).raster(), 5)
    assert "'b' have no count" in caplog.text


def test_huge_counts_and_tiny_weights_do_not_drift():
    region = region_of(HALVES, [2**53 - 1, 3], {WEIGHT: [[1, 2, 3, 4]]})
    counts = allocate(region, lambda cells: by_weight(cells) * 1e-305)
    np.testing.assert_allclose(counts.unit_totals(), region.counts, rtol=1e-14)


def test_allocating_from_parents_keeps_only_their_totals():
    region = region_of(HALVES, [90, 10], {WEIGHT: [[1, 2, 3, 4]]}, parent=["p", "p"])
    counts = allocate(region, by_weight, allocate_from="parent")
    np.testing.assert_allclose(counts.raster(), [[10, 20, 30, 40]])


def test_the_mask_is_honoured_except_where_it_covers_a_whole_unit(caplog):
    region = region_of(HALVES, [30, 8], {WATER: [[1, 0.5, 1, 1]]})
    np.testing.assert_allclose(by_area(region).raster(), [[0, 30, 4, 4]])
    assert "'b' lie wholly under the mask" in caplog.text
    assert region.layers == ()


def test_a_negative_density_never_reaches_a_map():
    with pytest.raises(ValueError, match="negative or non-finite"):
        allocate(region_of(HALVES, [1, 1], {WEIGHT: [[1, -1, 1, 1]]}), by_weight)


def test_census_adjustment_follows_the_worked_example():
    # The usual shares are 1/2 each. At the first step they are 1/4 and 3/4.
    census, activity = np.array([100.0, 300.0, 50.0]), np.array([[10.0, 50], [30, 30], [0, 0]])
    literal = adjust_census(census, activity, keep_total=False)
    np.testing.assert_allclose(literal, [[50, 125], [450, 225], [50, 50]])
    kept = adjust_census(census, activity)
    np.testing.assert_allclose(kept[:, 0], [40, 360, 50])
    np.testing.assert_allclose(kept.sum(axis=0), 450)


def test_an_adjusted_census_keeps_a_small_group_and_leaves_a_missing_count_unknown():
    activity = np.array([[0.0, 5], [3, 3], [4, 1]])
    counts = adjust_census(np.array([7.0, 0, np.nan]), activity)
    np.testing.assert_allclose(counts, [[7, 7], [0, 0], [np.nan, np.nan]])
