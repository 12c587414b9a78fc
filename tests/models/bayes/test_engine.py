import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from finegrid.models.bayes import SpaceTimeRegression
from finegrid.runtime.errors import InputError, NotApplicable
from tests.models.bayes import dense
from tests.models.bayes.dense import Case

CASES = [
    ({}, {}),
    ({"steps": 1}, {"smoothness": 0.5}),
    ({"gaps": 0.2}, {"smoothness": 1.5, "time_terms": 2}),
    ({"gaps": 0.2, "sites": 4, "steps": 12}, {"smoothness": 2.5, "unit_term": False}),
    ({"gaps": 0.05, "sites": 40, "steps": 3}, {"knots": 9}),
]


@pytest.fixture(scope="module", params=CASES, ids=str)
def fitted(request):
    data, options = request.param
    case = Case.simulate(1, **data)
    return case, case.fit(SpaceTimeRegression(**options))


def dense_moments(case, fit, wanted):
    """The predictive mean and covariance, mixed over the fit's hyperparameters."""
    y = case.y.ravel()
    parts = [
        dense.condition(*case.prior(fit, state.hyper), y, np.isfinite(y), wanted)
        for state in fit.posterior_.states
    ]
    means, spreads = map(np.array, zip(*parts, strict=True))
    weights = fit.posterior_.weights
    mean = weights @ means
    between = (means - mean).T * weights @ (means - mean)
    return mean, np.tensordot(weights, spreads, 1) + between


def comparable(case, fit):
    """The values that the dense reference can predict as new observations."""
    wanted = np.isnan(case.y)
    if fit.knots:
        wanted[: len(fit.posterior_.problem.space.sites)] = False
    return wanted


@given(
    seed=st.integers(0, 10_000),
    smoothness=st.sampled_from([0.5, 1, 1.5, 2.5]),
    steps=st.integers(1, 5),
    gaps=st.sampled_from([0, 0.3]),
    time_terms=st.integers(0, 2),
    knots=st.sampled_from([None, 5]),
)
def test_evidence_equals_the_dense_density(seed, smoothness, steps, gaps, time_terms, knots):
    case = Case.simulate(seed, sites=20, steps=steps, gaps=gaps)
    fit = case.fit(SpaceTimeRegression(smoothness=smoothness, time_terms=time_terms, knots=knots))
    hyper = fit.posterior_.typical
    mean, joint = case.prior(fit, hyper)
    known = np.isfinite(case.y).ravel()
    expected = dense.log_density(mean[known], joint[np.ix_(known, known)], case.y.ravel()[known])
    assert fit.posterior_.panel.given(hyper).log_evidence == pytest.approx(expected, abs=1e-5)


def test_predictions_equal_dense_kriging(fitted):
    case, fit = fitted
    wanted = comparable(case, fit)
    mean, spread = dense_moments(case, fit, wanted.ravel())
    prediction = fit.predict(case.sites, case.times, case.X, case.scales)
    np.testing.assert_allclose(prediction.mean[wanted], mean, atol=1e-6)
    np.testing.assert_allclose(prediction.variance[wanted], spread.diagonal(), rtol=1e-5)


def test_joint_draws_have_the_dense_mean_and_covariance(fitted):
    case, fit = fitted
    wanted = comparable(case, fit)
    mean, spread = dense_moments(case, fit, wanted.ravel())
    draws = fit.sample(case.sites, case.times, case.X, case.scales, draws=1000)[:, wanted]
    sd = np.sqrt(spread.diagonal())
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 0.14
    assert np.abs((np.cov(draws.T) - spread) / np.outer(sd, sd)).max() < 0.2


def test_leaving_a_site_out_equals_refitting_without_it(fitted):
    case, fit = fitted
    prediction, log_density = fit.leave_one_out()
    y, own = case.y.ravel(), np.zeros(case.y.shape, bool)
    own[2] = np.isfinite(case.y[2])
    rest, means, heights = np.isfinite(y) & ~own.ravel(), [], []
    for state in fit.posterior_.states:
        mean, spread = dense.condition(*case.prior(fit, state.hyper), y, rest, own.ravel())
        means.append(mean)
        heights.append(dense.log_density(mean, spread, case.y[own]))
    without = special.softmax(np.log(fit.posterior_.weights) - heights)
    np.testing.assert_allclose(prediction.mean[own], without @ means, atol=1e-5)
    assert log_density[2] == pytest.approx(np.log(without @ np.exp(heights)), abs=1e-4)
    assert np.isnan(log_density[-1])


