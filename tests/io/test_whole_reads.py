"""A vector file or table gives all of its rows, with their values as stored, or is refused."""

import json
import shutil
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from finegrid.io.counts import read_units
from finegrid.io.tables import read_table
from finegrid.io.vectors import VectorOptions, read_features
from finegrid.runtime.errors import InputError
from tests.io.test_vectors import osm_pbf

CORNERS = [(25, 60, {}), (25.001, 60, {}), (25.001, 60.001, {})]
RING = [1, 2, 3, 1]


def strips(n=300):
    x = 25 + np.arange(n) / 100
    shapes = shapely.box(x, 60, x + 0.01, 60.1)
    return gpd.GeoDataFrame({"code": [f"u{i}" for i in range(n)]}, geometry=shapes, crs=4326)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 + 5])


def geojson(path, members):
    shapes = strips(len(members)).geometry
    features = [
        {"type": "Feature", "properties": {}, **each, "geometry": shape.__geo_interface__}
        for each, shape in zip(members, shapes, strict=True)
    ]
    document = [{"type": "FeatureCollection", "features": features}]
    path.write_text("\n".join(map(json.dumps, document if path.suffix == ".geojson" else features)))
    return path


@pytest.mark.parametrize("part", ["dbf", "shp", "shx", "gpkg", "fgb", "geojson", "geojsonl", "gml"])
def test_a_cut_file_is_damaged(tmp_path, part):
    path = tmp_path / f"a.{'shp' if part in ('dbf', 'shx') else part}"
    strips().to_file(path)
    assert len(read_features(path, columns=["code"])) == 300
    cut(tmp_path / f"a.{part}")
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        read_features(path, columns=["code"])


@pytest.mark.parametrize("part", ["dbf", "shp"])
def test_a_cut_part_in_a_whole_zip_is_damaged(tmp_path, part):
    strips().to_file(tmp_path / "parts", driver="ESRI Shapefile")
    cut(tmp_path / "parts" / f"parts.{part}")
    with pytest.raises(InputError, match=r"a\.zip is damaged"):
        read_features(shutil.make_archive(tmp_path / "a", "zip", tmp_path, "parts"))


def test_a_changed_byte_in_a_zip_is_damage(tmp_path):
    strips().to_file(tmp_path / "a.geojson")
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.geojson", "a.geojson")
    path.write_bytes(path.read_bytes().replace(b'"u17"', b'"u71"'))
    with pytest.raises(InputError, match=r"a\.zip is damaged"):
        read_features(path)


def test_a_zip_may_hold_one_file_of_any_format(tmp_path):
    strips(2).to_file(tmp_path / "a.json", driver="GeoJSON")
    path = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a.json")
    assert read_features(path).ids("code").tolist() == ["u0", "u1"]


def test_a_geopackage_with_a_lost_page_is_damaged(tmp_path):
    strips(500).to_file(path := tmp_path / "a.gpkg", SPATIAL_INDEX="NO")
    content = bytearray(path.read_bytes())
    page = content.index(b"u400") // 4096 * 4096
    content[page : page + 4096] = bytes(4096)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_features(path)


def test_deleted_rows_and_rows_without_a_shape_are_no_damage(tmp_path):
    frame = strips(4)
    frame.loc[3, "geometry"] = None
    frame.to_file(tmp_path / "a.shp")
    table = tmp_path / "a.dbf"
    table.write_bytes(table.read_bytes().replace(b" u1", b"*u1"))
    assert read_features(tmp_path / "a.shp").ids("code").tolist() == ["u0", "u2"]


