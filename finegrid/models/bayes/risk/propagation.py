"""The fast engine for counts: expectation propagation, then importance sampling.

Each count's likelihood is replaced by a normal site that gives its unit's linked risk the right
mean and variance. A Laplace approximation matches the mode instead, which is biased for rare
events. The sum over cells is linearised at the posterior mean.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from finegrid.core.arrays import Floats
from finegrid.models.bayes.integration import find_mode, importance_sample
from finegrid.models.bayes.posterior import IMPOSSIBLE
from finegrid.models.bayes.priors import Hyper
from finegrid.models.bayes.risk.problem import LINK_LIMIT, RiskDraws, RiskProblem

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
ROUNDS, MOST_SWEEPS, SETTLED = 3, 30, 0.2
# A step moves no unit's linked rate by more than this.
LONGEST_STEP = 2.0
LEAST_PRECISION = 1e-5
DRAWS_PER_POINT = 4


class Sites(NamedTuple):
    """Normal stand-ins for the counts, as (time steps, units)."""

    mean: Floats
    precision: Floats


class Line(NamedTuple):
    """The units' linked mean rates at the prior mean, by their slopes at another point."""

    offset: Floats
    slopes: Floats


class Given:
    """The posterior at one setting of the hyperparameters, with the units' own terms summed out."""

    def __init__(self, problem: RiskProblem, line: Line, sites: Sites, hyper: Hyper) -> None:
        self.problem, self.line, self.sites, self.hyper = problem, line, sites, hyper
        lasting, passing = problem.own_sds(hyper)
        # Within a unit, the noise is diagonal plus a constant, and so is its inverse.
        self.diagonal = problem.known / (1 / sites.precision + passing**2)
        self.common = lasting**2 / (1 + lasting**2 * self.diagonal.sum(axis=0))
        prior, prior_size = problem.precision(hyper)
        self.weighted = self._over_noise(line.slopes.transpose(2, 0, 1)).reshape(len(prior), -1)
        prior += self.weighted @ line.slopes.reshape(-1, len(prior))
        self.factor = linalg.cholesky(prior, lower=True, overwrite_a=True, check_finite=False)
        residual = sites.mean - line.offset
        self.shift = linalg.cho_solve((self.factor, True), self.weighted @ residual.ravel())
        self.pull = self._over_noise(residual - line.slopes @ self.shift)
        size = 2 * np.log(self.factor.diagonal()).sum() - prior_size
        size -= np.log(self.diagonal[problem.known]).sum()
        size += np.log1p(lasting**2 * self.diagonal.sum(axis=0)).sum()
        self._sites_evidence = -(np.vdot(residual, self.pull) + size) / 2

    @property
    def log_evidence(self) -> float:
        """That of the sites, corrected by how each count's own likelihood differs from its site."""
        return float(self._sites_evidence + self._tilted[0])

    @property
    def better_sites(self) -> Sites:
        return self._tilted[1]

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Latent vectors, and the units' linked risks as (draws, time steps, units)."""
        problem, sites = self.problem, self.sites
        normal = rng.standard_normal((len(self.shift), size))
        shifts = self.shift + linalg.solve_triangular(self.factor, normal, "T", lower=True).T
        linked = self.line.offset + (self.line.slopes @ shifts.T).transpose(2, 0, 1)
        linked += problem.own_terms(self.hyper, linked.shape, rng)
        noise = rng.standard_normal(linked.shape) / np.sqrt(sites.precision)
        pull = self._over_noise(sites.mean - linked - noise)
        lasting, passing = problem.own_sds(self.hyper)
        linked += passing**2 * pull + lasting**2 * pull.sum(axis=1, keepdims=True)
        return problem.prior_mean + shifts, linked

    def _over_noise(self, values: Floats) -> Floats:
        weighted = values * self.diagonal
        if self.common.any():
            weighted -= self.diagonal * (self.common * weighted.sum(axis=-2, keepdims=True))
        return weighted

    @cached_property
    def _tilted(self) -> tuple[float, Sites]:
        """Each count's true likelihood, times what all other sites say of its unit."""
        problem, known = self.problem, self.problem.known
        explained = linalg.solve_triangular(self.factor, self.weighted, lower=True)
        inverse = self.diagonal - self.common * self.diagonal**2
        inverse = (inverse - np.einsum("ij,ij->j", explained, explained).reshape(known.shape))[
            known
        ]
        site, precision = self.sites.mean[known], self.sites.precision[known]
        mean = site - self.pull[known] / inverse
        variance = (1 / inverse - 1 / precision).clip(1e-10)

        # The nodes follow the present marginal, which may be far narrower than the cavity.
        width = 1 / (1 / variance + precision)
        centre = width * (mean / variance + site * precision)
        steps = np.sqrt(width)[:, None] * NODES
        cases, exposure = problem.cases[known][:, None], problem.exposure[known][:, None]
        linked = (centre[:, None] + steps).clip(-LINK_LIMIT, LINK_LIMIT)
        logs = problem.family.log_likelihood(cases, exposure, linked, self.hyper.nugget_sd)
        logs += (
            precision[:, None] * (linked - site[:, None]) ** 2 - np.log(precision)[:, None]
        ) / 2
        top = logs.max(axis=1)
        weights = WEIGHTS * np.exp(logs - top[:, None])
        mass = weights.sum(axis=1)
        moved = (weights * steps).sum(axis=1) / mass
        spread = (weights * (steps - moved[:, None]) ** 2).sum(axis=1) / mass
        # A tilt beyond the nodes collapses onto the last one, and is approached in turns.
        new = (1 / spread.clip(width / 4) - 1 / variance).clip(LEAST_PRECISION)
        better = Sites(self.sites.mean.copy(), self.sites.precision.copy())
        better.precision[known] = new
        better.mean[known] = centre + moved + (centre + moved - mean) / (variance * new)
        return float((top + np.log(mass)).sum()), better


