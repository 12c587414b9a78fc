"""Equations 3 to 6 of the CSFC paper, on grids small enough to work out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from finegrid.core.allocation import allocate
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.core.times import Times
from finegrid.models.area import Area
from finegrid.models.contract import check_model, toy_region
from finegrid.models.corrections import Corrected
from finegrid.models.corrections.steps import smooth_weights
from finegrid.models.linear import Linear
from finegrid.models.proportional import Proportional
from finegrid.models.pycnophylactic import Pycnophylactic
from finegrid.runtime.errors import InputError, NotApplicable
from tests.builders import box, region_of

WEIGHT, MASK = Layer("weight"), Layer("water", "share", role="mask")
POI = Layer("shops", "amount", role="poi")
BUILT = Layer("built", "amount", role="footprint")
PHONES = Layer("phones", "amount", role="activity")


def corrected(layers, corrections, times=None, **options):
    """The map of one unit whose count is 1, at its last time step."""
    height, width = np.shape(layers[WEIGHT])
    hours = {"times": times} if times else {}
    counts = np.ones((1, len(times) if times else 1))
    region = region_of([box(0, 0, 100 * width, 100 * height)], counts, layers, **hours)
    model = Corrected(Proportional(layer="weight"), corrections, **options).fit(region)
    return allocate(region, model.predict).raster(len(region.times) - 1)


def assert_shares(result, weights):
    np.testing.assert_allclose(result, np.divide(weights, np.nansum(weights)), 1e-5, 1e-9)


def test_equation_3_changes_only_the_cells_without_a_poi():
    layers = {WEIGHT: [[7, 2, 2, 2]], POI: [[1, 0, 0, 0]], BUILT: [[9000, 0, 400, 1600]]}
    assert_shares(corrected(layers, ["buildings"]), [[7, 0, 2 * 0.5 * 3, 2 * 3]])
    assert_shares(corrected(layers, ["buildings"], theta=1, gamma=2), [[7, 0, 1, 4]])
    layers[WEIGHT] = [[7, 1, 1, 4]]
    assert_shares(corrected(layers, ["buildings"]), [[7, 0, 3, 6]])


def test_equation_3_without_pois_changes_every_cell():
    assert_shares(corrected({WEIGHT: [[7, 1, 1]], BUILT: [[0, 1, 9]]}, ["buildings"]), [[0, 1, 3]])


def test_equation_4_among_the_cells_with_a_poi():
    # Ranks by weight 0 1 2 3 4 and by activity 4 1 0 2.5 2.5 meet at 2 1 1 2.75 3.25.
    layers = {
        WEIGHT: [[1, 2, 4, 8, 16, 5]],
        POI: [[1, 1, 3, 1, 1, 0]],
        PHONES: [[90, 20, 10, 30, 30, 99]],
    }
    assert_shares(corrected(layers, ["activity"]), [[4, 2, 2, 7, 10, 5]])


def test_equation_4_with_many_ties_and_no_pois():
    weight, phones = np.random.default_rng(0).poisson(3, (2, 12, 12))
    middle = (stats.rankdata(weight) + stats.rankdata(phones)) / 2
    expected = np.interp(middle, np.arange(1, 145), np.sort(weight, axis=None)).reshape(12, 12)
    assert_shares(corrected({WEIGHT: weight, PHONES: phones}, ["activity"]), expected)


def test_the_window_of_hours_may_cross_midnight():
    times = Times.from_labels([1, 12, 23])
    phones = [[[9, 5, 0]], [[0, 50, 99]], [[1, 2, 3]]]
    layers = {WEIGHT: [[1, 2, 4]], replace(PHONES, timed=True): phones}
    assert_shares(corrected(layers, ["activity"], times, hours=[23, 2]), [[2, 2, 2]])
    assert_shares(corrected(layers, ["activity"], times), [[1, 2, 4]])
    with pytest.raises(InputError, match="holds no time step"):
        corrected(layers, ["activity"], times, hours=[3, 5])


def test_equation_5_spreads_a_cell_as_the_template():
    weight = np.zeros((13, 13))
    weight[6, 6] = 1
    line = np.exp(-0.5 * (np.arange(-3, 4) * 100 / 150) ** 2)
    assert_shares(corrected({WEIGHT: weight}, ["filter"]), np.pad(np.outer(line, line), 3))
    assert_shares(corrected({WEIGHT: weight}, ["filter"], filter_width=290), weight)


@pytest.mark.parametrize(("cell", "width"), [(25, 150), (100, 600), (200, 600)])
def test_the_default_filter_narrows_with_fine_cells(cell, width):
    town = toy_region(side=12).units
    region = Region.build(town, Grid.covering(town.geometry, cell))
    default, given = (
        Corrected(Pycnophylactic(), ["filter"], filter_width=each).fit(region)
        for each in (None, width)
    )
    np.testing.assert_array_equal(default.predict(region.cells()), given.predict(region.cells()))


def test_the_filter_neither_fills_water_nor_thins_the_shore():
    water = np.tile([0, 0, 0, 1, 1], (4, 1))
    assert_shares(corrected({WEIGHT: 1 + 50 * water, MASK: water}, ["filter"]), 1 - water)


def test_the_filter_on_scattered_units_and_tiles_equals_that_on_the_whole_block(monkeypatch):
    monkeypatch.setattr("finegrid.models.corrections.steps.TILE", 7)
    region = toy_region(steps=2)
    weights, cells = Linear().fit(region).predict, region.subset(np.arange(0, 40, 7)).cells()
    everywhere = cells.within(np.ones(cells.raster_slots[1], bool))
    whole = [cells.block.smooth(step, 150, 300) for step in weights(everywhere).T]
    expected = np.transpose(whole)[cells.rows]
    np.testing.assert_allclose(smooth_weights(weights, cells, 600), expected)


def test_the_filter_in_chosen_units_only():
    region = toy_region()
    cells = region.cells()
    plain, everywhere, chosen = (
        Corrected(Proportional(), steps, filter_units=units).fit(region).weights_(cells)
        for steps, units in (([], None), (["filter"], None), (["filter"], ["u003"]))
    )
    assert not np.allclose(plain, everywhere)
    np.testing.assert_allclose(chosen, np.where(cells.unit[:, None] == 3, everywhere, plain))


def test_equation_6_shares_a_districts_count_by_weight():
    streets = [box(0, 0, 200, 100), box(200, 0, 300, 100), box(300, 0, 400, 100)]
    region = region_of(streets, [10, 70, 5], {WEIGHT: [[1, 3, 4, 9]]}, parent=["x", "x", "y"])
    model = Corrected(Proportional(layer="weight"), []).fit(region)
    result = allocate(region, model.predict, allocate_from="parent").raster()
    np.testing.assert_allclose(result, [[10, 30, 40, 5]])


@pytest.mark.parametrize("model", [Area(), Linear()])
def test_contract(model):
    check_model(Corrected(model))


def test_missing_data_is_reported_by_default_and_refused_when_asked_for():
    region = toy_region()
    region = region.select(layer for layer in region.layers if layer.role != "activity")
    tables = Corrected(Linear()).fit(region).tables()
    applied = tables["corrections"].set_index("correction").applied.to_dict()
    assert applied == {"buildings": True, "filter": True, "activity": False}
    assert "coefficients" in tables
    with pytest.raises(NotApplicable, match="kind activity"):
        Corrected(Linear(), ["activity"]).fit(region)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"corrections": ["building"]}, "Did you mean 'buildings'"),
        ({"corrections": "filter"}, "should be a list"),
        ({"theta": -1}, "theta"),
        ({"filter_width": "600"}, "filter_width"),
        ({"hours": [23, 25]}, "hours"),
        ({"filter_units": ["nowhere"]}, "'nowhere'"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Corrected(Area(), **options).fit(toy_region())
