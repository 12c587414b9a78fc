from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.bench_inference import false_alarms
from finegrid.evaluation.ablation import selections
from finegrid.evaluation.differences import (
    Clusters,
    paired_differences,
    set_differences,
    shapley_shares,
)

XY = np.random.default_rng(0).uniform(0, 1, (200, 2))
CLUSTERS = Clusters.of(np.arange(200), XY)


def predictions(errors, by="model"):
    """Errors by name become predictions of zero."""
    frames = (
        pd.DataFrame({by: name, "unit": range(len(error)), "observed": 0.0, "predicted": error})
        for name, error in errors.items()
    )
    return pd.concat(frames, ignore_index=True).eval("pair_loss = abs(predicted) ** 0.5")


def test_a_clear_difference_is_found_and_a_twin_is_not():
    rng = np.random.default_rng(1)
    error = rng.normal(size=200)
    rows = predictions({"poor": rng.normal(0, 3, 200), "good": error, "twin": error})
    table = paired_differences(rows, "model", CLUSTERS).set_index(["first", "second"])
    assert table["significant"].to_dict() == {
        ("good", "twin"): False,
        ("good", "poor"): True,
        ("twin", "poor"): True,
    }
    clear = table.loc["good", "poor"]
    assert clear["error_first"] == pytest.approx(np.mean(np.abs(error) ** 0.5) ** 2)
    assert clear["change"] == pytest.approx(clear["error_first"] / clear["error_second"] - 1)
    assert clear["low"] < -2 / 3 < clear["high"]


@pytest.mark.parametrize(("units", "reach"), [(72, 0.001), (72, 0.15), (300, 0.15)])
def test_families_of_equal_models_seldom_have_a_significant_pair(units, reach):
    assert false_alarms(units, reach, families=100) <= 0.07


def test_the_interval_is_students_for_independent_clusters():
    errors = np.random.default_rng(2).gamma(400, size=(2, 12))
    clusters = Clusters(pd.Series(range(12)), 1)
    [row] = paired_differences(
        predictions(dict(enumerate(errors**2))), "model", clusters
    ).itertuples()
    logs = np.log(errors[row.first] / errors[row.second])
    expected = np.expm1(2 * np.array(stats.ttest_1samp(logs, 0).confidence_interval()))
    np.testing.assert_allclose([row.low, row.high], expected, atol=0.003)


def test_a_few_large_units_do_not_make_equal_models_differ():
    rng = np.random.default_rng(5)
    sizes = rng.lognormal(0, 1.2, (100, 200))
    rows = predictions({f"{at:03d}": sizes[at // 2] * rng.normal(size=200) for at in range(200)})
    pairs = [(f"{name:03d}", f"{name + 1:03d}") for name in range(0, 200, 2)]
    tables = (
        paired_differences(rows[rows["model"].isin(x)], "model", CLUSTERS, by_rmse=True)
        for x in pairs
    )
    assert np.mean([table["significant"].item() for table in tables]) < 0.05


def test_a_model_that_is_worse_everywhere_loses_even_if_one_unit_holds_its_error():
    good = np.ones(200)
    rows = predictions({"good": good, "poor": np.append(1000, 2 * good[1:])})
    assert paired_differences(rows, "model", CLUSTERS)["significant"].item()


def test_too_few_clusters_give_no_verdict():
    rows = predictions({"a": np.ones(3), "b": np.zeros(3)})
    assert paired_differences(rows, "model", Clusters.of(np.arange(3), XY[:3])).empty


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("incremental", {"b": ("a + b", "a"), "c": ("a + b + c", "a + b")}),
        ("all_subsets", {"a": "b + c", "b": "a + c", "c": "a + b"}),
        ("leave_one_out", {"a": "b + c", "b": "a + c", "c": "a + b"}),
    ],
)
def test_each_set_is_judged_in_its_largest_company(mode, expected):
    tried = selections(list("abc"), mode)
    errors = {each.name: np.full(200, 1.0 if "c" in each.sets else 2.0) for each in tried}
    rows = predictions(errors, "covariates").assign(model="m")
    table = set_differences(rows, tried, CLUSTERS)
    pairs = {row.set: (row.first, row.second) for row in table.itertuples()}
    assert pairs == {k: ("a + b + c", v) if isinstance(v, str) else v for k, v in expected.items()}
    assert table.loc[table["significant"], "set"].tolist() == ["c"]


def test_shapley_shares_are_the_mean_gain_over_all_orders():
    tried = selections(list("abcd"), "all_subsets")
    r2 = np.sort(np.random.default_rng(3).random(len(tried)))
    value = {frozenset(each.sets): v for each, v in zip(tried, r2, strict=True)} | {frozenset(): 0}
    scores = pd.DataFrame({"model": "m", "covariates": [each.name for each in tried], "r2": r2})
    gains = [
        {
            s: value[frozenset(order[: i + 1])] - value[frozenset(order[:i])]
            for i, s in enumerate(order)
        }
        for order in permutations("abcd")
    ]
    table = shapley_shares(scores := scores.assign(skill=r2 / 2), tried)
    np.testing.assert_allclose(2 * table["skill_gain"], pd.DataFrame(gains).mean())
    np.testing.assert_allclose(table["r2_gain"], pd.DataFrame(gains).mean())
    assert table["share"].sum() == pytest.approx(1)
    assert shapley_shares(scores[1:], tried).empty
