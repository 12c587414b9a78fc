import numpy as np
import pandas as pd
import pytest
import shapely

from finegrid.core.grid import Grid
from finegrid.core.times import STATIC, Times
from finegrid.covariates.activity import Activity
from finegrid.io.counts import read_units
from finegrid.runtime.errors import InputError
from tests.builders import box
from tests.covariates.inputs import GRID, bind, build, frame, points, tif


def pings(stamps, **columns):
    """Records that all lie in the first cell."""
    return points([(50, 750)] * len(stamps), t=stamps, **columns)


def first_cell(path, times=STATIC, **keys):
    return build("activity", path, times, **keys)["it"][..., 0, 0].tolist()


def test_events_are_summed_by_hour_and_averaged_over_days():
    stamps = ["2024-05-06 06:01", "2024-05-06 06:59", "2024-05-06 07:13", "2024-05-07 06:31"]
    records = pings(stamps)
    steps = Activity(path=records, time="t").steps()
    assert steps.names == ["2024-05-06T06:00:00", "2024-05-06T07:00:00", "2024-05-07T06:00:00"]
    assert first_cell(records, steps, time="t") == [2, 1, 1]
    pooled = Activity(path=records, time="t", step="hour of day")
    assert (pooled.steps(), pooled.steps((7, 9))) == (Times((6, 7)), Times((7,)))
    assert first_cell(records, pooled.steps(), time="t") == [1.5, 1]
    days = Activity(path=records, time="t", step="day").steps()
    assert first_cell(records, days, time="t", step="day") == [3, 1]
    ((layer, _),) = bind("activity", records, steps, time="t")(GRID).items()
    assert (layer.role, layer.nature, layer.timed) == ("activity", "amount", True)


def test_a_missing_snapshot_is_not_zero():
    stamps = pd.date_range("2024-05-06 06:00", periods=12, freq="10min").delete([1, 2, 3])
    records, hours = pings(stamps, n=[10] * 9), Times((6, 7))
    assert first_cell(records, hours, time="t", count="n") == [10, 10]
    assert first_cell(records, hours, time="t", count="n", events=True) == [30, 60]
    with pytest.raises(InputError, match="nothing for the time steps '8'"):
        first_cell(records, Times((6, 8)), time="t", count="n")


def test_a_window_crosses_midnight_and_weighs_hours_alike():
    stamps = ["2024-05-06 23:00", "2024-05-07 23:00", "2024-05-07 01:00", "2024-05-07 12:00"]
    records, keys = pings(stamps, n=[2, 4, 9, 100]), {"time": "t", "count": "n"}
    assert first_cell(records, hours=[22, 2], **keys) == 6
    assert first_cell(records, Times((6, 7)), hours=[22, 2], **keys) == 6
    with pytest.raises(InputError, match=r"no time within hours = \[3, 5\]"):
        first_cell(records, hours=[3, 5], **keys)


@pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_clock_changes(day, hours):
    zone = "Europe/Helsinki"
    stamps = pd.date_range(day, periods=2 * hours, freq="30min", tz=zone).tz_convert("UTC")
    keys = {"time": "t", "timezone": zone}
    steps, again = (Activity(path=pings(stamps), **keys).steps() for _ in range(2))
    assert (steps, steps.names) == (again, again.names)
    assert first_cell(pings(stamps), steps, **keys) == [2] * hours
    thirds = Activity(path=pings(stamps), step="8h", **keys).steps()
    assert first_cell(pings(stamps), thirds, step="8h", **keys) == [2 * hours - 32, 16, 16]


