import numpy as np
import pytest

from finegrid.core.allocation import allocate
from finegrid.core.layers import Layer
from finegrid.models.contract import check_model, toy_region
from finegrid.models.gtwr import GTWR, lattice
from finegrid.models.gtwr.local import CEILING
from finegrid.models.registry import make_model
from finegrid.runtime.errors import NotApplicable
from tests.builders import box, region_of


@pytest.fixture(scope="module")
def town():
    return toy_region(units=80, steps=3, side=60)


def exact_prediction(model, cells):
    found = model.surfaces(cells.xy)
    covariates = np.stack([cells.matrix(step) for step in range(len(cells.times))], axis=1)
    return found[..., 0] + np.sum(found[..., 1:] * covariates, axis=2)


@pytest.mark.parametrize(
    "settings",
    [{}, {"kernel": "bisquare", "adaptive": True, "criterion": "aicc", "past_only": True}],
    ids=str,
)
def test_keeps_the_contract(settings):
    check_model(make_model("gtwr", **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"bandwidth": 900},
        {"bandwidth": 3000},
        {"bandwidth": 2000, "kernel": "bisquare"},
        {"bandwidth": 2000, "kernel": "exponential"},
        {"bandwidth": 120, "kernel": "bisquare", "adaptive": True},
    ],
    ids=str,
)
def test_the_lattice_errs_by_under_a_hundredth_of_the_largest_density(town, settings):
    model, cells = GTWR(time_scale=500, **settings).fit(town), town.cells()
    exact = exact_prediction(model, cells)
    found = lattice.linear_prediction(cells, town.layers, model.surfaces, model.spacing_)
    error = np.abs(found - exact)
    assert 1e-6 < error.max() / exact.max() < 0.01
    assert error.sum() < 0.002 * np.abs(exact).sum()


def test_a_narrow_kernel_is_evaluated_at_the_cells(town):
    model, cells = GTWR(bandwidth=300).fit(town), town.cells()
    expected = np.maximum(exact_prediction(model, cells), 0) * model.scale_
    np.testing.assert_allclose(model.predict(cells), expected, atol=1e-6)


def test_nodes_may_come_in_batches(town, monkeypatch):
    model, cells = GTWR(bandwidth=2000).fit(town), town.cells()
    whole = model.predict(cells)
    monkeypatch.setattr(lattice, "_HELD", 1000)
    np.testing.assert_allclose(model.predict(cells), whole, atol=1e-6)


def test_coefficients_recover_a_slope_that_grows_eastwards(town):
    region = town.select(layer for layer in town.layers if layer.name == "floors")
    west = region.xy[:, 0].min()
    slope = 0.01 * (1 + (region.xy[:, :1] - west) / 3000)
    region = region.with_counts(slope * region.panel[:, :, 0] * region.area[:, None])
    places = np.c_[west + np.array([1500, 4500]), np.full(2, region.xy[:, 1].mean())]
    found = GTWR(pooling=0, ridge=0).fit(region).coefficients(places)
    assert dict(found.sizes) == {"place": 2, "time": 3, "term": 2}
    floors = found.sel(term="floors", time="7")
    np.testing.assert_allclose(floors["estimate"], [0.015, 0.025], rtol=0.15)
    assert (floors["standard_error"] < floors["estimate"] / 3).all()


def test_splits_merged_units_better_than_area_weighting(town):
    coarse = town.merge(np.repeat(town.units.ids[::2], 2))
    cells = town.cells()
    errors = []
    for model in (GTWR(), make_model("area")):
        fitted = cells.totals(model.fit(coarse).predict(cells)).reshape(-1, 2, 3)
        shared = fitted / fitted.sum(axis=1, keepdims=True) * coarse.counts[:, None]
        errors.append(np.abs(shared.reshape(-1, 3) - town.counts).sum())
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("units", [1, 2])
def test_very_few_units(town, units):
    region = town.subset(np.arange(units))
    found = allocate(region, GTWR().fit(region).predict).unit_totals()
    np.testing.assert_allclose(found, region.counts)


def test_needs_a_covariate(town):
    with pytest.raises(NotApplicable, match="at least one covariate"):
        GTWR().fit(town.select([]))


def test_reports_its_bandwidth(town):
    table = GTWR(bandwidth=1234).fit(town).tables()["bandwidth"]
    assert table["bandwidth_m"].item() == 1234
    assert 0.8 < table["r2_in_sample"].item() < 1


def test_an_extreme_cell_does_not_explode():
    floors = np.array([[1.0, 2, 3, 4, 1e9]])
    shapes = [box(100 * index, 0, 100 * index + 100, 100) for index in range(5)]
    region = region_of(shapes, [10, 20, 30, 40, 50], {Layer("floors", "amount"): floors})
    density = GTWR().fit(region.subset(np.arange(4))).predict(region.cells())
    assert density[4, 0] == pytest.approx(CEILING * region.density[3, 0], rel=0.01)
