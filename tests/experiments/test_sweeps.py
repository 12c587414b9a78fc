import numpy as np
import pandas as pd
import pytest

import finegrid
from finegrid.experiments.sweeps import Variant, score_variants
from finegrid.models.area import Area
from finegrid.models.corrections import Corrected
from finegrid.models.linear import Linear
from finegrid.runtime.errors import InputError
from tests.experiments.csfc.towns import town


@pytest.mark.parametrize("protocol", ["held_out", "in_sample"])
def test_each_row_equals_a_comparison_with_those_settings(protocol):
    study = town().replace(compare={"protocol": protocol})
    grid = {"levels": np.array([2, 4]), "corrections": [[], ["buildings", "filter"]]}
    swept = finegrid.sweep(study, {"csfc": grid, "area": {}}, resolution=[150, 200])
    assert len(swept.scores) == 10 and swept.scores["rmse"].round(6).nunique() == 9
    row = swept.scores.query("levels == 4 and corrections != 'none' and resolution == 200").iloc[0]
    assert row["corrections"] == "buildings + filter" and row["protocol"] == protocol

    table = {"trees": 20, "levels": 4, "corrections": ["buildings", "filter"]}
    alone = study.replace(grid={"resolution": 200}, models={"csfc": table})
    expected = finegrid.compare(alone, ["csfc"])
    assert row["rmse"] == expected.scores["rmse"][0]
    own = swept.predictions[swept.predictions["run"] == row["run"]]
    np.testing.assert_array_equal(
        own["predicted"], expected.predictions.query("model != 'area'")["predicted"]
    )

    by_levels, by_resolution = swept.figure().axes
    assert len(by_levels.lines) == 4 and by_levels.get_xlabel() == "levels"
    assert row["rmse"] in by_levels.lines[3].get_ydata()
    assert by_resolution.get_xlabel() == "resolution"


def test_a_comparison_writes_the_sweep_of_its_study(tmp_path):
    sweep = {"models": {"lm": {"corrections": [[], ["buildings"]]}}}
    study = town(sweep=sweep, report={"map": False, "explain": []})
    run = finegrid.compare(study, ["lm"])
    run.save(tmp_path / "run")
    table = pd.read_csv(tmp_path / "run" / "sweep.csv")
    assert table["corrections"].tolist() == ["none", "buildings"]
    assert table["rmse"][0] == pytest.approx(run.scores["rmse"][0])
    assert table["rmse"][1] != pytest.approx(table["rmse"][0])
    assert "Of 2 swept combinations" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_resolutions_alone_sweep_the_compared_models():
    run = finegrid.compare(town(sweep={"resolution": [300, 100]}), {"mine": Linear()})
    assert run.sweep.scores[["model", "resolution"]].to_numpy().tolist() == [
        ["mine", 300],
        ["mine", 100],
    ]


def test_a_variant_that_cannot_run_loses_only_its_row():
    swept = finegrid.sweep(town("pois"), {"csfc": {"corrections": [[], ["activity"]]}})
    assert swept.scores["status"].tolist() == ["ok", "not applicable"]
    assert "corrections = none" in swept.section().findings[0]


def test_equal_models_are_fitted_once():
    models = {"a": Area(), "b": Linear(), "c": Area()}
    swept = score_variants(town(), [Variant(each, {"model": n}) for n, each in models.items()])
    assert swept.scores["run"].tolist() == [0, 1, 0]
    assert len(swept.predictions) == 2 * 24


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({}, "needs `resolution`"),
        ({"resolution": [0]}, "greater than 0"),
        ({"models": {"cfsc": {}}}, "Did you mean 'csfc'"),
        ({"models": {"csfc": {"level": [3]}}}, "Did you mean 'levels'"),
        ({"models": {"csfc": {"levels": [3, 1]}}}, "at least 2"),
        ({"models": {"csfc": {"levels": 3}}}, "valid list"),
        ({"models": {"csfc": {"levels": []}}}, "at least 1 item"),
        ({"models": {"rf": {"trees": [*range(1, 41)], "seed": [*range(40)]}}}, "1,600 combin"),
    ],
)
def test_a_bad_sweep_is_refused_when_the_study_is_read(sweep, message):
    with pytest.raises(InputError, match=message):
        town(sweep=sweep)


def test_any_model_of_a_study_takes_corrections():
    table = {"model": "lm", "Corrections": ["buildings", "filter"], "filter-width": 300, "theta": 1}
    study = town(models={"built": table, "lm": {"corrections": []}})
    assert isinstance(study.model("lm"), Linear)
    by_hand = Corrected(Linear(), ["buildings", "filter"], filter_width=300, theta=1)
    run = finegrid.make_map(study, "built")
    np.testing.assert_array_equal(run.map.counts, finegrid.make_map(study, by_hand).map.counts)
    assert not np.allclose(run.map.counts, finegrid.make_map(study, "lm").map.counts)
    assert "corrected by buildings, then filter" in run.model.summary()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"theta": 1}, "theta sets up a correction"),
        ({"correction": ["filter"]}, "Did you mean 'corrections'"),
        ({"corrections": ["bildings"]}, "Did you mean 'buildings'"),
        ({"corrections": "filter"}, "a list"),
        ({"corrections": ["filter"], "trees": 0}, "trees is 0. It should be"),
    ],
)
def test_bad_corrections_are_refused_when_the_study_is_read(table, message):
    with pytest.raises(InputError, match=message):
        town(models={"rf": table})


def test_a_window_of_hours_that_cannot_act_is_pointed_out(caplog):
    study = town()
    study.model("csfc", hours=[23, 2]).fit(study.region())
    assert "`hours` has no effect" in caplog.text
