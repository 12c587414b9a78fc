"""The engine against the published output of GWR4, libgwmodel and mgtwr."""

import numpy as np
import pandas as pd
import pytest

from finegrid.models.gtwr import fit_gtwr
from tests.models.gtwr.georgia import COVARIATES, RUNS, counties, listwise


@pytest.mark.parametrize("run", RUNS)
def test_gwr4_on_georgia(data, run):
    table, expected = counties(data), listwise(data, run)
    settings, (rss, trace, aicc, r2) = RUNS[run]
    xy = table[["X", "Y"]]
    fit = fit_gtwr(xy, None, table[COVARIATES], table["PctBach"], **settings)
    found = [fit.residuals @ fit.residuals, fit.influence.sum(), fit.aicc, fit.r2]
    assert found == pytest.approx([rss, trace, aicc, r2], abs=1e-6)
    for values, columns in [
        (fit.coefficients(xy), "^est_"),
        (fit.standard_errors(xy), "^se_"),
        (fit.influence[:, None], "^influence"),
    ]:
        np.testing.assert_allclose(values, expected.filter(regex=columns), atol=1e-6, rtol=0)


@pytest.mark.parametrize("run", RUNS)
def test_the_search_does_as_well_as_gwr4(data, run):
    table = counties(data)
    settings, (_, _, aicc, _) = RUNS[run]
    settings = settings | {"bandwidth": None, "criterion": "aicc"}
    fit = fit_gtwr(table[["X", "Y"]], None, table[COVARIATES], table["PctBach"], **settings)
    assert fit.aicc < aicc + 0.01


@pytest.mark.parametrize(
    ("h", "tau", "r2"), [(2.0, 0, 0.5935790327518), (0.9, 1.4, 0.9829884630503501)]
)
def test_mgtwr_on_its_simulated_lattice(data, h, tau, r2):
    table = pd.read_csv(data / "gtwr_mgtwr_simulated/example.csv")
    arrays = table[["longitude", "latitude"]], table["t"], table[["x1", "x2"]], table["y"]
    assert fit_gtwr(*arrays, bandwidth=h, time_scale=tau**0.5).r2 == pytest.approx(r2, abs=1e-9)


@pytest.mark.parametrize(
    ("adaptive", "h", "share", "aic", "aicc", "r2"),
    [
        (True, 36, 1, 2436.6044573089, 2448.2720652516, 0.7080106320292),
        (True, 36, 0.05, 2442.2013929832, 2454.3785650481, 0.69229184128813),
        (False, 5000, 1, 2437.6495742714, 2447.6762811677, 0.70146629544468),
        (False, 5000, 0.05, 2442.8360028579, 2459.9274395074, 0.70005079437906),
    ],
)
def test_libgwmodel_on_london(data, caplog, adaptive, h, share, aic, aicc, r2):
    table = pd.read_csv(data / "gtwr_london/londonhp100_st.csv")
    fit = fit_gtwr(
        table[["x", "y"]],
        table["t"],
        table[["FLOORSZ", "UNEMPLOY", "PROF"]],
        table["PURCHASE"],
        bandwidth=h if adaptive else h / share,
        time_scale=(1 - share) / share,
        adaptive=adaptive,
        distance="gwmodel",
        past_only=share < 1,
    )
    plain_aic = 100 * np.log(2 * np.pi * np.mean(fit.residuals**2)) + 100 + fit.influence.sum()
    assert [plain_aic, fit.aicc, fit.r2] == pytest.approx([aic, aicc, r2], abs=1e-6)
    assert ("later ones then enter" in caplog.text) == (adaptive and share < 1)
