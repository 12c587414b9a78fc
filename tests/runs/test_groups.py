import geopandas as gpd
import numpy as np
import pytest
import rasterio

import finegrid
from finegrid.core.allocation import allocate
from finegrid.core.groups import reconcile
from finegrid.core.maps import CountMap
from finegrid.models.area import Area
from finegrid.runs.mapping import map_groups
from tests.builders import box, region_of

AGES = ["age_0_14", "age_15_64", "age_65_plus"]
PAIR = [box(0, 0, 200, 100), box(200, 0, 400, 100)]


def even_map(region, **options):
    return allocate(region, Area().fit(region.observed()).predict, **options)


def test_reconciling_keeps_the_odds_ratio_of_the_groups_own_maps():
    total = even_map(region_of(PAIR[:1], None, groups={"young": [10], "old": [10]}))
    alone = {"young": np.array([[9.0], [1]]), "old": np.array([[5.0], [5]])}
    groups = reconcile(CountMap(total.units, total.overlap, total.counts, alone), ["a"]).groups
    # With all four margins at 10 and an odds ratio of 9, the table is 7.5 and 2.5.
    np.testing.assert_allclose([groups["young"], groups["old"]], [[[7.5], [2.5]], [[2.5], [7.5]]])


@pytest.mark.parametrize("level", ["unit", "parent"])
def test_a_known_group_is_kept_where_another_is_missing_or_zero(level):
    groups = {"young": [0, np.nan], "old": [6, 8]}
    region = region_of(PAIR, None, groups=groups, parent=["p", "p"])
    counts = map_groups(even_map(region, allocate_from=level), Area(), region, level)
    assert counts.group("old").counts.sum() == pytest.approx(14)
    assert counts.group("young").counts.sum() == 0
    np.testing.assert_allclose(counts.counts, counts.groups["old"])


def test_age_groups_keep_their_totals_and_add_up_to_the_map(tmp_path):
    study = finegrid.load_study(
        finegrid.simulate(tmp_path / "city").with_name("study_residents.toml")
    )
    everyone = finegrid.make_map(study, "additive")
    out = finegrid.make_map(study.replace(units={"count": AGES}), "additive").save(tmp_path / "run")

    def read(path):
        with rasterio.open(path) as raster:
            return raster.read(1)

    groups = [read(out / f"map_{index + 1}_{age}.tif") for index, age in enumerate(AGES)]
    np.testing.assert_allclose(sum(groups), read(out / "map.tif"), rtol=1e-5)
    np.testing.assert_allclose(read(out / "map.tif"), everyone.map.raster(), rtol=1e-5)
    units = gpd.read_file(tmp_path / "city/units.gpkg")
    sums = finegrid.aggregate(out, units)
    np.testing.assert_allclose(sums[[f"mean_{age}" for age in AGES]], units[AGES], 1e-6, 1e-6)
