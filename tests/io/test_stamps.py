from datetime import date

import pandas as pd
import pytest

from finegrid.io.tables import TableOptions, read_table
from finegrid.runtime.errors import InputError


def stamps(cells, **options):
    return read_table(pd.DataFrame({"t": cells}), options=TableOptions(**options)).stamps("t")


@pytest.mark.parametrize(
    "cells",
    [[6, 18], [6.0, 18.0], ["H6", "h18"], ["06:00", "18:00:00"], ["6 AM", "6 pm"], ["6h", "18.0"]],
)
def test_hours(cells):
    assert stamps(cells).dtype == "int64"
    assert stamps(cells).tolist() == [6, 18]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["2024-01-02", "2024-01-15"], {}),
        (["2024/1/2", "2024年1月15日"], {}),
        (["02/01/2024", "15/01/2024"], {}),
        (["01/02/2024", "01/15/2024"], {}),
        (["2.1.2024 0:00", "14.1.2024 24:00"], {}),
        (["2 Jan 2024", "January 15, 2024"], {}),
        ([20240102, 20240115], {}),
        ([2024002, 2024015], {}),
        ([date(2024, 1, 2), date(2024, 1, 15)], {}),
        (["02.01.24", "15.01.24"], {"date_format": "%d.%m.%y"}),
        ([45293, 45306], {"date_format": "excel"}),
        ([1704153600, 1705276800], {"date_format": "unix"}),
    ],
)
def test_spellings_of_dates(cells, options):
    assert list(stamps(cells, **options)) == list(pd.DatetimeIndex(["2024-01-02", "2024-01-15"]))


def test_times_of_day_may_have_minutes():
    assert stamps(["06:00", "6:30", "18:15:59", "12:45 am"]).tolist() == [6, 6.5, 18.25, 0.75]


def test_day_and_month_are_never_guessed():
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(InputError, match=r"row 2.*'01/02/2024'.*`dayfirst"):
        stamps(cells)
    assert stamps(cells, dayfirst=True)[1] == pd.Timestamp("2024-02-01")
    assert stamps(cells, dayfirst=False)[1] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["13/01/2024", "01/14/2024"], {}, "'01/14/2024'"),
        (["13/01/2024"], {"dayfirst": False}, "'13/01/2024'"),
        (["13/01/24"], {}, "`date_format`"),
        ([45293], {}, "`date_format`"),
        (["5", "6", "06:30"], {}, "row 3.*'06:30'"),
        (["H0", "H1", "2020"], {}, "row 3.*'2020' is a year, but 'H0' is an hour"),
        (["2024-01-02 06:00 CST"], {}, "CST"),
        (["2024-01-02 06:00 EET"], {}, "EET"),
        (["Tue Jan 2 06:00:00 CST 2024"], {}, "CST"),
        (["2024-02-30T06:00"], {}, "'2024-02-30T06:00'"),
        (["2024-01-02", None], {}, "row 2.*blank"),
        (["2024-01-02"], {"date_format": "%d.%m.%Y"}, "does not fit"),
        (["2024-01-02 06:00Z", "2024-01-02 07:00"], {}, "no UTC offset"),
        (["2024-03-31 03:00"], {"timezone": "Europe/Helsinki"}, "does not exist"),
    ],
)
def test_doubtful_times_are_refused(cells, options, message):
    with pytest.raises(InputError, match=message):
        stamps(cells, **options)


def test_offsets_keep_the_local_hour_or_follow_the_zone():
    assert stamps(["2024-01-02T06:00+05:30"]).hour.tolist() == [6]
    assert stamps(["2024-01-02 06:00 GMT"])[0] == pd.Timestamp("2024-01-02 06:00Z")
    change = ["2024-10-27T03:00+03:00", "2024-10-27T03:00+02:00"]
    assert list(stamps(change).astype(str)) == [f"2024-10-27 0{hour}:00:00+00:00" for hour in "01"]
    assert stamps(change, timezone="Europe/Helsinki").hour.tolist() == [3, 3]
