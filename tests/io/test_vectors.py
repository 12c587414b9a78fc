import json
import shutil
import struct
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from shapely import LineString, Point, Polygon, box

from finegrid.io.vectors import VectorOptions, read_features
from finegrid.runtime.errors import InputError

SQUARES = [box(500_000 + x, 6.7e6, 500_100 + x, 6.7e6 + 100) for x in (0, 100)]
LON_LAT = {"x": "lon", "y": "lat", "crs": "EPSG:4326"}


def layer(shapes=SQUARES, crs=3067):
    names = ["柏", "松戸", *"abcdef"][: len(shapes)]
    return gpd.GeoDataFrame({"Name": names, "n": range(len(shapes))}, geometry=shapes, crs=crs)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "shp.zip", "geojson", "fgb", "parquet"])
def test_every_format_gives_the_same_features(tmp_path, suffix):
    path, bare = tmp_path / f"units.{suffix}", tmp_path / f"bare.{suffix}"
    write = "to_parquet" if suffix == "parquet" else "to_file"
    getattr(layer(), write)(path)
    features = read_features(path, columns=["name"], geometry="polygon")
    assert features.columns == ["Name"]
    assert features.geometry.crs == 3067
    assert dict(zip(features.ids("name"), features.geometry.bounds.minx, strict=True)) == {
        "柏": 500_000,
        "松戸": 500_100,
    }
    assert read_features(path).columns[:2] == ["Name", "n"]
    with pytest.raises(InputError, match="Did you mean 'Name'"):
        read_features(path, columns=["nam"])
    getattr(layer()[["geometry"]], write)(bare)
    assert len(read_features(bare)) == 2


@pytest.mark.parametrize("crs", [4326, 3857, "+proj=utm +zone=35 +ellps=GRS80 +units=us-ft"])
def test_any_crs_comes_back_to_the_same_metres(crs):
    features = read_features(layer().to_crs(crs)).to_crs(3067)
    np.testing.assert_allclose(features.geometry.bounds, layer().bounds, atol=1e-3, rtol=0)


def test_a_stray_that_cannot_be_projected_is_named():
    with pytest.raises(InputError, match="rows '2' lie too far"):
        read_features(layer([Point(25, 60), Point(117, 0)], crs=4326)).to_crs(3067)


def test_several_layers_need_the_key(tmp_path):
    path = tmp_path / "city.gpkg"
    layer().to_file(path, layer="blocks")
    pyogrio.write_dataframe(pd.DataFrame({"style": ["red"]}), path, layer="layer_styles")
    assert read_features(path, columns=["fid"]).ids("fid").tolist() == ["1", "2"]
    layer(SQUARES[:1]).to_file(path, layer="wards")
    with pytest.raises(InputError, match=r"'blocks', 'wards'.*`layer`"):
        read_features(path)
    assert len(read_features(path, options=VectorOptions(layer="Wards"))) == 1


def test_a_zipped_folder_in_an_undeclared_encoding(tmp_path):
    folder = tmp_path / "census"
    folder.mkdir()
    layer().to_file(folder / "blocks.shp", encoding="cp932")
    (folder / "blocks.cpg").unlink()
    path = shutil.make_archive(tmp_path / "census", "zip", tmp_path, "census")
    with pytest.raises(InputError, match=r"census\.zip.*`encoding`"):
        read_features(path)
    features = read_features(path, options=VectorOptions(encoding="cp932"))
    assert features.text("name").tolist() == ["柏", "松戸"]


def test_kashiwa_blocks_in_shift_jis(data):
    path = data / "kashiwa/truth/B002005212020DDSWC12217.zip"
    blocks = read_features(path, columns=["S_NAME", "JINKO"], geometry="polygon")
    assert (len(blocks), blocks.numbers("JINKO").sum()) == (6178, 426_468)
    assert "柏五丁目" in blocks.text("S_NAME")


def test_odd_geometries_are_repaired_or_dropped(caplog):
    shapes = [
        Polygon([(0, 0), (2, 2), (2, 0), (0, 2)]),
        shapely.force_3d(box(0, 0, 1, 3), 9),
        None,
        Polygon(),
        shapely.MultiPolygon([box(0, 0, 2, 1), box(5, 5, 7, 6)]),
        shapely.GeometryCollection([box(0, 0, 1, 5), LineString([(7, 7), (8, 8)])]),
        Point(0, 0),
    ]
    features = read_features(layer(shapes), geometry="polygon")
    assert features.geometry.area.tolist() == [2, 3, 4, 5]
    assert features.numbers("n").tolist() == [0, 1, 4, 5]
    assert features.geometry.is_valid.all() and not features.geometry.has_z.any()
    assert set(features.geometry.geom_type) == {"Polygon", "MultiPolygon"}
    assert "repaired 1 " in caplog.text and "dropped 3 of 7" in caplog.text
    assert len(read_features(layer(shapes), geometry="polygon", keep_empty=True)) == 7


def test_arcs_become_segments(tmp_path):
    path = tmp_path / "round.vrt"
    (tmp_path / "round.csv").write_text('id,WKT\n1,"CURVEPOLYGON(CIRCULARSTRING(0 0,2 0,0 0))"\n')
    path.write_text(
        '<OGRVRTDataSource><OGRVRTLayer name="round"><SrcDataSource relativeToVRT="1">round.csv'
        "</SrcDataSource><LayerSRS>EPSG:3067</LayerSRS></OGRVRTLayer></OGRVRTDataSource>"
    )
    assert read_features(path, geometry="polygon").geometry.area[0] == pytest.approx(
        np.pi, rel=0.01
    )


