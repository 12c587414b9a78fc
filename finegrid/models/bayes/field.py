"""The latent field away from the sites: its posterior mean, and coherent draws of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from finegrid.core.arrays import Floats, spans
from finegrid.models.bayes.kernels import matern_frequencies
from finegrid.models.bayes.posterior import Posterior, State
from finegrid.models.bayes.priors import Hyper
from finegrid.models.bayes.problem import Problem
from finegrid.models.bayes.space import Space

WAVES = 128
NODES_PER_RANGE = 16
BATCH = 512


@dataclass(frozen=True)
class Field:
    """A surface per time step: kernels around the knots, plus plane waves if it is a draw.

    The waves are a draw from the prior, and the kernels bend it through the data. Each draw has
    frequencies of its own, so across draws the mean and covariance are exactly the posterior's.
    `own` is the persistent term of each site of the fit, as (steps, sites).
    """

    range: float
    weights: Floats
    own: Floats
    frequencies: Floats
    phases: Floats
    amplitudes: Floats

    def waves(self, offsets: Floats) -> Floats:
        """(steps, points), at offsets from the first knot."""
        angles = (self.frequencies @ offsets.T).astype(np.float32)
        angles += self.phases.astype(np.float32)[:, None]
        return self.amplitudes.astype(np.float32) @ np.cos(angles, out=angles)


def at_one_range(fields: Sequence[Field], space: Space, range_: float) -> list[Field]:
    """Keep the values at the knots, but interpolate them all with one kernel, which is faster."""
    values = np.empty((len(fields), *fields[0].weights.shape))
    for own, members in _by_range(fields):
        values[members] = [fields[k].weights for k in members] @ space.correlation(own)
    weights = space.solve(values.reshape(-1, len(space.knots)), range_).reshape(values.shape)
    return [replace(f, range=range_, weights=w) for f, w in zip(fields, weights, strict=True)]


def evaluate(fields: Sequence[Field], space: Space, points: Floats) -> Floats:
    """(fields, steps, points), in float32."""
    values = np.empty((len(fields), len(fields[0].weights), len(points)), np.float32)
    groups = list(_by_range(fields))
    for batch in spans(len(points), BATCH):
        offsets = points[batch] - space.knots[0]
        for range_, members in groups:
            kernels = np.ascontiguousarray(space.to_knots(points[batch], range_).T)
            for k in members:
                values[k, :, batch] = fields[k].weights @ kernels + fields[k].waves(offsets)
    return values


def _by_range(fields: Sequence[Field]) -> Iterator[tuple[float, list[int]]]:
    for range_ in dict.fromkeys(field.range for field in fields):
        yield range_, [k for k, field in enumerate(fields) if field.range == range_]


def mean_field(posterior: Posterior, times: Floats) -> Field:
    """The posterior mean, interpolated at the typical range."""
    problem, none = posterior.problem, np.empty((len(times), 0))
    parts, own = [], np.zeros(1)
    for state, weight in zip(posterior.states, posterior.weights, strict=True):
        pull = posterior.covariance(state).solve(posterior.residual(state))
        weights, share = _kriged(problem, state.hyper, times, weight * pull)
        own = own + share
        parts.append(Field(state.hyper.range, weights, none, np.empty((0, 2)), np.empty(0), none))
    parts = at_one_range(parts, problem.space, posterior.typical.range)
    return replace(parts[0], weights=np.sum([part.weights for part in parts], axis=0), own=own)


def draw_field(
    posterior: Posterior, state: State, times: Floats, rng: np.random.Generator
) -> Field:
    """Draw the field and the sites' own terms, given a state."""
    problem, space = posterior.problem, posterior.problem.space
    covariance = posterior.covariance(state)
    hyper = covariance.hyper
    every, index = np.unique(np.concatenate([problem.times, times]), return_inverse=True)
    seen, wanted = np.split(index, [len(problem.times)])
    amplitudes = problem.course.paths(every, hyper.rho, hyper.field_sds, WAVES, rng)
    amplitudes *= np.sqrt(2 / WAVES)
    frequencies = matern_frequencies(WAVES, hyper.range, space.smoothness, rng)
    phases = rng.uniform(0, 2 * np.pi, WAVES)
    own = space.scales * problem.course.paths(
        every, hyper.rho, hyper.unit_sds, len(space.sites), rng
    )
    prior = Field(hyper.range, np.empty(0), own[seen], frequencies, phases, amplitudes[seen])
    noise = hyper.nugget_sd * space.scales * rng.standard_normal(problem.y.shape)
    simulated = space.spread(prior.waves(space.knots - space.knots[0])) + prior.own + noise
    pull = covariance.solve(posterior.residual(state) - simulated)
    weights, bent = _kriged(problem, hyper, times, pull)
    return replace(prior, weights=weights, own=own[wanted] + bent, amplitudes=amplitudes[wanted])


def _kriged(problem: Problem, hyper: Hyper, times: Floats, pull: Floats) -> tuple[Floats, Floats]:
    """The field's weights and the sites' own terms that follow from solved residuals."""
    field, own = (
        problem.course.covariance(times, hyper.rho, sds) @ pull
        for sds in (hyper.field_sds, hyper.unit_sds)
    )
    return problem.space.gather(field), problem.space.scales**2 * own
