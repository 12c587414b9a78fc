import numpy as np
import pytest

from finegrid.evaluation.ablation import selections
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.holdouts import make_holdouts
from finegrid.models.area import Area
from finegrid.models.contract import toy_region
from finegrid.models.linear import Linear


@pytest.fixture(scope="module")
def region():
    return toy_region(steps=6)


def run(region, holdouts, model=None):
    return cross_validate(
        region, {"m": model or Linear()}, selections(region.sets, "full"), holdouts
    )


@pytest.mark.parametrize("split", ["random", "spatial", "parent", "buffered"])
def test_each_repeat_scores_every_unit_once(region, split):
    holdouts = make_holdouts(region, split, 3, repeats=2, buffer=300)
    assert (run(region, holdouts).predictions.groupby(["unit", "time"]).size() == 2).all()
    assert not any(set(each.fold.train) & set(each.fold.test) for each in holdouts)


@pytest.mark.parametrize("split", ["random", "spatial"])
def test_repeats_draw_new_folds(region, split):
    holdouts = make_holdouts(region, split, 4, repeats=3)
    assert len({tuple(each.fold.test) for each in holdouts}) > 4


def test_folds_by_parent_never_train_on_a_sibling(region):
    parent = region.units.parent
    for holdout in make_holdouts(region, "parent"):
        assert not set(parent[holdout.fold.train]) & set(parent[holdout.fold.test])


def test_forward_folds_never_see_the_counts_that_score_them(region):
    changed = region.counts.copy()
    changed[:, 4:] *= 7
    first, second = (
        run(each, make_holdouts(each, "forward")).predictions.groupby("time")["predicted"].sum()
        for each in (region, region.with_counts(changed))
    )
    assert first.index.tolist() == [9, 10, 11]
    np.testing.assert_allclose(second[:2], first[:2])
    assert second[11] > 3 * first[11]


def test_a_prediction_that_is_not_finite_fails_its_row(region):
    class Broken(Area):
        def predict(self, cells):
            return super().predict(cells) * np.nan

    scores = run(region, make_holdouts(region, "forward"), Broken()).scores
    assert "not finite" in scores["reason"][0]
