import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score

from finegrid.core.folds import random_folds
from finegrid.core.layers import Layer
from finegrid.models import grades
from finegrid.models.contract import check_model, toy_region
from finegrid.models.csfc import CSFC
from finegrid.models.grades import Grades
from finegrid.models.trees import grow_forest
from finegrid.runtime.errors import InputError, NotApplicable
from tests.builders import box, region_of

SHOPS, BANKS = Layer("shops", "amount", role="poi"), Layer("banks", "amount", role="poi")


@pytest.fixture(scope="module")
def town():
    return toy_region(steps=2)


def without(region, *roles):
    return region.select(layer for layer in region.layers if layer.role not in roles)


@pytest.mark.parametrize("block_cells", [None, 4])
def test_equations_1_and_2(block_cells):
    """Shops fall into 0 | 1, 2 | 9, 10, and banks have only one level above 0."""
    layers = {SHOPS: [[0, 1, 2, 9, 0, 10]], BANKS: [[0, 0, 0, 1, 1, 1]]}
    streets = [box(0, 0, 400, 100), box(400, 0, 600, 100)]
    region = region_of(streets, [1, 1], layers, block_cells=block_cells)
    graded = Grades.learn(region, [SHOPS, BANKS], 3)
    assert graded.describe().up_to_per_km2.tolist() == pytest.approx([0, 200, 1000, 0, 100])
    proportions = [[0.25, 0.5, 0.25, 0.75, 0.25], [0.5, 0, 0.5, 0, 1]]
    np.testing.assert_allclose(graded.of_units(region)[:, 0], proportions)
    rows = [X[row] for cells in region.blocks() for X, row in graded.of_cells(cells)]
    assert np.vstack(rows).tolist() == [
        [1, 0, 0, 1, 0],
        [0, 1, 0, 1, 0],
        [0, 1, 0, 1, 0],
        [0, 0, 1, 0, 1],
        [1, 0, 0, 0, 1],
        [0, 0, 1, 0, 1],
    ]


def test_units_have_the_mean_of_their_cells_features_at_every_step(town):
    phones, altitude, _, floors, shops = town.layers
    graded, cells = Grades.learn(town, [phones, shops, floors], 4, [altitude]), town.cells()
    means = [cells.totals(X[row]) / town.area[:, None] for X, row in graded.of_cells(cells)]
    np.testing.assert_allclose(graded.of_units(town), np.stack(means, axis=1), 1e-6, 1e-12)


def test_rounded_breaks_are_close_and_the_same_in_blocks(monkeypatch):
    whole, cut = toy_region(), toy_region(block_cells=400)
    floors = whole.layers[3]
    exact = Grades.learn(whole, [floors], 5).limits[floors]
    monkeypatch.setattr(grades, "MOST_DISTINCT", 100)
    first, second = (Grades.learn(region, [floors], 5).limits[floors] for region in (whole, cut))
    np.testing.assert_array_equal(first, second)
    assert (first[1:] > exact[1:]).any()
    np.testing.assert_allclose(first, exact, 1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"features": "densities", "corrections": []}, {"ancillary": "covariates"}]
)
def test_contract(options):
    check_model(CSFC(trees=50, **options))


def test_what_the_forest_sees_and_which_corrections_follow(town):
    def fitted(region, **options):
        tables = CSFC(trees=10, **options).fit(region).tables()
        applied = tables["corrections"].query("applied").correction.tolist()
        return tables["gini_importance"].groupby("layer").size().to_dict(), applied

    everything = ["buildings", "activity", "filter"]
    assert fitted(town) == ({"shops": 5}, everything)
    assert fitted(town, features="densities", corrections=[]) == ({"shops": 1}, [])
    covariates = {"shops": 5, "floors": 1, "phones": 1}
    assert fitted(town, ancillary="covariates") == (covariates, ["filter"])
    assert fitted(without(town, "poi"), levels=3) == ({"phones": 3, "floors": 3}, everything)
    assert fitted(without(town, "footprint", "activity")) == ({"shops": 5}, ["filter"])
    with pytest.raises(NotApplicable, match="none of these covariates"):
        fitted(without(town, "poi", "footprint", "activity"))


def test_cross_validation_finds_that_two_levels_are_too_few():
    """Every cell has a shop, so only their number tells units apart."""
    shops = np.random.default_rng(0).choice([1, 10, 30], (1, 30)).repeat(2, axis=1)
    streets = [box(200 * index, 0, 200 * index + 200, 100) for index in range(26)]
    region = region_of(streets, shops[0, :52:2], {SHOPS: shops[:, :52]})
    model = CSFC(levels=[2, 4], trees=20).fit(region)
    table = model.tables()["levels"]
    assert model.levels_ == 4 and table.chosen.tolist() == [False, True]
    assert table.held_out_rmse[1] < table.held_out_rmse[0] / 5
    assert CSFC(levels="cv", trees=5).fit(region).choice_.levels.tolist() == [2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    "options",
    [{"levels": 1}, {"levels": []}, {"levels": "auto"}, {"levels": 300}, {"features": "counts"}],
)
def test_bad_parameters_are_named(town, options):
    with pytest.raises(InputError, match=next(iter(options))):
        CSFC(**options).fit(town)


@pytest.mark.slow
def test_forest_step_on_the_authors_features(data):
    """The figures of docs/models/dasymetric.md, beside scikit-learn with the same settings."""

    def read(name):
        table = pd.read_csv(data / "wuhan_population" / name, encoding="utf-8-sig", index_col=0)
        return table.sort_index().to_numpy()

    X = read("feature_vector_of_pixel_grade_proportions_100.txt")
    y = read("sub_population_density.txt").ravel()
    ours, theirs = np.empty((2, len(y)))
    for fold in random_folds(len(y)):
        train = X[fold.train], y[fold.train]
        forest = grow_forest(*train, trees=250, split_features=7).ensemble
        peer = RandomForestRegressor(250, max_features="sqrt", random_state=0).fit(*train)
        ours[fold.test], theirs[fold.test] = (
            forest.predict(X[fold.test]),
            peer.predict(X[fold.test]),
        )
    seen = grow_forest(X, y, trees=250, split_features=7).ensemble.predict(X)
    assert r2_score(y, ours) == pytest.approx(0.84, abs=0.01)
    assert r2_score(y, seen) == pytest.approx(0.98, abs=0.01)
    assert r2_score(y, ours) == pytest.approx(r2_score(y, theirs), abs=0.02)
