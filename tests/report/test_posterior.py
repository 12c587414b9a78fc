import numpy as np
import pandas as pd

from finegrid.report.posterior import coefficients_figure, forms_section, hyperparameters_figure
from finegrid.report.uncertainty import calibration_figure

NOISE = np.random.default_rng(0).normal(size=500)


def test_coefficients_have_a_panel_per_layer_and_a_curve_per_selection():
    first = pd.DataFrame({"intercept": NOISE, "roads": NOISE + 1, "range": np.exp(NOISE)})
    figure = coefficients_figure({"a": first, "+ b": first.assign(floors=NOISE + 8)})
    assert [axes.get_title("left") for axes in figure.axes] == ["floors", "roads"]
    assert [len(axes.collections) for axes in figure.axes] == [1, 2]
    x, y = figure.axes[0].lines[0].get_data()
    assert abs(x[y.argmax()] - 8) < 0.4


def test_hyperparameters_are_drawn_over_their_priors():
    posterior = pd.DataFrame({"range": 1000 * np.exp(NOISE / 9), "rho": np.full(500, 0.99)})
    prior = pd.DataFrame({"range": np.exp(7 + 2 * NOISE), "rho": np.linspace(0, 1, 500)})
    after, before = hyperparameters_figure(posterior, prior).axes[0].lines
    assert abs(after.get_xdata()[after.get_ydata().argmax()] - 3) < 0.05
    assert np.ptp(before.get_xdata()) > 5 * np.ptp(after.get_xdata())


def test_the_calibration_figure_shows_what_can_fail():
    even = (np.arange(100) + 0.5) / 100
    rows = {"predicted": np.arange(100.0), "area_km2": 1, "q05": 0, "q95": 1, "pit": even}
    good = pd.DataFrame(rows | {"observed": 1, "model": "good", "intervals": "posterior"})
    narrow = good.assign(model="narrow", pit=even.round())
    uneven = good.assign(model="uneven", intervals="errors", observed=[2] * 10 + [1] * 90)
    by_count, _, by_level = calibration_figure(pd.concat([good, narrow, uneven])).axes
    assert list(by_count.lines[-1].get_ydata()) == [60, 100, 100, 100]
    _, calibrated, missing = by_level.lines
    np.testing.assert_allclose(calibrated.get_ydata(), calibrated.get_xdata())
    assert not missing.get_ydata().any()
    assert len(calibration_figure(uneven).axes) == 2


def test_the_two_forms_are_named_in_order():
    scores = pd.DataFrame(
        {"skill": 0.3, "r2": [0.7, -3], "rmse": 1, "mae": 1, "misplaced": [0.2, 0.4]}
    )
    _, table = forms_section(scores.set_axis(["bayes", "paper"]), scores).blocks
    assert table.frame["form"].str.startswith("paper").tolist() == [False, True]
    assert table.frame["misplaced"].tolist() == [0.2, 0.4]
