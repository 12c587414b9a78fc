"""`bayes` under a likelihood of counts."""

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.bench_rates import WIDE, against_nuts, calibration_ranks, simulated, town
from benchmarks.rate_cases import new_york, scotland
from finegrid.core.allocation import predict_pieces
from finegrid.core.families import FAMILIES
from finegrid.models.bayes import Bayes
from finegrid.models.bayes.risk.propagation import FastRisk, Given
from finegrid.models.contract import check_model, toy_region
from finegrid.runtime.errors import InputError
from tests.builders import box, region_of

SETTINGS = [("poisson", 2, 1), ("binomial", 40, 1), ("negative_binomial", 20, 1), ("poisson", 2, 3)]


def seen(family="poisson", cases=20, seed=0, **options):
    region, model = town(family, cases, **options)
    return simulated(region, model, np.random.default_rng(seed))[0], model


@pytest.mark.slow
def test_contract():
    check_model(Bayes(likelihood="poisson"))


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("poisson", stats.poisson(40 * np.exp(-1))),
        ("binomial", stats.binom(40, special.expit(-1))),
        ("negative_binomial", stats.nbinom(4, 4 / (4 + 40 * np.exp(-1)))),
    ],
)
def test_families_are_scipys(family, peer):
    cases, own = np.arange(30.0), FAMILIES[family]
    found = own.log_likelihood(cases, np.full(30, 40.0), -1.0, 0.5)
    np.testing.assert_allclose(found, peer.logpmf(cases))
    rates = np.full(20_000, own.rate(-1.0))
    drawn = own.draw(np.array(40.0), rates, 0.5, np.random.default_rng(0))
    assert (drawn.mean(), drawn.var()) == pytest.approx(peer.stats(), rel=0.04)


@pytest.mark.parametrize("family", ["poisson", "binomial", None])
def test_slopes_are_those_of_the_sum_over_cells(family):
    region, model = seen(family, steps=3) if family else (toy_region(), Bayes(likelihood="poisson"))
    problem, rng = model._counted(region), np.random.default_rng(0)
    latent, step = rng.normal(0, 0.3, (2, problem.predictor.size))
    change = (problem.summing(latent + 1e-5 * step) - problem.summing(latent - 1e-5 * step)) / 2e-5
    np.testing.assert_allclose(problem.summing.slopes(latent) @ step, change, atol=1e-5)


def test_the_sites_evidence_and_draws_match_dense_algebra():
    region, model = seen(steps=3, units=8)
    region = region.with_counts(np.where(np.eye(8, 3) > 0, np.nan, region.counts))
    problem = model._counted(region)
    engine, known = FastRisk(problem), problem.known.ravel()
    hyper = problem.prior.hyper(np.full(len(problem.prior.names), 0.3))
    given, slopes = Given(problem, engine.line, engine.sites, hyper), engine.line.slopes
    slopes, offset = slopes.reshape(24, -1), engine.line.offset.ravel()
    prior = slopes @ np.linalg.solve(problem.precision(hyper)[0], slopes.T)
    prior += np.kron(hyper.unit_sd**2 + hyper.nugget_sd**2 * np.eye(3), np.eye(8))
    site, precision = (each.ravel()[known] for each in engine.sites)
    total = prior[np.ix_(known, known)] + np.diag(1 / precision)
    dense = stats.multivariate_normal(offset[known], total).logpdf(site)
    assert given._sites_evidence == pytest.approx(dense + known.sum() / 2 * np.log(2 * np.pi))
    gain = np.linalg.solve(total, prior[known]).T
    linked = given.draw(20_000, np.random.default_rng(0))[1].reshape(-1, 24)
    np.testing.assert_allclose(linked.mean(0), offset + gain @ (site - offset[known]), atol=0.02)
    np.testing.assert_allclose(linked.var(0), np.diag(prior - gain @ prior[known]), rtol=0.05)


