import numpy as np
import pytest

from finegrid.models.bayes import SpaceTimeRegression
from finegrid.models.bayes.field import NODES_PER_RANGE, evaluate, mean_field
from finegrid.spatial.lattice import Lattice
from tests.models.bayes import dense


@pytest.mark.parametrize(
    ("smoothness", "bound"), [(0.5, 0.04), (1, 0.02), (1.5, 0.01), (2.5, 0.01)]
)
def test_the_lattice_stays_near_the_exact_posterior_mean(smoothness, bound):
    """The bound is on the RMS error as a share of the field's SD, with five times it at worst."""
    rng = np.random.default_rng(0)
    sites, points = rng.uniform(0, 30, (150, 2)), rng.uniform(0, 30, (500, 2))
    root = np.linalg.cholesky(dense.matern(sites, sites, 10, smoothness) + 0.01 * np.eye(150))
    fit = SpaceTimeRegression(smoothness=smoothness).fit(
        sites, [0], None, root @ rng.normal(size=150)
    )
    field = mean_field(fit.posterior_, np.zeros(1))
    lattice = Lattice.around(points, field.range / NODES_PER_RANGE)
    values = lattice.interpolate(evaluate([field], fit.posterior_.problem.space, lattice.nodes)[0])
    error = values + fit.intercept_ - fit.predict(points, [0]).mean
    assert np.sqrt(np.mean(error**2)) < bound
    assert np.abs(error).max() < 5 * bound


@pytest.mark.parametrize("point_spacing", [0, 5])
def test_the_lattice_reproduces_a_plane(point_spacing):
    points = np.random.default_rng(0).uniform(-20, 20, (50, 2))
    lattice = Lattice.around(points, 3, point_spacing)
    values = lattice.interpolate((lattice.nodes @ [2, -1])[None])
    np.testing.assert_allclose(values[:, 0], points @ [2, -1], atol=1e-4)
