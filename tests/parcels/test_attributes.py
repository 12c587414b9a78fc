import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from pyproj import CRS
from scipy import stats
from scipy.spatial.distance import cdist

from finegrid.core.grid import Grid
from finegrid.io.rasters import open_raster
from finegrid.io.writers import write_geotiff, write_layer
from finegrid.parcels.attributes import parcel_attributes
from finegrid.parcels.cover import ClassifiedCover, MappedCover
from finegrid.parcels.labels import majority_labels
from finegrid.parcels.points import PATTERNS, patterns
from finegrid.runtime.errors import InputError
from finegrid.spatial import tiles

WEST, NORTH = 500_000, 5_000_400
GRID = Grid(CRS(32633), Affine(4, 0, WEST, 0, -4, NORTH), (100, 150))
CLASSES = {"vegetation": [20, 30], "impervious": [80]}
RNG = np.random.default_rng(0)
BAND = RNG.gamma(3, 500, GRID.shape).astype("float32")
COVER = RNG.choice([20, 30, 60, 80], (20, 30)).repeat(5, 0).repeat(5, 1).astype("uint8")


def boxes(*corners):
    """From metres east and south of the grid's corner."""
    shapes = [shapely.box(WEST + a, NORTH - d, WEST + c, NORTH - b) for a, b, c, d in corners]
    return gpd.GeoSeries(shapes, crs=GRID.crs)


def points(xy):
    return gpd.GeoSeries(
        shapely.points(np.add((WEST, NORTH), np.multiply(xy, (1, -1)))), crs=GRID.crs
    )


PARCELS = boxes((0, 0, 200, 200), (220, 40, 580, 200), (40, 240, 400, 400))


@pytest.fixture
def rasters(tmp_path):
    write_layer(tmp_path / "nir.tif", BAND, GRID)
    write_layer(tmp_path / "cover.tif", COVER, GRID)
    cover = MappedCover(open_raster(tmp_path / "cover.tif"), CLASSES)
    return {"image": open_raster(tmp_path / "nir.tif"), "cover": cover}


@pytest.fixture
def inputs(rasters):
    rng = np.random.default_rng(1)
    times = pd.to_datetime(rng.integers(7 * 86_400, size=400), unit="s")
    pois = {name: points(rng.uniform(0, 600, (90, 2))) for name in "abcd"}
    return rasters | {"pois": pois, "posts": points(rng.uniform(0, 600, (400, 2))).set_axis(times)}


def test_there_are_sixty_attributes_of_the_parcels_own_pixels(inputs):
    table = parcel_attributes(PARCELS, **inputs)
    sizes = table.columns.get_level_values("group").value_counts().to_dict()
    assert sizes == {"spectral": 8, "landscape": 24, "pois": 12, "posts": 16}
    own = BAND[10:50, 55:145].ravel().astype(float)
    moments = [own.mean(), own.std(), stats.skew(own), stats.kurtosis(own)]
    np.testing.assert_allclose(table["spectral"].iloc[1, :4], moments)
    assert table.loc[1, ("landscape", "PLAND_i")] == pytest.approx(
        100 * np.mean(COVER[10:50, 55:145] == 80)
    )


def test_attributes_do_not_depend_on_tiles_or_on_the_parcels_crs(inputs, monkeypatch):
    whole = parcel_attributes(PARCELS, **inputs)
    monkeypatch.setattr(tiles, "TILE", 10)
    pd.testing.assert_frame_equal(parcel_attributes(PARCELS, **inputs), whole)
    moved = parcel_attributes(PARCELS.to_crs(4326), **inputs)
    pd.testing.assert_frame_equal(moved, whole, rtol=1e-4)


def test_poi_densities_equal_the_quartic_kernel_summed_directly():
    xy = np.random.default_rng(2).uniform(-50, 300, (30, 2))
    table = parcel_attributes(PARCELS, pois={"shop": points(xy)})["pois"]
    lattice = np.mgrid[1:200:2, 1:200:2].reshape(2, -1).T
    closeness = (1 - cdist(lattice, xy, "sqeuclidean") / 100**2).clip(0)
    density = 3e6 / (np.pi * 100**2) * (closeness**2).sum(axis=1)
    np.testing.assert_allclose(table.iloc[0, :2], [density.mean(), density.std()], rtol=0.01)


def test_point_patterns_are_told_apart():
    rng, corner = np.random.default_rng(3), np.array([WEST, NORTH - 200])
    layouts = {
        "few": rng.uniform(0, 200, (4, 2)),
        "dispersed": np.mgrid[20:200:40, 20:200:40].reshape(2, -1).T,
        "clustered": rng.normal(100, 8, (20, 2)),
    }
    for name, xy in layouts.items():
        assert PATTERNS[int(patterns(PARCELS, corner + xy)[0])] == name
    chance = [patterns(PARCELS, corner + rng.uniform(0, 200, (20, 2)))[0] for _ in range(300)]
    assert np.mean(np.equal(chance, PATTERNS.index("random"))) == pytest.approx(0.95, abs=0.03)


