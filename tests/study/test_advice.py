"""Each finding, on a town of 4 x 4 units of 1 km2 with 1,000 people each, and its null case."""

import json

import numpy as np
import pytest

from finegrid import check, compare, make_map
from finegrid.runtime.messages import MISLEADING
from tests.builders import box
from tests.covariates.inputs import frame as shapes
from tests.covariates.inputs import points, tif
from tests.studies import frame, study_of

SQUARES = [
    box(x, y, x + 1000, y + 1000) for y in range(0, 4000, 1000) for x in range(0, 4000, 1000)
]
SPOTS = np.array([(x, y) for y in range(10, 4000, 100) for x in range(10, 4000, 100)])
# All but two of the spots of unit 'a' are gone.
GAPPY = SPOTS[(SPOTS >= 1000).any(axis=1) | (SPOTS.sum(axis=1) == 120)]


def town(people=1000, units=SQUARES, resolution=100, tables=None, **covariates):
    units = frame(units, np.broadcast_to(people, len(units)))
    return study_of(units, resolution=resolution, covariates=covariates, **tables or {})


def houses(spots=SPOTS, side=30, more=()):
    footprints = [box(x, y, x + side, y + side) for x, y in spots]
    return {"kind": "buildings", "path": shapes([*footprints, *more])}


def pois(spots):
    return {"kind": "pois", "path": points(spots)}


def advice(study):
    found = check(study)
    assert not found.problems
    return [note.text for note in found.notes if note.text.startswith(MISLEADING)]


def test_a_sound_town_gets_no_advice():
    assert advice(town()) == advice(town(homes=houses(), doors=pois(SPOTS))) == []


@pytest.mark.parametrize(("layer", "what"), [(houses, "buildings"), (pois, "points")])
def test_a_populated_unit_with_almost_nothing_in_it_is_named(layer, what):
    (said,) = advice(town(homes=layer(GAPPY)))
    assert f"Unit 'a', with 6.2% of the count, has almost no {what} in 'homes'" in said
    assert advice(town([5] + [1000] * 15, homes=layer(GAPPY))) == []


def test_a_gap_is_found_although_it_is_most_of_the_town():
    (said,) = advice(town(homes=houses(SPOTS[SPOTS[:, 1] < 1000])))
    assert "and 7 more, with 75.0% of the count" in said


def test_towers_and_a_second_file_of_buildings_are_no_gap():
    assert advice(town([20_000] + [1000] * 15, homes=houses())) == []
    rest = houses(SPOTS[(SPOTS < 1000).all(axis=1)])
    assert advice(town(homes=houses(GAPPY), rest=rest)) == []


def test_points_that_are_few_or_do_not_follow_the_count_may_be_absent():
    assert advice(town(schools=pois(GAPPY[::7]))) == []
    centre = GAPPY[GAPPY[:, 0] > 2000]
    assert advice(town(shops=pois(np.vstack([GAPPY, *[centre] * 4])))) == []


@pytest.mark.parametrize("scale", [1, 5000])
def test_a_sliver_is_named_whatever_is_counted(scale):
    units, energy = [*SQUARES, box(4000, 0, 4001, 20)], {"name": "Electricity (kWh)"}
    (said,) = advice(town(np.array([1000] * 16 + [80]) * scale, units, tables=energy))
    assert (
        f"Unit 'q', with 0.5% of the count, has an impossible density: up to {4 * scale:,}," in said
    )
    assert advice(town(np.array([1000] * 16 + [1]) * scale, units, tables=energy)) == []


def test_a_density_that_no_city_has_is_impossible_only_for_people():
    (said,) = advice(town(1_000_000))
    assert "1,000,000 people per km2" in said
    assert advice(town(1_000_000, tables={"name": "Use in kWh"})) == []
    assert advice(town(tables={"rates": {2020: 1000}})) == []


def test_duplicated_footprints_are_measured():
    twice = np.vstack([SPOTS, SPOTS[::4]])
    (said,) = advice(town(homes=houses(twice, side=80)))
    # 400 cells hold 1.28 ha each, of 2,000 x 0.64 ha in all.
    assert "up to 1.3 times over. At least 9% of their area" in said
    assert advice(town(homes=houses(side=80), again=houses(side=80))) == []


# At 10 m there are too many cells, so they are sampled.
@pytest.mark.parametrize("resolution", [100, 10])
def test_a_giant_footprint_is_told_from_a_factory(resolution):
    (said,) = advice(town(resolution=resolution, homes=houses(more=[box(0, 0, 900, 900)])))
    assert "'homes' leave no gap for over 500 m" in said
    assert "above all in 'a'." in said
    factory = box(1100, 1100, 1400, 1400)
    assert advice(town(resolution=resolution, homes=houses(more=[factory]))) == []


def test_water_is_named_until_it_is_masked(tmp_path):
    codes = np.tile(np.array([1, 1, 1, 2], np.uint8), (16, 4))
    path = tif(tmp_path / "cover.tif", codes, pixel=250, north=4000)
    cover = {"kind": "landcover", "path": path, "classes": {"land": 1, "open_water": 2}}
    (said,) = advice(town(cover=cover))
    assert "25% of the units' area is 'cover.open_water'" in said
    assert "puts 25% of the count there" in said
    assert advice(town(cover=cover, wet={"kind": "mask", "path": path, "classes": 2})) == []
    assert advice(town(cover=cover | {"classes": {"land": 1, "research": 2}})) == []


@pytest.mark.parametrize("resolution", [100, 10])
def test_an_empty_expanse_is_named_unless_features_are_merely_few(resolution):
    coast = [box(x, 0, x + 1000, 4000) for x in range(0, 4000, 1000)]
    (said,) = advice(town(1000, coast, resolution, homes=houses(SPOTS[SPOTS[:, 1] < 2000])))
    assert "lies over 500 m from any mapped feature" in said
    assert int(said.removeprefix(MISLEADING)[:2]) == pytest.approx(38, abs=1)
    assert advice(town(resolution=resolution, clinics=pois([(500, 500), (3500, 3500)]))) == []


def test_zones_over_part_of_the_units_are_named_once_but_parks_are_not():
    def zones(number, **keys):
        path = shapes(SQUARES[:number], use=["homes", "works"] * (number // 2), rent=1.0)
        return {"kind": "polygons", "path": path} | keys

    (said,) = advice(town(use=zones(4, category="use"), rent=zones(2, attribute="rent")))
    assert "'use' cover 25% and those of 'rent' cover 12% of the units' area" in said
    assert advice(town(use=zones(12, category="use"), parks=zones(2))) == []


@pytest.mark.parametrize("command", [make_map, compare])
def test_advice_is_saved_and_opens_the_report(command, tmp_path):
    tables = {"map": {"model": "area"}, "compare": {"models": ["area"], "split": "random"}}
    study = town(np.arange(1000, 1016), tables=tables, homes=houses(GAPPY))
    command(study).save(tmp_path / "run")
    notes = json.loads((tmp_path / "run" / "run.json").read_text("utf-8"))["notes"]
    assert sum("almost no buildings" in note["text"] for note in notes) == 1
    page = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert page.index("almost no buildings") < page.index('id="findings"')
