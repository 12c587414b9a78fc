"""One odd unit or feature, in a simulated town whose people live in its floor area."""

from functools import cache

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import finegrid
from benchmarks.cases import Case, case
from finegrid.core.allocation import allocate
from finegrid.models.auto import Auto
from finegrid.models.contract import check_model, toy_region
from finegrid.models.linear import Linear
from finegrid.models.outliers import Outliers
from finegrid.models.registry import make_model
from tests.builders import CRS, X0, Y0, box

SIDE = 4000
MODELS = ["additive", "bayes", "lm", "gtwr", "rf", pytest.param("auto", marks=pytest.mark.slow)]


@cache
def town(units=64):
    rng = np.random.default_rng(11)
    villages = rng.uniform(0, SIDE, (30, 2))
    xy = villages[rng.integers(30, size=4000)] + rng.normal(0, 200, (4000, 2))
    xy[:500] = rng.uniform(0, SIDE, (500, 2))
    xy = xy[((xy > 20) & (xy < SIDE - 20)).all(axis=1)]
    half, floors = rng.uniform(4, 10, (len(xy), 1)), rng.integers(1, 7, len(xy))
    people = rng.poisson(half[:, 0] ** 2 * floors / 10 * rng.lognormal(0, 0.3, len(xy)))
    shapes = box(*(xy - half).T, *(xy + half).T)
    homes = gpd.GeoDataFrame({"floors": floors, "people": people}, geometry=shapes, crs=CRS)
    frame, seeds = box(0, 0, SIDE, SIDE), rng.uniform(0, SIDE, (units, 2)) + np.array([X0, Y0])
    outlines = shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=frame).geoms
    zones = gpd.GeoDataFrame(geometry=[each & frame for each in outlines], crs=CRS)
    return zones.assign(id=[f"u{n:02d}" for n in range(units)], count=tally(zones, homes)), homes


def tally(zones, homes):
    home, zone = zones.sindex.query(homes.centroid, predicate="within")
    return np.bincount(zone, homes["people"].to_numpy()[home], len(zones))


def study(units, buildings):
    return finegrid.Study(
        units={"path": units, "id": "id", "count": "count"},
        grid={"resolution": 100},
        covariates={"b": {"kind": "buildings", "path": buildings, "floors": "floors"}},
    )


def added(table, shape, **columns):
    row = gpd.GeoDataFrame([columns], geometry=[shape], crs=CRS)
    return pd.concat([table, row], ignore_index=True)


@cache
def spoiled(kind):
    """The region, and the outline of what is odd in it."""
    units, homes = town()
    if kind == "prison":
        unit = units.index == units["count"].argsort()[3]
        units, odd = units.assign(count=units["count"] + 20_000 * unit), units[unit].union_all()
    elif kind == "tower":
        odd = homes.centroid[700].buffer(15, cap_style="square")
        units = added(units.set_geometry(units.difference(odd)), odd, id="tower", count=1000)
    elif kind == "warehouse":
        odd = box(1000, 1000, 1500, 1400)
        homes = added(homes, odd, floors=3, people=0)
    else:
        odd = shapely.Polygon()
    return study(units, homes).region(), odd


@cache
def fitted(kind, name, **parameters):
    return make_model(name, **parameters).fit(spoiled(kind)[0])


def moved(kind, name, **parameters):
    (region, odd), (clean, _) = spoiled(kind), spoiled("nothing")
    others = clean.subset(clean.units.geometry.disjoint(odd).to_numpy())
    same = region.subset(np.isin(region.units.ids, others.units.ids))
    before = allocate(others, fitted("nothing", name, **parameters).predict).counts
    after = allocate(same, fitted(kind, name, **parameters).predict).counts
    return np.abs(after - before).sum() / (2 * before.sum())


def squares(homes):
    x, y = (axis.ravel() for axis in np.mgrid[0:SIDE:200, 0:SIDE:200])
    zones = gpd.GeoDataFrame(geometry=box(x, y, x + 200, y + 200), crs=CRS)
    return zones, tally(zones, homes)


def misplaced(run, zones, truth):
    return np.abs(finegrid.aggregate(run, zones)["mean"] - truth).sum() / (2 * truth.sum())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", ["prison", "tower", "warehouse"])
def test_one_odd_unit_or_feature_hardly_moves_the_others(kind, name):
    assert moved(kind, name) < 0.05


