from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial import distance

from finegrid.core.allocation import allocate
from finegrid.core.layers import Layer
from finegrid.core.times import Times
from finegrid.models.contract import toy_region
from finegrid.report.uncertainty import _precision_finding
from finegrid.runtime.errors import InputError
from finegrid.uncertainty import scatter
from finegrid.uncertainty.dispersion import dispersion, unit_facts
from finegrid.uncertainty.draws import Draws
from finegrid.uncertainty.precision import precision
from finegrid.uncertainty.residuals import Errors, local_errors, predictive_checks
from tests.builders import box, every_draw, region_of, toy_map

ERRORS = Errors(0.3, persistent=0.9, rho=0.8)


@pytest.mark.parametrize("patch_values", [2**22, 200])
def test_each_draw_keeps_every_total(monkeypatch, patch_values):
    monkeypatch.setattr(scatter, "PATCH_VALUES", patch_values)
    counts = toy_map(steps=3)
    draws = Draws(counts, ERRORS, 20)
    values = every_draw(draws)
    assert values.min() >= 0
    totals = counts.overlap.totals(values)
    np.testing.assert_allclose(totals, counts.units.counts[:, :, None].repeat(20, 2), rtol=1e-5)
    np.testing.assert_allclose(draws[-1].unit_totals(), counts.units.counts, rtol=1e-12)
    np.testing.assert_allclose(draws[-1].counts, values[:, :, -1], rtol=1e-4)


@given(st.floats(0, 3), st.sampled_from([0, 1e-9, 1, 7, 1e4, 1e15]), st.integers(0, 99))
def test_draws_are_finite_at_any_spread_and_count(spread, count, seed):
    region = region_of([box(0, 0, 450, 300), box(450, 0, 460, 10)], [count, 3])
    weights = np.exp(-40 * np.random.default_rng(seed).random((region.pieces.sum(), 1)))
    counts = allocate(region, lambda cells: weights)
    totals = counts.overlap.totals(every_draw(Draws(counts, Errors(spread), 30, seed)))
    np.testing.assert_allclose(totals[:, 0], np.tile([[count], [3]], 30), rtol=1e-5)


@pytest.mark.parametrize(("spread", "shift", "unmapped"), [(0.2, 0.015, 0.05), (0.6, 0.05, 0.1)])
def test_the_mean_of_the_draws_is_the_map_but_for_unmapped_homes(spread, shift, unmapped):
    counts = toy_map(units=8, steps=2)

    def moved(**changes):
        table = dispersion(unit_facts(counts, spread)).assign(**changes)
        draws = Draws(counts, Errors(spread, 0.9, 0.8), 4000, dispersion=table)
        mean = every_draw(draws).mean(axis=2, dtype=float)
        return np.abs(mean - counts.counts).sum() / 2 / counts.counts.sum()

    assert moved(unmapped_weight=0) < shift and moved() < unmapped


def test_a_cell_is_less_sure_in_a_wider_unit():
    def relative_sd(side):
        region = region_of([box(0, 0, side, side)], [side**2 + 0.5])
        counts = allocate(region, lambda cells: np.ones((len(cells), 1)))
        return np.median(every_draw(Draws(counts, Errors(0.2), 300)).std(axis=2) / counts.counts)

    assert 1 < relative_sd(6000) / relative_sd(1000) < 6


def test_masked_pieces_stay_empty_but_pieces_without_weight_do_not():
    mask = Layer("water", "share", "mask", "mask")
    region = region_of([box(0, 0, 300, 100)], [90], {mask: [[1, 0, 0]]})
    counts = allocate(region, lambda cells: (cells.cell != 1)[:, None] * 1.0)
    masked, unweighted, _ = every_draw(Draws(counts, Errors(0.5), 200))[:, 0]
    assert not masked.any()
    assert np.median(unweighted) == 0 and np.quantile(unweighted, 0.95) > 10


def test_scatter_lasts_through_time_and_is_shared_by_neighbours():
    times = Times.from_labels(range(12))
    region = region_of([box(0, 0, 4000, 100)], [[5e4] * 12], times=times)
    counts = allocate(region, lambda cells: np.ones((len(cells), 12)))
    values = every_draw(Draws(counts, Errors(0.3, 0.5, 0.8), 1500))

    def correlation(a, b):
        return np.corrcoef(a.ravel(), b.ravel())[0, 1]

    assert 1 > correlation(values[:, 0], values[:, 1]) > 0.9
    assert correlation(values[:, 0], values[:, 1]) > correlation(values[:, 0], values[:, 11]) > 0.5
    assert correlation(values[1:], values[:-1]) > correlation(values[4:], values[:-4])