def test_drifting_coefficients_follow_the_truth():
    rng = np.random.default_rng(0)
    sites, times, X = rng.uniform(0, 10, (60, 2)), np.arange(12), rng.normal(size=(60, 1))
    slope = 2 - np.cos(2 * np.pi * (times + 0.5) / 12)
    y = X * slope + rng.normal(0, 0.1, (60, 12))
    fit = SpaceTimeRegression(time_terms=4).fit(sites, times, X, y)
    np.testing.assert_allclose(fit.coefficients_at(times)[:, 0], slope, atol=0.05)


def test_units_of_measure_do_not_matter():
    case = Case.simulate(3)
    first = case.fit(SpaceTimeRegression()).predict(case.sites, case.times, case.X)
    other = case.sites * 1000 + 5e6, case.times * 60, case.X * 1e4 - 3
    second = SpaceTimeRegression().fit(*other, case.y * -20 + 9, case.scales).predict(*other)
    np.testing.assert_allclose((second.mean - 9) / -20, first.mean, atol=1e-3)
    np.testing.assert_allclose(second.variance / 400, first.variance, rtol=1e-3)


@pytest.mark.parametrize("kind", ["constant", "exact", "one place"])
def test_degenerate_data_is_reproduced(kind):
    rng = np.random.default_rng(0)
    sites, X = rng.uniform(0, 1, (15, 2)), rng.normal(size=(15, 3, 1))
    y = np.full((15, 3), 4.0) if kind == "constant" else 2 * X[..., 0]
    sites = 0 * sites if kind == "one place" else sites
    fit = pickle.loads(pickle.dumps(SpaceTimeRegression().fit(sites, range(3), X, y)))
    np.testing.assert_allclose(fit.predict(sites, range(3), X).mean, y, atol=0.01)
    assert np.isfinite(fit.draws(50)).all(axis=None)


def wavy(size, steps, seed=0):
    rng = np.random.default_rng(seed)
    sites, X = rng.uniform(0, 100, (size + 200, 2)), rng.normal(size=(size + 200, 2))
    signal = np.sin(sites[:, :1] / 9 + np.arange(steps) / 5) * np.cos(sites[:, 1:] / 12)
    signal += X @ [[1], [-1]]
    y = signal + rng.normal(0, 0.2, signal.shape)
    return (
        (sites[:size], range(steps), X[:size], y[:size]),
        (sites[size:], range(steps), X[size:]),
        signal[size:],
    )


def test_low_rank_predicts_nearly_as_the_exact_model():
    train, test, signal = wavy(300, 2)
    exact, low = (SpaceTimeRegression(knots=k).fit(*train).predict(*test) for k in (None, 100))
    assert np.std(low.mean - signal) < 1.15 * np.std(exact.mean - signal)


@pytest.mark.slow
def test_ten_thousand_sites_switch_to_low_rank():
    train, test, signal = wavy(10_000, 3)
    fit = SpaceTimeRegression().fit(*train)
    assert len(fit.posterior_.problem.space.knots) == 500
    assert np.std(fit.predict(*test).mean - signal) < 0.05
    assert fit.posterior_.typical.nugget_sd == pytest.approx(0.2, rel=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sites": np.zeros((5, 3))}, r"sites must be \(n, 2\)"),
        ({"times": [0, 0]}, "distinct"),
        ({"times": [0, np.nan]}, "times has 1 missing"),
        ({"X": np.ones((4, 1))}, "X must be"),
        ({"X": np.full((5, 1), np.nan)}, "X has 10 missing"),
        ({"y": np.ones((5, 3))}, "y must hold"),
        ({"y": np.full((5, 2), np.nan)}, "0 finite"),
        ({"noise_scale": 0}, "noise_scale"),
    ],
)
def test_bad_arrays_are_named(change, message):
    arrays = {"sites": np.eye(5, 2), "times": [0, 1], "X": None, "y": np.ones((5, 2))}
    with pytest.raises(InputError, match=message):
        SpaceTimeRegression().fit(**arrays | change)


def test_too_few_sites_or_too_many_gaps_are_declined():
    with pytest.raises(NotApplicable, match="at least 3"):
        SpaceTimeRegression().fit(np.eye(2), [0], None, [1, 2])
    y = np.where(np.eye(60), 1, np.nan)
    with pytest.raises(NotApplicable, match="3,540 values are missing"):
        SpaceTimeRegression().fit(np.eye(60, 2), range(60), None, y)
