"""A result is plain data: it is saved and drawn without a fit, and comes back whole."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import finegrid as fg
from finegrid.models.bayes import Bayes
from finegrid.models.linear import Linear
from finegrid.report.page import Chart, Table
from finegrid.runs.records import load_record, save_record
from tests.experiments.csfc.towns import town
from tests.report.towns import town_study
from tests.studies import write_town


def model_classes(base=fg.Model):
    return [base, *(each for child in base.__subclasses__() for each in model_classes(child))]


@pytest.fixture
def forbid_models(monkeypatch):
    """Once called, any fit or prediction fails the test, past every guard."""

    def forbid():
        for kind in model_classes():
            for method in vars(kind).keys() & {"fit", "predict"}:
                monkeypatch.setattr(kind, method, lambda *_, **__: pytest.fail("A model was used."))

    return forbid


def without_sources(run):
    return replace(run, **dict.fromkeys(vars(run).keys() & {"model", "models", "region", "study"}))


def assert_same_report(first, second):
    assert first.facts == second.facts
    for one, other in zip(first.sections, second.sections, strict=True):
        assert (one.title, one.findings, one.methods) == (
            other.title,
            other.findings,
            other.methods,
        )
    for one, other in zip(first.blocks, second.blocks, strict=True):
        if isinstance(one, Table):
            assert_frame_equal(one.frame, other.frame, check_exact=True, obj=one.name)
        elif isinstance(one, Chart):
            assert one.caption == other.caption
        else:
            assert one == other if isinstance(one, str) else one.data() == other.data()


@pytest.mark.parametrize("model", ["bayes", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_map_with_draws_is_saved_without_a_model_and_comes_back(model, tmp_path, forbid_models):
    study = town_study(units=12, report={"windows": {"noon": (11, 13)}})
    run = fg.make_map(study, model, draws=20)
    forbid_models()
    loaded = fg.load_run(without_sources(run).save(tmp_path / "run"))
    assert "srcdoc" in run._repr_html_()
    assert run.tables and run.effects and not run.missing
    assert_same_report(run.report(), loaded.report())
    assert list(loaded.flags) == list(run.flags)
    for name, dataset in run.datasets.items():
        assert loaded.datasets[name].equals(dataset)


@pytest.mark.parametrize("model", ["lm", pytest.param("bayes", marks=pytest.mark.slow)])
def test_a_comparison_is_saved_without_a_model_and_comes_back(model, tmp_path, forbid_models):
    study = town_study(
        (2013, 2019),
        16,
        compare={"folds": 2, "ablation": "all_subsets"},
        report={"selection_maps": True},
        sweep={"models": {"area": {}}},
    )
    run = fg.compare(study, ["area", model])
    forbid_models()
    loaded = fg.load_comparison(without_sources(run).save(tmp_path / "run"))
    assert "srcdoc" in run._repr_html_()
    assert run.mapped and len(run.maps_by_selection) == 3 and not run.missing
    assert_same_report(run.report(), loaded.report())
    for name in "model_differences", "set_differences", "shapley":
        assert len(getattr(run, name))
        assert_frame_equal(getattr(loaded, name), getattr(run, name))
    assert_frame_equal(loaded.by_split["spatial"].predictions, run.by_split["spatial"].predictions)
    assert_frame_equal(loaded.importance().overall, run.importance().overall)
    with pytest.raises(fg.InputError, match="holds no models"):
        loaded.importance("absent")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["csfc", "electricity"])
def test_a_recipe_is_saved_without_a_model(recipe, tmp_path, forbid_models):
    if recipe == "csfc":
        run = fg.csfc_recipe(town(), resolutions=[200], levels=[2], templates=[3])
    else:
        forest = {"trees": 10, "grid": {"min_samples_leaf": [2]}}
        run = fg.electricity_recipe(
            town_study((2013, 2019), 12, compare={"folds": 2}, models={"rf": forest})
        )
    forbid_models()
    assert (run.save(tmp_path / "run") / "report.html").exists()
    assert "srcdoc" in run._repr_html_()


def test_fits_that_can_be_shared_are_made_once(monkeypatch):
    fits = []
    for kind in Bayes, Linear:

        def counted(self, region, fit=kind.fit):
            fits.append((type(self), len(region)))
            return fit(self, region)

        monkeypatch.setattr(kind, "fit", counted)
    report = {"explain": [], "selection_maps": True}
    study = town_study((), 12, compare={"folds": 2, "split": "random"}, report=report)
    run = fg.compare(study, ["bayes"])
    # The posteriors, the maps by selection and the leader's map.
    assert run.posteriors and run.mapped and fits.count((Bayes, 12)) == len(run.selections) == 2
    fits.clear()
    # The yardstick is among the scored fits.
    assert fg.compare(study, ["lm"]).scores["relative_rmse"][0] == 1
    assert fits.count((Linear, 6)) == 4


def test_a_failing_further_fit_loses_only_its_section(tmp_path):
    class FoldsOnly(Linear):
        def fit(self, region):
            if len(region) == 12:
                raise RuntimeError("too many units")
            return super().fit(region)

    run = fg.compare(write_town(tmp_path), {"folds only": FoldsOnly()})
    assert run.missing == {"The map": "RuntimeError: too many units"}
    assert run.importances and run.residuals
    assert "too many units" in run.manifest["notes"][-1]["text"]
    assert "could not be made. RuntimeError: too many" in run.report().sections[-1].blocks[0]


@dataclass
class Parts:
    table: pd.DataFrame
    rest: object = None


def test_any_table_of_a_plug_in_is_stored_and_only_named_classes_are_made(tmp_path):
    columns = {0: [1, "a"], "b": [0.5, np.nan], "c": ["x", "y"], "d": pd.cut([1, 9], 2)}
    table = pd.DataFrame(columns, pd.Index([2, "two"], name="b"))
    save_record(tmp_path / "r", Parts(table, {"key": (1, [2.5, None])}), {})
    loaded = load_record(tmp_path / "r", [Parts], {})
    assert loaded.rest == {"key": (1, [2.5, None])}
    assert_frame_equal(loaded.table.drop(columns="d"), table.drop(columns="d"))
    assert list(loaded.table["d"]) == list(map(str, table["d"]))
    with pytest.raises(KeyError, match="Parts"):
        load_record(tmp_path / "r", [], {})
    with pytest.raises(TypeError, match="Linear is not plain data"):
        save_record(tmp_path / "s", Parts(table, Linear()), {})
