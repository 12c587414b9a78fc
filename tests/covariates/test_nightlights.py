import logging

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

from finegrid import InputError, Study, make_map
from finegrid.core.times import Times
from finegrid.covariates.nightlights import repaired
from finegrid.runs.scoring import score
from tests.builders import box
from tests.covariates.inputs import GRID, bind, build, frame, tif

MONTHS = [str(month) for month in pd.period_range("2013-01", "2014-12", freq="M")]
YEARS = Times.from_labels([2013, 2014])
KM2 = 0.01


@pytest.fixture
def months():
    return np.random.default_rng(0).uniform(1, 9, (24, 8, 10)).astype(np.float32)


def radiance(tmp_path, months, times=YEARS, **keys):
    path = tif(tmp_path / "lights.tif", months, labels=MONTHS)
    return build("nightlights", path, times, **keys)["it"] / KM2


def test_months_weigh_by_their_cloud_free_counts(tmp_path, months):
    counts = np.random.default_rng(1).integers(0, 9, months.shape).astype(np.uint8)
    months[counts == 0] = 0
    backwards = tif(tmp_path / "counts.tif", counts[::-1], labels=MONTHS[::-1])
    by_year = months.reshape(2, 12, 8, 10), counts.reshape(2, 12, 8, 10)
    expected = np.average(by_year[0], axis=1, weights=by_year[1])
    np.testing.assert_allclose(radiance(tmp_path, months, cloudfree=backwards), expected, 1e-5)


def test_a_lone_composite_needs_no_date(tmp_path, months, caplog):
    path = tif(tmp_path / "annual.tif", months[0])
    np.testing.assert_allclose(build("nightlights", path)["it"] / KM2, months[0], 1e-5)
    assert not caplog.text
    assert build("nightlights", path, YEARS)["it"].shape == GRID.shape
    assert "serves every year" in caplog.text


def test_skipping_may_to_july_is_the_papers_mean(tmp_path, months):
    expected = (months[:4].sum(axis=0) + months[7:12].sum(axis=0)) / 9
    np.testing.assert_allclose(radiance(tmp_path, months, skip_months=[5, 6, 7])[0], expected, 1e-5)


def test_unobserved_is_not_dark(tmp_path, months):
    months[:] = 6
    months[:6, 2, 2], months[:, 5, 5] = 0, 0
    assert radiance(tmp_path, months)[0, [2, 5], [2, 5]] == pytest.approx([6, 0])
    assert radiance(tmp_path, months, zero="dark")[0, 2, 2] == pytest.approx(3)
    months[:, :3, 7:] = 0
    counts = tif(tmp_path / "counts.tif", (months > 0).astype(np.uint8), labels=MONTHS)
    found = radiance(tmp_path, months, cloudfree=counts)[0]
    assert found[5, 5] == pytest.approx(6)
    assert np.isnan(found[1, 8])


def test_negatives_and_masked_pixels_are_dark(tmp_path, months):
    months[:, 0, 0] = -0.3
    references = np.ones((2, 8, 10), np.float32)
    references[0, 3, 3], references[1, 4, 4] = 0, -1
    mask = tif(tmp_path / "annual.tif", references, labels=["2011", "2015"])
    found = radiance(tmp_path, months, mask=tif(tmp_path / "one.tif", references[0]))
    assert np.argwhere(found[1] == 0).tolist() == [[0, 0], [3, 3]]
    found = radiance(tmp_path, months, mask=mask)
    assert np.argwhere(found == 0).tolist() == [[0, 0, 0], [0, 3, 3], [1, 0, 0], [1, 4, 4]]


def test_outliers_take_the_mean_of_their_neighbours_in_any_window(tmp_path, months):
    clean = months[:12].mean(axis=0)
    months[:, 3, 4] = 900
    expected = (clean[2:5, 3:6].sum() - clean[3, 4]) / 8
    found = radiance(tmp_path, months, ceiling=50)
    assert found[0, 3, 4] == pytest.approx(expected, 1e-5)
    bound = bind("nightlights", tmp_path / "lights.tif", YEARS, ceiling=50)
    [part] = bound(GRID.window(3, 4, 5, 6)).values()
    np.testing.assert_allclose(part / KM2, found[:, 3:5, 4:6], 1e-6)


def test_reference_polygons_set_a_ceiling_for_each_year(tmp_path, months):
    months[:] = 2
    months[:12, 7, 0], months[12:, 7, 0], months[:, 2, 6] = 10, 30, 20
    found = radiance(tmp_path, months, ceiling_within=frame([box(10, 10, 190, 90)]))
    assert found[:, 2, 6] == pytest.approx([2, 20])
    assert found[:, 7, 0] == pytest.approx([10, 30])
    with pytest.raises(InputError, match="no light within"):
        radiance(tmp_path, months, ceiling_within=frame([box(9000, 0, 9100, 100)]))


