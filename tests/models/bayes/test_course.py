"""Levels and swings, against a dense formula, and on real hours against noise."""

import numpy as np
import pytest

from benchmarks.bench_inference import with_noise
from finegrid.core.layers import ArrayLayers, Layer
from finegrid.core.region import Region
from finegrid.models.bayes import Bayes
from finegrid.models.bayes.kriging import Targets, predictive_moments
from finegrid.models.bayes.posterior import State
from finegrid.models.bayes.priors import Hyper
from finegrid.models.contract import toy_region
from tests.models.bayes import dense

HYPER = Hyper(900, 0.7, 0.3, 0.2, 0.05, 1, 0.2, field_swing_sd=0.15, unit_swing_sd=0.25)


@pytest.fixture(scope="module")
def posterior():
    town = toy_region(units=12, steps=7, side=12)
    counts = town.counts * np.random.default_rng(0).lognormal(0, 0.1, town.counts.shape)
    counts[3, 2] = np.nan
    model = Bayes(time_terms=2, robust=False).fit(town.with_counts(counts).select(town.layers[3:]))
    return model.posterior_


def written_out(problem):
    """The covariance of all values, with sites varying fastest, and what covariates may explain."""
    course, space, steps = problem.course, problem.space, len(problem.times)
    centring = np.eye(steps) - 1 / steps
    own = course.shapes * course.spreads
    lags = np.abs(np.subtract.outer(problem.times, problem.times))
    swing = centring @ HYPER.rho**lags @ centring + own @ own.T
    field, unit = dense.matern(space.sites, space.sites, HYPER.range, 1), np.diag(space.scales**2)
    covariance = np.kron(np.ones_like(swing), 0.3**2 * field + 0.2**2 * unit)
    covariance += np.kron(swing, 0.15**2 * field + 0.25**2 * unit)
    covariance += np.kron(np.eye(steps), 0.05**2 * unit)
    curves = course(problem.times)
    return covariance, swing, curves @ np.linalg.pinv(curves)


def design(posterior, explained):
    problem = posterior.problem
    X = np.einsum("st,cti,tk->sick", explained, posterior.panel.X, problem.course(problem.times))
    return (X * problem.prior.coefficient_sd(HYPER, problem.shape)).reshape(problem.y.size, -1)


def test_the_coefficients_posterior_equals_the_dense_one(posterior):
    covariance, _, explained = written_out(posterior.problem)
    y = posterior.panel.y.ravel()
    known = np.isfinite(y)
    X, weight = design(posterior, explained)[known], np.linalg.inv(covariance[known][:, known])
    weight += posterior.problem.mean.anchor / known.sum() ** 2
    mean = np.linalg.solve(X.T @ weight @ X + np.eye(X.shape[1]), X.T @ weight @ y[known])
    given = posterior.panel.given(HYPER)
    np.testing.assert_allclose((given.mean / given.prior_sd).ravel(), mean, atol=1e-6)


def test_a_gap_is_kriged_as_the_dense_formula_does(posterior):
    """With the coefficients held still, the gap's variance is that given all other values."""
    problem, hyper = posterior.problem, HYPER._replace(coefficient_sd=1e-9, drift_sd=1e-9)
    residual = posterior.residual(state := State(hyper, posterior.coefficients)).ravel()
    known = np.isfinite(residual)
    mean, variance = dense.condition(0 * known, written_out(problem)[0], residual, known, ~known)
    space, nothing = problem.space, np.zeros((problem.shape[0], *problem.y.shape))
    targets = Targets(
        space.sites, problem.times, lambda _: (0 * nothing[0], nothing), space.scales, np.arange(12)
    )
    found = predictive_moments(posterior, [(state, 1.0)], targets)
    assert found[0][2, 3] == pytest.approx(mean.item(), abs=1e-6)
    assert variance.item() <= found[1][2, 3] < 1.2 * variance.item()


def test_paths_have_the_stated_covariance(posterior):
    problem = posterior.problem
    paths = problem.course.paths(problem.times, 0.7, (0.5, 1), 40_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(paths), 0.25 + written_out(problem)[1], atol=0.06)


def test_counts_that_never_change_do_not_follow_a_timed_layer():
    town = toy_region(units=25, steps=6, side=16)
    town = town.with_counts(town.counts[:, :1].repeat(6, axis=1))
    predicted = town.integrate(Bayes().fit(town).predict)
    assert (predicted.std(axis=1) / predicted.mean(axis=1)).mean() < 0.005


def test_shares_that_add_up_to_one_are_told_against_a_reference_class():
    town = toy_region(units=100, side=50)
    cover = np.random.default_rng(0).dirichlet([3, 1, 1], (10, 10)).repeat(5, 0).repeat(5, 1).T
    layers = [Layer(f"cover.{name}", "share") for name in ("town", "field", "core")]
    source = ArrayLayers(town.grid, dict(zip(layers, cover, strict=True)))
    region = Region.build(town.units, town.grid, [source])
    cells = region.cells()
    noise = np.random.default_rng(1).lognormal(0, 0.03, (100, 1))
    counts = cells.totals(cells.matrix() @ [[3000], [1500], [6000]]) * noise
    model = Bayes().fit(region.with_counts(counts))
    draws = model.draws()
    assert "cover.town" not in draws and "cover.town is the reference" in model.summary()
    per_share = draws[["cover.field", "cover.core"]].mean() / cells.matrix()[:, 1:].std(axis=0)
    np.testing.assert_allclose(per_share * counts.sum() / 25, [-1500, 3000], rtol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "layers"), [("helsinki_hourly", 20), ("seoul_hourly", 40)])
def test_noise_is_seldom_significant_on_real_hours(data, name, layers):
    found = with_noise(name, range(layers))
    assert found["significant"].mean() <= 0.15
    assert found["moved"].max() < 1


@pytest.mark.slow
def test_noise_does_not_move_a_layer_that_has_all_but_emptied_its_cells(data):
    """With this noise, the mode of Helsinki's forests slides down their flat tail."""
    assert with_noise("helsinki_hourly", [37])["moved"].max() < 1
