import subprocess
import sys

import numpy as np
import pytest

from benchmarks.cases import case
from finegrid.core.layers import Layer
from finegrid.models.bayes import Bayes
from finegrid.models.contract import check_model, toy_region
from finegrid.runtime.errors import InputError
from tests.builders import box, region_of

PAPER = {"support": "unit", "unit_term": False, "time_terms": 0}


@pytest.fixture(scope="module")
def town():
    return toy_region(steps=5)


@pytest.fixture(scope="module")
def model(town):
    return Bayes().fit(town)


def strips(counts, layers=None):
    """Units of 10 x 1 cells, side by side."""
    shapes = [box(100 * unit, 0, 100 * unit + 100, 1000) for unit in range(len(counts))]
    return region_of(shapes, counts, layers)


@pytest.mark.parametrize("options", [{}, PAPER, {"knots": 12}], ids=str)
def test_the_contract_holds(options):
    check_model(Bayes(**options))


def test_cell_densities_are_recovered_from_unit_sums_and_the_papers_form_fails():
    floors = np.random.default_rng(0).gamma(0.3, 1000, (10, 24))
    people = floors / 40
    region = strips(people.sum(axis=0), {Layer("floors", "amount"): floors})
    cells = region.cells()

    def misplaced(model):
        counts = model.fit(region).predict(cells)[:, 0] * cells.area
        return np.abs(counts - people.ravel()[cells.cell]).sum() / (2 * people.sum())

    assert misplaced(Bayes()) < 0.05
    assert misplaced(Bayes(**PAPER)) > 0.5


def test_a_layer_far_beyond_its_training_range_does_not_explode():
    rng = np.random.default_rng(0)
    faint = rng.random((10, 24)) * 1e-6
    counts = 100 + 5e7 * faint.sum(axis=0)
    faint[:, 20:] = 1
    region = strips(counts, {Layer("faint", "amount"): faint})
    model = Bayes().fit(region.subset(np.arange(20)))
    assert region.integrate(model.predict).max() < 5 * counts.max()


def test_the_summed_mean_has_the_slopes_of_its_values(model):
    mean = model.posterior_.problem.mean
    point, direction = np.random.default_rng(0).normal(0, 0.5, (2, mean.columns, 5))
    change = mean.expand(point + 0.002 * direction)[0] - mean.expand(point - 0.002 * direction)[0]
    expected = np.einsum("cti,ct->ti", mean.expand(point)[1], direction)
    np.testing.assert_allclose(change / 0.004, expected, atol=2e-3)


def test_the_averaged_mean_is_that_of_simulated_coefficients(model):
    mean, rng = model.posterior_.problem.mean, np.random.default_rng(0)
    point = rng.normal(0, 0.3, (mean.columns, 5))
    root = rng.normal(0, 0.15, (5, mean.columns, mean.columns))
    moves = np.einsum("tcd,nd->nct", root, rng.normal(size=(300, mean.columns)))
    totals = np.mean([np.exp(mean.expand(point + move)[0]) for move in [*moves, *-moves]], axis=0)
    averaged = mean.averaged(root @ root.transpose(0, 2, 1))
    ours, plain = (np.abs(np.exp(each.expand(point)[0]) / totals - 1) for each in (averaged, mean))
    assert ours.mean() < 0.05 < 0.15 < plain.mean()


@pytest.mark.parametrize("options", [{}, PAPER], ids=str)
@pytest.mark.parametrize("counts", [[0, 0, 0, 0], [0, 50, 0, 0], [7, 7, 7, 7]], ids=str)
def test_zero_and_equal_counts_need_no_covariates(options, counts):
    region = strips(counts)
    totals = region.integrate(Bayes(**options).fit(region).predict)
    assert np.isfinite(totals).all()
    assert totals.max() < 1.5 * max(counts) + 1


