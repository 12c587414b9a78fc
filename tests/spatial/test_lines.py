import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from finegrid.spatial.lines import Segments
from tests.covariates.inputs import FEET, GRID, grid_in, lines, overlaid


def line_lengths(shapes, grid):
    return Segments.from_lines(shapes, grid).per_cell()


@given(st.integers(0, 999))
def test_lengths_equal_intersections(seed):
    paths = lines(np.random.default_rng(seed).uniform(-300, 1300, (4, 5, 2))).geometry.to_numpy()
    shapes = [shapely.multilinestrings(paths[:2]), *paths[2:]]
    expected = overlaid(paths, measure=shapely.length)
    np.testing.assert_allclose(line_lengths(shapes, GRID), expected, atol=1e-5)
    part = Segments.from_lines(shapes, GRID).per_cell(GRID.window(2, 3, 7, 6))
    np.testing.assert_allclose(part, expected[2:7, 3:6], atol=1e-5)


def test_lines_on_edges_and_through_corners_count_once():
    paths = [[(900, 300), (100, 300)], [(200, 0), (200, 700)], [(500, 500), (0, 0), (0, 0)]]
    assert line_lengths(lines(paths).geometry, GRID).sum() == pytest.approx(1500 + 500 * 2**0.5)


@pytest.mark.parametrize(("crs", "side"), [(4326, 0.001), (3857, 150), (FEET, 300)])
def test_lengths_are_metres_on_any_grid(crs, side):
    road = lines([[(50, 50), (650, 50), (950, 450)]]).to_crs(crs).geometry
    assert line_lengths(road, grid_in(crs, side)).sum() == pytest.approx(1100, rel=1e-3)
