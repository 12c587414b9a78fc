import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shapely import Polygon, box

from finegrid.io.counts import read_counts, read_units
from finegrid.io.panels import join_ids, read_panel
from finegrid.io.tables import TableOptions
from finegrid.runtime.errors import InputError

ZONE = "Europe/Helsinki"


def polygons(ids=("001", "002", "010"), **columns):
    shapes = [
        box(500_000 + 100 * i, 6.7e6, 500_100 + 100 * i, 6.7e6 + 100) for i in range(len(ids))
    ]
    return gpd.GeoDataFrame({"id": list(ids), **columns}, geometry=shapes, crs=3067)


@pytest.fixture
def units():
    return read_units(polygons(), id="id")


def test_counts_follow_their_polygons_whatever_the_row_order():
    frame = polygons(["b", "c", "a"], n=[2, 3, 2**40 + 1], town=[1.0, 1.0, 2.0])
    units = read_units(frame, id="ID", count="n", parent="town")
    assert units.counts.ravel().tolist() == [2**40 + 1, 2, 3]
    assert units.parent.tolist() == ["2", "1", "1"]
    assert units.geometry[0].equals(frame.geometry[2])


def test_a_unit_with_no_count_is_not_zero(caplog):
    units = read_units(polygons("abcd", n=["0", None, " ", "NA"]), id="id", count="n")
    assert_array_equal(units.counts.ravel(), [0, np.nan, np.nan, np.nan])
    assert "no count for 'b', 'c', 'd'" in caplog.text


@pytest.mark.parametrize("value", ["-3", "<5"])
def test_a_bad_count_names_the_unit_the_value_and_the_key(value):
    with pytest.raises(InputError, match=rf"'002'.*{value}.*missing"):
        read_units(polygons(n=["1", value, "2"]), id="id", count="n")


def test_groups_add_up_and_patterns_give_years():
    frame = polygons(m_2020=[1, 2, 3], m_2010=[0, 1, 2], f_2010=[5, 5, 5], f_2020=[7, 7, 7])
    static = read_units(frame, id="id", count=["m_2020", "f_2020"])
    assert static.counts.ravel().tolist() == [8, 9, 10]
    assert list(static.groups) == ["m_2020", "f_2020"]
    yearly = read_units(frame, id="id", count=["m_*", "f_*"])
    assert yearly.times.labels == (2010, 2020)
    assert yearly.groups["m"].tolist() == [[0, 1], [1, 2], [2, 3]]
    with pytest.raises(InputError, match="twice"):
        read_units(frame, id="id", count=["m_2020", "M_2020"])


def test_a_unit_without_a_polygon_is_dropped_only_if_nobody_is_lost(caplog):
    frame = polygons(n=[1, 0, 3], m=[1, 2, 3])
    frame.loc[1, "geometry"] = Polygon()
    assert read_units(frame, id="id", count="n").counts.ravel().tolist() == [1, 3]
    assert "dropped '002'" in caplog.text
    with pytest.raises(InputError, match="'002' have a count but no polygon"):
        read_units(frame, id="id", count="m")


def test_boundaries_that_change_between_years(units):
    advice = "run one study per set of boundaries"
    with pytest.raises(InputError, match=f"ids repeat: 'a'.*{advice}"):
        read_units(polygons("aa", year=[2010, 2020]), id="id")
    split = pd.DataFrame({"id": [1, 1, 2, 21], "year": [2010, 2020, 2010, 2020], "n": 5})
    with pytest.raises(InputError, match=f"'21'.*{advice}"):
        read_counts(units, split, id="id", time="year", count="n")


@pytest.mark.parametrize("header", ["H{}", "{}", "{:02}:00", "pop_{}_day"])
def test_long_and_wide_tables_agree(tmp_path, units, header):
    values = np.random.default_rng(0).integers(0, 900, (3, 24))
    wide = pd.DataFrame(values, pd.Index([1, 2, 10], name="id"), range(24))
    wide.stack().rename_axis(["id", "hour"]).sample(frac=1, random_state=0).to_csv(
        tmp_path / "l.csv"
    )
    wide.rename(columns=header.format).iloc[::-1, ::-1].assign(name="x").to_csv(tmp_path / "w.csv")
    pattern = "POP_*_day" if "pop" in header else None
    for read in (
        read_counts(units, tmp_path / "l.csv", id="id", time="hour"),
        read_counts(units, tmp_path / "w.csv", id="id", count=pattern),
    ):
        assert read.times.labels == tuple(range(24))
        assert_array_equal(read.counts, values)


