import os
import tomllib

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from rasterio.features import rasterize

from finegrid.core.grid import Grid
from finegrid.experiments.city import national, simulate
from finegrid.runtime.errors import InputError
from finegrid.study.document import load_study


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("city")).parent


def unit_sums(path, units):
    """Sum each band over the units, giving a cell to the unit that holds its centre."""
    with rasterio.open(path) as raster:
        grid = Grid.covering(units.geometry, 100)
        assert (raster.transform, raster.shape) == (grid.transform, grid.shape)
        shapes = zip(units.geometry, range(1, len(units) + 1), strict=True)
        owner = rasterize(shapes, raster.shape, transform=raster.transform).ravel()
        bands = np.nan_to_num(raster.read())
    return np.column_stack([np.bincount(owner, band.ravel())[1:] for band in bands])


def test_every_truth_tells_the_same_story(folder):
    units = gpd.read_file(folder / "units.gpkg").set_index("unit_id")
    blocks = gpd.read_parquet(folder / "truth/blocks.parquet")
    assert blocks.groupby("unit_id")["population"].sum().equals(units["population"])
    residents = unit_sums(folder / "truth/residents.tif", units)[:, 0]
    assert np.abs(residents - units["population"]).sum() < 0.04 * residents.sum()

    hourly = pd.read_parquet(folder / "truth/blocks_hourly.parquet")
    hourly = hourly.merge(blocks[["block_id", "unit_id"]])
    by_unit = hourly.pivot_table("population", "unit_id", "time", aggfunc="sum")
    counts = pd.read_csv(folder / "counts.csv").pivot_table("population", "unit_id", "time")
    np.testing.assert_allclose(counts, by_unit, atol=1e-3)
    present = unit_sums(folder / "truth/present.tif", units)
    assert np.abs(present - by_unit.to_numpy()).sum() < 0.04 * present.sum()
    with rasterio.open(folder / "truth/present.tif") as raster:
        assert raster.descriptions == ("3", "7", "11", "15", "19", "23")
        totals = np.nansum(raster.read(), axis=(1, 2), dtype=float)
    np.testing.assert_allclose(totals, units["population"].sum(), rtol=1e-6)


def test_inputs_line_up_across_their_crss(folder):
    blocks = gpd.read_parquet(folder / "truth/blocks.parquet")
    buildings = gpd.read_parquet(folder / "covariates/buildings.parquet")
    roads = gpd.read_file(folder / "covariates/roads.gpkg")
    pois = pd.read_csv(folder / "covariates/pois.csv")
    assert len({blocks.crs, buildings.crs, roads.crs}) == 3
    assert pois["category"].nunique() == 7
    points = gpd.GeoDataFrame(pois, geometry=gpd.points_from_xy(pois["lon"], pois["lat"], crs=4326))
    placed = points.to_crs(blocks.crs).sjoin(blocks)
    density = (
        pd.crosstab(placed["category"], placed["use"]) / blocks.area.groupby(blocks["use"]).sum()
    )
    expected = {"residential": "residential", "education": "education", "workplace": "office"}
    assert density.idxmax(axis=1)[list(expected)].to_dict() == expected
    assert density.loc["commercial", "commercial"] > 3 * density.loc["commercial", "residential"]
    with rasterio.open(folder / "covariates/altitude.tif") as raster:
        sites = blocks.centroid.to_crs(raster.crs).get_coordinates().to_numpy()
        altitude = pd.Series(raster.read(1)[rasterio.transform.rowcol(raster.transform, *sites.T)])
    assert altitude.notna().all()
    assert altitude[blocks["use"] == "water"].max() < altitude.median()


@pytest.mark.parametrize(
    ("name", "layers", "steps"),
    [("study.toml", 18, 6), ("study_counts.toml", 18, 6), ("study_residents.toml", 36, 1)],
)
def test_studies_load_cleanly_with_five_sets(folder, caplog, name, layers, steps):
    region = load_study(folder / name).region()
    assert (len(region.layers), len(region.units.times)) == (layers, steps)
    sets = dict.fromkeys(layer.set for layer in region.layers)
    assert list(sets) == ["activity", "terrain", "landcover", "morphology", "pois"]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert "truth" not in (folder / name).read_text()


def test_hours_past_the_first_day_are_stamped(tmp_path):
    simulate(tmp_path, hours=[130, 2])
    with rasterio.open(tmp_path / "covariates/activity.tif") as raster:
        assert raster.descriptions == ("2024-06-03T02:00:00", "2024-06-08T10:00:00")
    study = tomllib.loads((tmp_path / "study_residents.toml").read_text())
    assert study["covariates"]["activity"]["hours"] == [0, 6]


def test_a_country_joins_across_tiles(tmp_path, monkeypatch):
    whole = simulate(tmp_path / "whole", "national", scale=0.002).parent
    monkeypatch.setattr(national, "TILE", 200)
    study = simulate(tmp_path / "tiled", "national", scale=0.002)
    units = gpd.read_file(study.parent / "units.gpkg")
    assert len(units) == 20
    assert units.area.sum() / 100**2 == pytest.approx(200_000)
    residents = unit_sums(study.parent / "truth/residents.tif", units)[:, 0]
    np.testing.assert_array_equal(residents, units["population"])
    assert len(tomllib.loads(study.read_text())["covariates"]) == 10
    for name in ("covariates/slope.tif", "covariates/lights.tif"):
        with rasterio.open(whole / name) as one, rasterio.open(study.parent / name) as many:
            np.testing.assert_array_equal(one.read(), many.read())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "smal"}, "Did you mean 'small'"),
        ({"scale": 0.1}, "'national' only"),
        ({"size": "national", "scale": 0}, "scale must be"),
        ({"size": "national", "hours": [6]}, "one date"),
        ({"size": "national", "plan": "x"}, "Unknown plan"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        simulate(tmp_path / "city", **options)
    assert not (tmp_path / "city").exists()


@pytest.mark.slow
def test_the_paper_size_matches_the_paper(tmp_path):
    simulate(tmp_path, "paper")
    units = gpd.read_file(tmp_path / "units.gpkg")
    assert len(units) == 331
    assert units.area.sum() / 100**2 == pytest.approx(1.6e6, rel=0.001)
    assert len(pd.read_csv(tmp_path / "covariates/pois.csv")) == 1_400_000
    buildings = pd.read_parquet(tmp_path / "covariates/buildings.parquet", columns=["floors"])
    assert len(buildings) == pytest.approx(440_000, rel=0.01)
    with rasterio.open(tmp_path / "covariates/activity.tif") as raster:
        assert raster.descriptions == tuple(str(hour) for hour in range(6, 24))


@pytest.mark.parametrize("kept", [0.5, 0.999])
def test_a_raster_that_the_disk_cut_short_is_an_error(tmp_path, monkeypatch, kept):
    real = rasterio.open

    def cut_before_reading(path, *mode, **options):
        if not mode:
            os.truncate(path, int(kept * path.stat().st_size))
        return real(path, *mode, **options)

    monkeypatch.setattr(rasterio, "open", cut_before_reading)
    with pytest.raises(OSError, match="could not be written whole"):
        simulate(tmp_path, "national", scale=1e-4)
