import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import finegrid
from finegrid.cli import app
from finegrid.experiments.csfc import errors
from finegrid.experiments.csfc.plan import RecipePlan, with_paper_measures
from finegrid.io.documents import read_document, validate
from finegrid.io.writers import write_geotiff
from finegrid.models.contract import toy_region
from finegrid.models.ye import YeForest
from finegrid.runtime.errors import InputError, NotApplicable
from tests.experiments.csfc.towns import town
from tests.report.towns import town_study

LIGHT = {"resolutions": [100], "levels": [2], "templates": [3]}


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    """Someone else's map: the wards' totals spread evenly over 300 m cells."""
    study = town("pois").replace(grid={"resolution": 300}, units={"allocate_from": "parent"})
    counts = finegrid.make_map(study, "area").map
    path = tmp_path_factory.mktemp("outside") / "product.tif"
    write_geotiff(path, counts.grid, ["people"], counts.raster)
    return path


@pytest.fixture(scope="module")
def run(product):
    options = {"resolutions": [300, 100], "levels": [2, 3], "templates": [3]}
    return finegrid.csfc_recipe(town(), outside=[product], **options)


def test_every_experiment_runs_under_both_protocols(run):
    scores = run.sweep.scores
    assert (scores["status"] == "ok").all() and not run.skipped
    sizes = scores.groupby(["experiment", "resolution", "protocol"]).size().unstack()
    assert sizes["held_out"].equals(sizes["in_sample"])
    assert sizes["held_out"].unstack().T.to_dict("list") == {
        "levels": [2, 2],
        "features": [2, 2],
        "corrections": [5, 4],  # 600 m is under three cells of 300 m.
        "filter": [6, 6],
        "accuracy": [3, 3],
    }
    assert set(run.scores["protocol"]) == {"held_out"}


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("TFC", {"features": "densities", "corrections": []}),
        ("CSFC + buildings", {"corrections": ["buildings"]}),
        ("IVM", {"ancillary": "covariates", "corrections": []}),
        ("All steps", {}),
    ],
)
def test_a_stage_scores_as_that_model_does_in_a_comparison(run, name, parameters):
    expected = finegrid.compare(town(models={"csfc": {"trees": 20} | parameters}), ["csfc"])
    rmse = run.scores.set_index("model")["rmse"]
    assert rmse[name] == pytest.approx(expected.scores["rmse"][0])


def test_buildings_help_where_everyone_lives_in_one(run):
    gain = run.gains.set_index(["step", "resolution", "protocol"]).loc[
        ("Constraint by buildings", 100, "held_out")
    ]
    rmse = run.scores.set_index("model")["rmse"]
    assert gain["change"] == pytest.approx(rmse["CSFC + buildings"] / rmse["CSFC"] - 1)
    assert gain["low"] < gain["change"] < 0


def test_only_the_in_sample_protocol_is_given_the_parents_totals(run):
    wards = pd.Series(run.mapped.map.units.parent, run.mapped.map.units.ids)
    off = run.errors.groupby(["map", run.errors["unit"].map(wards)])["error"].sum().abs()
    assert off["CSFC, in sample"].max() < 1e-6 < 1 < off["CSFC, held out"].max()


def test_an_outside_raster_scores_as_with_the_score_function(run, product):
    units = town().units.path
    expected = finegrid.score(product, units, "people", within=units).iloc[0]
    found = errors.scores_by_class(run.errors).query("map == 'product.tif'").iloc[0]
    assert found[["r2", "rmse", "mae"]].tolist() == pytest.approx(
        expected[["r2", "rmse", "mae"]].tolist()
    )


def test_the_run_folder_and_its_report(run, tmp_path):
    out = run.save(tmp_path / "run")
    page = (out / "report.html").read_text("utf-8")
    assert "could not be made" not in page and "<b>cafe" not in page
    assert "In sample, not held out" in page and "table_a1.csv" in page
    assert run.importance["importance"].sum() == pytest.approx(1)
    assert json.loads((out / "run.json").read_text())["recipe"]["resolutions"] == [100, 300]
    assert len(pd.read_parquet(out / "predictions.parquet")) == 24 * len(run.scores)
    counts = finegrid.load_run(out).map
    np.testing.assert_allclose(counts.unit_totals(), counts.units.counts)


def test_what_has_no_data_is_skipped_with_its_reason():
    run = finegrid.csfc_recipe(town("buildings", parent=False), **LIGHT)
    assert list(run.skipped) == [
        "Transposition by activity",
        "The forest of Ye et al.",
        "The paper's in-sample protocol",
        "The comparison with outside rasters",
    ]
    assert set(run.sweep.scores["protocol"]) == {"held_out"}
    page = run.report().html()
    assert "no covariate is of the kind activity" in page and "could not be made" not in page


