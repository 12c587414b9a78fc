import tracemalloc

import geopandas as gpd
import numpy as np
import pytest
from scipy import stats

from finegrid.analysis.zones import Zones
from finegrid.core.allocation import allocate
from finegrid.core.parallel import computing
from finegrid.uncertainty import scatter
from finegrid.uncertainty.draws import Draws
from finegrid.uncertainty.residuals import Errors
from finegrid.uncertainty.summaries import cell_summaries, zone_summaries
from tests.builders import CRS, box, every_draw, region_of, toy_map

ERRORS = Errors(0.3, persistent=0.8, rho=0.5)


def summarise(draws, shapes, **options):
    return zone_summaries(draws, Zones.on(draws.map, gpd.GeoSeries(shapes, crs=CRS)), **options)


def dense(values):
    low, high = np.quantile(values, [0.05, 0.95], axis=-1, method="weibull")
    return {"sd": values.std(axis=-1, ddof=1), "q05": low, "q95": high}


@pytest.mark.parametrize("patch_values", [2**22, 1000])
def test_cells_match_statistics_of_all_draws_held_at_once(monkeypatch, patch_values):
    monkeypatch.setattr(scatter, "PATCH_VALUES", patch_values)
    draws = Draws(toy_map(units=9, steps=2), ERRORS, 50)
    cells = np.zeros((900, 2, 50))
    np.add.at(cells, draws.map.overlap.cell, every_draw(draws))
    expected = dense(cells) | {"exceed_12.5": (cells > 12.5).mean(axis=-1)}
    mapped = np.transpose([draws.map.raster(step).ravel() for step in range(2)])
    expected["cv"] = expected["sd"] / mapped
    found = cell_summaries(draws, [12.5])
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].reshape(2, -1).T, values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kept", ["unit", "none"])
@pytest.mark.parametrize("over_time", [False, True])
def test_zones_match_statistics_of_summed_draws(kept, over_time):
    draws = Draws(toy_map(units=20, steps=3), ERRORS, 40, kept=kept)
    edges = [(0, 0, 2200, 3000), (1000, 500, 1300, 900), (1000, 500, 3000, 2000)]
    x, y = (draws.map.grid.xy(draws.map.overlap.cell) - box(0, 0, 1, 1).bounds[:2]).T
    inside = np.array([(w < x) & (x < e) & (s < y) & (y < n) for w, s, e, n in edges])
    sums = np.tensordot(inside.astype(float), every_draw(draws), 1)
    found = summarise(draws, [box(*each) for each in edges], over_time=over_time)
    for name, values in dense(sums.mean(axis=1, keepdims=True) if over_time else sums).items():
        np.testing.assert_allclose(found[name], values, rtol=2e-4)


def test_a_whole_unit_or_parent_has_no_width():
    counts = toy_map(units=12, steps=2)
    found = summarise(Draws(counts, ERRORS, 30), [*counts.units.geometry, box(9000, 0, 9100, 100)])
    assert not found["sd"].any() and np.array_equal(found["q05"], found["q95"])
    np.testing.assert_allclose(found["q05"], [*counts.units.counts, [0, 0]], rtol=1e-12)

    parents = counts.units.merge(counts.units.parent)[0]
    zones = [*parents.geometry, counts.units.geometry[0]]
    found = summarise(Draws(counts, ERRORS, 30, kept="parent"), zones)
    np.testing.assert_allclose(found["q95"][:-1], parents.counts, rtol=1e-9)
    assert found["sd"][:-1].max() < 1e-6 < 1 < found["sd"][-1].min()


def test_part_of_a_piece_has_the_scatter_of_the_gamma_process():
    counts = allocate(region_of([box(0, 0, 100, 100)], [40]), lambda cells: np.ones((1, 1)))
    draws = Draws(counts, ERRORS, 20_000)
    found = summarise(draws, [box(0, 0, 25, 100)])
    shape = 1 / (1 / scatter.Scatter(*draws.parameters[0]).concentration + 1 / 40)
    share = stats.beta(shape / 4, shape * 3 / 4)
    expected = 40 * np.array([share.std(), *share.ppf([0.05, 0.95])])
    np.testing.assert_allclose(np.ravel(list(found.values())), expected, rtol=0.03)


def test_a_zone_does_not_depend_on_other_zones_or_on_workers():
    draws = Draws(toy_map(units=9), ERRORS, 30)
    zones = [box(30, 40, 1260, 770), box(500, 550, 560, 590), box(10, 10, 2900, 2050)]
    with computing(workers=1):
        alone = summarise(draws, zones[1::-1])
    with computing(workers=3):
        together = summarise(draws, zones)
    for name, values in alone.items():
        np.testing.assert_array_equal(together[name][1::-1], values)


def test_memory_stays_far_below_draws_by_cells_by_steps():
    draws = Draws(toy_map(units=30, steps=6, side=160), ERRORS, 100)
    with computing(workers=1):
        tracemalloc.start()
        cell_summaries(draws)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4 * 100 * 6 * 160**2 / 4
