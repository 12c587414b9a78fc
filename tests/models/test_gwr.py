import geopandas as gpd
import numpy as np
import pytest
import shapely

from finegrid.core.grid import Grid
from finegrid.core.layers import ArrayLayers, Layer
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.models import gwr
from finegrid.models.contract import check_model, toy_region
from finegrid.models.gtwr.kernel import Kernel
from finegrid.models.gwr import GWR, MGWR
from finegrid.models.registry import make_model
from finegrid.runtime.errors import InputError, NotApplicable
from tests.models.gtwr.georgia import COVARIATES, RUNS, counties, listwise


@pytest.fixture(scope="module")
def georgia(data):
    """Each county as one cell, with its covariates, its response as density, and its centre."""
    table = counties(data)
    west = 500_000 + 1000 * np.arange(len(table))
    cells = gpd.GeoSeries(shapely.box(west, 0, west + 1000, 1000), crs=32617)
    grid = Grid.covering(cells, 1000, crs=32617)
    layers = {Layer(name): table[name].to_numpy()[None] for name in COVARIATES}
    units = Units.create(table["AreaKey"].astype(str), cells, np.ones(len(table)))
    region = Region.build(units, grid, [ArrayLayers(grid, layers)])
    region = region.with_counts((table["PctBach"].to_numpy() * region.area)[:, None])
    # A region holds float32 layers and the centres of its cells, so put the exact values in place.
    vars(region).update(
        xy=table[["X", "Y"]].to_numpy(), panel=table[COVARIATES].to_numpy()[:, None]
    )
    return region


@pytest.fixture(scope="module")
def town():
    return toy_region(units=40, steps=2, side=60)


@pytest.mark.parametrize("run", RUNS)
def test_gwr4_on_georgia(data, georgia, run):
    settings, (rss, trace, aicc, _) = RUNS[run]
    model, expected = GWR(**settings).fit(georgia), listwise(data, run)
    summary = model.tables()["bandwidth"].loc[0, ["rss", "effective_parameters", "aicc"]]
    # mgwr widens an adaptive bandwidth by one part in ten million.
    assert summary.tolist() == pytest.approx([rss, trace, aicc], rel=1e-6)
    found = model.coefficients(georgia.xy).isel(time=0)
    for name, columns in [("estimate", "^est_"), ("standard_error", "^se_")]:
        np.testing.assert_allclose(found[name], expected.filter(regex=columns), atol=1e-6, rtol=0)


def test_the_search_does_as_well_as_gwr4(georgia):
    table = GWR(kernel="bisquare").fit(georgia).tables()["bandwidth"]
    assert table["aicc"].item() < RUNS["BS_NN"][1][2] + 0.01


@pytest.mark.slow
def test_mgwr_equals_the_package_on_georgia(georgia):
    from mgwr.sel_bw import Sel_BW

    X = georgia.panel[:, 0]
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    selector = Sel_BW(georgia.xy, georgia.density, standard, multi=True, n_jobs=1)
    rows = gwr.unit_rows(georgia, np.ones(4, bool), [0])
    kernel = Kernel(bandwidth=2, shape="bisquare", adaptive=True)
    least = gwr.narrowest_kernel(rows, kernel).bandwidth
    bandwidths = selector.search(multi_bw_min=[least], tol_multi=1e-8, bws_same_times=2)
    model = MGWR(bandwidths=list(bandwidths), kernel="bisquare").fit(georgia)
    found = model.surfaces(georgia.xy)[:, 0]
    np.testing.assert_allclose(found[:, 1:] * X.std(axis=0), selector.params[:, 1:], atol=1e-3)
    intercept = found[:, 0] + found[:, 1:] @ X.mean(axis=0)
    np.testing.assert_allclose(intercept, selector.params[:, 0], atol=1e-3)
    chosen = MGWR(kernel="bisquare").fit(georgia).tables()["bandwidth"]["neighbours"]
    np.testing.assert_array_equal(chosen, bandwidths)


@pytest.mark.parametrize("name", ["gwr", pytest.param("mgwr", marks=pytest.mark.slow)])
def test_keeps_the_contract(name):
    check_model(make_model(name))


@pytest.mark.parametrize("model", [GWR(adaptive=False), MGWR(bandwidths=[10, 39, 39, 20, 20, 20])])
def test_predicts_on_far_more_cells_than_units(town, model):
    cells = town.cells()
    found = model.fit(town).coefficients(cells.xy)["estimate"].to_numpy()[:, 1]
    expected = np.maximum(found[:, 0] + np.sum(found[:, 1:] * cells.matrix(1), axis=1), 0)
    predicted = model.predict(cells)[:, 1] / model.scale_[1]
    np.testing.assert_allclose(predicted, expected, atol=0.01 * expected.max())
    assert np.corrcoef(town.integrate(model.predict)[:, 1], town.counts[:, 1])[0, 1] > 0.95


def test_redundant_layers_are_left_out_and_named():
    model = GWR(kernel="bisquare").fit(toy_region(awkward=True))
    assert {"constant", "twin"} <= set(model.tables()["bandwidth"]["left_out"].item().split(", "))


@pytest.mark.parametrize("model", [GWR(), MGWR()])
def test_counts_that_are_all_zero(town, model):
    assert not model.fit(town.with_counts(0 * town.counts)).predict(town.cells()).any()


def test_refusals(town, monkeypatch):
    with pytest.raises(NotApplicable, match="singular"):
        GWR(bandwidth=3, kernel="bisquare").fit(town)
    with pytest.raises(NotApplicable, match="8 units"):
        GWR().fit(town.subset(np.arange(5)))
    with pytest.raises(InputError, match="list of 6"):
        MGWR(bandwidths=[10]).fit(town)
    monkeypatch.setattr(gwr, "MOST_MGWR_UNITS", 30)
    with pytest.raises(NotApplicable, match="at most 30 units"):
        MGWR().fit(town)