def test_draws_depend_on_the_seed_and_not_on_blocks():
    whole, cut = toy_map(units=6), toy_map(units=6, block_cells=100)
    first = Draws(whole, ERRORS, 5)[2].raster()
    np.testing.assert_allclose(Draws(cut, ERRORS, 5)[2].raster(), first, rtol=1e-3, atol=1e-3)
    assert not np.allclose(Draws(whole, ERRORS, 5, seed=1)[2].raster(), first, rtol=0.1)


@pytest.mark.parametrize("kept", ["unit", "parent", "none"])
def test_only_the_totals_that_are_kept_stay_still(kept):
    region = toy_region(units=12, steps=2)
    known = region.counts.copy()
    known[0], known[1, 1] = np.nan, np.nan
    level = "parent" if kept == "parent" else "unit"
    counts = allocate(
        region.with_counts(known), lambda c: np.full((len(c), 2), 900.0), allocate_from=level
    )
    draws = Draws(counts, ERRORS, 3000, kept=kept)
    totals = np.array([draws.totals(unit) for unit in range(12)])
    np.testing.assert_allclose(totals.mean(axis=2), counts.unit_totals(), rtol=0.05)
    siblings = 1 * (region.units.parent[:, None] == region.units.parent)
    counted_siblings = siblings @ np.isfinite(known)
    alone = counted_siblings == 1 if kept == "parent" else kept == "unit"
    assert np.array_equal(totals.std(axis=2) < 1e-6, np.isfinite(known) & alone)
    assert np.log(totals[0]).std() == pytest.approx(0.3, rel=0.05)
    if kept == "parent":
        for family in (region.units.parent == name for name in set(region.units.parent)):
            sums = (totals * np.isfinite(known)[:, :, None])[family].sum(axis=0)
            np.testing.assert_allclose(sums.T, np.tile(np.nansum(known[family], 0), (3000, 1)))


def test_a_surface_tilts_its_draws_in_every_unit():
    counts = toy_map(units=4)
    east = counts.overlap.cell % 2
    surfaces = np.column_stack([0.5 + east, 1.5 - east]).astype(np.float16)
    values = every_draw(replace(Draws(counts, Errors(0.1), 100), surfaces=surfaces))[:, 0]
    share = values[east == 1].sum(axis=0) / values.sum(axis=0)
    assert share[::2].min() > 0.6 and share[1::2].max() < 0.4


def test_log_gammas_have_the_known_mean_even_where_gammas_underflow():
    shapes = np.array([1e-4, 0.3, 20])
    logs = scatter.log_gamma(shapes, 50_000, np.random.default_rng(0))
    np.testing.assert_allclose(logs.mean(axis=1, dtype=float), special.digamma(shapes), rtol=0.02)


@pytest.mark.parametrize("size", [1, -3, 10**9])
def test_a_senseless_number_of_draws_is_refused(size):
    with pytest.raises(InputError, match="draws must be"):
        Draws(toy_map(units=4), ERRORS, size)


def test_errors_are_recovered_from_held_out_units():
    rng = np.random.default_rng(0)
    passing = Errors(persistent=0.7, rho=0.6).paths(np.arange(60.0), (800,), rng).T
    observed = 100 * np.exp(0.3 * (0.7**0.5 * rng.normal(size=(800, 1)) + passing))
    observed[rng.random(observed.shape) < 0.02] = np.nan
    errors = Errors.from_held_out(observed, np.full(observed.shape, 100.0))
    assert (errors.spread, errors.persistent, errors.rho) == pytest.approx(
        (0.3, 0.7, 0.6), abs=0.07
    )
    assert Errors.from_held_out(observed, np.full(observed.shape, np.nan)) == Errors()


def test_predictive_checks_match_the_normal_formulas():
    observed = 1000 + 10 * np.random.default_rng(0).normal(size=4000)
    unit = np.arange(4000)
    checks = predictive_checks(observed, np.full(4000, 1000.0), unit, unit % 5)
    assert checks["crps"].mean() == pytest.approx(10 / np.sqrt(np.pi), rel=0.04)
    np.testing.assert_allclose(checks["q95"], 1016.45, atol=1)
    np.testing.assert_allclose(checks["pit"], special.ndtr((observed - 1000) / 10), atol=0.04)


