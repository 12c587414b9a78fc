import logging

import numpy as np
import pandas as pd
import pytest
import shapely

from finegrid.core.region import Region
from finegrid.runtime.errors import InputError
from tests.builders import box
from tests.covariates.inputs import (
    CELLS,
    FEET,
    GRID,
    UNITS,
    bind,
    build,
    frame,
    grid_in,
    lines,
    overlaid,
    points,
)

RNG = np.random.default_rng(0)
XY = RNG.uniform(0, 800, (30, 2))
HOUSES = frame(points(XY).buffer(RNG.uniform(5, 60, 30), 2), floors=RNG.integers(1, 9, 30))
STREETS = lines(RNG.uniform(-200, 1100, (6, 3, 2)), road=["street", "Street ", "motorway"] * 2)
CENTRES = shapely.centroid(CELLS)


@pytest.mark.parametrize("crs", [32632, 4326, 3857, FEET])
def test_buildings_equal_intersections_from_any_crs(crs):
    layers = build("buildings", HOUSES.to_crs(crs), floors="floors")
    footprint, floors = (
        overlaid(HOUSES.geometry),
        overlaid(HOUSES.geometry, HOUSES.floors.to_numpy()),
    )
    np.testing.assert_allclose(layers["it.footprint"], footprint, atol=0.01)
    np.testing.assert_allclose(layers["it.floor_area"], floors, atol=0.05)


@pytest.mark.parametrize(("crs", "side"), [(4326, 0.001), (3857, 150), (FEET, 300)])
def test_amounts_are_true_on_any_grid(crs, side):
    grid = grid_in(crs, side, margin=10)
    footprint = build("buildings", HOUSES, grid=grid)["it"]
    assert footprint.sum() == pytest.approx(HOUSES.area.sum(), rel=2e-3)
    pois = build("pois", points(XY), grid=grid, measures=["count", "density", "distance"])
    assert pois["it.count"].sum() == 30
    assert pois["it.density"].sum() == pytest.approx(30, rel=1e-5)
    centres = shapely.points(grid.xy(np.arange(grid.size)))
    nearest = shapely.distance(centres, points(XY).union_all())
    np.testing.assert_allclose(pois["it.distance"].ravel(), nearest, rtol=1e-3, atol=0.5)


def test_a_building_without_height_or_use_still_counts(caplog):
    caplog.set_level(logging.INFO)
    heights = [30] * 5 + [None, 6, 6, 6, 6, 6, 6, 0, -2, 9999, 1]
    use = ["flats"] * 6 + ["house"] * 9 + [None]
    town = frame([box(60 * i, 0, 60 * i + 10, 10) for i in range(16)], h=heights, use=use)
    layers = build("buildings", town, height="h", category="use", measures="floor_area")
    sums = {name: values.sum() for name, values in layers.items() if ".size." not in name}
    assert sums == pytest.approx({"it.flats": 6000, "it.house": 1800, "it.unknown": 100})
    assert "4 of 16 buildings" in caplog.text
    assert "1 features have no 'use'" in caplog.text


def test_floors_come_before_height():
    town = frame([box(0, 0, 10, 10), box(900, 0, 910, 10)], n=[2, None], h=[30, 12])
    layers = build("buildings", town, floors="n", height="h", measures="floor_area")
    np.testing.assert_allclose(layers["it"][7, [0, 9]], [200, 400], rtol=1e-6)
    with pytest.raises(InputError, match="needs `floors` or `height`"):
        build("buildings", town, measures="floor_area")


def test_roads_by_class_and_as_one_layer():
    streets = overlaid(STREETS.geometry[STREETS.road != "motorway"], measure=shapely.length)
    assert list(build("roads", STREETS, category="road")) == ["it.motorway", "it.street"]
    one = build(
        "roads", STREETS.to_crs(4326), category="road", exclude="Motorway", by_category=False
    )
    np.testing.assert_allclose(one["it"], streets, atol=1e-3)


def test_distances_equal_shapely_and_see_past_the_grid():
    outside = lines([[(-9000, 3000), (9000, 2000)]], road=["ring"])
    roads = pd.concat([STREETS, outside])
    layers = bind("roads", roads, category="road", measures="distance")(GRID)
    assert {layer.role for layer in layers} == {"distance"}
    for layer, values in layers.items():
        some = roads[roads.road.str.lower().str.strip() == layer.name[3:]].union_all()
        error = values.ravel() - shapely.distance(CENTRES, some)
        assert -1e-3 < error.min() <= error.max() < 5
        assert np.median(error) < 1e-3