def test_files_named_as_the_producer_does(tmp_path, months):
    for month, values in zip(pd.PeriodIndex(MONTHS, freq="M"), months, strict=True):
        days = f"{month.start_time:%Y%m%d}-{month.end_time:%Y%m%d}"
        tif(tmp_path / f"SVDNB_npp_{days}_75N060E_vcmcfg_v10_c2016.avg_rade9h.tif", values)
    found = build("nightlights", tmp_path / "SVDNB*.tif", years=2014)["it"]
    np.testing.assert_allclose(found / KM2, months[12:].mean(axis=0), 1e-5)


def test_annual_composites_and_static_studies(tmp_path, months):
    path = tif(tmp_path / "annual.tif", months[:2], labels=["2013", "2014"])
    np.testing.assert_allclose(build("nightlights", path, YEARS)["it"] / KM2, months[:2], 1e-5)
    np.testing.assert_allclose(build("nightlights", path)["it"] / KM2, months[:2].mean(0), 1e-5)


def test_gaps_in_time_are_named(tmp_path, months, caplog):
    with pytest.raises(InputError, match=r"nothing for '2015'.*2013-01 to 2014-12"):
        radiance(tmp_path, months, Times.from_labels([2014, 2015]))
    counts = tif(tmp_path / "counts.tif", months[1:], labels=MONTHS[1:])
    with pytest.raises(InputError, match="no counts for '2013-01'"):
        radiance(tmp_path, months, cloudfree=counts)
    with caplog.at_level(logging.WARNING):
        radiance(tmp_path, months, skip_months=list(range(3, 13)))
    assert "'2013-01', '2013-02' alone" in caplog.text


@given(st.integers(0, 999), st.floats(1, 50))
def test_repair_keeps_sound_pixels_and_respects_the_ceiling(seed, ceiling):
    values = np.random.default_rng(seed).lognormal(2, 1.5, (6, 7))
    found = repaired(values, ceiling)
    assert (found <= ceiling * (1 + 1e-12)).all()
    np.testing.assert_array_equal(found[values <= ceiling], values[values <= ceiling])


def mumbai(data, **tables):
    folder = data / "nightlights_mumbai"
    lights = folder / "viirs_radiance_monthly.tif"
    counts = folder / "viirs_cloudfree_count_monthly.tif"
    units = {"path": folder / "admin.gpkg", "layer": "admin_wards", "id": "ward"}
    keys = {"kind": "nightlights", "path": lights, "cloudfree": counts} | tables.pop("lights", {})
    return Study(
        units=units | {"count": "population"},
        grid={"like": lights},
        covariates={"lights": keys},
        **tables,
    )


def test_mumbai_has_no_monsoon_holes(data):
    study = mumbai(data, rates=dict.fromkeys(range(2013, 2023), 1.0))
    with rasterio.open(study.grid.like) as file:
        assert (file.read(file.descriptions.index("2018-07") + 1) == 0).mean() > 0.5
    region = study.region()
    [layer], cells = region.layers, region.cells()
    years = np.array([cells.column(layer, step) for step in range(10)])
    assert (years > 0).all()
    # Years with two lost months are no dimmer than the years around them.
    level = np.median(years, axis=1)
    assert (np.abs(level[1:-1] / (level[:-2] + level[2:]) * 2 - 1) < 0.1).all()
    # What is missing is the sliver of the wards that lies past the raster's edge.
    assert region.zonal.missing[layer] < 0.003


def test_a_geographic_grid_has_true_areas(data):
    region = mumbai(data).region()
    assert region.grid.crs.is_geographic
    ellipsoid = pyproj.Geod(ellps="WGS84")
    true = [abs(ellipsoid.geometry_area_perimeter(each)[0]) / 1e6 for each in region.units.geometry]
    np.testing.assert_allclose(region.area, true, 1e-4)


def test_mumbai_scored_on_electoral_wards(data):
    study = mumbai(data, lights={"years": 2013, "ceiling": 100})
    wards = gpd.read_file(study.units.path, layer="electoral_wards")
    shares = {}
    for model in ("area", "proportional", "rf"):
        counts = make_map(study, model).map
        np.testing.assert_allclose(counts.unit_totals(), counts.units.counts, 1e-9)
        shares[model] = score(counts, wards, "population")["misplaced"][0]
    assert max(shares["proportional"], shares["rf"]) < shares["area"], shares
