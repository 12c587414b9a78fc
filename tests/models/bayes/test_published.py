import numpy as np
import pandas as pd
import pytest

from finegrid.models.bayes import SpaceTimeRegression

COVARIATES = ["A", "UTMX", "UTMY", "WS", "TEMP", "HMIX", "PREC", "EMI"]


def test_the_simulated_panel_is_recovered(data):
    table = pd.read_csv(data / "panel_simulated/panel.csv").sort_values(["site", "t"])
    X = table.filter(regex=r"^x\d").to_numpy().reshape(331, 18, 18)
    sites, y = table[["x", "y"]].to_numpy()[::18], table["resp"].to_numpy().reshape(331, 18)
    draws = SpaceTimeRegression().fit(sites, range(18), X, y).draws(500)
    for name, truth in {"range": 15, "rho": 0.9, "field_sd": 0.5, "nugget_sd": 0.1}.items():
        assert draws[name].quantile(0.025) < truth < draws[name].quantile(0.975)
        assert draws[name].std() < 0.06 * truth
    assert draws["unit_sd"].median() < 0.03


def stations(path):
    table = pd.read_csv(path)
    X = table[COVARIATES].to_numpy().reshape(182, -1, 8).transpose(1, 0, 2)
    return X[:, 0, 1:3], X, np.log(table["PM10"].to_numpy()).reshape(182, -1).T


@pytest.mark.slow
def test_piemonte_matches_the_published_posterior(data):
    """ "Spatio-temporal modeling of particulate matter concentration through the SPDE approach"."""
    folder = data / "piemonte_pm10"
    sites, X, y = stations(folder / "Piemonte_data_byday.csv")
    fit = SpaceTimeRegression(unit_term=False).fit(sites, range(182), X, y)
    draws = fit.draws(200)
    published = pd.read_csv(folder / "reference_posterior.csv", index_col="parameter")
    ours = {"range_km": draws["range"], "a": draws["rho"], "sigma2_eps": draws["nugget_sd"] ** 2}
    sites, X, y = stations(folder / "Piemonte_data_byday_validation.csv")
    mean, variance = fit.predict(sites, range(182), X)
    known = np.isfinite(y)
    error = (y - mean)[known]
    for name, values in ours.items():
        assert published.loc[name, "q025"] < values.mean() < published.loc[name, "q975"]
    assert np.sqrt(np.mean(error**2)) <= 0.37
    assert np.mean(np.abs(error) < 1.96 * np.sqrt(variance[known])) >= 0.88


@pytest.mark.slow
def test_piemontes_fixed_effects_match_under_wide_priors(data):
    folder = data / "piemonte_pm10"
    sites, X, y = stations(folder / "Piemonte_data_byday.csv")
    X = (X - X.mean(axis=(0, 1))) / X.std(axis=(0, 1))
    wide = {"coefficient_sd": 30, "intercept": (0, 30)}
    fit = SpaceTimeRegression(unit_term=False, priors=wide).fit(sites, range(182), X, y)
    published = pd.read_csv(folder / "reference_posterior.csv")[:9]
    # The published means are rounded to two decimals.
    miss = np.abs(np.append(fit.intercept_, fit.coefficients_) - published["mean"]) - 0.005
    assert (miss < 0.75 * published["sd"]).all()
