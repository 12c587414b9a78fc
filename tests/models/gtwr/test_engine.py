import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finegrid.models.gtwr import fit_gtwr, sums
from finegrid.runtime.errors import InputError

PROFILES = {
    "gaussian": lambda z: np.exp(-(z**2) / 2),
    "exponential": lambda z: np.exp(-z),
    "bisquare": lambda z: np.where(z < 1, (1 - z**2) ** 2, 0),
}


def panel(seed=0, sites=30, steps=4, kept=1.0, unit_noise=0.0):
    """Shuffled rows of a simulated panel, with uneven steps and a slope that grows eastwards."""
    rng = np.random.default_rng(seed)
    site, step = np.divmod(rng.permutation(sites * steps)[: int(kept * sites * steps)], steps)
    xy = rng.uniform(0, 10, (sites, 2))[site]
    X = rng.normal(size=(sites, 2))[site] + 0.3 * rng.normal(size=(len(site), 2))
    noise = 0.1 * rng.normal(size=len(site)) + unit_noise * rng.normal(size=sites)[site]
    return xy, step**1.2, X + np.array([0, 50]), 0.3 * xy[:, 0] * X[:, 0] - X[:, 1] + noise


def dense_operator(arrays, place, time, settings, hidden=False):
    """The matrix that takes y to the coefficients at one target, written out."""
    xy, times, X, _ = arrays
    lag = settings["time_scale"] * np.abs(time - times)

    def combined(apart):
        if settings["distance"] == "squared":
            return np.hypot(apart, lag)
        return apart + lag + 2 * np.sqrt(apart * lag)

    distance = np.where(hidden, np.inf, combined(np.hypot(*(xy - place).T)))
    h = np.sort(distance)[settings["bandwidth"] - 1] if settings["adaptive"] else None
    h, profile = h or settings["bandwidth"], PROFILES[settings["kernel"]]
    floor = settings["pooling"] / len(np.unique(xy, axis=0))
    weights = profile(distance / h) + floor * profile(combined(0) / h)
    weights[hidden | (settings["past_only"] & (times > time))] = 0
    design = np.c_[np.ones(len(X)), X]
    penalty = settings["ridge"] * weights.sum() * np.diag(np.r_[0, X.var(axis=0)])
    return np.linalg.solve(design.T * weights @ design + penalty, design.T * weights)


@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
def test_row_weights_multiply_the_kernels(kernel):
    xy, times, X, y = panel()
    weights = np.random.default_rng(1).gamma(1, 5, len(y))
    fit = fit_gtwr(xy, times, X, y, bandwidth=3, time_scale=1, kernel=kernel, weights=weights)
    design = np.c_[np.ones(len(y)), X]
    distance = np.sqrt(((xy[:, None] - xy) ** 2).sum(axis=2) + (times[:, None] - times) ** 2)
    local = design.T * (PROFILES[kernel](distance / 3) * weights)[:, None]
    operators = np.linalg.solve(local @ design, local)
    np.testing.assert_allclose(fit.coefficients(xy, times), operators @ y, 1e-6, 1e-6)
    squares = weights * (y - np.einsum("ij,ij->i", design, operators @ y)) ** 2
    total = weights @ (y - np.average(y, weights=weights)) ** 2
    assert fit.r2 == pytest.approx(1 - squares.sum() / total)
    errors = np.sqrt(fit.error_variance * operators**2 @ (weights.mean() / weights))
    np.testing.assert_allclose(fit.standard_errors(xy, times, persistence=0), errors, 1e-5)
    with pytest.raises(InputError, match="above 0"):
        fit_gtwr(xy, times, X, y, weights=0 * weights)


