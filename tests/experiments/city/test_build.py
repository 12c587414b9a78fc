from functools import cache

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from finegrid.experiments.city import PLANS, build_city, records
from finegrid.experiments.city.buildings import AGE_GROUPS
from finegrid.experiments.city.schedule import away_shares
from finegrid.runtime.errors import InputError

SATURDAY = 5 * 24


@cache
def city_of(plan="monocentric"):
    return build_city(plan=plan)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**40), plan=st.sampled_from(list(PLANS)))
def test_blocks_nest_in_units_which_tile_the_city(seed, plan):
    city = build_city(seed=seed, plan=plan)
    units, blocks = city.units, city.blocks
    assert units.is_valid.all() and blocks.is_valid.all()
    assert shapely.coverage_is_valid(units.geometry.to_numpy())
    assert (len(units), units["district_id"].nunique()) == (72, 12)
    assert units.area.sum() / 100**2 == pytest.approx(17_000, rel=0.01)
    np.testing.assert_allclose(blocks.area.groupby(blocks["unit"]).sum(), units.area)
    assert (units[list(AGE_GROUPS)].sum(axis=1) == units["population"]).all()
    assert units["population"].sum() == city.buildings["population"].sum()


@pytest.mark.parametrize("plan", PLANS)
def test_buildings_stand_apart_on_dry_land_in_their_blocks(plan):
    city = city_of(plan)
    footprints = city.buildings.geometry.to_numpy()
    own_block = city.blocks.geometry.to_numpy()[city.buildings["block"]]
    assert shapely.contains(own_block, footprints).all()
    assert not shapely.intersects(city.land.water, footprints).any()
    tree = shapely.STRtree(footprints)
    assert tree.query(footprints, "intersects").shape[1] == len(footprints)
    assert tree.query(city.roads.geometry.to_numpy(), "intersects").size == 0


@pytest.mark.parametrize("plan", PLANS)
def test_dense_units_are_small(plan):
    units = city_of(plan).units
    assert units.area.corr(units["population"] / units.area, method="spearman") < -0.6


def test_roads_enclose_the_blocks():
    city = city_of()
    faces = shapely.get_parts(
        shapely.difference(city.units.union_all(), shapely.union_all(city.roads.buffer(1, 1)))
    )
    face, _ = shapely.STRtree(city.blocks.centroid).query(faces, "contains")
    assert (np.bincount(face) == 1).sum() > 0.9 * len(city.blocks)
    assert {"motorway", "primary", "secondary", "residential"} < set(city.roads["highway"])


@pytest.mark.parametrize("hour", [0, 8, 13, 19, SATURDAY + 14])
def test_nobody_is_lost_or_counted_twice(hour):
    city = city_of()
    present = city.on_grid(city.present(hour))
    assert present.min() >= 0
    assert present.sum() == pytest.approx(city.units["population"].sum(), rel=1e-12)


def test_someone_of_every_age_is_always_at_home():
    assert max(away_shares(hour).sum(axis=1).max() for hour in range(168)) < 0.97


def test_homes_offices_and_shops_have_their_rhythms():
    city = city_of()

    def people(use, hour):
        return city.per_block(city.people.present(hour))[city.blocks["use"] == use].sum()

    assert people("residential", 3) > 1.8 * people("residential", 11)
    assert people("office", 11) > 3 * people("office", 3)
    assert people("office", 11) > 2 * people("office", SATURDAY + 11)
    assert people("commercial", 19) > 1.3 * people("commercial", 11)
    assert people("park", SATURDAY + 14) > 2 * people("park", 14)


def test_a_seed_fixes_the_city_whatever_its_hours():
    city, again = city_of(), build_city(hours=range(168))
    assert again.buildings.equals(city.buildings)
    *_, in_company = records.phone_activity(city, [7, 11])
    np.testing.assert_array_equal(next(records.phone_activity(again, [11])), in_company)
    assert not build_city(seed=1).units["population"].equals(city.units["population"])


def test_phones_follow_people_with_bias():
    city = city_of()
    night, day = records.phone_activity(city, [3, 11])
    assert day.sum() > 4 * night.sum()
    assert 0.5 < np.corrcoef(day.ravel(), city.present(11).ravel())[0, 1] < 0.95

    def per_km2(cells):
        return cells.reshape(14, 12, 14, 12).sum(axis=(1, 3))

    phones, people = per_km2(day), per_km2(city.present(11))
    busy = people > 2000
    assert np.log(phones[busy] / people[busy]).std() > 0.15


def test_records_fall_short_by_plan():
    kept = {
        plan: len(records.recorded_buildings(city_of(plan))) / len(city_of(plan).buildings)
        for plan in PLANS
    }
    assert kept == pytest.approx({"monocentric": 0.96, "polycentric": 0.88, "coastal": 0.7}, 1e-3)
    true, _ = records.true_cover(city_of(), 25)
    assert 0.02 < (records.recorded_cover(city_of())[0] != true).mean() < 0.06


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"plan": "costal"}, "Did you mean 'coastal'"),
        ({"size": "national"}, "in memory"),
        ({"seed": -1}, "seed must be"),
        ({"hours": []}, "hours must be"),
        ({"hours": [6.5]}, "hours must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        build_city(**options)
