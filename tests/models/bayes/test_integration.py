import numpy as np
import pytest
from scipy import optimize, special, stats

from finegrid.evaluation.ablation import selections
from finegrid.experiments import city
from finegrid.models.bayes import Bayes, Priors, SpaceTimeRegression
from finegrid.models.bayes.integration import Proposal, find_mode, importance_sample
from finegrid.models.bayes.priors import Hyper
from finegrid.study.document import load_study
from tests.models.bayes import dense


def test_a_skewed_correlated_density_is_integrated():
    def density(x):
        """The first is the log of a gamma(6) variable, and the others follow it."""
        return 6 * x[0] - np.exp(x[0]) - 8 * (x[1] - x[0]) ** 2 - 2 * (x[2] + x[1]) ** 2

    proposal = find_mode(density, np.zeros(3))
    np.testing.assert_allclose(proposal.centre, np.log(6) * np.array([1, 1, -1]), atol=0.15)
    points = importance_sample(density, proposal, [3000], np.random.default_rng(0))
    draws = points.scores[points.resample(3000, np.random.default_rng(0))]
    variance = special.polygamma(1, 6) + np.cumsum([0, 1 / 16, 1 / 4])
    np.testing.assert_allclose(np.abs(draws.mean(axis=0)), special.digamma(6), atol=0.03)
    np.testing.assert_allclose(draws.var(axis=0), variance, rtol=0.08)


def test_batches_recover_from_a_poor_proposal():
    def density(x):
        return -((x - 2) ** 2).sum() / 2

    poor, rng = Proposal(np.zeros(3), 0.7 * np.eye(3)), np.random.default_rng(0)
    assert importance_sample(density, poor, [200], rng).effective < 20
    points = importance_sample(density, poor, [200] * 20, rng, enough=800)
    assert points.effective >= 800 and len(points.weights) < 4000
    np.testing.assert_allclose(points.weights @ points.scores, 2, atol=0.1)
    np.testing.assert_allclose(points.weights @ (points.scores - 2) ** 2, 1, atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plan", "seed", "selection"), [("monocentric", 0, 3), ("polycentric", 1, 4)]
)
def test_false_peaks_of_the_linearised_mean_get_no_weight(tmp_path, plan, seed, selection):
    """The linear model has a far higher peak, with almost no drift, that the true one lacks."""
    region = load_study(city.simulate(tmp_path, "small", plan=plan, seed=seed)).region()
    model = Bayes().fit(region.select(selections(region.sets)[selection].layers(region)[0]))
    for seed in range(3):
        drift = model.posterior_.draws(500, seed).hyper["drift_sd"]
        assert len(np.unique(drift)) > 200
        assert np.median(drift) == pytest.approx(model.posterior_.typical.drift_sd, rel=0.2)


@pytest.mark.slow
def test_simulation_based_calibration():
    """Parameters drawn from the prior must rank uniformly among their posterior draws."""
    rng = np.random.default_rng(0)
    sites, times, scales = rng.uniform(0, 10, (16, 2)), np.array([0, 1, 2, 4]), np.ones(16)
    X = stats.zscore(rng.normal(size=(16, 4, 1)), axis=None)
    tails = {"field_sd": 2.0, "unit_sd": 1.0, "nugget_sd": 1.0, "coefficient_sd": 2.0}
    statements = {name: (value, 0.05) for name, value in tails.items()}
    engine = SpaceTimeRegression(priors=Priors(range=(1, 0.05), intercept=(0, 1), **statements))
    rate = optimize.brentq(lambda r: np.expm1(-r) / np.expm1(-r * 2**0.5) - 0.9, 0.1, 10)
    ranks = []
    for _ in range(200):
        truth = {name: rng.exponential(value / np.log(20)) for name, value in tails.items()}
        truth["range"] = np.log(20) / rng.exponential()
        truth["rho"] = 1 - stats.truncexpon(rate, scale=1 / rate).rvs(random_state=rng) ** 2
        hyper = Hyper(**truth)
        truth |= {"intercept": rng.normal(), "x0": rng.normal(0, hyper.coefficient_sd)}
        spread = dense.covariance(dense.matern(sites, sites, hyper.range, 1), times, scales, hyper)
        y = rng.multivariate_normal(np.zeros(64), spread).reshape(16, 4)
        y += truth["intercept"] + truth["x0"] * X[..., 0]
        draws = engine.fit(sites, times, X, y).draws(200, seed=len(ranks))
        ranks.append([(draws[name] < value).mean() for name, value in truth.items()])
    ranks = np.array(ranks)
    assert stats.kstest(ranks, "uniform").pvalue.min() > 0.01 / len(truth)
    assert 0.86 < np.mean(np.abs(ranks - 0.5) < 0.45) < 0.93
