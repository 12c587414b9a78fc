import numpy as np
import pytest
import xarray as xr

from finegrid.models.bayes import Bayes
from finegrid.models.bayes.leave_out import mix_left_out
from finegrid.models.contract import toy_region


@pytest.fixture(scope="module")
def town():
    town = toy_region(steps=3)
    counts = town.counts * np.random.default_rng(0).lognormal(0, 0.2, town.counts.shape)
    counts[4, 1] = np.nan
    return town.with_counts(counts)


@pytest.fixture(scope="module")
def model(town):
    return Bayes().fit(town)


def test_the_saved_posterior_has_named_dimensions(model, town, tmp_path):
    model.datasets()["posterior"].to_netcdf(tmp_path / "posterior.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "posterior.nc", engine="h5netcdf") as tree:
        assert tree["posterior/coefficient_by_time"].dims == ("chain", "draw", "layer", "time")
        assert tree["log_likelihood/count"].dims == ("chain", "draw", "unit")
        assert set(tree["prior"].data_vars) == set(tree["posterior"].data_vars)
        floors = tree["posterior/coefficient"].sel(layer="floors")
        np.testing.assert_allclose(floors[0], model.draws()["floors"])
        np.testing.assert_array_equal(tree["observed_data/count"].sel(time="7"), town.counts[:, 1])
        low, high = np.quantile(tree["posterior_predictive/count"], [0.05, 0.95], axis=(0, 1))
    assert 0.8 < np.mean((low <= town.counts.T) & (high >= town.counts.T)) < 0.99


def test_tables_describe_a_good_fit(model):
    tables = model.tables()
    assert tables["bayes_parameters"].set_index("parameter").loc["floors", "q05"] > 0
    figures = tables["bayes_diagnostics"].set_index("figure")["value"]
    assert 0.8 < figures["coverage of their 90% intervals"] < 0.99
    assert tables["bayes_predictive_checks"]["share_above"].between(0.02, 0.98).all()


def test_predictive_checks_notice_a_count_that_the_model_cannot_make():
    town = toy_region(units=80)
    counts = town.counts.copy()
    counts[np.argmin(counts)] = 50 * counts.max()
    checks = Bayes(robust=False).fit(town.with_counts(counts)).tables()["bayes_predictive_checks"]
    assert checks.set_index("statistic").loc["maximum count", "share_above"] < 0.05


@pytest.mark.slow
@pytest.mark.lowest
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_arviz_summarises_it_and_its_loo_matches_the_closed_form(model):
    assert model.posterior()["posterior"]["range"].shape == (1, 500)
    summary = model.parameter_summary()
    assert summary.loc["floors", "mean"] == pytest.approx(model.draws()["floors"].mean())
    assert summary["ess_bulk"].min() > 50
    loo = model.loo(1500)
    assert loo.index[0] == "u000"
    posterior, states = model.posterior_.averaged, model.posterior_.draws(1500, 0).states[::5]
    parts = [posterior._left_out(state.hyper) for state in states]
    closed = mix_left_out(parts, np.ones(len(parts)) / len(parts))
    assert (loo["elpd"] - closed.log_density).abs().median() < 0.03
    # The reported figure mixes far fewer settings of the hyperparameters.
    assert (loo["elpd"] - model.posterior_.left_out().log_density).abs().median() < 0.1