@pytest.mark.parametrize("layout", ["panel", "gaps", "scattered"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"pooling": 3, "ridge": 0.1},
        {"past_only": True},
        {"kernel": "bisquare", "bandwidth": 9, "time_scale": 0, "pooling": 2},
        {"kernel": "exponential", "pooling": 3, "ridge": 0.1},
        {"kernel": "bisquare", "adaptive": True, "bandwidth": 50},
        {"distance": "gwmodel", "past_only": True, "bandwidth": 9},
    ],
    ids=str,
)
def test_equals_the_dense_formulas(monkeypatch, layout, changes):
    monkeypatch.setattr(sums, "_BLOCK", 500)
    monkeypatch.setattr(sums, "_SMOOTHED", 2000)
    xy, times, X, y = panel(sites=70, steps=3, kept=1 if layout == "panel" else 0.7)
    if layout == "scattered":
        times = times + np.random.default_rng(0).uniform(size=len(y)) * (times > 0)
    arrays, design = (xy, times, X, y), np.c_[np.ones(len(y)), X]
    settings = {"kernel": "gaussian", "bandwidth": 4, "time_scale": 1.5, "distance": "squared"}
    settings |= {"adaptive": False, "past_only": False, "pooling": 0, "ridge": 0} | changes
    fit = fit_gtwr(*arrays, **settings)
    same_site = (xy[:, None] == xy).all(axis=2)

    hat, held_out = np.array(
        [
            [
                design[i] @ dense_operator(arrays, xy[i], times[i], settings, hidden)
                for hidden in hid
            ]
            for i, hid in enumerate((np.False_, own) for own in same_site)
        ]
    ).swapaxes(0, 1)
    np.testing.assert_allclose(fit.residuals, y - hat @ y, atol=1e-7)
    np.testing.assert_allclose(fit.influence, hat.diagonal(), atol=1e-7)
    np.testing.assert_allclose(fit.predict(xy, times, X), hat @ y, atol=1e-7)
    found = fit.at_rows(np.arange(len(y)), leave_unit_out=True)[0]
    np.testing.assert_allclose(found, y - held_out @ y, atol=1e-7)

    places, moments = np.array([[2.0, 3], [8, 8]]), np.array([1.7, 0.4, 3])
    operators = np.array(
        [[dense_operator(arrays, p, t, settings) for t in moments] for p in places]
    )
    found = fit.coefficients(places, moments, product=True)
    np.testing.assert_allclose(found, operators @ y, atol=1e-6)
    variance = np.sum((y - hat @ y) ** 2) / np.sum((np.eye(len(y)) - hat) ** 2)
    covariance = variance * (0.6 * same_site + 0.4 * np.eye(len(y)))
    expected = np.sqrt(np.sum(operators @ covariance * operators, axis=-1))
    found = fit.standard_errors(places, moments, product=True, persistence=0.6)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@given(
    seed=st.integers(0, 1000),
    kernel=st.sampled_from(list(PROFILES)),
    adaptive=st.booleans(),
    bandwidth=st.sampled_from([2, 5, 50]),
)
def test_singular_fits_still_reproduce_an_exact_plane(seed, kernel, adaptive, bandwidth):
    xy, times, X, _ = panel(seed, kept=0.8)
    xy = xy.round(-1)  # four places, so that sites coincide and rows repeat
    X = np.c_[X, X[:, 0], np.full(len(X), 0.1), np.zeros(len(X)), np.arange(len(X)) == 3]
    y = 2 * X[:, 0] - X[:, 1] + 7 * X[:, 5]
    fit = fit_gtwr(xy, times, X, y, kernel=kernel, adaptive=adaptive, bandwidth=bandwidth)
    for shift in (0, 1, 1e6):
        np.testing.assert_allclose(fit.predict(xy + shift, times, X), y, atol=0.02)


def test_coefficients_that_the_data_leave_open_have_huge_errors():
    xy, times, X, y = panel()
    errors = fit_gtwr(xy, times, X[:, [0, 1, 1]], y).standard_errors(xy, times)
    assert errors[:, 1].max() < 1
    assert errors[:, 2:].min() > 100


