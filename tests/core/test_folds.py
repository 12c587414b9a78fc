import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from finegrid.core.folds import buffered, forward_folds, group_folds, random_folds, spatial_folds
from finegrid.runtime.errors import NotApplicable

XY = np.random.default_rng(0).uniform(0, 10_000, (200, 2))


def gap(folds):
    """The mean distance from a held-out point to the nearest training point."""
    return np.mean([cdist(XY[fold.test], XY[fold.train]).min(axis=1).mean() for fold in folds])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 60), st.integers(2, 12), st.integers(0, 99), st.booleans())
def test_spatial_folds_hold_out_every_point_once_in_even_parts(points, folds, seed, stacked):
    folds = min(folds, points)
    split = spatial_folds(XY[:points] * (not stacked), folds, seed=seed)
    assert sorted(np.concatenate([fold.test for fold in split])) == list(range(points))
    assert all(sorted([*fold.train, *fold.test]) == list(range(points)) for fold in split)
    assert len(split) == folds
    assert np.ptp([len(fold.test) for fold in split]) <= 1


def test_spatial_folds_keep_training_further_away_than_random_ones():
    assert gap(spatial_folds(XY, 5)) > 2.5 * gap(random_folds(len(XY), 5))


def test_square_blocks_stay_whole():
    squares = (XY - XY.min(axis=0)) // 2000 @ [1, 100]
    for fold in spatial_folds(XY, 4, block_size=2000):
        assert not set(squares[fold.test]) & set(squares[fold.train])
    with pytest.raises(NotApplicable, match="smaller blocks"):
        spatial_folds(XY, 4, block_size=1e5)


def test_groups_stay_whole_and_limit_the_folds():
    groups = np.array(list("aaaabbbccd"), object)
    folds = group_folds(groups, 10)
    assert sorted("".join(groups[fold.test]) for fold in folds) == ["aaaa", "bbb", "cc", "d"]
    with pytest.raises(NotApplicable, match="1 groups"):
        group_folds(groups[:4])


def test_a_buffer_drops_exactly_the_near_points():
    folds = spatial_folds(XY, 5)
    for before, after in zip(folds, buffered(folds, XY, 900), strict=True):
        far = cdist(XY[before.train], XY[before.test]).min(axis=1) > 900
        np.testing.assert_array_equal(after.train, before.train[far])
    with pytest.raises(NotApplicable, match="smaller buffer"):
        buffered(folds, XY, 1e5)


def test_forward_folds_train_on_the_past_only():
    folds = forward_folds(24, 5)
    assert np.concatenate([fold.test for fold in folds]).tolist() == list(range(12, 24))
    assert all(fold.train.tolist() == list(range(fold.test[0])) for fold in folds)
    with pytest.raises(NotApplicable, match="two time steps"):
        forward_folds(1)
