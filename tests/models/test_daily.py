from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from finegrid.core.allocation import allocate
from finegrid.core.times import Times
from finegrid.models.base import Probabilistic
from finegrid.models.bayes import Bayes
from finegrid.models.contract import check_model, toy_region
from finegrid.models.daily import day_by_day
from finegrid.models.linear import Linear
from finegrid.runtime.errors import NotApplicable


def dated(steps, freq, **options):
    region = toy_region(steps=steps, **options)
    times = Times.from_labels(pd.date_range("2024-06-03", periods=steps, freq=freq))
    return replace(region, units=replace(region.units, times=times))


def test_it_keeps_the_contract():
    check_model(day_by_day(Linear()))


@pytest.mark.parametrize("block_cells", [None, 400])
def test_a_model_per_step_maps_a_week_the_same_whole_or_by_day(block_cells):
    week = dated(168, "h", block_cells=block_cells)
    daily = day_by_day(Linear()).fit(week)
    whole = allocate(week, Linear().fit(week).predict)
    np.testing.assert_allclose(allocate(week, daily.predict).counts, whole.counts, 1e-5, 1e-6)
    assert daily.tables()["coefficients"]["day"].nunique() == 7


def test_a_day_learns_nothing_from_the_others_and_draws_span_all_days():
    region = dated(4, "12h")
    changed = region.counts.copy()
    changed[:, 2:] = changed[::-1, 2:]
    first, second = (
        day_by_day(Bayes()).fit(region.with_counts(c)) for c in (region.counts, changed)
    )
    cells = region.cells()
    np.testing.assert_array_equal(first.predict(cells)[:, :2], second.predict(cells)[:, :2])
    assert first.sample(cells, 2).shape == (2, len(cells), 4)
    assert not isinstance(day_by_day(Linear()), Probabilistic)
    changed[:, 2:] = np.nan
    with pytest.raises(NotApplicable, match="2024-06-04"):
        day_by_day(Linear()).fit(region.with_counts(changed))
