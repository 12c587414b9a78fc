import geopandas as gpd
import numpy as np
import pytest

import finegrid
from benchmarks.fit.solver import Task, solve
from finegrid.core.layers import ArrayLayers, Layer
from finegrid.core.lessons import shipped
from finegrid.core.region import Region
from finegrid.core.uses import use_of
from finegrid.models.auto import Auto
from finegrid.models.auto.blending import Blend, Verdict
from finegrid.models.contract import check_model, toy_region
from finegrid.models.typical import Typical
from finegrid.runtime.errors import InputError, NotApplicable
from tests.builders import CRS, box, region_of

BLEND = {"odds": 1, "tolerance": 1.5, "softness": 0.1, "filling": 0.5}
BLEND |= {"thinning": 0.3, "thin_below": 0.5}


def test_contract():
    check_model(Typical())


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("buildings.footprint.Apartments", "homes"),
        ("landuse.non-residential", "work"),
        ("residential_land.garages", "work"),
        ("cover.urban_green", "green"),
        ("not_residential", "work"),
        ("non_domestic", "work"),
        ("cover.non_forest", "unknown"),
        ("Forests", "wild"),
        ("stops.count", "unknown"),
    ],
)
def test_names_tell_a_use(name, use):
    assert use_of(name) == use


def test_the_pattern_follows_the_stated_formula():
    homes, sheds = (Layer(f"b.{name}", "amount", role="footprint") for name in ("house", "shed"))
    arrays = {homes: [[300, 0, 0, 0]], sheds: [[0, 100, 0, 0]]}
    region = region_of(
        [box(0, 0, 400, 100)], [60], arrays | {Layer("wood", "share"): [[0, 0, 1, 0]]}
    )
    weights = {"any_land": 0.1, "footprint.homes": 2, "footprint.other": 0.5, "factor.wild": 0.2}
    lessons = {f"typical.{k}": v for k, v in (weights | {"factor.wild.nearby": 1}).items()}
    model = Typical(lessons=lessons).fit(region)
    expected = np.array([0.1 + 2 * 3, 0.1 + 0.5, 0.1 * 0.2, 0.1])
    counts = model.predict(region.cells())[:, 0] * 0.01
    np.testing.assert_allclose(counts, 60 * expected / expected.sum(), rtol=1e-5)


def test_layers_that_say_nothing_of_homes_are_declined():
    stops = Layer("stops.count", "amount", role="poi")
    with pytest.raises(NotApplicable, match="names tell their use"):
        Typical().fit(region_of([box(0, 0, 200, 100)], [5], {stops: [[1, 0]]}))


def test_buildings_come_with_their_sizes_which_are_no_covariates():
    shapes = [box(10, 10, 15, 15), box(20, 20, 30, 30), box(110, 10, 160, 60), box(50, 50, 60, 60)]
    uses = {"use": ["house", "house", "flats", "garage"]}
    buildings = {"kind": "buildings", "category": "use"}
    buildings["path"] = gpd.GeoDataFrame(uses, geometry=shapes, crs=CRS)
    units = gpd.GeoDataFrame({"id": ["a"], "n": [9]}, geometry=[box(0, 0, 200, 100)], crs=CRS)
    region = finegrid.Study(
        units={"path": units, "id": "id", "count": "n"},
        grid={"resolution": 100},
        covariates={"b": buildings},
    ).region()
    totals = {each.name: region.column(each).item() * region.area[0] for each in region.details}
    expected = {"from_0_m2": 25, "from_40_m2": 100, "from_1500_m2": 2500, "number": 3}
    expected = {f"b.size.{name}": value for name, value in expected.items()}
    assert {name: value for name, value in totals.items() if value} == pytest.approx(expected, 0.01)
    assert not set(region.details) & set(region.layers)
    assert not region.select(region.layers[1:]).details


def test_the_typical_map_counts_unless_the_units_speak_against_it():
    def power(**verdict):
        return Blend.given(Verdict(**{"stacked": 1, "usual": 0} | verdict), BLEND).typical

    assert power(stack_error=0.1, typical_error=0.1, evidence=4) == pytest.approx(0.5, abs=0.01)
    assert power(stack_error=0.1, typical_error=0.3, evidence=4) == 0
    assert power(stack_error=0.1, typical_error=0.1, evidence=-3) == 0
    assert power(stacked=0, stack_error=0.1, typical_error=0.1, evidence=0) > 0.7


def test_auto_drops_the_typical_map_where_the_count_is_not_of_residents():
    town = toy_region()
    x = np.arange(town.grid.shape[1]) * np.ones((town.grid.shape[0], 1))
    homes = (np.sin(x / 6) > 0) * 1.0
    layers = {Layer("residential", "share"): homes, Layer("industrial", "share"): 1 - homes}
    region = Region.build(town.units, town.grid, [ArrayLayers(town.grid, layers)])
    cells = region.cells()

    def weight(layer):
        counts = cells.totals(100 + 5000 * cells.column(layer))[:, None]
        noisy = counts * np.random.default_rng(0).lognormal(0, 0.3, counts.shape)
        return Auto(members=["additive"]).fit(region.with_counts(noisy)).blend_.typical

    assert weight(region.layers[0]) > 0.3 and weight(region.layers[1]) == 0


def test_with_one_unit_auto_still_keeps_people_out_of_the_forest():
    layers = {
        Layer("urban", "share"): [[1, 1, 0, 0, 0]],
        Layer("forest", "share"): [[0, 0, 1, 1, 1]],
    }
    region = region_of([box(0, 0, 500, 100)], [100], layers)
    model = Auto().fit(region)
    density = model.predict(region.cells())
    assert density[0] > 5 * density[-1]
    assert "typical city" in model.summary() and "only smooths" not in model.summary()


@pytest.mark.parametrize("model", [Auto, Typical])
def test_wrong_lessons_are_refused(model):
    with pytest.raises(InputError, match=r"Did you mean 'blend\.odds'"):
        model(lessons={"blend.odd": 2}).check_parameters()
    with pytest.raises(InputError, match="positive"):
        model(lessons={"blend.odds": -1}).check_parameters()


def test_land_without_buildings_is_no_footprint():
    layers = {Layer("no_buildings", "share"): [[1, 0]]}
    with pytest.raises(NotApplicable):
        Typical().fit(region_of([box(0, 0, 200, 100)], [5], layers))


def test_the_solver_finds_planted_constants_and_leaves_unseen_ones_at_their_prior():
    x = np.linspace(1, 4, 30)

    def loss(predicted):
        error = predicted - 3 * x**0.5
        return error @ error, 2 * error

    task = Task("town", ["a", "b"], lambda k: k["a"] * x ** k["b"], loss)
    found = solve([task], {"a": 1, "b": 1, "c": 7}, pull=1e-6, rounds=8)
    assert found == pytest.approx({"a": 3, "b": 0.5, "c": 7}, rel=0.01)
    assert all(value > 0 for value in shipped().values())
