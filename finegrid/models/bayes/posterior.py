"""What a fit gives, and the fast engine that gives it without a Markov chain."""

import logging
from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize

from finegrid.core.arrays import Floats, Ints
from finegrid.models.bayes.covariance import Covariance
from finegrid.models.bayes.integration import Proposal, WeightedPoints, find_mode, importance_sample
from finegrid.models.bayes.leave_out import LeftOut, leave_sites_out, mix_left_out
from finegrid.models.bayes.memo import Memo
from finegrid.models.bayes.panel import Conditional, Panel
from finegrid.models.bayes.priors import Hyper
from finegrid.models.bayes.problem import Problem

log = logging.getLogger(__name__)

# Predictions average over this many settings of the hyperparameters.
POINTS, FEW_POINTS = 48, 8
ROUNDS = 6
IMPOSSIBLE = -1e30
# The linearised mean is trusted for moves of the fitted values up to this sum of squared SDs.
TRUSTED = 10
# A fall in deviance that moves no coefficient by more than about a third of its SD.
SETTLED = 0.1


class State(NamedTuple):
    """Everything but the field. `latent` stands in for a response that is not normal."""

    hyper: Hyper
    coefficients: Floats
    latent: Floats | None = None


class PosteriorDraws(NamedTuple):
    """Equally weighted states, chain after chain, and their hyperparameters by name.

    `shift` takes the states' coefficients to those that are reported.
    """

    states: list[State]
    hyper: dict[str, Floats]
    chains: int
    diverging: Floats | None = None
    shift: Floats | float = 0.0

    @property
    def coefficients(self) -> Floats:
        return np.array([state.coefficients for state in self.states]) + self.shift


