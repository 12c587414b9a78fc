import numpy as np
import pytest
from scipy import integrate, optimize, special

from finegrid.models.bayes.priors import Hyperprior, Priors
from finegrid.runtime.errors import InputError


def quantiles(priors, probability):
    names = ["range", "rho", "field_sd", "nugget_sd"]
    prior = Hyperprior(priors.completed(extent=200, spread=3, effect=1, level=0), names, 0)
    return prior.hyper(np.full(4, special.ndtri(probability)))


def test_statements_hold():
    priors = Priors.of({"range": [50, 0.2], "field_sd": [2, 0.8]})
    assert quantiles(priors, 0.2).range == pytest.approx(50)
    assert quantiles(priors, 0.2).field_sd == pytest.approx(2)


def test_defaults_scale_with_the_data():
    assert quantiles(Priors(), 0.05).range == pytest.approx(10)
    assert quantiles(Priors(), 0.95).nugget_sd == pytest.approx(3)


def test_the_coefficients_sd_levels_off_and_keeps_small_values():
    priors = Priors().completed(extent=200, spread=3, effect=1, level=0)
    names, scores = ["coefficient_sd", "nugget_sd"], np.array([[-0.5, 0], [5, 0]])
    free = Hyperprior(priors, names, 0).values(scores)["coefficient_sd"]
    limited = Hyperprior(priors, names, 0, widest=1).values(scores)["coefficient_sd"]
    np.testing.assert_allclose(limited, [free[0], 1], rtol=1e-4)


def test_rho_follows_the_positive_part_of_its_pc_density():
    def above(value, rate):
        def density(rho):
            return np.exp(-rate * np.sqrt(1 - rho)) / np.sqrt(1 - rho)

        return integrate.quad(density, value, 1)[0]

    rate = optimize.brentq(lambda rate: above(0, rate) / above(-1, rate) - 0.9, 0.1, 10)
    assert above(quantiles(Priors(), 0.3).rho, rate) / above(0, rate) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rang": (1, 0.5)}, "Did you mean 'range'"),
        ({"range": 5}, r"\[value, probability\]"),
        ({"field_sd": (-1, 0.5)}, "positive value"),
        ({"rho": (0, 0.5)}, "probability above"),
        ({"intercept": (0, 0)}, "positive SD"),
        ("wide", "must be a table"),
    ],
)
def test_bad_priors_are_named(given, message):
    with pytest.raises(InputError, match=message):
        Priors.of(given)