def test_posts_fall_in_the_bin_of_their_local_clock(caplog):
    friday_night = pd.DatetimeIndex(["2024-06-07 23:30"], tz="UTC").tz_convert("Asia/Shanghai")
    posts = points([[100, 100]]).set_axis(friday_night)
    first = parcel_attributes(PARCELS, posts=posts)["posts"].iloc[0]
    assert first[first > 0].to_dict() == {"posts_weekend_06_09": pytest.approx(25, rel=0.01)}
    assert "15 of the 16 three-hour bins hold no post" in caplog.text
    first = parcel_attributes(PARCELS, posts=posts, weekend=[4])["posts"].iloc[0]
    assert first.idxmax() == "posts_weekday_06_09"


def test_a_parcel_with_no_pixels_is_named(rasters, caplog):
    parcels = boxes((0, 0, 200, 200), (9000, 0, 9100, 100), (300.1, 0.1, 301, 1))
    table = parcel_attributes(parcels.set_axis(["in", "far", "tiny"]), **rasters)
    assert table.loc["far"].isna().all()
    assert table.loc["tiny", ("spectral", "NIR_MN")] == pytest.approx(BAND[0, 75])
    assert "nir.tif has no pixel in 1 of 3 parcels ('far')" in caplog.text
    assert "cover.tif has no pixel in 2 of 3 parcels ('far', 'tiny')" in caplog.text


def test_a_black_border_is_pointed_out(tmp_path, caplog):
    write_layer(tmp_path / "nir.tif", BAND * (np.arange(100) < 55)[:, None], GRID)
    parcel_attributes(PARCELS, image=open_raster(tmp_path / "nir.tif"))
    assert "nir.tif is 0 throughout 1 parcels ('2')" in caplog.text


def test_a_parcel_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="A parcel spans 100,000,000 pixels"):
        parcel_attributes(boxes((0, 0, 1e4, 1e4)), pois={"a": points([[9, 9]])}, poi_radius=10)


@pytest.mark.parametrize("name", ["image", "cover", "pois", "posts"])
def test_an_input_that_misses_every_parcel_is_refused(inputs, name):
    with pytest.raises(InputError, match=r"no pixel in|lies within 100 m of a parcel"):
        parcel_attributes(PARCELS.translate(50_000), **{name: inputs[name]})


def test_cover_classes_must_be_named_and_distinct(rasters):
    with pytest.raises(InputError, match="need the land-cover classes 'impervious'"):
        MappedCover(rasters["image"], {"built": [80], "vegetation": [20]})
    with pytest.raises(InputError, match="codes '80' in two classes"):
        MappedCover(rasters["image"], CLASSES | {"water": [80]})
    with pytest.raises(InputError, match="whole numbers"):
        MappedCover(rasters["image"], CLASSES).read(GRID)


def test_cover_is_learned_from_a_few_polygons(tmp_path):
    green = np.arange(150) >= 75 + np.zeros((100, 1))
    noise = np.random.default_rng(4).normal(0, 0.3, (2, *GRID.shape))
    bands = noise + np.stack([2.0 - green, 2.0 + green])
    write_geotiff(tmp_path / "image.tif", GRID, ["r", "n"], bands.__getitem__)
    image, samples = open_raster(tmp_path / "image.tif"), boxes((0, 0, 40, 40), (500, 0, 540, 40))
    cover = ClassifiedCover.train(image, samples, ["Impervious", "vegetation"])
    assert np.mean(cover.read(GRID) == green) > 0.99
    assert (cover.read(GRID.window(10, 70, 30, 80)) == cover.read(GRID)[10:30, 70:80]).all()
    with pytest.raises(InputError, match="sample of 'vegetation' holds a pixel"):
        ClassifiedCover.train(image, samples.translate(200), ["impervious", "vegetation"])


def test_labels_go_to_the_majority_and_overlaps_count_once():
    regions = boxes((0, 0, 120, 200), *[(120, 0, 260, 200)] * 2, (0, 240, 600, 400))
    classes = np.array(["homes", "shops", "shops", None])
    labels = majority_labels(PARCELS, regions.to_crs(4326), classes)
    assert labels["label"].fillna("none").tolist() == ["homes", "none", "none"]
    np.testing.assert_allclose(labels["purity"], [0.6, np.nan, np.nan])
    assert majority_labels(PARCELS, regions, classes, min_cover=0.1)["label"][1] == "shops"
    with pytest.raises(InputError, match="cover at most 0% of any parcel"):
        majority_labels(PARCELS, regions.translate(9000), classes)
