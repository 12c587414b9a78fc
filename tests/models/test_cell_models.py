import numpy as np
import pytest
from scipy import stats

from benchmarks.bench_accuracy import useless_layers, useless_ratio
from benchmarks.cases import PLANS, case, simulated_case
from finegrid.core.allocation import allocate
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.models.additive import Additive
from finegrid.models.auto import Auto
from finegrid.models.auto.envelope import Envelope
from finegrid.models.auto.residuals import ResidualField
from finegrid.models.auto.stacking import SplitTest
from finegrid.models.boosted import Boosted
from finegrid.models.contract import check_model, toy_region
from finegrid.models.registry import make_model
from finegrid.runtime.errors import NotApplicable
from tests.builders import box, region_of


def planted(density, **options):
    """A toy town whose counts follow a density of its floor area and shops, without noise."""
    region = toy_region(**options)
    cells = region.cells()
    truth = density(cells.column(region.layers[3]), cells.column(region.layers[4]))
    truth = truth.reshape(len(cells), -1)
    return region.with_counts(cells.totals(truth)).select(region.layers[1:]), truth


def error(model, region, truth):
    cells = region.cells()
    mapped = allocate(region, model.fit(region).predict).counts
    return np.abs(mapped - truth * cells.area[:, None]).sum() / (2 * region.counts.sum())


@pytest.mark.parametrize(
    "model",
    [
        Additive(),
        Boosted(rounds=20),
        Boosted(start="flat", neighbourhoods=(2,), rounds=20),
        Boosted(start="lm", rounds=5),
        Auto(members=["additive", "lm"]),
        pytest.param(Auto(), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_contract(model):
    check_model(model)


def test_additive_recovers_rates_that_change_with_time():
    region, _ = planted(
        lambda floors, shops: np.outer(floors, [0.03, 0.01]) + np.outer(shops, [0, 12]), steps=2
    )
    rates = Additive(penalty=0).fit(region).tables()["rates"].droplevel("per")
    np.testing.assert_allclose(rates.loc["floors"], [0.03, 0.01], rtol=0.01)
    np.testing.assert_allclose(rates.loc["shops"], [0, 12], atol=0.1)


def test_one_wild_count_does_not_bend_the_additive_pattern():
    region, _ = planted(lambda floors, shops: 0.03 * floors + 5 * shops)
    counts = region.counts.copy()
    counts[7] *= 5
    rates = Additive(penalty=0).fit(region.with_counts(counts)).tables()["rates"]["count"]
    assert rates["shops"].item() / rates["floors"].item() == pytest.approx(5 / 0.03, rel=0.05)


@pytest.mark.parametrize(("statistic", "beside"), [("max", 0), ("mean", -3)])
def test_additive_rates_hold_for_cells_whatever_summarises_a_unit(statistic, beside):
    lights = Layer("lights", "amount", statistic=statistic)
    pairs = [box(x, 0, x + 200, 100) for x in range(0, 800, 200)]
    values = [[4, beside, 5, 5, 9, beside, 1, 2]]
    region = region_of(pairs, [40, 100, 90, 30], {lights: values})
    predicted = region.integrate(Additive(penalty=0).fit(region).predict)
    np.testing.assert_allclose(predicted, region.counts, rtol=0.01)


def test_additive_needs_amounts_or_shares():
    region = toy_region()
    with pytest.raises(NotApplicable, match="amounts or shares"):
        Additive().fit(region.select([region.layers[1]]))


def test_boosted_learns_from_unit_sums_a_ceiling_that_additive_cannot():
    region, truth = planted(lambda floors, _: np.minimum(floors, 1e5) / 30, units=150, side=40)
    assert error(Boosted(), region, truth) < 0.5 * error(Additive(), region, truth)


def test_from_a_flat_start_more_of_an_amount_never_lowers_the_density():
    region, _ = planted(lambda floors, _: 3000 + 2000 * np.sin(floors / 5e4))
    region = region.select([region.layers[2]])
    cells = region.cells()
    order = np.argsort(cells.column(region.layers[0]))

    def steepest_fall(monotone):
        model = Boosted(start="flat", monotone=monotone, rounds=30).fit(region)
        return np.diff(model.predict(cells)[order, 0]).min()

    assert steepest_fall(True) > -1e-6 > steepest_fall(False)


def test_the_split_error_follows_a_worked_example():
    test = SplitTest.between_neighbours(np.array([[0.0, 0], [1, 0]]), np.array([30.0, 10]))
    # Whatever their level, equal predictions put 20 of the 40 on each side, and misplace 10.
    assert test.errors(np.array([7.0, 7])).sum() == pytest.approx(0.25)


def test_auto_drops_a_misleading_member_and_says_what_it_chose():
    region, truth = planted(lambda floors, _: floors / 30)
    misleading = make_model("proportional", layer="built")
    model = Auto(members={"additive": Additive(), "built": misleading})
    assert error(model, region, truth) < 0.03
    assert list(model.weights_) == ["additive"]
    assert "additive (" in model.summary()


def test_auto_ignores_useless_covariates():
    town = toy_region()
    region = Region.build(town.units, town.grid, [useless_layers(town.grid, 0)])
    model = Auto(members=["additive", "lm"]).fit(region)
    assert model.weights_ == {}
    assert "ignores the covariates" in model.summary()


def test_auto_says_when_it_has_no_covariates():
    assert "No model has covariates" in Auto().fit(toy_region().select([])).summary()


def test_the_residual_field_slopes_towards_the_fuller_neighbour():
    region = region_of([box(x, 0, x + 1000, 1000) for x in (0, 1000, 2000)], [100, 200, 400])
    cells = region.cells()
    field = ResidualField.fit(
        cells.xy, 233 * cells.area, cells.unit, region.counts[:, 0], region.area
    )
    middle = cells.xy[cells.unit == 1]
    assert stats.spearmanr(middle[:, 0], field(middle)).statistic > 0.95


def test_a_lone_extreme_cell_is_not_vouched_for():
    level, values = Layer("level"), np.tile([1.0, 2, 3], (1, 4))
    values[0, 4] = 50
    strips = [box(x, 0, x + 300, 100) for x in range(0, 1200, 300)]
    cells = region_of(strips, [1] * 4, {level: values}).cells()
    flagged = Envelope.fit(cells, np.ones(len(cells)), [level])(cells)
    assert np.flatnonzero(flagged).tolist() == [4]


@pytest.mark.slow
@pytest.mark.parametrize("plan", PLANS)
def test_auto_beats_the_forest_on_simulated_cities(plan, tmp_path):
    city = simulated_case(plan, tmp_path)
    assert city.score(Auto()) < city.score(make_model("rf"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kashiwa_25m", "helsinki"])
def test_useless_covariates_cost_auto_at_most_two_percent(data, name):
    assert useless_ratio(case(name)) <= 1.02