def test_a_raster_stack_on_other_steps(tmp_path):
    values = np.ones((4, 16, 20)) * np.array([1, 2, 3, 4])[:, None, None]
    path = tif(tmp_path / "phones.tif", values, pixel=50, labels=["H7", "H6", "H9", "H8"])
    assert Activity(path=path).steps((7, 8)) == Times((7, 8))
    assert first_cell(path, Times((6, 7, 9))) == [8, 4, 12]
    assert first_cell(path, Activity(path=path, step="2h").steps(), step="2h") == [6, 14]
    assert first_cell(path) == 10
    dated = Times.from_labels(pd.to_datetime(["2024-05-06 06:00", "2024-05-07 06:00"]))
    assert first_cell(path, dated) == [8, 8]
    with pytest.raises(InputError, match="the time 6 repeats"):
        first_cell(tif(tmp_path / "twice.tif", values[:2], labels=["H6", "H06"]))


def test_long_and_wide_tables_agree():
    zones = frame([box(0, 700, 150, 800), box(150, 700, 1000, 800)], zone=["01", "02"])
    wide = pd.DataFrame({"zone": [2, 1], "H6": [85, 30], "H7": [170, None]})
    long = wide.melt("zone", var_name="hour").dropna()
    inline = zones.assign(H6=[30, 85], H7=[None, 170])
    for path, keys in [
        (zones, {"table": wide}),
        (zones, {"table": long, "time": "hour"}),
        (inline, {}),
    ]:
        steps = Activity(path=path, id="zone", **keys).steps()
        found = build("activity", path, steps, id="zone", **keys)["it"][:, 0, :3]
        np.testing.assert_allclose(found, [[20, 15, 10], [np.nan, np.nan, 20]])
        assert first_cell(path, id="zone", **keys) == 20
        assert first_cell(path, id="zone", absent="zero", **keys) == 10


def test_bad_keys_and_values():
    with pytest.raises(InputError, match="negative activity"):
        first_cell(pings([6], n=[-1]), time="t", count="n")
    with pytest.raises(InputError, match="Set `time`"):
        Activity(path=pings([6])).steps()
    for keys in ({"step": "7h"}, {"step": "0min"}, {"table": "a.csv"}, {"hours": [3, 25]}):
        with pytest.raises(InputError):
            Activity(path="a.gpkg", **keys)


def test_helsinki_activity_keeps_its_hourly_sums_and_peaks(data):
    folder = data / "helsinki"
    units = read_units(folder / "units_subareas.gpkg", id="unit_id")
    grid = Grid.covering(units.geometry, 250)
    table = folder / "truth" / "HMA_Dynamic_population_24H_workdays.csv"
    activity = Activity(path=folder / "truth" / "ykr_grid_250m.parquet", id="YKR_ID", table=table)
    assert activity.steps() == Times(tuple(range(24)))
    (values,) = activity.bind("phones", units, grid, Times((3, 12)))(grid).values()
    expected = pd.read_csv(table)[["H3", "H12"]]
    np.testing.assert_allclose(values.sum(axis=(1, 2)), expected.sum(), rtol=1e-4)
    np.testing.assert_allclose(values.max(axis=(1, 2)), expected.max(), rtol=1e-4)


def test_times_of_day_without_a_date_fall_into_steps():
    records = pings(["06:01", "06:59:45", "07:13", "07:41"], n=[1, 2, 4, 8])
    assert Activity(path=records, time="t").steps().names == ["6", "7"]
    assert first_cell(records, Times((6, 7)), time="t", count="n") == [3, 12]
    steps = Activity(path=records, time="t", step="20min").steps()
    assert steps.names == ["06:00", "06:40", "07:00", "07:40"]
    assert Times.from_names(steps.names) == steps
    assert first_cell(records, steps, time="t", count="n") == [1, 2, 4, 8]
    snapshots = pings(["06:00", "06:30"], n=[2, 4])
    assert first_cell(snapshots, Times((6,)), time="t", count="n") == [3]


def test_a_multipoint_of_one_is_a_point():
    records = pings([6, 6])
    records.geometry = shapely.multipoints(records.geometry.to_numpy()[:, None])
    assert first_cell(records.set_crs(GRID.crs), time="t") == 2
