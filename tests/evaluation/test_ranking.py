import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.bench_inference import agreement
from finegrid import compare, load_comparison, load_study
from finegrid.core.neighbours import nearest_others
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.holdouts import make_holdouts
from finegrid.evaluation.ranking import pair_losses
from finegrid.models.area import Area
from finegrid.models.bayes import Bayes
from finegrid.models.contract import toy_region
from finegrid.models.linear import Linear
from tests.studies import write_town


def scored(region, models, **options):
    holdouts = make_holdouts(region, folds=4, **options)
    return cross_validate(region, models, [Selection(tuple(region.sets))], holdouts)


def test_skill_equals_a_loop_over_pairs_and_repeats():
    region = toy_region(steps=2)
    done = scored(region, {"lm": Linear(), "area": Area()}, repeats=2)
    errors = {}
    for model, rows in done.predictions.groupby("model"):
        roots = []
        for _, own in rows.groupby([rows["fold"] // 4, "time"]):
            y, p = own.sort_values("unit")[["observed", "predicted"]].to_numpy().T
            p = region.area if model == "area" else p
            for i, xy in enumerate(region.xy):
                for j in np.argsort(np.linalg.norm(region.xy - xy, axis=1))[1:13]:
                    roots.append(abs(y[i] - (y[i] + y[j]) * p[i] / (p[i] + p[j])) ** 0.5)
        errors[model] = np.mean(roots) ** 2
    np.testing.assert_allclose(done.scores["pair_error"], [errors["lm"], errors["area"]])
    np.testing.assert_allclose(done.scores["skill"], [1 - errors["lm"] / errors["area"], 0])
    assert done.scores["rank"].tolist() == [1, 2]


@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_the_level_of_the_predictions_does_not_matter(seed, factor):
    rng = np.random.default_rng(seed)
    counts, predicted = rng.uniform(0, 9, (2, 15, 2))
    neighbours = nearest_others(rng.integers(0, 3, (15, 2)).astype(float))[1]
    assert (neighbours != np.arange(15)[:, None]).all()
    losses = pair_losses(counts, predicted, neighbours)
    np.testing.assert_allclose(
        pair_losses(counts, factor * predicted, neighbours), losses, atol=1e-6
    )
    np.testing.assert_allclose(pair_losses(counts, factor * counts, neighbours), 0, atol=1e-6)


def test_area_is_always_ranked_and_the_default_map_is_placed(tmp_path):
    study = load_study(write_town(tmp_path))
    run = compare(study.replace(compare={"models": ["lm"]}))
    assert run.scores.set_index("model")["rank"].to_dict() == {"lm": 1, "area": 2}
    assert run.map_skill > 0.5
    page = load_comparison(run.save(tmp_path / "out")).report().html()
    assert f"uses proportional, which has a skill of {run.map_skill:.2f}" in page
    assert "uses proportional, which comes number" in compare(study, "proportional").report().html()


def test_unit_means_give_the_papers_least_squares():
    region = toy_region()
    region = region.select(region.layers[3:4]).with_counts(
        region.counts + 3000 * region.area[:, None]
    )
    rows = scored(region.at_unit_means(), {"lm": Linear(weighting="equal")}).predictions
    x, y = region.panel[:, 0, 0], region.density[:, 0]
    for holdout, (_, own) in zip(make_holdouts(region, folds=4), rows.groupby("fold"), strict=True):
        train, test = holdout.fold.train, holdout.fold.test
        line = np.polyval(np.polyfit(x[train], y[train], 1), x) * region.area
        level = region.counts[train].sum() / line[train].sum()
        np.testing.assert_allclose(own["predicted"], level * line[test], rtol=1e-4)


def test_an_even_spread_has_no_skill_and_a_namesake_does_not_replace_area(tmp_path):
    class Flat(Area):
        def predict(self, cells):
            return np.ones((len(cells), 1))

    study = load_study(write_town(tmp_path)).replace(compare={"split": "spatial"})
    skill = compare(study, {"area": Flat()}, map=False).scores.set_index("model")["skill"]
    assert skill.to_dict() == pytest.approx({"area": 0, "area weighting": 0}, abs=1e-9)


def test_the_protocol_of_unit_means_shows_sums_over_cells_beside_it(tmp_path):
    study = load_study(write_town(tmp_path))
    run = compare(
        study.replace(compare={"protocol": "unit_means"}, sweep={"resolution": [50, 100]}), "rf"
    )
    assert run.by_split["cells"].scores["rmse"].equals(compare(study, "rf").scores["rmse"])
    assert run.scores["rmse"][0] != run.by_split["cells"].scores["rmse"][0]
    page = run.report().html()
    assert "from its unit means" in page
    assert f"Its skill is {run.by_split['cells'].scores['skill'][0]:.2f}" in page


@pytest.mark.slow
def test_the_papers_model_is_no_straw_man_under_its_own_protocol(data):
    region = load_study(data / "helsinki/study_hourly.toml").region()
    paper = {"paper": Bayes(support="unit", unit_term=False, time_terms=0)}
    on_means, on_cells = scored(region.at_unit_means(), paper), scored(region, paper)
    assert on_means.scores["r2"].item() > 0 > on_cells.scores["r2"].item()
    assert on_means.scores["skill"].item() > on_cells.scores["skill"].item()
    assert set(on_means.predictions["intervals"]) == {"posterior"}
    assert (on_cells.predictions["intervals"] == "errors").all()


@pytest.mark.slow
@pytest.mark.parametrize("city", ["liverpool", "oslo"])
def test_ranks_follow_true_accuracy_where_units_hold_equal_counts(data, city):
    found = agreement(city).set_index("measure").loc["rank"]
    assert found["correlation"] > 0.8 and found["behind"] < 5
