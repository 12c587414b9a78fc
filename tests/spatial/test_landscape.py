import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from finegrid.spatial.landscape import METRICS, landscape_metrics
from finegrid.spatial.patches import find_patches

FRAGSTATS_NAMES = {"CL": "CLUMPY", "COH": "COHESION", "GYR_SD": "GYRATE_SD"}
WITH_UNITS = ("AREA", "MESH", "ED", "PD", "ENN", "GYR")


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("name", "pixel"), [("augusta_nlcd", 30), ("landscape", 1), ("podlasie_ccilc", None)]
)
def test_every_metric_of_every_class_equals_fragstats(data, name, pixel):
    import rasterio

    folder = data / "landscape_fragstats"
    with rasterio.open(folder / f"{name}.tif") as raster:
        cover = raster.read(1).astype(int)
    whole = pd.read_csv(folder / f"{name}_fragstats_landscape.csv").iloc[0]
    classes = pd.read_csv(folder / f"{name}_fragstats_class.csv", index_col="TYPE")
    patches = find_patches(cover, np.zeros_like(cover), (pixel or 1, pixel or 1))
    # FRAGSTATS read Podlasie's degrees as metres, so only its unit-free metrics compare.
    metrics = [each for each in METRICS if pixel or not each.startswith(WITH_UNITS)]
    assert len(patches) == whole["NP"]
    for code, printed in classes.iterrows():
        ours = landscape_metrics(patches, 1, impervious=code, vegetation=code).iloc[0]
        for metric in metrics:
            base = metric.removesuffix("_i").removesuffix("_v")
            expected = (whole if base == metric else printed)[FRAGSTATS_NAMES.get(base, base)]
            assert ours[metric] == pytest.approx(expected, abs=5.001e-5, nan_ok=True), metric


@given(st.integers(0, 10**6), st.sampled_from([0.05, 0.3, 0.6]))
def test_patches_equal_a_search_of_all_pairs_of_pixels(seed, share):
    rng = np.random.default_rng(seed)
    cover = (rng.random((13, 17)) < share).astype(int)
    cover[rng.random(cover.shape) < 0.1] = -1
    labels, count = ndimage.label(cover == 1, np.ones((3, 3)))
    places = [np.argwhere(labels == i + 1) * (2.0, 3.0) for i in range(count)]
    nearest = [
        min((cdist(own, other).min() for other in places if other is not own), default=np.nan)
        for own in places
    ]
    ours = find_patches(cover, np.zeros_like(cover), (2, 3)).query("cover == 1")
    assert ours["pixels"].tolist() == [len(each) for each in places]
    np.testing.assert_allclose(ours["enn"], nearest)


@given(st.integers(0, 10**6))
def test_a_zone_is_measured_as_if_it_were_alone(seed):
    rng = np.random.default_rng(seed)
    cover = rng.integers(0, 3, (12, 14))
    zones = rng.integers(-1, 3, (3, 2)).repeat(4, axis=0).repeat(7, axis=1)
    together = landscape_metrics(find_patches(cover, zones, (4, 4)), 3)
    for zone in range(3):
        alone = find_patches(cover, np.where(zones == zone, 0, -1), (4, 4))
        np.testing.assert_allclose(together.iloc[zone], landscape_metrics(alone, 1).iloc[0])


def test_an_absent_class_has_no_share_and_no_shape():
    meadow = np.ones((5, 5), int)
    metrics = landscape_metrics(find_patches(meadow, 0 * meadow, (10, 10)), 2)
    assert metrics.loc[0, ["PLAND_i", "MESH_i", "ED", "SHDI", "LPI"]].tolist() == [0, 0, 0, 0, 100]
    assert metrics.loc[0, ["AREA_MN_i", "AI_i", "ENN_MN", "CL_v"]].isna().all()
    assert metrics.loc[1].isna().all()
