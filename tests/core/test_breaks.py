from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finegrid.core.breaks import natural_breaks
from finegrid.runtime.errors import InputError


def deviation(values, weights, limits):
    level = np.searchsorted(limits, values)
    means = np.bincount(level, weights * values) / np.bincount(level, weights)
    return weights @ (values - means[level]) ** 2


@given(
    st.dictionaries(st.integers(-50, 50), st.floats(0.01, 100), min_size=5, max_size=10),
    st.integers(1, 4),
)
def test_no_other_division_has_less_deviation(weighted, classes):
    values, weights = np.array(sorted(weighted.items())).T
    least = min(
        deviation(values, weights, [*inner, values[-1]])
        for inner in combinations(values[:-1], classes - 1)
    )
    limits = natural_breaks(values, classes, weights)
    assert deviation(values, weights, limits) == pytest.approx(least)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 4, 7])
def test_equals_mapclassify(classes):
    import mapclassify

    rng = np.random.default_rng(classes)
    for values in (rng.lognormal(size=300), rng.negative_binomial(1, 0.05, 400).astype(float)):
        expected = mapclassify.FisherJenks(values, classes).bins
        np.testing.assert_allclose(natural_breaks(values, classes), expected, rtol=1e-6)


def test_a_weight_counts_as_repeats_and_an_offset_changes_nothing():
    rng = np.random.default_rng(0)
    values, repeats = rng.normal(size=200), rng.integers(0, 9, 200)
    limits = natural_breaks(values.repeat(repeats), 5)
    np.testing.assert_array_equal(natural_breaks(values, 5, repeats), limits)
    np.testing.assert_allclose(natural_breaks(values + 1e8, 5, repeats) - 1e8, limits, atol=1e-6)


def test_few_distinct_values_give_fewer_classes():
    assert natural_breaks(np.array([3, 1, 3]), 4).tolist() == [1, 3]
    assert natural_breaks(np.array([]), 4).tolist() == []


@pytest.mark.parametrize(
    "arguments", [([1, np.nan], 2), ([1, 2], 0), ([1, 2], 2, [1]), ([1, 2], 2, [1, -1])]
)
def test_bad_input_is_refused(arguments):
    with pytest.raises(InputError, match="Natural breaks need"):
        natural_breaks(*arguments)