def test_a_table_that_ends_inside_a_row_is_damaged(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,men,women\na,10,20\nb,3")
    with pytest.raises(InputError, match=r"a\.csv looks damaged.*row 3.*line break"):
        read_table(path, columns=["id"])
    for ending in ("b,3\n", "b,3,\nSource: census, 2020"):
        path.write_text(f"id,men,women\na,10,20\n{ending}")
        assert read_table(path, columns=["id"]).numbers("men")[:2].tolist() == [10, 3]


def osm_xml(path, nodes, order=1):
    places = [
        f'<node id="{i}" lon="{x}" lat="{y}"/>' for i, (x, y, _) in zip(nodes, CORNERS, strict=True)
    ]
    ways = [
        f'<way id="{i}"><nd ref="{nodes[i]}"/><nd ref="{nodes[i - 1]}"/>'
        '<tag k="highway" v="path"/></way>'
        for i in (2, 1)
    ]
    route = '<relation id="1"><member type="way" ref="1" role=""/></relation>'
    parts = [*places, *ways, route] if order > 0 else [*ways, route, *places, places[0]]
    path.write_text(f'<osm version="0.6">{"".join(parts)}</osm>')
    return path


@pytest.mark.parametrize(("nodes", "order"), [([9, 2, 5], 1), ([-1, -2, -3], 1), ([3, 2, 1], -1)])
def test_an_extract_in_any_order_gives_every_road(tmp_path, nodes, order):
    roads = read_features(osm_xml(tmp_path / "a.osm", nodes, order), geometry="line")
    assert shapely.length(roads.geometry.to_numpy()) == pytest.approx([0.001, 0.001])


def test_a_cut_extract_is_damaged(tmp_path):
    binary, text = tmp_path / "a.osm.pbf", osm_xml(tmp_path / "a.osm", [1, 2, 3])
    whole = osm_pbf(CORNERS, [([1, 2], {"highway": "path"})])
    binary.write_bytes(whole + whole[-70:-20])
    text.write_text(text.read_text()[:-30])
    for path in (binary, text):
        with pytest.raises(InputError, match=f"{path.name} is damaged"):
            read_features(path, geometry="line")


@pytest.mark.parametrize(
    "tag",
    [
        *("healthcare=clinic", "railway=station", "public_transport=station", "waterway=dock"),
        *("highway=services", "man_made=works", "power=plant", "emergency=ambulance_station"),
    ],
)
def test_an_outline_with_one_tag_is_kept(tmp_path, tag):
    key, value = tag.split("=")
    loops = [(RING, {"railway": "tram"}), (RING, {"highway": "primary"})]
    (path := tmp_path / "a.osm.pbf").write_bytes(osm_pbf(CORNERS, [(RING, {key: value}), *loops]))
    for shape in ("point", "polygon"):
        assert read_features(path, columns=[key], geometry=shape).text(key).tolist() == [value]
    assert "tram" in read_features(path, columns=["railway"], geometry="line").text("railway")


def test_the_coast_of_an_island_is_a_line(tmp_path):
    (path := tmp_path / "a.osm.pbf").write_bytes(
        osm_pbf(CORNERS, [(RING, {"natural": "coastline"})])
    )
    assert len(read_features(path, columns=["natural"], geometry="line")) == 1


@pytest.mark.parametrize("suffix", ["gpkg", "fgb", "geojson", "geojsonl", "parquet"])
@pytest.mark.parametrize(("stored", "local"), [("06:01", "06:01"), ("06:01Z", "08:01")])
def test_a_time_has_a_zone_only_if_one_is_stored(tmp_path, suffix, stored, local):
    frame = strips(2).assign(t=pd.Timestamp(f"2024-01-02 {stored}"))
    (frame.to_parquet if suffix == "parquet" else frame.to_file)(path := tmp_path / f"a.{suffix}")
    stamps = read_features(path, options=VectorOptions(timezone="Europe/Helsinki")).stamps("t")
    assert stamps.strftime("%H:%M").tolist() == [local, local]


@pytest.mark.parametrize("suffix", ["geojson", "geojsonl"])
@pytest.mark.parametrize(
    "ids", [["01-02-03", "01-02-04"], ["2020/1/2", "2020/1/3"], ["1:02:03", "1:02:04"]]
)
def test_ids_that_look_like_dates_stay_text(tmp_path, suffix, ids):
    path = geojson(tmp_path / f"a.{suffix}", [{"properties": {"code": each}} for each in ids])
    assert read_features(path).ids("code").tolist() == ids


@pytest.mark.parametrize("suffix", ["geojson", "geojsonl"])
def test_features_have_their_own_ids_and_no_made_up_ones(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    geojson(path, [{"id": 7, "properties": {"n": 70}}, {"id": 0, "properties": {"n": 5}}])
    units = read_units(path, id="id", count="n")
    assert (units.ids.tolist(), units.counts.ravel().tolist()) == (["0", "7"], [5, 70])
    with pytest.raises(InputError, match="Unknown column 'id'"):
        read_units(geojson(path, [{"properties": {"n": 1}}] * 2), id="id")
    with pytest.raises(InputError, match="the id is blank"):
        read_units(geojson(path, [{"id": 7}, {}]), id="id")


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.shp.zip", "a.geojson", "a;b.fgb", "a.osm"])
def test_marks_in_a_path_are_part_of_its_name(tmp_path, name):
    (plain := tmp_path / "plain").mkdir()
    if name == "a.osm":
        osm_xml(plain / name, [1, 2, 3])
    else:
        strips(2).to_file(plain / name.replace(";", ""))
        (plain / name.replace(";", "")).rename(plain / name)
    path = plain.rename(tmp_path / "new! #1?") / name
    features = read_features(path, geometry="line" if name == "a.osm" else None)
    assert (len(features), features.geometry.crs) == (2, 4326)