def test_points_stand_for_other_shapes_but_not_the_reverse():
    shapes = [box(0, 0, 9, 9) - box(1, 1, 9, 8), LineString([(0, 0), (4, 0)]), Point(1, 2)]
    points = read_features(layer(shapes), geometry="point").geometry
    assert set(points.geom_type) == {"Point"} and shapely.intersects(points, shapes).all()
    with pytest.raises(InputError, match="has no lines"):
        read_features(layer(), geometry="line")


def test_a_table_of_coordinates(tmp_path, caplog):
    path = tmp_path / "pois.csv"
    path.write_text("Kind;Lon;Lat\nbar;139,97;35,86\nlost;;\n")
    pois = read_features(path, columns=["kind"], options=VectorOptions(**LON_LAT))
    assert pois.geometry.tolist() == [Point(139.97, 35.86)]
    assert "dropped 1 of 2" in caplog.text
    with pytest.raises(InputError, match=r"pois\.csv.*Set `x` and `y`"):
        read_features(path)
    with pytest.raises(InputError, match=r"pois\.csv has no coordinate reference system.*`crs`"):
        read_features(path, options=VectorOptions(x="lon", y="lat"))
    with pytest.raises(InputError, match="swapped"):
        read_features(path, options=VectorOptions(x="lat", y="lon", crs=4326))
    path.write_text("lon,lat\n35.86,139.97\n")
    with pytest.raises(InputError, match=r"pois\.csv: longitude and latitude look swapped"):
        read_features(path, options=VectorOptions(**LON_LAT))


def test_metres_in_a_geojson_need_their_crs(tmp_path):
    path = tmp_path / "units.geojson"
    path.write_text(json.dumps(layer().__geo_interface__))
    with pytest.raises(InputError, match=r"units\.geojson: its CRS is in degrees.*`crs`"):
        read_features(path)
    assert read_features(path, options=VectorOptions(crs=3067)).geometry.area.sum() == 20_000


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.zip", "a.parquet", "a.osm.pbf"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("not a map")
    with pytest.raises(InputError, match=name):
        read_features(tmp_path / name)


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def zigzag(n):
    return 2 * n if n >= 0 else -2 * n - 1


def osm_pbf(nodes, ways):
    """The smallest encoder of OpenStreetMap's binary format. Nodes are numbered from 1."""
    words = ["", *{word for *_, tags in nodes + ways for pair in tags.items() for word in pair}]

    def tagged(tags):
        keys, values = (b"".join(varint(words.index(w)) for w in s) for s in (tags, tags.values()))
        return field(2, keys) + field(3, values) if tags else b""

    def node(id_, lon, lat, tags):
        place = field(8, zigzag(round(lat * 1e7))) + field(9, zigzag(round(lon * 1e7)))
        return field(1, field(1, zigzag(id_)) + tagged(tags) + place)

    def way(id_, refs, tags):
        steps = b"".join(varint(zigzag(b - a)) for a, b in pairwise([0, *refs]))
        return field(3, field(1, id_) + tagged(tags) + field(8, steps))

    def blob(kind, content):
        header = field(1, kind) + field(3, len(field(1, content)))
        return struct.pack(">I", len(header)) + header + field(1, content)

    block = field(1, b"".join(field(1, word.encode()) for word in words))
    for encode, items in ((node, nodes), (way, ways)):
        block += field(2, b"".join(encode(i, *item) for i, item in enumerate(items, 1)))
    return blob(b"OSMHeader", field(4, b"OsmSchema-V0.6")) + blob(b"OSMData", block)


def test_openstreetmap_tags_are_columns_and_choose_the_theme(tmp_path):
    corners = [(25, 60, {}), (25.001, 60, {}), (25.001, 60.001, {})]
    ring = [1, 2, 3, 1]
    path = tmp_path / "city.osm.pbf"
    path.write_bytes(
        osm_pbf(
            [*corners, (25, 60.002, {"amenity": 'a "bar"'}), (25, 60.003, {"natural": "tree"})],
            [
                (ring, {"building": "yes", "building:levels": "4", "amenity": "school"}),
                (ring, {"building": "house"}),
                (ring, {"landuse": "forest"}),
                ([1, 2], {"highway": "primary"}),
                ([2, 3], {"waterway": "stream"}),
            ],
        )
    )
    buildings = read_features(path, columns=["building:levels"], geometry="polygon")
    np.testing.assert_array_equal(buildings.numbers("building:levels"), [4, np.nan])
    assert read_features(path, geometry="line").text("highway").tolist() == ["primary"]
    pois = read_features(path, columns=["amenity"], geometry="point")
    assert pois.text("amenity").tolist() == ['a "bar"', "school"]
    assert len(read_features(path, columns=["landuse"], geometry="polygon")) == 1


def test_openstreetmap_heights_are_free_text(tmp_path, caplog):
    corners = [(25, 60, {}), (25.001, 60, {}), (25.001, 60.001, {})]
    heights = ["12 m", "9.25", "6,5", "3;4", "30'"]
    ways = [([1, 2, 3, 1], {"building": "yes", "height": each}) for each in heights]
    (path := tmp_path / "city.osm.pbf").write_bytes(osm_pbf(corners, ways))
    buildings = read_features(path, columns=["height"], geometry="polygon")
    np.testing.assert_array_equal(buildings.numbers("height"), [12, 9.25, 6.5, np.nan, np.nan])
    assert "2 values of 'height', such as '3;4'" in caplog.text


def test_several_points_in_a_row_are_reported(caplog):
    shapes = [shapely.MultiPoint([(25, 60), (25, 61)]), shapely.MultiPoint([(25, 62)])]
    assert len(read_features(gpd.GeoSeries(shapes, crs=4326), geometry="point")) == 2
    assert "1 rows hold several points" in caplog.text