def test_ids_join_loosely_only_where_one_fits():
    onto = np.array(["01", "001", "7", "Ab", "000"], dtype=object)
    ids = np.array(["001", "1", "007", "AB", "0"], dtype=object)
    assert join_ids(ids, onto).tolist() == [1, -1, 2, 3, 4]


def test_unmatched_ids_are_listed_from_both_sides(units, caplog):
    table = pd.DataFrame({"id": [1, 2, 11], "n": [1, 2, 3]})
    with pytest.raises(
        InputError, match=r"not in the GeoDataFrame: '11'.*row there: '010'"
    ) as error:
        read_counts(units, table, id="id", count="n")
    assert "boundaries" not in str(error.value)
    read = read_counts(units, table[:2], id="id", count="n")
    assert_array_equal(read.counts.ravel(), [1, 2, np.nan])
    assert "no row for '010'" in caplog.text
    lenient = read_panel(table, id="id", count="n").onto(units.ids, "zones", strict=False)
    assert_array_equal(lenient.total, read.counts)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ({"id": [1, 1], "t": [5, 5], "n": 1}, {"time": "t"}, "row 2: '1' has a second row"),
        ({"id": [1, 1], "t": [5, 6], "n": 1}, {"count": "n"}, "set `time`"),
        ({"id": ["1", "01"], "n": 1}, {"count": "n"}, "spell the same id"),
        ({"id": [1], "H1": 1, "01:00": 2}, {}, "several columns stand for the time 1"),
        ({"id": [1], "n": 1}, {}, "Set `count`"),
        ({"id": [1], "t": 1, "m": 1, "n": 1}, {"time": "t"}, "set `count`"),
        ({"id": [1], "n": None}, {"count": "n"}, "no unit has a count"),
    ],
)
def test_tables_that_would_double_or_lose_counts(units, table, keys, message):
    with pytest.raises(InputError, match=message):
        read_counts(units, pd.DataFrame(table), id="id", **keys)


def local_day(day):
    hours = pd.date_range(day, f"{day} 23:00", freq="h", tz=ZONE)
    rows = [(id_, f"{t:%Y-%m-%d %H:%M}", n) for id_ in (1, 2, 10) for n, t in enumerate(hours)]
    return pd.DataFrame(rows, columns=["id", "t", "n"])


@pytest.mark.parametrize("order", [["id", "n"], ["n", "id"]])
@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(("day", "steps"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_a_clock_change_gives_evenly_spaced_steps(units, day, steps, order, ascending):
    table = local_day(day).sort_values(order, ascending=ascending)
    read = read_counts(units, table, id="id", time="t", options=TableOptions(timezone=ZONE))
    assert_array_equal(read.times.positions, range(steps))
    assert_array_equal(read.counts, [range(steps)] * 3)


def test_a_repeated_local_hour_asks_for_the_zone_and_an_absent_one_is_a_gap(units):
    with pytest.raises(InputError, match="`timezone`"):
        read_counts(units, local_day("2024-10-27"), id="id", time="t")
    read = read_counts(units, local_day("2024-06-01").query("n in (0, 1, 3)"), id="id", time="t")
    assert read.times.positions.tolist() == [0, 1, 3]


def test_counts_from_the_attributes_of_a_layer(tmp_path, units):
    polygons(n=[4, 5, 6]).to_file(tmp_path / "counts.gpkg")
    read = read_counts(units, tmp_path / "counts.gpkg", id="id", count="n")
    assert read.counts.ravel().tolist() == [4, 5, 6]


def test_helsinki(data):
    folder = data / "helsinki"
    postal = read_units(folder / "units_postal_areas.gpkg", id="posti_alue", count="he_vakiy")
    assert (postal.ids[0], (~postal.observed).sum()) == ("00100", 2)
    assert np.nansum(postal.counts) == 1_126_548
    areas = read_units(folder / "units_subareas.gpkg", id="unit_id")
    keys = {"id": "unit_id", "time": "hour", "count": "population"}
    hourly = read_counts(areas, folder / "units_subareas_workday.csv", **keys)
    assert_allclose(hourly.counts.sum(axis=0), [1_121_567] * 24, rtol=1e-3)
    with pytest.raises(InputError, match="second row"):
        read_counts(areas, folder / "units_subareas_hourly.csv", **keys)
    shares = read_panel(folder / "truth/HMA_Dynamic_population_24H_sat.csv", id="YKR_ID")
    assert_allclose(shares.total.sum(axis=0), [100] * 24, atol=0.04)
