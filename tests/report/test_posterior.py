import numpy as np
import pandas as pd

from finegrid.report.posterior import coefficients_figure, hyperparameters_figure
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


def test_calibrated_predictions_follow_the_diagonal():
    even = (np.arange(100) + 0.5) / 100
    _, calibrated, narrow = calibration_figure({"a": even, "b": even.round()}).axes[0].lines
    np.testing.assert_allclose(calibrated.get_ydata(), calibrated.get_xdata())
    assert not narrow.get_ydata().any()
