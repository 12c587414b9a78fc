import numpy as np
import pytest

from finegrid.core.allocation import allocate
from finegrid.core.errors import NotApplicable
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.calibration import held_out_counts, posterior_surfaces
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.trials import FromParents, held_out_trials
from finegrid.models.area import Area
from finegrid.models.bayes import Bayes
from finegrid.models.contract import toy_region


def test_a_held_out_count_does_not_shape_its_prediction():
    region = toy_region()
    changed = region.with_counts(region.counts * np.where(np.arange(40) == 3, 9, 1)[:, None])
    before, after = (held_out_counts(Area().fit(each), each) for each in (region, changed))
    assert before[3] == after[3] and (before != after).sum() == 32


def test_a_models_own_held_out_counts_spare_the_refits(caplog):
    class Once(Area):
        def fit(self, region):
            if len(region) < 40:
                raise NotApplicable("Too few.")
            return super().fit(region)

    region = toy_region()
    model = Once().fit(region)
    assert np.isnan(held_out_counts(model, region)).all() and "largely assumed" in caplog.text
    model.held_out_ = 2 * region.counts
    np.testing.assert_array_equal(held_out_counts(model, region), 2 * region.counts)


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
    trials = {
        "folds": held_out_trials(region, folds=5),
        "repeats": held_out_trials(region, folds=3, repeats=2),
        "forward": held_out_trials(region, "forward"),
        "parents": [FromParents()],
    }[protocol]
    result = cross_validate(region, {"area": Area()}, [Selection(())], trials)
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
    trials = held_out_trials(region, folds=4, repeats=2)
    before, after = (
        cross_validate(each, {"fixed": Fixed()}, [Selection(())], trials).predictions
        for each in (region, changed)
    )
    same = before["q95"] == after["q95"]
    assert same[before["unit"] == "u003"].all() and not same.all()
