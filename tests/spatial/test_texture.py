import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from skimage.feature import graycomatrix, graycoprops

from finegrid.runtime.errors import InputError
from finegrid.spatial.texture import Glcm, spectral_attributes


def scikit_image(window, glcm):
    """Nodata gets a level of its own, which is then cut from the matrix."""
    grey = np.where(window < 0, glcm.levels, window).astype(np.uint8)
    angles = np.arange(4) * np.pi / 4
    matrix = graycomatrix(grey, [glcm.shift], angles, glcm.levels + 1, symmetric=True)[:-1, :-1]
    matrix = matrix[..., matrix.sum(axis=(0, 1, 2)) > 0]
    names = ("homogeneity", "dissimilarity", "entropy", "ASM")
    return [graycoprops(matrix, name).mean() if matrix.size else np.nan for name in names]


@given(
    st.integers(0, 10**6), st.sampled_from([Glcm(), Glcm(5, 1, 4), Glcm(9, 2, 8)]), st.booleans()
)
def test_measures_equal_scikit_image_on_each_window(seed, glcm, gaps):
    rng = np.random.default_rng(seed)
    grey = rng.integers(-gaps, rng.integers(1, glcm.levels + 1), (12, 15))
    ours, half = glcm.measures(grey), glcm.window // 2
    for row, column in [(0, 0), (11, 14), (6, 7), *rng.integers(0, 12, (3, 2))]:
        window = grey[
            max(row - half, 0) : row + half + 1, max(column - half, 0) : column + half + 1
        ]
        expected = scikit_image(window, glcm) if grey[row, column] >= 0 else np.nan
        np.testing.assert_allclose(ours[:, row, column], expected, atol=1e-10)


def attributes(band, span):
    found = spectral_attributes(band, span, Glcm(), lambda layer: np.array([np.nanmean(layer)]))
    return [values[0] for values in found.values()]


def test_moments_equal_scipy():
    band = np.random.default_rng(0).gamma(2, 900, (20, 20)) + 20_000
    expected = [band.mean(), band.std(), stats.skew(band, None), stats.kurtosis(band, None)]
    np.testing.assert_allclose(attributes(band, (20_000, 26_000))[:4], expected)


def test_a_flat_band_has_no_skewness():
    found = attributes(np.full((9, 9), 0.3), (0.3, 0.3))
    np.testing.assert_allclose(found, [0.3, 0, np.nan, np.nan, 1, 0, 0, 1], atol=1e-12)


@pytest.mark.parametrize("settings", [(6, 2, 32), (7, 7, 32), (7, 5, 1)])
def test_impossible_windows_are_refused(settings):
    with pytest.raises(InputError, match="odd `window`"):
        Glcm(*settings)
