from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from finegrid.io.tables import TableOptions, read_table
from finegrid.runtime.errors import InputError

CLEAN = 'id,name,people\n001,Töölö,1234.5\n002,"Kallio, east",7\n010,Pasila,\n'
SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": "id;name;people\n001;Töölö;1.234,5\n002;Kallio, east;7\n010;Pasila;NA\n",
    "tabs": "id\tname\tpeople\n001\tTöölö\t1\xa0234,5\n002\tKallio, east\t7\n010\tPasila\t\n",
    "declared": "sep=|\nid|name|people\n001|Töölö|1,234.5\n002|Kallio, east|７\n010|Pasila|n/a\n",
    "title": "People by area, 2020\nSource: census,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "headers": CLEAN.replace("id,name,people", " ID , Name,PEOPLE "),
    "spaces": 'id, name, people\n001, Töölö, 1234.5 \n002, "Kallio, east", 7\n010, Pasila\n',
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "comments": "# made today\n" + CLEAN + "# end\n",
    "joined files": CLEAN.replace("010", "id,name,people\n010"),
}


def write(folder, text, encoding="utf-8"):
    path = folder / "counts.csv"
    path.write_bytes(text.encode(encoding))
    return path


def assert_clean(table):
    assert table.ids("id").tolist() == ["001", "002", "010"]
    assert table.text("name").tolist() == ["Töölö", "Kallio, east", "Pasila"]
    assert_array_equal(table.numbers("people"), [1234.5, 7, np.nan])


@pytest.mark.parametrize("columns", [(), ("id", "people")])
@pytest.mark.parametrize("variant", SAVED)
def test_files_as_people_save_them_read_like_a_clean_one(tmp_path, variant, columns):
    assert_clean(read_table(write(tmp_path, SAVED[variant]), columns=columns))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    path = write(tmp_path, CLEAN, encoding)
    with pytest.raises(InputError, match=r"counts\.csv.*`encoding`"):
        read_table(path)
    assert_clean(read_table(path, options=TableOptions(encoding=encoding)))


def test_parquet_and_frames_keep_an_index_of_ids(tmp_path):
    frame = pd.read_csv(write(tmp_path, CLEAN), dtype={"id": str}).set_index("id")
    frame.to_parquet(tmp_path / "counts.parquet")
    assert_clean(read_table(frame))
    assert_clean(read_table(tmp_path / "counts.parquet"))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
    book.save(path)
    return path


PAGE = [
    ["People by area"],
    [],
    [None, "ID", "Name", "People"],
    [None, "001", "Töölö ", 1234.5],
    [],
    [None, "002", "Kallio, east", "7"],
    [None, "010", "Pasila"],
]


def test_the_sheet_with_the_columns_is_found_unless_two_have_them(tmp_path):
    one = workbook(tmp_path / "one.xlsx", notes=[["Made in 2020"]], data=PAGE)
    assert_clean(read_table(one, columns=["id", "people"]))
    two = workbook(tmp_path / "two.xlsx", men=PAGE[:4], women=PAGE)
    with pytest.raises(InputError, match=r"'men', 'women'.*`sheet`"):
        read_table(two, columns=["id"])
    assert_clean(read_table(two, options=TableOptions(sheet="Women")))


def test_a_workbook_keeps_its_own_numbers_dates_and_errors(tmp_path):
    rows = [["t", "a", "b"], [datetime(2024, 2, 1), 1.234, 1], ["2024-02-02", 5, "#DIV/0!"]]
    table = read_table(workbook(tmp_path / "book.xlsx", data=rows))
    assert table.numbers("a").tolist() == [1.234, 5]
    assert list(table.stamps("t")) == list(pd.DatetimeIndex(["2024-02-01", "2024-02-02"]))
    with pytest.raises(InputError, match=r"row 3, column 'b': '#DIV/0!'"):
        table.numbers("b")


def numbers(cells, **options):
    return read_table(pd.DataFrame({"n": cells}), options=TableOptions(**options)).numbers("n")


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "2,5"], {}, [1.234, 2.5]),
        (["1,234", "2.5"], {}, [1234, 2.5]),
        (["1.234", "1.234.567"], {}, [1234, 1234567]),
        (["1,234", "7"], {"decimal": ","}, [1.234, 7]),
        (["1,234", "7"], {"thousands": ","}, [1234, 7]),
        (["1.234", "7"], {"thousands": "."}, [1234, 7]),
        (["60.125", "24.500"], {}, [60.125, 24.5]),
        (["12,34,567", "1'000", "−3", "1e3"], {}, [1234567, 1000, -3, 1000]),
        (["<5", "-1.0", " ", None, "NA"], {"missing": ["<5", -1]}, [np.nan] * 5),
        ([2**53, -1], {"missing": -1}, [2**53, np.nan]),
    ],
)
def test_numbers(cells, options, expected):
    assert_array_equal(numbers(cells, **options), expected)