def test_rare_events_get_the_exact_posterior_mean_and_not_the_mode():
    region = region_of([box(x, 0, x + 1000, 1000) for x in (0, 1000, 2000)], [0, 1, 0])
    overlap, _ = predict_pieces(region, lambda cells: np.ones((len(cells), 1)))
    region = region.exposed(overlap, overlap.area, "poisson")
    options = {"field": False, "unit_term": False, "priors": {"intercept": [0, 2]}}
    drawn = Bayes(**options).fit(region).draws(20_000)["intercept"]
    at = np.linspace(-12, 5, 2000)
    weights = special.softmax(at - 3 * np.exp(at) - at**2 / 8)
    assert drawn.mean() == pytest.approx(at @ weights, abs=0.03)
    assert drawn.var() == pytest.approx(at**2 @ weights - (at @ weights) ** 2, rel=0.15)
    assert abs(at[weights.argmax()] - drawn.mean()) > 0.2


def test_a_strong_covariate_shapes_the_risk_inside_units_and_noise_does_not():
    region, _ = town("poisson", 1, units=60, side=30)
    cells, rng = region.cells(), np.random.default_rng(0)
    x = cells.column(region.layers[0])
    logs = 0.6 * (x - x.mean()) / x.std()

    def inside(values):
        return values - (cells.totals(values) / region.area)[cells.unit]

    def mapped(rates):
        cases = rng.poisson(cells.totals(rates))[:, None]
        model = Bayes().fit(region.select(region.layers[:1]).with_counts(cases))
        return inside(np.log(model.predict(cells)[:, 0]))

    assert np.polyfit(inside(logs), mapped(np.exp(logs)), 1)[0] == pytest.approx(1, abs=0.15)
    assert mapped(rng.lognormal(0, 0.4, len(region))[cells.unit]).std() < 0.05


def test_one_wild_unit_keeps_its_high_risk_and_spares_the_others():
    region, _ = town("poisson", 1, units=40)
    cases = np.random.default_rng(0).poisson(0.1 * region.area)[:, None]
    cases[7] *= 20
    region = region.with_counts(cases)
    risk = region.integrate(Bayes().fit(region).predict)[:, 0] / region.area
    assert risk[7] > 1.2 and np.median(np.abs(np.delete(risk, 7) / 0.1 - 1)) < 0.2


def test_draws_of_cells_and_of_units_go_together():
    region, model = seen("binomial", 40, steps=2)
    model.fit(region.subset(np.arange(25)))
    cells, (expected, _) = region.cells(), model.unit_draws(region, 300)
    sums = np.stack([cells.totals(each) for each in model.sample(cells, 300)], axis=2)
    np.testing.assert_allclose(sums, expected, rtol=0.05)
    np.testing.assert_allclose(expected.mean(axis=2), region.integrate(model.predict), rtol=0.12)


@pytest.mark.parametrize("options", [{"likelihood": "binomial"}, {"field": False}])
def test_settings_that_need_an_exposure_say_so(options):
    with pytest.raises(InputError, match=r"\[exposure\]"):
        Bayes(**options).fit(toy_region())


@pytest.mark.slow
@pytest.mark.parametrize(("family", "cases", "steps"), SETTINGS)
def test_simulation_based_calibration(family, cases, steps):
    ranks = calibration_ranks(family, cases, 100 // steps + 20, steps)
    assert (ranks.apply(lambda each: stats.kstest(each, "uniform").pvalue) > 0.001).all()
    assert ranks.stack().between(0.05, 0.95).mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "cases", "steps"), SETTINGS[:3])
def test_the_fast_engine_agrees_with_nuts(family, cases, steps):
    table = against_nuts(family, cases, steps, draws=400)
    assert (table["shift"].abs() < 0.3).all() and table["sd"].between(0.75, 1.3).all()


def test_new_yorks_published_coefficients(data):
    model = Bayes(field=False, unit_term=False, priors=WIDE).fit(new_york(2000).region())
    table, errors = model.results_.ratios(10_000, 0), np.array([0.1855, 0.19316, 0.60559, 0.03165])
    assert (abs(table["coefficient"] - [-0.65507, -0.36472, 4.05031, 0.15141]) < errors / 10).all()
    np.testing.assert_allclose(table["sd"], errors, rtol=0.05)


def test_scotlands_coefficient_lies_inside_every_published_interval(data):
    ratios = Bayes().fit(scotland(4000).region()).results_.ratios(2000, 0)
    assert 0.204 < ratios["coefficient"][1] / 10 < 0.583