def test_a_missing_count_and_an_unobserved_step_are_filled_from_the_units_other_steps(town):
    level = np.random.default_rng(0).lognormal(0, 0.5, (len(town), 1))
    truth = town.counts * level
    counts = truth.copy()
    counts[:, 2], counts[:10, 3] = np.nan, np.nan
    totals = town.integrate(Bayes().fit(town.with_counts(counts)).predict)
    gaps = np.isnan(counts)
    assert np.abs(totals - truth)[gaps].sum() < 0.12 * truth[gaps].sum()


def test_draws_scatter_around_the_map_and_are_smooth(town):
    model = Bayes().fit(town.subset(np.arange(30)))
    cells = town.subset(np.arange(30, 40)).cells()
    draws = model.sample(cells, 200, seed=3)
    totals = np.einsum("dct,c->dt", draws, cells.area)
    np.testing.assert_allclose(totals.mean(axis=0), cells.area @ model.predict(cells), rtol=0.04)
    assert 0.01 < totals[:, 0].std() / totals[:, 0].mean() < 0.2
    assert np.corrcoef(totals[:, 0], totals[:, 1])[0, 1] > 0.7
    np.testing.assert_allclose(model.sample(cells, 2, seed=3), draws[:2], rtol=1e-4)
    assert not np.allclose(model.sample(cells, 2, seed=4), draws[:2], rtol=1e-2)


def test_parameter_draws_are_named_and_narrower_than_the_prior(model, town):
    draws, prior = model.draws(200), model.prior_draws(200)
    assert list(draws) == list(prior)
    assert list(draws)[:7] == ["intercept", *(layer.name for layer in town.layers), "range"]
    assert draws["floors"].quantile(0.01) > draws["altitude"].abs().max()
    assert draws["floors"].std() < prior["floors"].std() / 2


def test_a_users_prior_is_followed(town):
    model = Bayes(priors={"field_sd": [0.001, 0.01]}).fit(town)
    assert model.draws(100)["field_sd"].max() < 0.01


def test_a_layer_may_share_a_hyperparameters_name():
    values = np.random.default_rng(0).random((10, 6))
    draws = Bayes().fit(strips(values.sum(axis=0), {Layer("range"): values})).draws(10)
    assert {"range", "range (layer)"} <= set(draws)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support": "cells"}, "Did you mean 'cell'"),
        ({"smoothness": 2}, "Unknown smoothness"),
        ({"engine": "stan"}, "Unknown engine"),
        ({"likelihood": "gamma"}, "Unknown likelihood"),
        ({"likelihood": "student_t"}, 'needs engine = "pymc"'),
        ({"nuts": {"draws": 50}}, 'needs engine = "pymc"'),
        ({"time_terms": -1}, "whole number"),
        ({"knots": 1.5}, "whole number"),
    ],
)
def test_bad_parameters_are_named(town, options, message):
    with pytest.raises(InputError, match=message):
        Bayes(**options).fit(town)


@pytest.mark.slow
def test_the_fast_engine_imports_neither_pymc_nor_arviz():
    script = """
import sys
from finegrid.models.bayes import Bayes
from finegrid.models.contract import toy_region
model = Bayes().fit(toy_region(units=10))
model.tables(), model.datasets()
assert not {"pymc", "pytensor", "arviz"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["kashiwa_25m", "kashiwa_coarse", "helsinki", "helsinki_coarse", "helsinki_hourly"]
)
def test_real_cities_are_mapped_better_than_by_area(data, name):
    from benchmarks.cases import case
    from finegrid.models.area import Area

    limit = 17 if name == "kashiwa_25m" else case(name).score(Area())
    assert case(name).score(Bayes()) < limit


def test_only_the_default_sd_of_cell_coefficients_is_limited(town, model):
    assert model.prior_draws()["coefficient_sd"].max() <= 1
    stated = Bayes(priors={"coefficient_sd": (2, 0.05)}).fit(town)
    assert stated.prior_draws()["coefficient_sd"].max() > 2


@pytest.mark.slow
def test_similar_layers_get_no_huge_opposite_coefficients(data):
    """In Rio these are the count and the density of addresses."""
    free = Bayes(priors={"coefficient_sd": (2, 0.05)})
    assert case("rio").score(Bayes()) < 0.9 * case("rio").score(free)