def test_pois_from_a_table_with_merged_categories(tmp_path, caplog):
    kinds = np.array(["Cafe", "cafe ", "bar", "bank", "tree"] * 6)
    degrees = points(XY).to_crs(4326).geometry
    pd.DataFrame({"lon": degrees.x, "lat": degrees.y, "kind": kinds}).to_csv(tmp_path / "p.csv")
    merged = {"food": ["cafe", "bar"], "money": ["bank", "bnak"]}
    keys = {"x": "lon", "y": "lat", "crs": "EPSG:4326", "category": "kind", "categories": merged}
    layers = bind("pois", tmp_path / "p.csv", **keys)(GRID)
    assert [(layer.name, layer.role) for layer in layers] == [
        ("it.count.food", "poi"),
        ("it.count.money", "poi"),
        ("it.density.food", "poi_density"),
        ("it.density.money", "poi_density"),
    ]
    x, y = XY[np.isin(kinds, ["Cafe", "cafe ", "bar"])].T
    expected = np.histogram2d(y, x, (8, 10), ((0, 800), (0, 1000)))[0][::-1]
    np.testing.assert_array_equal(next(iter(layers.values())), expected)
    assert "Unknown category 'bnak'. Did you mean 'bank'?" in caplog.text


def test_a_point_beyond_the_grid_adds_density_but_no_count():
    layers = build("pois", points([(-50, 450)]))
    assert layers["it.count"].sum() == 0
    assert layers["it.density"].sum() == pytest.approx(0.366, abs=0.001)


def test_bad_categories_are_refused():
    many = points(RNG.uniform(0, 800, (400, 2)), name=range(400))
    with pytest.raises(InputError, match=r"400 categories.*by_category"):
        build("pois", many, category="name")
    assert list(build("pois", many, category="name", categories=[7], measures="count")) == ["it.7"]
    with pytest.raises(InputError, match="no feature in the study area is left"):
        build("pois", many, category="name", categories=["none"])
    with pytest.raises(InputError, match="need `category`"):
        build("pois", many, exclude=["a"])


def test_a_file_that_misses_the_units_or_most_of_them(tmp_path, caplog):
    HOUSES.translate(90_000).to_file(tmp_path / "far.gpkg")
    with pytest.raises(InputError, match=r"far.gpkg misses the units.*`crs`"):
        build("buildings", tmp_path / "far.gpkg")
    swapped = points(XY).to_crs(4326).geometry
    table = pd.DataFrame({"a": swapped.y, "b": swapped.x})
    with pytest.raises(InputError, match="look swapped"):
        build("pois", table, x="a", y="b", crs=4326)
    described = bind("buildings", frame([box(10, 10, 20, 20)])).describe()
    assert (described["features"], described["covered"]) == (1, 0.5)
    assert "make up 50% of the area" in caplog.text


def test_overlapping_polygons_count_once():
    layers = build("polygons", HOUSES.assign(zone=["a", "b"] * 15), category="zone")
    expected = overlaid([HOUSES[::2].union_all()]) / 1e4
    assert not np.allclose(expected, overlaid(HOUSES.geometry[::2]) / 1e4)
    np.testing.assert_allclose(layers["it.a"], expected, atol=1e-6)


def test_an_attribute_is_shared_out_or_averaged():
    shapes = [box(0, 700, 150, 800), box(150, 700, 300, 800), box(300, 700, 400, 800)]
    zones = frame(shapes, value=[30, 60, -9999])
    amount = build("polygons", zones, attribute="value", nature="amount", missing=[-9999])["it"]
    np.testing.assert_allclose(amount[0, :5], [20, 30, 40, np.nan, 0])
    level = build("polygons", zones, attribute="value", missing=[-9999])["it"]
    np.testing.assert_allclose(level[0, :5], [30, 45, 60, np.nan, np.nan])
    with pytest.raises(InputError, match=r"missing = \[-9999\]"):
        build("polygons", zones, attribute="value")
    with pytest.raises(InputError, match="a share lies from 0 to 1"):
        build("polygons", zones[:2], attribute="value", nature="share")


def test_a_mask_takes_land_from_the_units():
    land = frame([box(0, 0, 250, 800), box(0, 0, 500, 400), box(500, 0, 900, 800)])
    land["use"] = ["lake", "sea", "park"]
    keys = {"category": "use", "categories": ["lake", "sea"]}
    region = Region.build(UNITS, GRID, [bind("mask", land, **keys)])
    assert region.layers == ()
    np.testing.assert_allclose(region.area, [0.1, 0.4])
    assert build("mask", land, invert=True, **keys)["it"].sum() == pytest.approx(50)


def test_a_list_inside_a_list_of_categories_is_bad_input():
    with pytest.raises(InputError, match="categories"):
        build("roads", "roads.gpkg", category="kind", categories=[["a", "b"]])


def test_a_wrong_measure_is_one_problem():
    with pytest.raises(InputError, match=r"'lenght'. It should be 'length' or 'distance'.$"):
        build("roads", "roads.gpkg", measures=["lenght"])
    with pytest.raises(InputError, match="at least 1 item"):
        build("roads", "roads.gpkg", measures=[])
