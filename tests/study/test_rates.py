import numpy as np
import pandas as pd
import pytest

from finegrid import InputError
from finegrid.core.times import Times
from finegrid.study.adjustment import apply_rates
from tests.builders import box, units_of

UNITS = units_of([box(0, 0, 100, 100), box(100, 0, 200, 100)])
RATES = {2019: 3.0, 2013: 2.0, 2016: 5.0}


def test_one_census_serves_every_year():
    units = apply_rates(UNITS.with_counts(None, groups={"young": [1, 2], "old": [10, 20]}), RATES)
    assert units.times.labels == (2013, 2016, 2019)
    assert units.counts.tolist() == [[22, 55, 33], [44, 110, 66]]
    assert units.groups["young"].tolist() == [[2, 5, 3], [4, 10, 6]]


@pytest.mark.parametrize("steps", [[2013, 2019], pd.to_datetime(["2013-07-01", "2019-07-01"])])
def test_each_year_takes_its_own_rate(steps):
    units = UNITS.with_counts([[1, 2], [3, np.nan]], Times.from_labels(steps))
    np.testing.assert_array_equal(apply_rates(units, RATES).counts, [[2, 6], [6, np.nan]])


@pytest.mark.parametrize(("steps", "message"), [([2013, 2014], "'2014'"), ([6, 7], "needs years")])
def test_steps_without_a_rate_are_refused(steps, message):
    with pytest.raises(InputError, match=message):
        apply_rates(UNITS.with_counts(np.ones((2, 2)), Times.from_labels(steps)), RATES)