class FastRisk:
    def __init__(self, problem: RiskProblem) -> None:
        self.problem, self.latent = problem, problem.prior_mean
        self.sites = Sites(*problem.family.rough(problem.cases, problem.exposure))
        scores = np.where(np.isin(problem.prior.names, ["range", "rho"]), 0.0, -0.5)
        for _ in range(ROUNDS):
            self._settle(problem.prior.hyper(scores))
            self.proposal = find_mode(self._density, scores)
            scores, before = self.proposal.centre, scores
            if np.linalg.norm(np.linalg.solve(self.proposal.scale, scores - before)) < 1:
                break
        self._settle(problem.prior.hyper(scores))

    def draws(self, size: int, seed: int) -> RiskDraws:
        rng, prior = np.random.default_rng(seed), self.problem.prior
        wanted = max(size / DRAWS_PER_POINT, 30)
        proposal = self.proposal._replace(scale=1.2 * self.proposal.scale, degrees=6)
        points = importance_sample(self._density, proposal, [int(0.6 * wanted)] * 8, rng, wanted)
        picks, repeats = np.unique(points.resample(size, rng), return_counts=True)
        parts = []
        for pick, repeat in zip(picks, repeats, strict=True):
            hyper = prior.hyper(points.nodes[pick])
            sites = Given(self.problem, self.line, self.sites, hyper).better_sites
            parts.append(Given(self.problem, self.line, sites, hyper).draw(repeat, rng))
        # Repeats stay adjacent, as in a Markov chain, so that effective sizes are not flattered.
        order = np.argsort(rng.permutation(len(picks)).repeat(repeats), kind="stable")
        latent, linked = (np.concatenate(each)[order] for each in zip(*parts, strict=True))
        hypers = prior.values(points.scores[picks.repeat(repeats)[order]])
        figures = {"points": len(points.weights), "effective points": round(points.effective, 1)}
        return RiskDraws(hypers, latent, linked, 1, figures)

    def _density(self, scores: Floats) -> float:
        """The evidence is stationary in the sites, so those of the mode serve all around it."""
        try:
            given = Given(self.problem, self.line, self.sites, self.problem.prior.hyper(scores))
        except np.linalg.LinAlgError:
            return IMPOSSIBLE
        return given.log_evidence - float(scores @ scores) / 2

    def _settle(self, hyper: Hyper) -> None:
        """Move the sites, and the point of linearisation, until both rest."""
        problem, summing = self.problem, self.problem.summing
        for sweep in range(MOST_SWEEPS):
            linked, slopes = summing(self.latent), summing.slopes(self.latent)
            self.line = Line(linked - slopes @ (self.latent - problem.prior_mean), slopes)
            given = Given(problem, self.line, self.sites, hyper)
            step = problem.prior_mean + given.shift - self.latent
            length = np.abs(summing(self.latent + step) - linked).max()
            # Later steps are damped, in case they swing.
            share = 1.0 if sweep < 5 else 0.5
            self.latent = self.latent + step * min(share, LONGEST_STEP / (length + 1e-12))
            old, new = self.sites, given.better_sites
            precision = (1 - share) * old.precision + share * new.precision
            mean = old.mean + (new.mean - old.mean) * share * new.precision / precision
            self.sites = Sites(mean, precision)
            if sweep and np.linalg.norm(given.factor.T @ step) < SETTLED:
                break