@pytest.mark.parametrize("criterion", ["units", "aicc"])
@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_handful_of_rows(rows, adaptive, criterion):
    xy, times, X, y = (each[:rows] for each in panel())
    fit = fit_gtwr(xy, times, X, y, criterion=criterion, adaptive=adaptive)
    assert np.isfinite(fit.predict(xy + 1, times, X)).all()


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("distance", ["squared", "gwmodel"])
def test_past_only_ignores_the_future(adaptive, distance):
    xy, times, X, y = panel()
    settings = {"adaptive": adaptive, "distance": distance, "past_only": True, "time_scale": 1}
    settings["bandwidth"] = 100 if distance == "squared" else 20
    before, after = (
        fit_gtwr(xy, times, X, response, **settings).coefficients(xy, np.ones(len(y)))
        for response in (y, y + 9 * (times > 1))
    )
    np.testing.assert_allclose(before, after, atol=1e-6)


def test_the_search_matches_an_exhaustive_one():
    xy, times, X, y = panel(sites=60, steps=5)
    arrays = xy, times, X, y + 0.2 * times
    exhaustive = min(
        fit_gtwr(*arrays, bandwidth=bandwidth, time_scale=scale).aicc
        for bandwidth in np.geomspace(0.5, 20, 12)
        for scale in np.geomspace(0.1, 10, 10)
    )
    assert fit_gtwr(*arrays, criterion="aicc").aicc < exhaustive + 0.5


def test_with_persistent_errors_leaving_out_units_predicts_new_units_better_than_aicc():
    arrays = panel(sites=200, steps=8, unit_noise=0.5)
    train = np.unique(arrays[0][:, 1], return_inverse=True)[1] % 2 == 0
    errors = {}
    for criterion in ("units", "aicc"):
        fit = fit_gtwr(*(each[train] for each in arrays), criterion=criterion)
        xy, times, X, y = (each[~train] for each in arrays)
        errors[criterion] = np.mean((fit.predict(xy, times, X) - y) ** 2)
    assert errors["units"] < 0.8 * errors["aicc"]


def test_standard_errors_cover_the_truth_when_errors_persist():
    covered = []
    for seed in range(60):
        xy, times, X, y = panel(seed, sites=60, steps=8, unit_noise=1)
        fit = fit_gtwr(xy, times, X, y - 0.3 * xy[:, 0] * X[:, 0], bandwidth=8, time_scale=0.5)
        miss = fit.coefficients([[5, 5]], [4]) - [50, 0, -1]
        covered.append(np.abs(miss) < 1.96 * fit.standard_errors([[5, 5]], [4]))
    assert 0.88 < np.mean(covered) < 0.99


def test_labels_keep_coincident_units_apart():
    xy, y = np.zeros((4, 2)), [1, 1, 5, 5]
    fit = fit_gtwr(xy, [0, 1, 0, 1], np.empty((4, 0)), y, units=list("aabb"))
    residuals = fit.at_rows(np.arange(4), leave_unit_out=True)[0]
    assert residuals == pytest.approx([-4, -4, 4, 4])


@pytest.mark.parametrize("kernel", ["gaussian", "bisquare"])
def test_no_rows_by_rows_matrix(kernel):
    arrays = panel(sites=2500, steps=2)
    tracemalloc.start()
    r2 = fit_gtwr(*arrays, kernel=kernel, bandwidth=1, time_scale=0.1).r2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert r2 > 0.99
    assert peak < 5000**2 * 8 / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": "gausian"}, "Did you mean 'gaussian'"),
        ({"criterion": "bic"}, "Unknown criterion"),
        ({"bandwidth": 0}, "bandwidth is 0"),
        ({"bandwidth": "wide"}, "bandwidth is 'wide'"),
        ({"time_scale": -1}, "time_scale is -1"),
        ({"y": np.full(120, np.nan)}, "y has 120 missing"),
        ({"X": np.ones((7, 2))}, r"X has shape \(7, 2\)"),
        ({"times": ["noon"] * 120}, "times must hold numbers"),
        ({"units": [1, 2]}, "one label per row"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(InputError, match=message):
        fit_gtwr(**dict(zip(["xy", "times", "X", "y"], panel(), strict=True)) | changes)
