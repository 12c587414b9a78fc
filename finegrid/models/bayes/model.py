"""The model `bayes`."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.errors import InputError, require_choice
from finegrid.core.region import Region
from finegrid.models.base import Model
from finegrid.models.bayes.field import (
    NODES_PER_RANGE,
    Field,
    Lattice,
    at_one_range,
    draw_field,
    evaluate,
    mean_field,
)
from finegrid.models.bayes.memo import Memo
from finegrid.models.bayes.posterior import FastPosterior, Posterior
from finegrid.models.bayes.priors import Priors
from finegrid.models.bayes.problem import Problem, Structure, require_count
from finegrid.models.bayes.support import CellSupport, Design, Support, UnitSupport

SUPPORTS: dict[str, type[Support]] = {"cell": CellSupport, "unit": UnitSupport}
LIKELIHOODS = ("normal", "student_t", "poisson", "negative_binomial")


class Bayes(Model):
    """Covariates, a Matérn x AR(1) field, a persistent term per unit and a nugget.

    By default density is defined per cell and summed over each unit inside the likelihood.
    `support="unit", unit_term=False, time_terms=0` is the model of "Evaluating spatial
    statistical and machine learning models in urban dynamic population mapping".
    """

    def __init__(
        self,
        *,
        support: Literal["cell", "unit"] = "cell",
        smoothness: float = 1,
        unit_term: bool = True,
        time_terms: int = 4,
        priors: Priors | Mapping[str, Any] | None = None,
        knots: int | None = None,
        engine: Literal["fast", "pymc"] = "fast",
        likelihood: str = "normal",
        nuts: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.support = support
        self.smoothness = smoothness
        self.unit_term = unit_term
        self.time_terms = time_terms
        self.priors = priors
        self.knots = knots
        self.engine = engine
        self.likelihood = likelihood
        self.nuts = nuts
        self.seed = seed

    def fit(self, region: Region) -> Self:
        require_choice("engine", self.engine, ("fast", "pymc"))
        if self.engine == "fast" and self.likelihood in LIKELIHOODS[1:]:
            raise InputError(f'likelihood = "{self.likelihood}" needs engine = "pymc". Add that.')
        region = region.observed()
        self.support_, problem = self._pose(region)
        self.posterior_: Posterior = FastPosterior(problem, self.seed)
        self.ids_, self.times_ = region.units.ids, region.times
        self.field_ = mean_field(self.posterior_, self.times_.positions)
        self._surfaces = Memo(1)
        self.lift_ = 0.0
        return self

    def predict(self, cells: Cells) -> Floats:
        return self._densities(cells, [self.posterior_.coefficients], [self.field_])[0]

    def sample(self, cells: Cells, draws: int, seed: int = 0) -> Floats:
        """Draws of the smooth density as (draws, cells, time steps), in float32."""
        require_count("draws", draws, 1)
        surfaces = self._surfaces.get((draws, seed), lambda: self._draw_surfaces(draws, seed))
        return self._densities(cells, *surfaces)

    def _pose(self, region: Region) -> tuple[Support, Problem]:
        require_choice("support", self.support, SUPPORTS)
        require_choice("likelihood", self.likelihood, LIKELIHOODS)
        structure = Structure(
            self.smoothness, self.unit_term, self.time_terms, self.priors, self.knots
        )
        support = SUPPORTS[self.support](region)
        times, mean = region.times.positions[support.steps], support.mean(region)
        scales = np.ones(len(region))
        return support, Problem(region.xy, times, support.response, mean, scales, structure)

    def _draw_surfaces(self, draws: int, seed: int) -> tuple[list[Floats], list[Field]]:
        posterior = self.posterior_
        streams = [np.random.default_rng([seed, draw]) for draw in range(draws)]
        states = [posterior.draw(rng) for rng in streams]
        fields = [
            draw_field(posterior, state, self.times_.positions, rng)[0]
            for state, rng in zip(states, streams, strict=True)
        ]
        fields = at_one_range(fields, posterior.problem.space, self.field_.range)
        return [state.coefficients for state in states], fields

    def _densities(self, cells: Cells, coefficients: list[Floats], fields: list[Field]) -> Floats:
        problem, positions = self.posterior_.problem, self.times_.positions
        lattice = Lattice.around(cells.xy, self.field_.range / NODES_PER_RANGE)
        at_nodes = evaluate(fields, problem.space, lattice.nodes) + self.lift_
        design = Design(cells, self.support_, np.arange(len(positions)))
        densities = np.empty((len(fields), len(cells), len(positions)), np.float32)
        for density, values, field in zip(densities, coefficients, at_nodes, strict=True):
            predictor = design.predictor(problem.by_step(values, positions))
            density[:] = self.support_.density(predictor, lattice.interpolate(field))
        return densities