@pytest.mark.parametrize("cells", [["1,234", "7"], ["1.234", "987"], ["1,234", "1.234"]])
def test_a_mark_with_two_readings_is_never_guessed(cells):
    with pytest.raises(InputError, match=r"may mean 1234 or 1\.234.*`thousands.*`decimal"):
        numbers(cells)


def test_points_beside_semicolons_are_in_doubt(tmp_path):
    with pytest.raises(InputError, match="`thousands"):
        read_table(write(tmp_path, "id;n\na;1.234\nb;5.678\n")).numbers("n")


@pytest.mark.parametrize("value", ["<5", "inf", "12 people", "1,2,3"])
def test_text_among_numbers_names_the_row_the_value_and_the_key(tmp_path, value):
    table = read_table(write(tmp_path, f'Title\n\nid,n\na,1.5\n\nb,"{value}"\n'))
    with pytest.raises(InputError, match=rf"row 6 \('b'\), column 'n': '{value}'.*`missing"):
        table.numbers("n", labels=table.ids("id"))


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    st.sampled_from([(".", ","), (",", "."), (",", " "), (".", "'")]),
)
def test_any_custom_of_writing_hundredths_reads_back(cents, marks):
    custom = str.maketrans(dict(zip(".,", marks, strict=True)))
    cells = [f"{value / 100:,.2f}".translate(custom) for value in cents]
    assert numbers(cells).tolist() == [value / 100 for value in cents]


def test_ids_are_text_and_never_blank():
    table = read_table(
        pd.DataFrame({"a": [1.0, "02", "3.0", 2**60 + 1], "b": ["NA", "", "x", "y"]})
    )
    assert table.ids("a").tolist() == ["1", "02", "3", str(2**60 + 1)]
    assert table.text("b").tolist() == ["NA", None, "x", "y"]
    with pytest.raises(InputError, match="row 2, column 'b': the id is blank"):
        table.ids("b")


def test_spellings_of_one_category_are_merged(caplog):
    table = read_table(pd.DataFrame({"use": ["SHOP", "shop", None, "ｂａｒ", "shop", "bar"]}))
    assert table.text("use").tolist() == ["shop", "shop", None, "bar", "shop", "bar"]
    assert "'SHOP'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,peeple\na,1\n", "Did you mean 'peeple'"),
        ("id,people,people\na,1,2\n", "2 columns are named 'people'"),
        ("id,people\na,1,5\n", "row 2: 3 cells under a header of 2"),
        ('id,people\na,"1\nb,2\n', "quotation mark"),
        ("id,people\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_broken_tables_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write(tmp_path, text), columns=["id", "people"])


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.parquet"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_table(write(tmp_path, CLEAN).rename(tmp_path / name))


def test_an_absent_file_gets_the_nearest_name(tmp_path):
    with pytest.raises(InputError, match=r"Did you mean 'counts\.csv'"):
        read_table(write(tmp_path, CLEAN).with_name("count.csv"))


@pytest.mark.parametrize("keys", [{"timezone": "Helsinki"}, {"decimal": ",", "thousands": ","}])
def test_impossible_options(keys):
    with pytest.raises(InputError):
        TableOptions(**keys)


def test_three_decimals_throughout_are_reported_until_confirmed(caplog):
    cells = pd.DataFrame({"n": ["1.200", "24.500"]})
    read_table(cells, options=TableOptions(decimal=".")).numbers("n")
    assert not caplog.text
    assert read_table(cells).numbers("n").tolist() == [1.2, 24.5]
    assert "'1.200' and the like are read as decimals" in caplog.text


def test_true_in_a_workbook_is_not_a_count(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "people"], ["a", 5], ["b", True]]:
        book.active.append(row)
    book.save(tmp_path / "counts.xlsx")
    with pytest.raises(InputError, match="True"):
        read_table(tmp_path / "counts.xlsx", columns=["people"]).numbers("people")


def test_fiscal_years_are_not_taken_for_months():
    frame = pd.DataFrame({"year": ["2010-11", "2011-12"]})
    with pytest.raises(InputError, match="month or a fiscal year"):
        read_table(frame).stamps("year")
    months = read_table(frame, options=TableOptions(date_format="%Y-%m")).stamps("year")
    assert months.month.tolist() == [11, 12]
