"""Numerical integration over a few parameters: Newton's method, then importance sampling.

The parameters are scores with a standard normal prior. A new value of the first (the range) is
far dearer than one of the second (rho), and that one than the rest; both routines exploit this.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from finegrid.core.arrays import Floats, Ints

LogDensity = Callable[[Floats], float]
DIFFERENCE = 5e-3


class Proposal(NamedTuple):
    """A Student-t around `centre`, with a lower-triangular scale."""

    centre: Floats
    scale: Floats
    degrees: int = 10


class Points(NamedTuple):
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
    density: LogDensity, proposal: Proposal, size: int, rng: np.random.Generator
) -> Points:
    """Weigh quasi-random draws from the proposal.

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
    nodes = centre + (snapped[:, None, :] * scale).sum(axis=2)
    distance = (snapped**2).sum(axis=1) / degrees
    log_ratio = np.array([density(node) for node in nodes])
    log_ratio += (degrees + dimension) / 2 * np.log1p(distance)
    return Points(centre + standard @ scale.T, nodes, special.softmax(log_ratio))


def adapt(proposal: Proposal, points: Points) -> Proposal:
    """Move a proposal towards its weighted draws, as far as their number allows.

    A posterior that needs this is far from normal, so the tails also become heavier.
    """
    trust = points.effective / (points.effective + 2 * len(proposal.centre))
    mean = points.weights @ points.scores
    centre = trust * mean + (1 - trust) * proposal.centre
    spread = (points.scores - centre).T * points.weights @ (points.scores - centre)
    covariance = trust * spread + (1 - trust) * proposal.scale @ proposal.scale.T
    return Proposal(centre, np.linalg.cholesky(covariance), degrees=4)
