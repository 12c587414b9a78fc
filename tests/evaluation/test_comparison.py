import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from finegrid.core.folds import random_folds
from finegrid.evaluation.ablation import Selection, selections
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.holdouts import FromParents, HeldOutUnits
from finegrid.models.area import Area
from finegrid.models.contract import toy_region
from finegrid.models.linear import Linear
from finegrid.runtime.errors import InputError


class Brittle(Area):
    def fit(self, region):
        if "u000" not in region.units.ids and len(region.layers) > 1:
            raise ZeroDivisionError("boom")
        return super().fit(region)


@pytest.fixture(scope="module")
def region():
    return toy_region(steps=2, awkward=True)


@pytest.fixture(scope="module")
def result(region):
    holdouts = [HeldOutUnits(fold) for fold in random_folds(len(region), 4)]
    tried = [Selection(()), *selections(region.sets)]
    return cross_validate(region, {"lm": Linear(), "brittle": Brittle()}, tried, holdouts)


def test_scores_equal_scikit_learns_on_the_pooled_predictions(region, result):
    rows = result.predictions.query("model == 'lm' and covariates == 'activity'")
    score = result.scores.set_index(["model", "covariates"]).loc["lm", "activity"]
    assert len(rows) == region.counts.size
    assert (rows.groupby("unit")["fold"].nunique() == 1).all()
    assert score["r2"] == pytest.approx(r2_score(rows.observed, rows.predicted))
    assert score["rmse"] == pytest.approx(root_mean_squared_error(rows.observed, rows.predicted))
    assert score["mae"] == pytest.approx(mean_absolute_error(rows.observed, rows.predicted))
    assert score["relative_rmse"] == pytest.approx(1)


def test_a_failed_fit_and_an_unusable_selection_lose_only_their_rows(result):
    scores = result.scores.set_index(["model", "covariates"])
    assert scores.loc["lm", "none"]["status"] == "not applicable"
    assert "at least one covariate" in scores.loc["lm", "none"]["reason"]
    assert scores.loc["brittle", "activity + land"]["reason"] == "ZeroDivisionError: boom"
    assert (scores["rmse"].notna() == (scores["status"] == "ok")).all()
    assert (scores["status"] == "ok").sum() == 7


def test_an_entering_set_displaces_its_twin_in_incremental_mode_only(region):
    sets = ["buildings", "awkward"]
    kept, displaced = selections(sets)[-1].layers(region)
    assert [(each.layer, each.by) for each in displaced] == [("floors", "twin")]
    assert "floors" not in [layer.name for layer in kept]
    assert selections(sets, "all_subsets")[-1].layers(region)[1] == []


def test_all_subsets_are_counted_and_limited():
    assert len(selections(list("abcd"), "all_subsets")) == 15
    with pytest.raises(InputError, match="511 subsets"):
        selections(list("abcdefghi"), "all_subsets")


def test_coarse_to_fine_never_sees_how_a_parent_is_split():
    region = toy_region()
    siblings = np.flatnonzero(region.units.parent == region.units.parent[0])
    shuffled = region.counts.copy()
    shuffled[siblings] = shuffled[siblings[::-1]]
    first, second = (
        cross_validate(each, {"lm": Linear()}, [Selection(("buildings",))], [FromParents()])
        for each in (region, region.with_counts(shuffled))
    )
    np.testing.assert_allclose(first.predictions["predicted"], second.predictions["predicted"])
    assert first.predictions["predicted"][siblings].sum() == pytest.approx(shuffled[siblings].sum())


@pytest.mark.parametrize("weighting", ["area", "equal"])
def test_the_linear_model_has_scikit_learns_coefficients(weighting):
    region = toy_region()
    weights = region.area if weighting == "area" else None
    reference = LinearRegression().fit(region.panel[:, 0], region.density[:, 0], weights)
    table = Linear(weighting=weighting, ridge=0).fit(region).tables()["coefficients"]
    assert table["intercept"].item() == pytest.approx(reference.intercept_)
    np.testing.assert_allclose(
        table[[each.name for each in region.layers]].iloc[0], reference.coef_
    )
