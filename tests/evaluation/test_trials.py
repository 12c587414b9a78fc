import numpy as np
import pytest

from finegrid.evaluation.ablation import selections
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.trials import held_out_trials
from finegrid.models.area import Area
from finegrid.models.contract import toy_region
from finegrid.models.linear import Linear


@pytest.fixture(scope="module")
def region():
    return toy_region(steps=6)


def run(region, trials, model=None):
    return cross_validate(region, {"m": model or Linear()}, selections(region.sets, "full"), trials)


@pytest.mark.parametrize("split", ["random", "spatial", "parent", "buffered"])
def test_each_repeat_scores_every_unit_once(region, split):
    trials = held_out_trials(region, split, 3, repeats=2, buffer=300)
    assert (run(region, trials).predictions.groupby(["unit", "time"]).size() == 2).all()
    assert not any(set(each.fold.train) & set(each.fold.test) for each in trials)


@pytest.mark.parametrize("split", ["random", "spatial"])
def test_repeats_draw_new_folds(region, split):
    trials = held_out_trials(region, split, 4, repeats=3)
    assert len({tuple(each.fold.test) for each in trials}) > 4


def test_folds_by_parent_never_train_on_a_sibling(region):
    parent = region.units.parent
    for trial in held_out_trials(region, "parent"):
        assert not set(parent[trial.fold.train]) & set(parent[trial.fold.test])


def test_forward_folds_never_see_the_counts_that_score_them(region):
    changed = region.counts.copy()
    changed[:, 4:] *= 7
    first, second = (
        run(each, held_out_trials(each, "forward")).predictions.groupby("time")["predicted"].sum()
        for each in (region, region.with_counts(changed))
    )
    assert first.index.tolist() == [9, 10, 11]
    np.testing.assert_allclose(second[:2], first[:2])
    assert second[11] > 3 * first[11]


def test_a_prediction_that_is_not_finite_fails_its_row(region):
    class Broken(Area):
        def predict(self, cells):
            return super().predict(cells) * np.nan

    scores = run(region, held_out_trials(region, "forward"), Broken()).scores
    assert "not finite" in scores["reason"][0]
