"""Densities on cells from a posterior: the mean, and coherent draws."""

import numpy as np

from finegrid.core.arrays import Floats, Ints, ratio
from finegrid.core.cells import Cells
from finegrid.core.region import Region
from finegrid.models.base import nearest_observed_step
from finegrid.models.bayes.field import (
    NODES_PER_RANGE,
    Field,
    at_one_range,
    draw_field,
    evaluate,
    mean_field,
)
from finegrid.models.bayes.memo import Memo
from finegrid.models.bayes.posterior import Posterior
from finegrid.models.bayes.support import CellSupport, Design, Support
from finegrid.spatial.lattice import Lattice


class Surface:
    """`lift` is a log factor per time step: a row for each unit of the fit, and one for others."""

    def __init__(self, posterior: Posterior, support: Support, region: Region) -> None:
        self.posterior, self.support = posterior, support
        self.times, self.cell_size = region.times.positions, min(region.grid.cell_size)
        self.study_ids, self.member = region.study_ids, region.member
        self.coefficients, self.field = posterior.coefficients, mean_field(posterior, self.times)
        self._drawn = Memo(1)
        self.lift = np.zeros((len(region) + 1, len(self.times)))
        if isinstance(support, CellSupport):
            self._calibrate(support.sample(region), region)
        else:
            # The mean of a log-normal. The units of the fit have their own terms already.
            self.lift += posterior.typical.nugget_sd**2 / 2
            self.lift[-1] += posterior.typical.unit_sd**2 / 2

    def mean(self, cells: Cells) -> Floats:
        density = self._densities(cells, self._unit(cells), [self.coefficients], [self.field])
        return density[0].astype(float)

    def sample(self, cells: Cells, draws: int, seed: int) -> Floats:
        drawn = self._drawn.get((draws, seed), lambda: self._draw(draws, seed))
        return self._densities(cells, self._unit(cells), *drawn)

    def _calibrate(self, cells: Cells, region: Region) -> None:
        """Make sums over cells agree with the fit, which is in logs and has an offset."""
        problem, field = self.posterior.problem, self.field
        outside = np.full(len(cells), -1)
        smooth = cells.totals(self._densities(cells, outside, [self.coefficients], [field])[0])
        expected = (smooth * np.isfinite(region.counts)).sum(axis=0)
        factor = ratio(np.nansum(region.counts, axis=0), expected, 1.0)
        self.lift[-1] = np.log(factor.clip(1e-9))[nearest_observed_step(region)]

        # A unit of the fit is known better, and that is what fills the gaps in its counts.
        design = Design(cells, self.support, np.arange(len(self.times)))
        by_step = problem.by_step(self.coefficients, self.times)
        flat = np.zeros((len(cells), len(self.times)), np.float32)
        bare = cells.totals(self.support.density(design, by_step, flat))
        at_knots = evaluate([field], problem.space, problem.space.knots)[0]
        offset = self.support.offset[:, None]
        fitted = (bare + offset) * np.exp(problem.space.spread(at_knots) + field.own).T - offset
        self.lift[:-1] = np.log(ratio(fitted, smooth, 1.0).clip(1e-2, 1e6)) - field.own.T

    def _draw(self, draws: int, seed: int) -> tuple[list[Floats], list[Field]]:
        coefficients, fields = [], []
        for draw in range(draws):
            rng = np.random.default_rng([seed, draw])
            state = self.posterior.draw(rng)
            coefficients.append(state.coefficients)
            fields.append(draw_field(self.posterior, state, self.times, rng))
        return coefficients, at_one_range(fields, self.posterior.problem.space, self.field.range)

    def _densities(
        self, cells: Cells, unit: Ints, coefficients: list[Floats], fields: list[Field]
    ) -> Floats:
        problem = self.posterior.problem
        spacing = self.field.range / NODES_PER_RANGE
        lattice = Lattice.around(cells.xy, spacing, self.cell_size, np.float32)
        at_nodes = evaluate(fields, problem.space, lattice.nodes)
        design = Design(cells, self.support, np.arange(len(self.times)))
        densities = np.empty((len(fields), len(cells), len(self.times)), np.float32)
        for draw, field in enumerate(fields):
            by_unit = self.lift.astype(np.float32)
            by_unit[:-1] += field.own.T
            effect = lattice.interpolate(at_nodes[draw])
            effect += by_unit.take(unit, axis=0)
            by_step = problem.by_step(coefficients[draw], self.times)
            densities[draw] = self.support.density(design, by_step, effect)
        return densities

    def _unit(self, cells: Cells) -> Ints:
        return cells.position_in(self.study_ids, self.member)
