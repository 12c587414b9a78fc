import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.cases import case
from finegrid.core.allocation import allocate
from finegrid.core.gaps import fill_gaps
from finegrid.core.times import Times
from finegrid.models.area import Area
from finegrid.uncertainty.draws import Draws
from finegrid.uncertainty.residuals import Errors
from tests.builders import box, region_of


def test_a_blank_year_is_mapped_like_the_units_other_years():
    counts = [[848, 848, np.nan, 848, 848], [10] * 5, [30] * 5]
    shapes = [box(x, 0, x + 100, 100) for x in (0, 100, 200)]
    region = region_of(shapes, counts, times=Times.from_labels(range(2000, 2005)))
    mapped = allocate(region, Area().fit(region).predict)
    np.testing.assert_allclose(mapped.unit_totals()[0], 848)
    np.testing.assert_allclose(Draws(mapped, Errors(), 20).totals(0), 848, rtol=1e-6)


def test_a_step_with_no_count_follows_the_predicted_total():
    counts = np.array([[10, np.nan, 10], [np.nan] * 3])
    filled = fill_gaps(counts, np.arange(3.0), np.array([1.0, 3, 1]))
    np.testing.assert_allclose(filled, [[10, 30, 10], [np.nan] * 3])


@given(st.integers(0, 1000))
def test_units_that_rise_and_fall_together_are_filled_exactly(seed):
    rng = np.random.default_rng(seed)
    whole = np.outer(rng.uniform(1, 9, 6), rng.uniform(1, 9, 5))
    gaps = rng.random(whole.shape) < 0.2
    gaps[:2] = gaps[:, 0] = False
    filled = fill_gaps(np.where(gaps, np.nan, whole), rng.random(5).cumsum(), np.ones(5))
    np.testing.assert_allclose(filled, whole, rtol=1e-3)


@pytest.mark.slow
def test_blanked_hours_in_helsinki_are_recovered_and_covered(data):
    region = case("helsinki_hourly").study.region()
    truth, blank = region.counts, np.random.default_rng(0).random(region.counts.shape) < 0.1
    region = region.with_counts(np.where(blank, np.nan, truth))
    mapped = allocate(region, Area().fit(region).predict)
    assert np.abs(mapped.unit_totals() - truth)[blank].sum() < 0.05 * truth[blank].sum()
    draws = Draws(mapped, Errors(), 200)
    low, high = np.quantile([draws.totals(u) for u in range(len(region))], [0.05, 0.95], axis=2)
    assert 0.85 < ((low <= truth) & (truth <= high))[blank].mean() < 0.98


def test_one_units_spike_does_not_fill_the_others_gaps():
    counts = np.full((20, 5), 100.0)
    counts[0, 2], counts[1, 2] = 20_000, np.nan
    assert fill_gaps(counts, np.arange(5.0), np.nansum(counts, axis=0))[1, 2] == pytest.approx(100)
    counts[1:, 2] = np.nan
    np.testing.assert_allclose(fill_gaps(counts, np.arange(5.0), counts[0])[1:], 100)
