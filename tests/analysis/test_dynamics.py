from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from finegrid.analysis.dynamics import departure, find_centre, window_mean, window_steps
from finegrid.analysis.profiles import profiles
from finegrid.analysis.trends import GRADES, trends
from finegrid.core.allocation import allocate
from finegrid.core.times import Times
from finegrid.runtime.errors import InputError, NotApplicable
from tests.builders import CRS, box, region_of

WEEK = pd.date_range("2024-06-03", periods=168, freq="h", tz="Europe/Helsinki")


def strip_map(counts, labels):
    """A row of units of 2 x 2 cells, each spread evenly."""
    shapes = [box(200 * at, 0, 200 * at + 200, 200) for at in range(len(counts))]
    region = region_of(shapes, counts, times=Times.from_labels(labels))
    return allocate(region, lambda cells: np.ones((len(cells), len(labels))))


def test_windows_average_local_hours_over_a_week():
    counts = strip_map([WEEK.hour * 4.0, WEEK.day * 4.0], WEEK)
    steps = window_steps(counts.times, {"night": (23, 1)})["night"]
    np.testing.assert_allclose(counts.rasterise(window_mean(counts, steps))[0], [8, 8, 6, 6])
    change = counts.rasterise(departure(counts, steps))[0]
    np.testing.assert_allclose(change, [-3.5, -3.5, 0, 0], atol=1e-12)
    assert [each.sum() for each in window_steps(counts.times).values()] == [21] * 8


def test_an_empty_window_is_refused():
    with pytest.raises(InputError, match="'night' hold none"):
        window_steps(Times.from_labels([9, 12]), {"night": (0, 5)})


def test_the_centre_is_the_tightest_tenth():
    totals = np.full((20, 2), 10.0)
    totals[7] = 5, 60
    centre = find_centre(strip_map(totals, [3, 12]))
    assert centre.around == "h"
    np.testing.assert_allclose([centre.inside, centre.outside], [[5, 60], [190, 190]])


def test_profiles_standardise_each_place_and_apply_both_filters():
    totals = [[100, 200, 300], [1000, 3000, 2000], [9, 1, 5], [500, 500, 500], [9000, 1000, 5000]]
    counts = strip_map(totals, [6, 12, 18])
    shapes = [*counts.units.geometry[:4], box(800, 0, 890, 90)]
    places = gpd.GeoDataFrame({"kind": ["家"] * 5}, geometry=shapes, crs=CRS).to_crs(4326)
    table = profiles(counts, places)
    z = np.sqrt(1.5)
    assert (table["places"] == 2).all()
    np.testing.assert_allclose(table["mean"], [-z, z / 2, z / 2], atol=1e-6)
    np.testing.assert_allclose(table["q25"], [-z, z / 4, z / 4], atol=1e-6)
    assert profiles(counts, places, min_area_km2=0, min_count=0)["places"][0] == 4
    with pytest.raises(NotApplicable, match="Lower min_area_km2"):
        profiles(counts, places, min_area_km2=5)


def test_trends_equal_least_squares_over_uneven_years():
    years = [2013, 2014, 2017, 2019]
    totals = np.random.default_rng(0).uniform(50, 100, (6, 4))
    found = trends(strip_map(totals, years))
    expected = np.polyfit(years, totals.T, 1)[0]
    np.testing.assert_allclose(found.units["slope"], expected)
    np.testing.assert_allclose(found.units["slope_per_km2"], expected / 0.04)
    np.testing.assert_allclose(found.cells[0, ::2], expected / 4)
    assert found.period == "year"


def test_trends_are_graded_by_sign_and_natural_breaks():
    slopes = np.array([-3, 0, 1, 1.1, 5, 5.2, 20, 90])
    counts = strip_map(100.1 + slopes[:, None] * np.arange(3), [2001, 2002, 2003])
    found, expected = trends(counts), [0, 1, 2, 2, 3, 3, 4, 5]
    assert found.units["grade"].tolist() == [GRADES[each] for each in expected]
    assert found.cell_grades()[0, ::2].tolist() == expected
    falling = trends(replace(counts, counts=counts.counts * [9, 2, 1]))
    assert set(falling.units["grade"]) == {"decline"}