def test_an_hourly_study_scored_coarse_to_fine():
    study = town_study(models={"csfc": {"trees": 10}}, compare={"protocol": "coarse_to_fine"})
    run = finegrid.csfc_recipe(study, **LIGHT)
    assert run.errors["map"].unique().tolist() == ["CSFC, in sample", "CSFC, coarse to fine"]
    np.testing.assert_allclose(run.errors["observed"][:40], study.region().counts.mean(axis=1))
    assert "IVM" in run.skipped and "could not be made" not in run.report().html()
    assert "What each step gains" in run._repr_html_()


def test_central_districts_are_named_or_found_without_the_counts():
    def central(study, named=None):
        units = study.region().units
        chosen = RecipePlan(study, [100], [2], [3], named).regions["central"]
        return set(units.parent[np.isin(units.ids, chosen)])

    study = town("pois")
    reversed_ = study.units.path.assign(people=study.units.path["people"].to_numpy()[::-1])
    assert central(study) == central(study.replace(units={"path": reversed_})) == {"p1", "p2"}
    assert central(study, ["p0"]) == {"p0"}


def test_the_forest_of_ye_sees_densities_and_distances_only():
    with pytest.raises(NotApplicable, match="distance"):
        YeForest().fit(town().region())
    forest = YeForest(trees=5).fit(with_paper_measures(town()).region())
    assert sorted(layer.role for layer in forest.layers_) == ["distance"] * 2 + ["poi_density"] * 2


def test_table_a1_by_hand():
    region = toy_region(units=6)
    density = np.array([0, 10, 10, 500, 1000, 1000])
    region = region.with_counts(density * region.area)
    mapped = region.counts[:, 0] * [1, 0.2, 1.1, 5, 1.1, 1.15] + [7, 0, 0, 0, 0, 0]
    by_unit = errors.unit_errors(region, {"mine": mapped})
    table = errors.error_ranges(by_unit).set_index("relative_error")
    assert table["low_units"].tolist() == [1, 0, 0, 1, 0, 0, 0, 1]
    assert table.loc["3 and over", "medium_share"] == table.loc["0 to 0.2", "high_share"] == 1
    assert table.loc["count of zero", "low_share"] == pytest.approx(1 / 3)
    assert errors.scores_by_class(by_unit)["within_20_percent"].tolist() == [0.6, 0.5, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resolutions": []}, "resolutions is empty"),
        ({"resolutions": [-5]}, "greater than 0"),
        ({"levels": [1]}, "at least 2"),
        ({"templates": [2]}, "at least 3"),
        ({"central": ["p9"]}, "Unknown central district"),
        ({"outside": ["absent.tif"]}, "absent.tif"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        finegrid.csfc_recipe(town("pois"), **options)


def test_a_study_with_nothing_to_grade_is_refused():
    with pytest.raises(InputError, match="Add POIs"):
        finegrid.csfc_recipe(town(covariates={}))


@pytest.mark.slow
def test_the_demo_and_then_the_command_on_its_files(tmp_path):
    demo, out = tmp_path / "demo", tmp_path / "out"
    result = CliRunner().invoke(app, ["demo", "--study", "csfc", "--out", str(demo)])
    assert result.exit_code == 0 and "Warning" not in result.output, result.output
    assert "could not be made" not in (demo / "report.html").read_text("utf-8")
    r2 = pd.read_csv(demo / "scores.csv", index_col="model")["r2"]
    assert r2["All steps"] > r2["CSFC"] > r2["area"]

    options = ["--out", out, "--resolution", 500, "--outside", demo / "outside" / "even.tif"]
    arguments = ["recipe", "csfc", demo / "study_residents.toml", *options]
    result = CliRunner().invoke(app, [str(each) for each in arguments])
    assert result.exit_code == 0, result.output
    assert "even.tif" in set(pd.read_csv(out / "errors.csv")["map"])


def held_out_rmse(run, *models):
    return run.scores.set_index("model")["rmse"][list(models)].tolist()


@pytest.mark.slow
def test_kashiwa_scores_as_the_docs_say(data):
    run = finegrid.csfc_recipe(data / "kashiwa" / "study.toml", **LIGHT)
    assert "Transposition by activity" in run.skipped
    found = held_out_rmse(run, "CSFC", "CSFC + buildings", "All steps", "IVM", "Ye et al.")
    assert found == pytest.approx([2938, 1444, 1485, 947, 1567], rel=0.02)


@pytest.mark.slow
def test_helsinki_with_night_activity_scores_as_the_docs_say(data):
    example = Path(__file__).parents[3] / "examples" / "helsinki_csfc.toml"
    study = validate(read_document(example), finegrid.Study, source="", folder=data / "helsinki")
    run = finegrid.csfc_recipe(study, **LIGHT)
    assert "Constraint by buildings" in run.skipped
    found = held_out_rmse(run, "TFC", "CSFC", "CSFC + activity", "IVM", "Ye et al.")
    assert found == pytest.approx([3091, 3259, 2995, 2449, 2619], rel=0.02)