def with_scatter(counts, size, **parameters):
    """Draws with only the parts of the scatter that are named."""
    still = dict.fromkeys(scatter.Scatter._fields, 0.0) | {"concentration": 1e7, "people": np.inf}
    still |= {"falloff": 1, "wavelength": 300, "unmapped_chance": 0.2}
    table = pd.DataFrame(still | parameters, range(len(counts.units)))
    return every_draw(Draws(counts, Errors(), size, dispersion=table))[:, 0]


@pytest.fixture(scope="module")
def even_town():
    region = region_of([box(0, 0, 2000, 2000)], [4000])
    return allocate(region, lambda cells: np.ones((len(cells), 1)))


def test_clumps_alone_give_dirichlet_shares(even_town):
    shares = with_scatter(even_town, 500, concentration=200) / 4000
    levels = [0.05, 0.5, 0.95]
    np.testing.assert_allclose(
        np.quantile(shares, levels), stats.beta(0.5, 199.5).ppf(levels), 0.06
    )


def test_land_is_exactly_empty_with_the_stated_odds_and_in_patches(even_town):
    empty = with_scatter(even_town, 2000, vacant_odds=0.25, wavelength=1500) == 0
    assert empty.mean() == pytest.approx(0.2, abs=0.015)
    assert (empty[:19] & empty[1:20]).mean() > 3 * 0.2**2


def test_a_unit_that_is_vacant_throughout_keeps_its_count(even_town):
    values = with_scatter(even_town, 50, vacant_odds=5, coherence=1)
    np.testing.assert_allclose(values, 10, rtol=0.05)


def test_neighbours_without_counts_share_their_errors():
    region = region_of([box(x, 0, x + 100, 100) for x in (0, 200, 5000)], [np.nan] * 3)
    counts = allocate(region, lambda cells: np.full((len(cells), 1), 1e4))
    draws = Draws(counts, Errors(0.3, shared=0.8, reach=500), 8000)
    logs = np.log([draws.totals(unit)[0] for unit in range(3)])
    np.testing.assert_allclose(np.corrcoef(logs)[0, 1:], [0.8 * np.exp(-0.4), 0], atol=0.04)
    np.testing.assert_allclose(logs.std(axis=1), 0.3, rtol=0.04)
    np.testing.assert_allclose(np.exp(logs).mean(axis=1), 100, rtol=0.02)


@pytest.mark.parametrize("shared", [0, 0.7])
def test_the_correlation_between_units_is_recovered(shared):
    rng = np.random.default_rng(1)
    xy = rng.uniform(0, 30_000, (1500, 2))
    covariance = shared * np.exp(-distance.cdist(xy, xy) / 1500) + (1 - shared) * np.eye(1500)
    observed = 100 * np.exp(0.3 * np.linalg.cholesky(covariance) @ rng.normal(size=(1500, 1)))
    predicted = np.full(observed.shape, 100.0)
    errors = Errors().in_space(observed, predicted, xy)
    at_1_km = errors.shared * np.exp(-1000 / errors.reach)
    assert at_1_km == pytest.approx(shared * np.exp(-1 / 1.5), abs=0.07)
    local = 0.29 * np.sqrt(1 - shared * np.exp(-600 / 1500))
    assert local_errors(observed, predicted, xy)[0] == pytest.approx(local, rel=0.08)


def test_precision_in_a_gap_is_held_by_the_steps_around_it():
    counts = toy_map(steps=3)
    known = counts.units.counts.copy()
    known[1:, 1] = np.nan
    counts = replace(counts, units=counts.units.with_counts(known, counts.times))
    draws = Draws(counts, Errors(1.0), 200)
    held, loose = (
        precision(each, 1)["relative_width"].iloc[-1]
        for each in (draws, replace(draws, interpolates=False))
    )
    assert held < 0.7 * loose


def test_the_finding_names_a_size_only_if_all_larger_ones_are_as_sure():
    columns = {"side_m": [100, 200, 400, 800], "relative_width": [2, 0.4, 0.7, 0.3]}
    table = pd.DataFrame(columns | {"count": 10, "q05": 1, "q95": 21})
    assert "From squares of 800 m up" in _precision_finding(table, of_risk=False)


def test_precision_is_that_of_the_squares_and_grows_with_their_size(even_town):
    draws = Draws(even_town, ERRORS, 400)
    table = precision(draws, 0)
    assert table["side_m"].tolist() == [100, 200, 400, 800, 1600, 3200]
    np.testing.assert_allclose(table["count"][:3], [10, 40, 160])
    assert table["relative_width"].is_monotonic_decreasing
    low, high = np.quantile(every_draw(draws), [0.05, 0.95])
    assert table["relative_width"][0] == pytest.approx((high - low) / 10, rel=0.07)