@pytest.mark.parametrize("plain", [{"robust": False}, {"weighting": "equal"}], ids=str)
def test_the_plain_form_still_follows_every_unit(plain):
    assert moved("prison", "lm", **plain) > 0.1


def test_a_fit_names_what_it_left_out_and_maps_it_in_full():
    region, model = spoiled("tower")[0], fitted("tower", "lm")
    assert model.tables()["outliers"].loc["tower", "reason"] == "a sliver"
    assert "'tower'" in model.summary()
    np.testing.assert_allclose(allocate(region, model.predict).unit_totals(), region.counts)


def test_noise_makes_few_outliers():
    region = toy_region(units=200, side=60)
    rng = np.random.default_rng(0)
    noisy = [region.counts * rng.lognormal(0, 0.4, (200, 1)) for _ in range(10)]
    assert sum(len(Outliers.among(region.with_counts(each)).table) for each in noisy) <= 2


def test_rare_events_make_no_outliers():
    region = spoiled("nothing")[0]
    for mean in (0.7, 5):
        events = np.random.default_rng(0).poisson(mean * region.counts / region.counts.mean())
        assert Outliers.among(region.with_counts(events.astype(float))).table.empty


def test_crowded_units_keep_their_people_in_their_buildings():
    units, homes = town()
    crowded = homes.centroid.within(units.iloc[::16].union_all())
    homes = homes.assign(people=homes["people"] * np.where(crowded, 4, 1))
    towers, (zones, truth) = study(units.assign(count=tally(units, homes)), homes), squares(homes)
    robust, plain = (
        misplaced(finegrid.make_map(towers, make_model("additive", robust=each)), zones, truth)
        for each in (True, False)
    )
    assert robust < 1.1 * plain


def test_a_slip_at_one_time_step_makes_an_outlier():
    region = toy_region(steps=24)
    counts = region.counts.copy()
    counts[counts.mean(axis=1).argmax(), 7] *= 5
    table = Outliers.among(region.with_counts(counts)).table
    assert table.loc[counts.mean(axis=1).argmax(), "reason"] == "a lone peak in time"


@pytest.mark.parametrize("name", ["additive", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_district_with_unmapped_buildings_is_no_worse_than_by_area(name):
    units, homes = town()
    zones, truth = squares(homes)
    east = (zones.centroid.x > X0 + SIDE / 2).to_numpy()
    kept = (homes.centroid.x < X0 + SIDE / 2) | (np.arange(len(homes)) % 33 == 0)
    half = study(units, homes[kept])
    run, area = finegrid.make_map(half, name, draws=100), finegrid.make_map(half, "area")
    assert misplaced(run, zones[east], truth[east]) <= misplaced(area, zones[east], truth[east])
    assert misplaced(run, zones[~east], truth[~east]) < 0.6 * misplaced(
        area, zones[~east], truth[~east]
    )
    sums = finegrid.aggregate(run, zones)
    assert ((sums["q05"] - 0.5 <= truth) & (truth <= sums["q95"] + 0.5))[east].mean() > 0.85


@pytest.mark.slow
def test_auto_has_no_cliff_as_units_get_few():
    zones, truth = squares(town()[1])
    errors = [misplaced(finegrid.make_map(study(*town(n))), zones, truth) for n in (8, 9, 10, 11)]
    assert max(errors) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("city", ["porto", "oslo"])
def test_few_units_and_poor_layers_cost_auto_little(data, city):
    whole = case(city)
    region = whole.study.region()
    few = region.merge((np.argsort(np.argsort(region.xy[:, 0])) * 8 // len(region)).astype(str))
    auto, area = (
        whole.misplaced(allocate(few, model.fit(few).predict))
        for model in (Auto(), make_model("area"))
    )
    assert auto < 1.1 * area


@pytest.mark.slow
def test_slivers_cost_the_forest_under_a_point_in_wellington(data):
    clean = case("wellington")
    slivers = finegrid.load_study(data / "cities/wellington/study_slivers.toml")
    forest = make_model("rf")
    assert abs(Case(slivers, clean.zones, clean.truth).score(forest) - clean.score(forest)) < 1


class Credulous(Linear):
    def outliers(self, region):
        return Outliers.none(region)


def test_the_contract_refuses_a_model_that_follows_one_unit():
    with pytest.raises(AssertionError, match="crowd that nothing explains"):
        check_model(Credulous())
