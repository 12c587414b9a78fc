import numpy as np
import pandas as pd
import pytest

from finegrid import InputError, Study
from finegrid.core.times import Times
from tests.covariates.inputs import GRID, UNITS, bind, build, frame, points

YEARS = Times.from_labels([2018, 2019])


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, (1000, 800), (300, 2))
    cell = (799.999 - xy[:, 1]) // 100 * 10 + xy[:, 0] // 100
    columns = {"price": rng.uniform(1, 9, 300), "year": rng.integers(2017, 2020, 300)}
    return points(xy, cell=cell.astype(int), west=xy[:, 0] < 500, **columns)


@pytest.mark.parametrize(("statistic", "empty"), [("max", 0), ("sum", 0), ("mean", np.nan)])
def test_cells_match_a_group_by(sales, statistic, empty):
    found = build("points", sales, YEARS, value="price", time="year", statistic=statistic)["it"]
    for values, year in zip(found, YEARS.labels, strict=True):
        expected = sales[sales["year"] == year].groupby("cell")["price"].agg(statistic)
        np.testing.assert_allclose(values.ravel(), expected.reindex(range(80)).fillna(empty), 1e-6)


def test_a_unit_has_the_maximum_of_its_points_each_year(sales):
    sales["sold"] = pd.to_datetime(sales["year"].astype(str) + "-03-17")
    prices = {"kind": "points", "path": sales, "value": "price", "statistic": "max", "time": "sold"}
    region = Study(
        units={"path": frame(UNITS.geometry, id=["a", "b"], n=[1, 2]), "id": "id", "count": "n"},
        rates={2018: 2, 2019: 3},
        grid={"resolution": 100},
        covariates={"prices": prices},
    ).region()
    expected = sales.pivot_table("price", "west", "year", "max")[[2018, 2019]][::-1]
    np.testing.assert_allclose(region.column(region.layers[0]), expected, 1e-6)


def test_windows_categories_and_empty_cells(sales):
    keys = {"value": "price", "statistic": "max", "category": "year", "empty": -1}
    whole = build("points", sales, **keys)
    assert list(whole) == ["it.2017", "it.2018", "it.2019"]
    assert whole["it.2017"].min() == -1
    assert whole["it.2017"].max() == pytest.approx(sales["price"][sales["year"] == 2017].max())
    for layer, part in bind("points", sales, **keys)(GRID.window(2, 3, 6, 9)).items():
        np.testing.assert_array_equal(part, whole[layer.name][2:6, 3:9])


def test_empty_cells_do_not_raise_a_negative_maximum():
    depths = points([(50, 50), (950, 750)], depth=[-7.0, -3.0])
    assert build("points", depths, value="depth", statistic="max")["it"].max() == -3


def test_blank_values_and_absent_years(sales, caplog):
    sales.loc[:4, "price"] = np.nan
    found = build("points", sales, value="price", statistic="sum")["it"]
    assert found.sum() == pytest.approx(sales["price"].sum())
    assert "5 points have no 'price'" in caplog.text
    with pytest.raises(InputError, match="nothing for the time steps '2020'"):
        build("points", sales, Times.from_labels([2019, 2020]), value="price", time="year")


def test_a_mark_for_missing_data_is_not_a_price():
    sold = points([(50, 750), (60, 750)], price=[-9999, 4])
    with pytest.raises(InputError, match=r"`missing = \[-9999\]`"):
        build("points", sold, value="price")
    assert build("points", sold, value="price", missing=[-9999])["it"][0, 0] == 4
