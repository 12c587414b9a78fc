import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.runtime.errors import InputError
from tests.builders import CRS, box, units_of

PAIR = [box(0, 0, 100, 100), box(100, 0, 200, 100)]


def test_units_are_sorted_by_id_with_their_counts():
    units = Units.create(["b", "a"], gpd.GeoSeries(PAIR, crs=CRS), [1, 2], parent=["p", "q"])
    assert (units.ids.tolist(), units.counts.ravel().tolist()) == (["a", "b"], [2, 1])
    assert units.geometry[0] == PAIR[1]
    assert units.parent.tolist() == ["q", "p"]


def test_a_repeated_id_is_named():
    with pytest.raises(InputError, match="ids repeat: 'x'"):
        Units.create(["x", "x"], gpd.GeoSeries(PAIR, crs=CRS))


def test_units_that_overlap_by_half_are_named_and_hairlines_pass():
    with pytest.raises(InputError, match="overlap: 'a and b'"):
        units_of([PAIR[0], box(50, 0, 150, 100)])
    assert len(units_of([PAIR[0], box(99.9, 0, 200, 100), box(200.1, 0, 300, 100)])) == 3


def test_a_negative_count_names_the_unit_the_value_and_the_key():
    with pytest.raises(InputError, match=r"'b' has the count -9.*missing = \[-9\]"):
        units_of(PAIR, [5, -9])


def test_groups_add_up_to_the_counts_and_survive_a_merge():
    units = units_of(PAIR, groups={"young": [1, 2], "old": [10, 20]})
    merged, _ = units.merge(["both", "both"])
    assert units.counts.ravel().tolist() == [11, 22]
    assert merged.groups["old"].item() == 30
    assert merged.geometry[0].area == 20_000


def test_a_clock_change_keeps_real_gaps_and_survives_being_written():
    stamps = pd.date_range("2024-10-27", periods=25, freq="h", tz="Europe/Helsinki")
    times = Times.from_labels(stamps.delete(10))
    np.testing.assert_array_equal(times.positions, np.delete(np.arange(25), 10))
    assert times.hours[3:5].tolist() == [3, 3]
    assert Times.from_names(times.names, "Europe/Helsinki") == times
