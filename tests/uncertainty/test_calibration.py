import numpy as np
import pytest

from finegrid.core.allocation import allocate
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.holdouts import FromParents, make_holdouts
from finegrid.models.area import Area
from finegrid.models.bayes import Bayes
from finegrid.models.contract import toy_region
from finegrid.runtime.errors import NotApplicable
from finegrid.uncertainty.calibration import held_out_counts, posterior_surfaces


def test_a_held_out_count_does_not_shape_its_prediction():
    region = toy_region()
    changed = region.with_counts(region.counts * np.where(np.arange(40) == 3, 9, 1)[:, None])
    before, after = (
        held_out_counts(Area().fit(each), each).predicted for each in (region, changed)
    )
    assert before[3] == after[3] and (before != after).sum() == 32


def test_a_models_own_held_out_counts_spare_the_refits(caplog):
    class Once(Area):
        def fit(self, region):
            if len(region) < 40:
                raise NotApplicable("Too few.")
            return super().fit(region)

    region = toy_region()
    model = Once().fit(region)
    assert np.isnan(held_out_counts(model, region).predicted).all()
    assert "largely assumed" in caplog.text
    model.held_out_ = 2 * region.counts
    np.testing.assert_array_equal(held_out_counts(model, region).predicted, 2 * region.counts)


def test_surfaces_hold_most_of_the_posteriors_spread_inside_units():
    region = toy_region(steps=3)
    model = Bayes().fit(region)
    counts = allocate(region, model.predict)
    factors = posterior_surfaces(model, region, counts, 32).astype(float)
    np.testing.assert_allclose(factors.mean(axis=1), 1, atol=2e-3)

    cells = region.cells()
    exact = model.sample(cells, 400, seed=5).transpose(1, 2, 0) * cells.area[:, None, None]
    exact *= (region.counts[:, :, None] / counts.overlap.totals(exact))[cells.unit]
    compact = counts.counts.mean(axis=1) * factors.std(axis=1)
    daily = exact.mean(axis=1).std(axis=1)
    assert np.abs(compact - daily).sum() < 0.2 * daily.sum()
    assert compact.sum() > 0.7 * exact.std(axis=2).mean(axis=1).sum()

    cut = toy_region(steps=3, block_cells=100)
    other = allocate(cut, model.predict)
    again = posterior_surfaces(model, cut, other, 32)[:, 0].astype(float)
    np.testing.assert_allclose(other.rasterise(again), counts.rasterise(factors[:, 0]), atol=0.01)


@pytest.mark.parametrize("protocol", ["folds", "repeats", "forward", "parents"])
def test_comparisons_give_intervals_that_hold(protocol):
    region = toy_region(units=150, steps=4)
    holdouts = {
        "folds": make_holdouts(region, folds=5),
        "repeats": make_holdouts(region, folds=3, repeats=2),
        "forward": make_holdouts(region, "forward"),
        "parents": [FromParents()],
    }[protocol]
    result = cross_validate(region, {"area": Area()}, [Selection(())], holdouts)
    [scores], rows = result.scores.itertuples(), result.predictions
    assert 0.8 < scores.coverage < 0.96
    assert scores.coverage == ((rows.q05 <= rows.observed) & (rows.observed <= rows.q95)).mean()
    assert 0.5 * scores.mae < scores.crps < scores.mae


def test_a_units_own_count_does_not_shape_its_interval():
    class Fixed(Area):
        def predict(self, cells):
            return np.full((len(cells), 2), 2000.0)

    region = toy_region(steps=2)
    changed = region.with_counts(region.counts * np.where(np.arange(40) == 3, 99, 1)[:, None])
    holdouts = make_holdouts(region, folds=4, repeats=2)
    before, after = (
        cross_validate(each, {"fixed": Fixed()}, [Selection(())], holdouts).predictions
        for each in (region, changed)
    )
    same = before["q95"] == after["q95"]
    assert same[before["unit"] == "u003"].all() and not same.all()


def test_the_fast_engine_stands_in_for_nuts():
    region = toy_region(units=15, side=8)
    nuts = Bayes(engine="pymc", likelihood="student_t", nuts={"draws": 10**9})
    ours, fast = (held_out_counts(model, region) for model in (nuts, Bayes()))
    np.testing.assert_array_equal(ours.predicted, fast.predicted)
    # The stand-in's intervals say nothing of another likelihood's.
    assert np.isfinite(fast.checks).all() and np.isnan(ours.checks).all()


def noisy_town():
    region = toy_region(units=80, steps=4)
    rng = np.random.default_rng(0)
    persistent, passing = rng.lognormal(0, 0.3, (80, 1)), rng.lognormal(0, 0.1, (80, 4))
    return region.with_counts(region.counts * persistent * passing)


@pytest.mark.parametrize(
    ("split", "support"), [("random", "cell"), ("random", "unit"), ("forward", "cell")]
)
def test_bayes_is_judged_by_its_own_predictive(split, support):
    region = noisy_town() if support == "cell" else noisy_town().at_unit_means()
    tight = dict.fromkeys(
        ("field_sd", "unit_sd", "nugget_sd", "field_swing_sd", "unit_swing_sd"), (1e-5, 0.01)
    )
    models = {"bayes": Bayes(support=support), "rash": Bayes(support=support, priors=tight)}
    holdouts = make_holdouts(region, split, folds=3)[-3 if split == "random" else -1 :]
    result = cross_validate(region, models, [Selection(tuple(region.sets))], holdouts)
    assert set(result.predictions["intervals"]) == {"posterior"}
    honest, rash = result.scores["coverage"]
    assert 0.82 < honest < 0.98
    # A forecast allows for the changes that were seen, whatever the priors.
    assert rash > 0.82 if split == "forward" else rash < 0.6


def test_the_predictive_of_bayes_reads_no_counts_and_is_not_used_for_shares():
    region = noisy_town()
    model, test = Bayes().fit(region.subset(np.arange(60))), region.subset(np.arange(60, 80))
    before, after = (
        model.count_quantiles(each, np.array([0.05, 0.5, 0.95]))
        for each in (test, test.with_counts(9 * test.counts))
    )
    np.testing.assert_array_equal(before, after)
    assert before[..., 1].sum() == pytest.approx(test.integrate(model.predict).sum(), rel=0.1)
    shares = cross_validate(region, {"bayes": Bayes()}, [Selection(())], [FromParents()])
    assert set(shares.predictions["intervals"]) == {"errors"}
