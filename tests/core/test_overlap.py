import numpy as np
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import CRS

from finegrid.core.grid import Grid
from finegrid.core.overlap import Overlap, cell_shares
from tests.builders import X0, Y0, box

GRID = Grid(CRS(32632), Affine(100, 0, X0, 0, -100, Y0 + 600), (6, 8))


def shapely_shares(shapes):
    x, y = GRID.centres(np.arange(GRID.size))
    cells = shapely.box(x - 50, y - 50, x + 50, y + 50)
    return shapely.area(shapely.intersection(np.array(shapes)[:, None], cells)) / 1e4


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([0, 50, 100]))
def test_shares_equal_shapely_on_tangled_polygons_that_leave_the_grid(seed, snap):
    corners = np.random.default_rng(seed).uniform(-300, 1000, (3, 9, 2))
    if snap:
        corners = np.round(corners / snap) * snap
    shapes = shapely.make_valid(shapely.polygons(corners + np.array([X0, Y0])))
    np.testing.assert_allclose(
        cell_shares(shapes, GRID).toarray(), shapely_shares(shapes), atol=2e-9
    )


def test_holes_count_against_a_polygon_whichever_way_the_rings_turn():
    ring = box(20, 20, 580, 480).difference(box(150, 150, 420, 330))
    shapes = [ring, ring.reverse()]
    np.testing.assert_allclose(cell_shares(shapes, GRID).toarray(), shapely_shares(shapes), 1e-12)


def test_a_polygon_on_cell_edges_touches_no_neighbour():
    assert cell_shares([box(100, 100, 300, 200)], GRID).data.tolist() == [1, 1]


def test_a_speck_is_kept_and_shapes_without_area_give_empty_rows():
    shapes = [None, box(10, 10, 10.001, 10.001), shapely.Point(X0, Y0), box(-900, 0, -800, 50)]
    shares = cell_shares(shapes, GRID)
    overlap = Overlap(GRID, shares.indptr, shares.indices, shares.data * GRID.cell_areas()[0, 0])
    np.testing.assert_allclose(overlap.totals(overlap.area), [0, 1e-12, 0, 0], rtol=1e-5)