def thinned(draws: int, chains: int, size: int) -> Ints:
    """Evenly spaced positions in each chain, `size` in all if there are more.

    >>> thinned(10, 2, 4).tolist()
    [0, 4, 5, 9]
    """
    length = draws // chains
    within = np.linspace(0, length - 1, min(length, -(-size // chains))).astype(int)
    return (length * np.arange(chains)[:, None] + within).ravel()


class Posterior(ABC):
    """`states`, under `weights`, are few enough to average predictions over."""

    problem: Problem
    panel: Panel
    states: list[State]
    weights: Floats
    chains = 1

    @abstractmethod
    def draws(self, size: int, seed: int) -> PosteriorDraws:
        """Draws for summaries of the parameters."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> State:
        """One draw to predict with."""

    @abstractmethod
    def residual(self, state: State) -> Floats:
        """What is left for the field and the noise, as (steps, sites)."""

    @abstractmethod
    def log_likelihood(self, state: State) -> Floats:
        """The log density of each site's values, given all else, for leaving it out."""

    @abstractmethod
    def diagnostics(self) -> dict[str, float]:
        """How well the posterior was computed."""

    def few_states(self) -> list[tuple[State, float]]:
        """States and their weights, for a mean and a variance."""
        return list(zip(self.states, self.weights, strict=True))

    def covariance(self, state: State) -> Covariance:
        return self.panel.covariance(state.hyper)

    def observe(self, signal: Floats, hyper: Hyper, rng: np.random.Generator) -> Floats:
        """Simulate the response around all but its nugget."""
        noise = hyper.nugget_sd * self.problem.space.scales
        return signal + noise * rng.standard_normal(signal.shape)

    @cached_property
    def averaged(self) -> Self:
        """The posterior that `draws` come from, and whose residuals go with them."""
        return self

    @property
    def coefficients(self) -> Floats:
        """Their posterior mean."""
        return np.tensordot(self.weights, [state.coefficients for state in self.states], 1)

    @property
    def typical(self) -> Hyper:
        """The posterior median of each hyperparameter."""
        values = np.array([state.hyper for state in self.states])
        median = np.quantile(values, 0.5, axis=0, weights=self.weights, method="inverted_cdf")
        return Hyper(*median.tolist())


class FastPosterior(Posterior):
    """Coefficients are integrated out exactly, and hyperparameters by importance sampling.

    A mean that is not linear is first linearised at the joint mode. Far from there, the linear
    model has peaks that the curved one lacks, so hyperparameters that lead there are weighed by
    the curved one.
    """

    proposal: Proposal
    _at_mode: Conditional | None = None
    _shift: Floats | float = 0.0

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self._draws = problem, Memo(1)
        mode = self._climb()
        if not problem.mean.linear:
            self._at_mode = self.panel.given(problem.prior.hyper(self.proposal.centre))
        rng = np.random.default_rng(seed)
        self.points = importance_sample(self._density, self.proposal, [POINTS] * 3, rng, POINTS / 4)
        kept = self.points.weights > 1e-3 / POINTS
        self.weights = self.points.weights[kept] / self.points.weights[kept].sum()
        hypers = map(problem.prior.hyper, self.points.nodes[kept])
        # A curved mean is exact only where it was linearised, so predictions stay there.
        linear = problem.mean.linear
        self.states = [State(h, self.panel.given(h).mean if linear else mode) for h in hypers]

    def draws(self, size: int, seed: int) -> PosteriorDraws:
        return self._draws.get((size, seed), lambda: self.averaged._sample(size, seed))

    def draw(self, rng: np.random.Generator) -> State:
        hyper = self.states[rng.choice(len(self.states), p=self.weights)].hyper
        return State(hyper, self.panel.given(hyper).draw(rng))

    def few_states(self) -> list[tuple[State, float]]:
        # Each state holds all the spread of the coefficients and the field, so a few will do.
        middles = (np.arange(FEW_POINTS) + 0.5) / FEW_POINTS
        picks = np.searchsorted(np.cumsum(self.weights), middles)
        return [(self.states[pick], 1 / FEW_POINTS) for pick in picks]

    def residual(self, state: State) -> Floats:
        return self.panel.residual(state.coefficients)

    def log_likelihood(self, state: State) -> Floats:
        return self._left_out(state.hyper).log_density

    def left_out(self) -> LeftOut:
        """Each site as the others predict it, in closed form."""
        return mix_left_out([self._left_out(state.hyper) for state in self.states], self.weights)

    def diagnostics(self) -> dict[str, float]:
        points = self.points
        return {"points": len(points.weights), "effective points": round(points.effective, 1)}

    @cached_property
    def averaged(self) -> Self:
        """This posterior with the mean linearised over all its spread, instead of at the mode.

        A layer that has all but emptied its cells can empty them further at no cost. The mode
        sits at the edge of that long tail, and its slopes take the tail for as steep as the edge.
        """
        if self._at_mode is None:
            return self
        wide, given = copy(self), self._at_mode
        wide.problem = problem = copy(self.problem)
        prior, coefficients = problem.prior, self.states[0].coefficients
        hyper, covariance = prior.hyper(self.proposal.centre), 0.0
        for turn in range(ROUNDS):
            root = np.einsum("tk,ckd->tcd", self.panel.curves, given.root())
            # A wide spread begets a narrow one and the reverse, so each turn goes only half way.
            covariance += (root @ root.transpose(0, 2, 1) - covariance) / min(turn + 1, 2)
            problem.mean = self.problem.mean.averaged(covariance)
            coefficients, gain = wide._descend(coefficients, hyper, 15)
            given = wide._at_mode = wide.panel.given(hyper)
            if gain < SETTLED:
                break
        wide.proposal = find_mode(wide._density, self.proposal.centre)
        # Only the spread is taken from here. Reported coefficients stay those that draw the map.
        wide._shift = self._at_mode.mean - wide.panel.given(prior.hyper(wide.proposal.centre)).mean
        return wide

    def _left_out(self, hyper: Hyper) -> LeftOut:
        panel, given = self.panel, self.panel.given(hyper)
        uncertain = panel.along(given.root())
        return leave_sites_out(panel.covariance(hyper), panel.residual(given.mean), uncertain)

    def _density(self, scores: Floats) -> float:
        return self._evaluate(scores, self.problem.prior.hyper(scores))[0]

    def _evaluate(self, scores: Floats, hyper: Hyper) -> tuple[float, Conditional | None]:
        """The log density of some scores, and the coefficients' conditional there."""
        try:
            given = self.panel.given(hyper)
        except np.linalg.LinAlgError:
            # Only settings far out in the tails are singular to working precision.
            return IMPOSSIBLE, None
        height = given.log_evidence - float(scores @ scores) / 2
        if self._at_mode and self._at_mode.distance(given.mean) > TRUSTED:
            covariance = self.panel.covariance(hyper)
            linear, _ = self._misfit(self.panel.residual(given.mean), covariance)
            curved, _ = self._misfit(self.problem.residual(given.mean), covariance)
            height -= max(curved - linear, 0) / 2
        return height, given

    def _misfit(self, residual: Floats, covariance: Covariance) -> tuple[float, Floats]:
        """The deviance of residuals, and half its gradient."""
        known, residual = np.isfinite(residual), np.nan_to_num(residual)
        pinning = self.problem.mean.anchor * known / known.sum() ** 2
        pull = covariance.solve(residual) + pinning * residual.sum()
        return float(np.vdot(residual, pull)), pull

    def _climb(self) -> Floats:
        """Alternate between the coefficients and the hyperparameters until both rest."""
        problem = self.problem
        coefficients: Floats = np.zeros(problem.shape)
        scores = np.where(np.isin(problem.prior.names, ["range", "rho"]), 0.0, -0.5)
        self.panel = problem.linearised(coefficients)
        if not problem.mean.linear:
            for _ in range(2):
                coefficients, _ = self._descend(coefficients, problem.prior.hyper(scores), 4)
        least, steadiest = np.inf, None
        for hold_range, enough in (True, 10), (False, 1):
            gain = 0 if problem.mean.linear else np.inf
            for remaining in reversed(range(ROUNDS)):
                self.proposal = find_mode(self._density, scores, hold_first=hold_range)
                scores = self.proposal.centre
                if gain < enough or not remaining:
                    break
                rest = self.proposal, self.panel, coefficients
                coefficients, gain = self._descend(coefficients, problem.prior.hyper(scores), 15)
                if not hold_range and gain < least:
                    least, steadiest = gain, rest
        # The last round may have leapt to a false peak, where the coefficients do not rest.
        given = self.panel.given(problem.prior.hyper(scores))
        if steadiest and given.distance(coefficients) > TRUSTED:
            self.proposal, self.panel, coefficients = steadiest
        return coefficients

    def _descend(self, start: Floats, hyper: Hyper, steps: int) -> tuple[Floats, float]:
        """Move the coefficients, and `panel` with them. Also give the fall in deviance.

        The first step is Gauss-Newton's. Softplus bends more than that allows for, and plain
        Gauss-Newton steps would zigzag, so the later ones learn the rest of the curvature.
        """
        problem, covariance = self.problem, self.panel.covariance(hyper)
        given = self.panel.given(hyper)
        root, heights = given.root(), []

        def deviance(move: Floats) -> tuple[float, Floats]:
            coefficients = start + root @ move
            value, slopes = problem.mean.expand(problem.by_step(coefficients))
            misfit, pull = self._misfit(problem.y - problem.course.explainable(value), covariance)
            pull = problem.course.explainable(pull)
            standard = coefficients / given.prior_sd
            gradient = standard / given.prior_sd - (slopes * pull).sum(axis=2) @ self.panel.curves
            heights.append(misfit + np.vdot(standard, standard))
            return heights[-1] / 2, np.tensordot(gradient, root, 2)

        options = {"maxiter": steps, "gtol": 0.02, "maxcor": 15}
        found = optimize.minimize(
            deviance, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
        end = start + root @ found.x
        self.panel = problem.linearised(end)
        return end, heights[0] - 2 * found.fun

    def _sample(self, size: int, seed: int) -> PosteriorDraws:
        rng, prior = np.random.default_rng(seed), self.problem.prior
        proposal, points = self.proposal, self.points
        # Where the data say little, the field and the unit term can stand in for each other. That
        # gives long shoulders, which a few points around the mode miss however even their weights.
        vague = np.linalg.norm(proposal.scale, axis=1).max() > 0.3
        batch = max(size // 3, 2 * POINTS)
        sizes = [max(size, POINTS)]
        if vague or points.effective < 0.6 * len(points.weights):
            proposal = proposal._replace(scale=1.5 * proposal.scale, degrees=4)
            sizes = [batch] * 3
        visited: list[State | None] = []

        def density(scores: Floats) -> float:
            # Draw the coefficients now, while their conditional is at hand.
            hyper = prior.hyper(scores)
            height, given = self._evaluate(scores, hyper)
            visited.append(State(hyper, given.draw(rng)) if given and height > IMPOSSIBLE else None)
            return height

        points = importance_sample(density, proposal, sizes + [batch] * 8, rng, 0.55 * size)
        _report_efficiency(points, size)
        picks = points.resample(size, rng)
        states = [state for pick in picks if (state := visited[pick])]
        return PosteriorDraws(states, prior.values(points.scores[picks]), 1, shift=self._shift)


def _report_efficiency(points: WeightedPoints, size: int) -> None:
    if points.effective < 0.05 * size:
        log.warning(
            "The posterior of bayes has an awkward shape: %d draws are worth only %.0f independent "
            'ones. Treat its parameter summaries as rough, or check them with engine = "pymc".',
            size,
            points.effective,
        )
