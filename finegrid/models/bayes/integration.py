"""Numerical integration over a few parameters: Newton's method, then importance sampling.

The parameters are scores with a standard normal prior. A new value of the first (the range) is
far dearer than one of the second (rho), and that one than the rest; both routines exploit this.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.stats import qmc

from finegrid.core.arrays import Floats, Ints

LogDensity = Callable[[Floats], float]
DIFFERENCE = 5e-3


class Proposal(NamedTuple):
    """A Student-t around `centre`, with a lower-triangular scale."""

    centre: Floats
    scale: Floats
    degrees: int = 10

    def log_density(self, points: Floats) -> Floats:
        dimension, degrees = len(self.centre), self.degrees
        standard = linalg.solve_triangular(self.scale, (points - self.centre).T, lower=True)
        constant = special.gammaln((degrees + dimension) / 2) - special.gammaln(degrees / 2)
        constant -= dimension / 2 * np.log(degrees * np.pi) + np.log(self.scale.diagonal()).sum()
        return constant - (degrees + dimension) / 2 * np.log1p((standard**2).sum(axis=0) / degrees)


class WeightedPoints(NamedTuple):
    """Weighted draws. Each was evaluated a little way off, at `nodes`, to share decompositions."""

    scores: Floats
    nodes: Floats
    weights: Floats

    @property
    def effective(self) -> float:
        return float(1 / (self.weights**2).sum())

    def resample(self, size: int, rng: np.random.Generator) -> Ints:
        """Equally weighted picks in random order. Repeats stay adjacent, as in a Markov chain."""
        running = np.cumsum(self.weights)
        picks = np.searchsorted(running / running[-1], (rng.random() + np.arange(size)) / size)
        return picks[np.argsort(rng.permutation(len(running))[picks], kind="stable")]


def find_mode(density: LogDensity, start: Floats, *, hold_first: bool = False) -> Proposal:
    """Climb by Newton steps on finite differences, and give the normal approximation."""
    free = np.eye(len(start))[int(hold_first) :]
    point, height = start, density(start)
    for _ in range(50):
        gradient, hessian = _derivatives(density, point, height, DIFFERENCE * free)
        values, vectors = np.linalg.eigh(-hessian)
        # No direction is taken as much wider than its prior, nor as curving upwards.
        covariance = (vectors / np.maximum(np.abs(values), 0.5)) @ vectors.T
        step = covariance @ gradient
        if step @ gradient < (1 if hold_first else 0.1):
            break
        step = (step / max(1, np.abs(step).max())) @ free
        for length in 0.4 ** np.arange(6):
            if (reached := density(point + length * step)) > height:
                point, height = point + length * step, reached
                break
        else:
            break
    return Proposal(point, np.linalg.cholesky(covariance))


def _derivatives(
    density: LogDensity, point: Floats, height: float, steps: Floats
) -> tuple[Floats, Floats]:
    up = np.array([density(point + step) for step in steps])
    down = np.array([density(point - step) for step in steps])
    hessian = np.diag(up + down - 2 * height)
    for i, j in combinations(range(len(steps)), 2):
        both = density(point + steps[i] + steps[j])
        hessian[i, j] = hessian[j, i] = both - up[i] - up[j] + height
    return (up - down) / (2 * DIFFERENCE), hessian / DIFFERENCE**2


def importance_sample(
    density: LogDensity,
    proposal: Proposal,
    sizes: Sequence[int],
    rng: np.random.Generator,
    enough: float = np.inf,
) -> WeightedPoints:
    """Draw batches of these sizes, until they are worth `enough` independent draws.

    Each batch has a proposal adapted to all before it. Every draw is weighed against the mixture
    of all proposals, so a stray one in a shoulder loses its weight as the later ones cover it.
    """
    proposals, batches = [], []
    for size in sizes:
        proposals.append(proposal)
        scores, nodes = _propose(proposal, size, rng)
        batches.append((scores, nodes, [density(node) for node in nodes]))
        scores, nodes, heights = map(np.concatenate, zip(*batches, strict=True))
        parts = [each.log_density(nodes) for each in proposals]
        mixture = special.logsumexp(parts, axis=0, b=np.array(sizes)[: len(parts), None])
        points = WeightedPoints(scores, nodes, special.softmax(heights - mixture))
        if points.effective >= enough:
            break
        proposal = _adapt(proposal, points)
    return points


def _propose(proposal: Proposal, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Quasi-random draws, and the nodes at which to weigh them.

    The ratio of target to proposal varies slowly, so it is taken from the nearest node of a
    lattice in the two dear directions. The draws themselves stay continuous.
    """
    centre, scale, degrees = proposal
    dimension = len(centre)
    uniform = qmc.Halton(dimension + 1, seed=rng).random(size).clip(1e-9, 1 - 1e-9)
    stretch = np.sqrt(degrees / special.chdtri(degrees, uniform[:, -1:]))
    standard = special.ndtri(uniform[:, :-1]) * stretch
    spacing = np.minimum(1, 0.35 / scale.diagonal()[:2])
    snapped = standard.copy()
    snapped[:, :2] = np.round(standard[:, :2] / spacing) * spacing
    order = np.lexsort((snapped[:, 1], snapped[:, 0]))
    standard, snapped = standard[order], snapped[order]
    return centre + standard @ scale.T, centre + (snapped[:, None, :] * scale).sum(axis=2)


def _adapt(proposal: Proposal, points: WeightedPoints) -> Proposal:
    """Move a proposal towards its weighted draws, as far as their number allows.

    A posterior that needs this is far from normal, so the tails also become heavier.
    """
    trust = points.effective / (points.effective + 2 * len(proposal.centre))
    mean = points.weights @ points.scores
    centre = trust * mean + (1 - trust) * proposal.centre
    spread = (points.scores - centre).T * points.weights @ (points.scores - centre)
    covariance = trust * spread + (1 - trust) * proposal.scale @ proposal.scale.T
    return Proposal(centre, np.linalg.cholesky(covariance), degrees=4)
