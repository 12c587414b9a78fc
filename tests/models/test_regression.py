import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from benchmarks.cases import NAMES, case
from finegrid.core.layers import Layer
from finegrid.models import features
from finegrid.models.contract import check_model, toy_region
from finegrid.models.forest import RandomForest
from finegrid.models.registry import make_model
from finegrid.models.xgboost import XGBoost
from finegrid.runtime.errors import InputError, NotApplicable
from tests.builders import box, region_of


@pytest.fixture(scope="module")
def town():
    return toy_region(units=80, steps=3)


@pytest.mark.parametrize("name", ["lm", "rf", "xgboost"])
@pytest.mark.parametrize("pooled", [False, True])
def test_contract(name, pooled):
    check_model(make_model(name, pooled=pooled))


def test_a_pooled_linear_model_reports_each_steps_intercept(town):
    region = town.select(layer for layer in town.layers if layer.name == "floors")
    density = 0.02 * region.panel[:, :, 0] + np.array([100, 300, 200])
    model = make_model("lm", pooled=True, ridge=0)
    model.fit(region.with_counts(density * region.area[:, None]))
    expected = [[0, 100, 0.02], [1, 300, 0.02], [2, 200, 0.02]]
    np.testing.assert_allclose(model.tables()["coefficients"], expected)
    np.testing.assert_allclose(
        region.integrate(model.predict), density * region.area[:, None], 1e-5
    )


@pytest.mark.parametrize(("weighting", "ridge"), [("area", 0.01), ("equal", 0)])
def test_the_default_ridge_is_scikit_learns_and_spares_the_papers_form(weighting, ridge):
    region = toy_region()
    X, weights = region.panel[:, 0], region.area if weighting == "area" else np.ones(len(region))
    scaler = StandardScaler().fit(X, sample_weight=weights)
    reference = Ridge(ridge * weights.sum()).fit(scaler.transform(X), region.density[:, 0], weights)
    table = make_model("lm", weighting=weighting).fit(region).tables()["coefficients"]
    np.testing.assert_allclose(table.iloc[0, 2:], reference.coef_ / scaler.scale_, rtol=1e-5)


@pytest.mark.parametrize("name", ["lm", "gtwr"])
def test_weighting_by_area_keeps_people_off_a_huge_empty_unit(name):
    built = np.r_[np.linspace(0.1, 1, 10), np.zeros(200)]
    shapes = [box(100 * x, 0, 100 * x + 100, 100) for x in range(10)] + [box(1000, 0, 21_000, 100)]
    region = region_of(shapes, [*(50 + 50 * built[:10]), 0], {Layer("built", "share"): [built]})
    at_sea = {
        weighting: region.integrate(
            make_model(name, weighting=weighting, robust=False).fit(region).predict
        )[-1, 0]
        for weighting in ("area", "equal")
    }
    assert at_sea["area"] < at_sea["equal"] / 4


@pytest.mark.parametrize("name", ["rf", "xgboost"])
@pytest.mark.parametrize("pooled", [False, True])
def test_beats_area_on_unseen_units_and_keeps_the_training_total(town, name, pooled):
    train, test = town.subset(np.arange(80) % 4 > 0), town.subset(np.arange(80) % 4 == 0)
    model, area = make_model(name, pooled=pooled).fit(train), make_model("area").fit(train)
    error, baseline = (np.abs(test.integrate(m.predict) - test.counts).sum() for m in (model, area))
    assert error < baseline / 2
    np.testing.assert_allclose(train.integrate(model.predict).sum(axis=0), train.counts.sum(axis=0))
    importance = model.tables()["gini_importance"].set_index("layer").importance
    assert importance.sum() == pytest.approx(1)
    assert importance.idxmax() in ("floors", "phones")
    assert ("(time)" in importance) == pooled


@pytest.mark.parametrize("name", ["rf", "xgboost", "csfc"])
@pytest.mark.parametrize("units", [1, 2, 3])
@pytest.mark.parametrize("scale", [0, 1])
def test_a_few_units_or_nobody_at_all(town, name, units, scale):
    few = town.with_counts(town.counts * scale).subset(np.arange(units))
    predicted = few.integrate(make_model(name).fit(few).predict)
    np.testing.assert_allclose(predicted.sum(axis=0), few.counts.sum(axis=0), atol=1e-9)


def test_forest_takes_the_setting_of_least_out_of_bag_error(town):
    model = RandomForest(grid={"max_features": ["sqrt", 1.0, 99], "min_samples_leaf": [1, 30]})
    tuning = model.fit(town).tables()["tuning"]
    assert tuning.iloc[:, :2].to_numpy().tolist() == [[2, 1], [2, 30], [5, 1], [5, 30]]
    assert tuning.chosen.idxmax() == tuning.out_of_bag_rmse.idxmin()
    assert model.settings_[1] == 1
    assert [len(trees) for trees in model.regressors_.values()] == [250] * 3


def test_boosting_stops_sooner_on_noise_than_on_signal(town):
    noise = np.random.default_rng(0).uniform(1, 2, town.counts.shape) * town.area[:, None]
    signal, none = (
        XGBoost().fit(region).tables()["early_stopping"].trees.mean()
        for region in (town, town.with_counts(noise))
    )
    assert none < signal < XGBoost().rounds


@pytest.mark.parametrize("name", ["lm", "rf"])
def test_predicting_alike_cells_once_changes_nothing(name, monkeypatch):
    region = toy_region(steps=features.MANY_STEPS)
    region = region.select(layer for layer in region.layers if layer.name in ("floors", "shops"))
    model = make_model(name).fit(region)
    shared = model.predict(region.cells())
    assert len(next(model.features_.of_cells(region.cells()))[0]) < len(shared) / 2
    monkeypatch.setattr(features, "MANY_STEPS", 99)
    np.testing.assert_allclose(model.predict(region.cells()), shared)


@given(arrays(np.float32, (40, 30), elements=st.integers(0, 9)))
def test_distinct_rows(columns):
    example, row = features.distinct_rows(columns)
    np.testing.assert_array_equal(columns[:, example[row]], columns)
    assert len(example) == len(np.unique(columns.T, axis=0))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RandomForest(trees=0), "trees is 0. It should be"),
        (RandomForest(grid={"min_sample_leaf": 2}), "Did you mean 'min_samples_leaf'"),
        (RandomForest(grid={"max_features": [1.5]}), "max_features"),
        (RandomForest(grid={"min_samples_leaf": []}), "empty"),
        (RandomForest(grid=[1]), "table"),
        (RandomForest(pooled="no"), "pooled"),
        (make_model("lm", weighting="size"), "weighting"),
        (XGBoost(learning_rate=0), "learning_rate"),
        (XGBoost(max_depth=2.5), "max_depth"),
        (XGBoost(response="sqrt"), "response"),
    ],
)
def test_bad_parameters_are_named(town, model, message):
    with pytest.raises(InputError, match=message):
        model.fit(town)


def test_needs_a_covariate(town):
    with pytest.raises(NotApplicable, match="at least one covariate"):
        RandomForest().fit(town.select([]))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_no_regression_maps_a_real_city_worse_than_area_weighting(data, name):
    baseline = case(name).score(make_model("area"))
    for model in ("lm", "rf", "xgboost", "csfc"):
        assert case(name).score(make_model(model)) < baseline, model
