import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS
from scipy.special import ndtr

from finegrid.core.grid import Grid
from finegrid.runtime.errors import InputError
from finegrid.spatial.density import gaussian_density, quartic_density

GRID = Grid(CRS(32632), Affine(100, 0, 500_000, 0, -80, 5_002_000), (25, 20))
EDGES_X, EDGES_Y = 500_000 + 100 * np.arange(21), 5_002_000 - 80 * np.arange(26)


def scatter(seed, count=30):
    rng = np.random.default_rng(seed)
    return rng.uniform(-300, 2300, (2, count)) + np.array([[5e5], [5e6]])


@pytest.mark.parametrize("bandwidth", [5, 50, 100, 150, 170, 201, 400, 3000])
def test_gaussian_equals_the_kernel_integrated_over_cells(bandwidth):
    x, y = scatter(0)
    across = np.diff(ndtr((EDGES_X - x[:, None]) / bandwidth))
    down = -np.diff(ndtr((EDGES_Y - y[:, None]) / bandwidth))
    exact = down.T @ across / 0.008
    found = gaussian_density(x, y, GRID, bandwidth)
    np.testing.assert_allclose(found, exact, atol=1e-4 * exact.max())


@pytest.mark.parametrize("radius", [20, 100, 900])
def test_quartic_equals_a_dense_sum(radius):
    x, y = scatter(1, 12)
    grid, parts = GRID.window(5, 5, 20, 15), 40
    fine = Grid(grid.crs, grid.transform @ Affine.scale(1 / parts), (15 * parts, 10 * parts))
    u, v = fine.centres(np.arange(fine.size))
    room = (1 - ((u - x[:, None]) ** 2 + (v - y[:, None]) ** 2) / radius**2).clip(0)
    exact = (room**2).sum(axis=0).reshape(15, parts, 10, parts).mean(axis=(1, 3))
    exact *= 3e6 / (np.pi * radius**2)
    assert exact.max() > 0
    found = quartic_density(x, y, grid, radius)
    np.testing.assert_allclose(found, exact, atol=6e-3 * exact.max())


@pytest.mark.parametrize("density", [gaussian_density, quartic_density])
@given(seed=st.integers(0, 99), size=st.floats(10, 700), top=st.integers(0, 20))
def test_a_window_is_a_slice_of_the_whole(density, seed, size, top):
    x, y = scatter(seed)
    part = density(x, y, GRID, size, window=GRID.window(top, 3, top + 5, 9))
    np.testing.assert_allclose(part, density(x, y, GRID, size)[top : top + 5, 3:9], atol=1e-8)


@pytest.mark.parametrize("bandwidth", [1500, 6000])
def test_kernels_stay_round_on_a_geographic_grid(bandwidth):
    grid = Grid(CRS(4326), Affine(0.01, 0, 24, 0, -0.01, 70), (1000, 200))
    window = grid.window(0, 0, 100, 200)
    found = gaussian_density([25.0], [69.5], grid, bandwidth, window=window)
    mass = (found * grid.cell_areas()[:100]).ravel()
    lon, lat = window.centres(np.arange(window.size))
    metres = grid.crs.get_geod().inv(lon, lat, lon * 0 + 25, lat * 0 + 69.5)[2]
    cell = np.square(grid.sides(np.array([50]))).sum() / 12
    assert mass.sum() == pytest.approx(1)
    assert mass @ metres**2 == pytest.approx(2 * bandwidth**2 + cell, rel=0.005)


@pytest.mark.parametrize("bandwidth", [0, 1e7, np.nan])
def test_an_absurd_bandwidth_is_refused(bandwidth):
    with pytest.raises(InputError, match="bandwidth is in metres"):
        gaussian_density(*scatter(0)[:2], GRID, bandwidth)
