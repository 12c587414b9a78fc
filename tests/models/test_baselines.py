import numpy as np
import pytest
from scipy import optimize, sparse

from finegrid.core.allocation import allocate
from finegrid.core.layers import Layer
from finegrid.models import pycnophylactic
from finegrid.models.contract import check_model, toy_region
from finegrid.models.proportional import Proportional
from finegrid.models.pycnophylactic import Pycnophylactic
from finegrid.runtime.errors import NotApplicable
from tests.builders import box, region_of

LAYERS = {
    Layer("homes", "amount", "buildings"): [[1, 0, 2]],
    Layer("offices", "amount", "buildings"): [[0, 2, 1]],
    Layer("shops", "amount", "pois"): [[0, 0, 6]],
    Layer("urban", "share", "land"): [[1, 0, 1]],
}


@pytest.mark.parametrize("model", [Proportional(), Pycnophylactic()])
def test_contract(model):
    check_model(model)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (None, [1, 2, 9]),
        ("homes", [4, 0, 8]),
        ("buildings", [2, 4, 6]),
        (["homes", "buildings"], [2, 4, 6]),
        ("urban", [6, 0, 6]),
    ],
)
def test_proportional(layer, expected):
    region = region_of([box(0, 0, 300, 100)], [12], LAYERS)
    result = allocate(region, Proportional(layer=layer).fit(region).predict).raster()
    np.testing.assert_allclose(result[0], expected, 1e-6)


def test_proportional_without_its_layer():
    region = region_of([box(0, 0, 300, 100)], [12], LAYERS)
    with pytest.raises(NotApplicable, match="Did you mean 'homes'"):
        Proportional(layer="home").fit(region)
    with pytest.raises(NotApplicable, match="there are none"):
        Proportional().fit(region.select(region.layers[3:]))


def test_pycnophylactic_solves_toblers_problem():
    """Against non-negative least squares, with the totals as heavily weighted rows."""
    height, width = 6, 20
    units = [(0, 0, 5, 6), (5, 0, 12, 2), (5, 2, 12, 6), (12, 0, 15, 6), (15, 0, 20, 6)]
    region = region_of([box(*100 * np.array(each)) for each in units], [900, 5, 40, 77, 300])
    train, cells = region.subset([0, 1, 2, 4]), region.cells()

    def differences(size):
        return np.diff(np.eye(size), axis=0)

    rough = [
        sparse.kron(differences(height), np.eye(width)).toarray(),
        sparse.kron(np.eye(height), differences(width)).toarray(),
    ]
    totals = np.zeros((5, height * width))
    totals[cells.unit, cells.cell] = cells.area
    system = np.vstack([*rough, 1e6 * totals[[0, 1, 2, 4]]])
    target = np.append(np.zeros(len(system) - 4), 1e6 * train.counts)
    expected = optimize.nnls(system, target)[0][cells.cell]
    assert (expected == 0).any()
    for rounds, tolerance in ((25, 1e-2), (2000, 1e-5)):
        result = Pycnophylactic(rounds=rounds).fit(train).predict(cells).ravel()
        np.testing.assert_allclose(result, expected, atol=tolerance * expected.max())


def test_pycnophylactic_keeps_an_even_density_even_and_an_empty_unit_empty():
    region = toy_region()
    even = Pycnophylactic().fit(region.with_counts(70 * region.area))
    np.testing.assert_allclose(even.predict(region.cells()), 70, 1e-5)
    halves = region_of([box(0, 0, 300, 200), box(300, 0, 600, 200)], [60, 0])
    np.testing.assert_allclose(
        halves.integrate(Pycnophylactic().fit(halves).predict).ravel(), [60, 0], atol=1e-4
    )


def test_pycnophylactic_states_its_size_limit(monkeypatch):
    monkeypatch.setattr(pycnophylactic, "MOST_CELLS", 100)
    with pytest.raises(NotApplicable, match="at most 100 cells"):
        Pycnophylactic().fit(toy_region())


def test_proportional_adds_up_the_amounts():
    floors, shops = Layer("floors", "amount", role="floor_area"), Layer("shops", "amount")
    region = region_of([box(0, 0, 200, 100)], [100], {floors: [[99, 0]], shops: [[0, 1]]})
    result = allocate(region, Proportional().fit(region).predict).raster()
    np.testing.assert_allclose(result[0], [99, 1], 1e-6)
