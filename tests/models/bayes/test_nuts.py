import numpy as np
import pytest

from finegrid.models.bayes import Bayes
from finegrid.models.contract import toy_region
from finegrid.runtime.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def town():
    """Whole counts with noise, a zero and a gap."""
    town = toy_region(units=10, steps=3, side=6)
    rng = np.random.default_rng(0)
    counts = (town.counts * rng.lognormal(0, 0.25, town.counts.shape)).round()
    counts[np.argmin(counts[:, 0]), 0], counts[1, 1] = 0, np.nan
    return town.with_counts(counts).select(town.layers[3:4])


def test_nuts_agrees_with_the_fast_engine(town):
    options = {"support": "unit", "time_terms": 0, "smoothness": 1.5}
    fast = Bayes(**options).fit(town)
    nuts = Bayes(
        **options, engine="pymc", nuts={"draws": 300, "tune": 250, "target_accept": 0.8}
    ).fit(town)
    ours, theirs = fast.draws(3000), nuts.draws(1000)
    summary = nuts.parameter_summary(1000)
    assert summary["r_hat"].max() < 1.1
    effective = len(ours) ** 2 / (ours["range"].value_counts() ** 2).sum()
    for level in 0.1, 0.5, 0.9:
        below = (theirs < ours.quantile(level)).mean()
        error = np.sqrt(level * (1 - level) * (1 / summary["ess_bulk"] + 1 / effective))
        assert (np.abs(below - level) < 4 * error).all(), below
    np.testing.assert_allclose(
        town.integrate(nuts.predict), town.integrate(fast.predict), rtol=0.1, atol=0.5
    )
    levels = np.array([0.05, 0.5, 0.95])
    ours, theirs = (model.count_quantiles(town, levels) for model in (fast, nuts))
    assert np.abs(ours - theirs).sum() < 0.15 * theirs.sum()


@pytest.mark.lowest
def test_both_engines_have_the_same_posterior_density_for_summed_cells(town):
    """Up to a constant, as a function of the coefficients."""
    town = town.with_counts(np.nan_to_num(town.counts, nan=20))
    model = Bayes(time_terms=1).fit(town)
    posterior, problem = model.posterior_, model.posterior_.problem
    graph = model.pymc_model(town)
    point = graph.initial_point()
    names = [*problem.prior.names, "coefficients"]
    values = graph.compile_fn(
        graph.replace_rvs_by_values([graph[name] for name in names]),
        inputs=graph.value_vars,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )
    log_density, differences = graph.compile_logp(mode="FAST_COMPILE"), []
    for standard in np.random.default_rng(0).normal(0, 0.5, (3, *problem.shape)):
        point["standardised"] = standard
        *hyper, coefficients = values(point)
        hyper = type(posterior.typical)(**dict(zip(names, map(float, hyper), strict=False)))
        residual = problem.residual(coefficients)
        deviance = np.vdot(
            np.nan_to_num(residual), posterior.panel.covariance(hyper).solve(residual)
        )
        deviance += (standard**2).sum() + problem.mean.anchor * residual.mean() ** 2
        differences.append(log_density(point) + deviance / 2)
    assert np.ptp(differences) < 0.01


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial", "student_t"])
def test_other_likelihoods_fit_and_short_chains_are_reported(town, likelihood, caplog):
    options = {"draws": 15, "tune": 60, "target_accept": 0.6}
    model = Bayes(engine="pymc", likelihood=likelihood, nuts=options, smoothness=1.5, time_terms=0)
    model.fit(town)
    assert "have not converged" in caplog.text and "BLAS" not in caplog.text
    known = np.isfinite(town.counts)
    assert np.corrcoef(town.integrate(model.predict)[known], town.counts[known])[0, 1] > 0.8
    assert np.isfinite(model.sample(town.cells(), 2)).all()
    tree = model.datasets()["posterior"]
    assert np.isfinite(tree["log_likelihood/count"]).all()
    replicates = tree["posterior_predictive/count"].to_numpy()[..., known.T]
    # The replicates' means are too skewed to average over 30 draws of unconverged chains.
    assert np.median(replicates.mean(axis=-1)) == pytest.approx(town.counts[known].mean(), rel=0.3)
    assert np.allclose(replicates, replicates.round(), atol=1e-3) == (likelihood != "student_t")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"knots": 5}, "no knots"),
        ({"nuts": {"drawz": 5}}, "Did you mean 'draws'"),
        ({"nuts": {"chains": 1}}, "at least 2"),
        ({"nuts": {"target_accept": 2}}, "target_accept"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Bayes(engine="pymc", **options).fit(toy_region(units=10, side=6))
