import numpy as np
import pytest

from finegrid.core import zonal as zonal
from finegrid.core.allocation import allocate
from finegrid.core.blocks import BlockPlan
from finegrid.core.layers import Layer
from finegrid.core.parallel import computing, run_tasks
from finegrid.models.contract import toy_region
from finegrid.runtime.errors import InputError
from tests.builders import box, region_of

LEVEL = Layer("level")


def test_nodata_leaves_the_unit_mean_alone_and_is_reported():
    region = region_of([box(0, 0, 400, 100)], [9], {LEVEL: [[1, 2, np.nan, 3]]})
    assert region.column(LEVEL).item() == pytest.approx(2)
    assert region.zonal.missing[LEVEL] == pytest.approx(0.25)
    assert region.cells().column(LEVEL).tolist() == [1, 2, 2, 3]


def test_a_layer_without_any_data_is_refused():
    with pytest.raises(InputError, match="'level' has no data inside the units"):
        region_of([box(0, 0, 100, 100)], [9], {LEVEL: [[np.nan]]})


def test_amounts_are_per_km2_and_a_maximum_survives_merging():
    homes, price = Layer("homes", "amount"), Layer("price", statistic="max")
    layers = {homes: [[1, 2, 6]], price: [[5, 9, 7]]}
    region = region_of([box(0, 0, 200, 100), box(200, 0, 300, 100)], [1, 2], layers)
    np.testing.assert_allclose(region.panel[:, 0], [[150, 9], [600, 7]])
    np.testing.assert_allclose(region.merge(["all", "all"]).panel[:, 0], [[300, 9]])


def test_a_neighbourhood_average_equals_the_dense_formula():
    values = np.arange(12.0).reshape(3, 4) ** 2
    cells = region_of([box(0, 0, 400, 300)], [1], {LEVEL: values}).cells()
    kernel = np.exp(-((cells.xy[:, None] - cells.xy) ** 2).sum(axis=2) / (2 * 150**2))
    expected = kernel @ values.ravel() / kernel.sum(axis=1)
    np.testing.assert_allclose(cells.column(LEVEL.around(150)), expected, rtol=1e-6)


@pytest.mark.parametrize("block_cells", [1500, 12_000])
def test_blocks_change_nothing_even_when_they_split_units(block_cells):
    whole = toy_region(units=12, side=170, steps=2, awkward=True)
    cut = toy_region(units=12, side=170, steps=2, awkward=True, block_cells=block_cells)
    nearby = whole.layers[3].around(400)

    def density(cells):
        return np.column_stack([cells.column(nearby), cells.column(whole.layers[0], 1)]) + 1.0

    assert len(cut.zonal.blocks) > 2
    np.testing.assert_allclose(cut.panel, whole.panel, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(
        allocate(cut, density).to_xarray(), allocate(whole, density).to_xarray(), rtol=1e-5
    )


def test_subsets_and_merges_integrate_to_their_own_areas():
    region = toy_region().subset(np.arange(5, 35))
    for view in (region, region.merge(region.units.parent).subset(np.array([2, 0]))):
        area = view.integrate(lambda cells: np.ones((len(cells), 1)))
        np.testing.assert_allclose(area[:, 0], view.units.geometry.area / 1e6)


def test_a_sample_is_small_and_keeps_each_units_sums():
    region = toy_region(side=200, block_cells=9000)
    floors = region.layers[3]
    cells = region.sample(8000, [floors.around(300)]).cells()
    assert len(cells) <= 8000
    np.testing.assert_allclose(cells.totals(np.ones(len(cells))), region.area)
    sampled = cells.totals(cells.column(floors)) / region.area
    np.testing.assert_allclose(sampled, region.column(floors)[:, 0], rtol=0.1)
    assert cells.column(floors.around(300)).std() < cells.column(floors).std()


def test_tasks_keep_their_order_nest_and_report_progress():
    heard = []
    with computing(workers=3, progress=lambda *report: heard.append(report)):
        sums = run_tasks(
            lambda n: sum(run_tasks(abs, range(n), label="in")), range(20), label="out"
        )
        assert list(sums) == [n * (n - 1) // 2 for n in range(20)]
    assert heard == [("out", done, 20) for done in range(21)]


def test_a_large_studys_samples_take_one_pass_and_do_not_depend_on_their_order(monkeypatch):
    monkeypatch.setattr(zonal, "MANY_PIECES", 10_000)
    monkeypatch.setattr(zonal, "FIRST_SAMPLE", 5000)
    region, other = (toy_region(side=120, block_cells=4000) for _ in range(2))
    expected, nearby = other.sample(1000).cells(), region.layers[3].around(300)
    region.sample(2000, [nearby])
    monkeypatch.delattr(BlockPlan, "build")
    cells = region.sample(1000).cells()
    np.testing.assert_array_equal(cells.cell, expected.cell)
    np.testing.assert_allclose(cells.totals(np.ones(len(cells))), region.area)
    assert 800 < len(cells) < 1100
