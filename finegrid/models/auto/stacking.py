"""Weights for a geometric mean of maps, chosen by how well it splits merged neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize

from finegrid.core.arrays import Floats, Ints, ratio, sum_by
from finegrid.core.metrics import on_wrong_side
from finegrid.core.neighbours import nearest_others
from finegrid.core.offsets import log_offset, log_ratio

NEIGHBOURS = 4
# Below this a member costs its prediction time and changes nothing.
LEAST_WEIGHT = 0.03
# With few units a poor member can win weight by luck. Its own record counts as this many units.
PRIOR_UNITS = 20
# The stack counts for nothing below the first t statistic, and in full above the second.
EVIDENCE = 1.5, 2.5
# Few units can prove little, so the first member then has this weight on trust. It fades between
# these numbers of units.
PRESUMED, FEW_UNITS = 0.5, (8, 20)
# Nor does a modest gain on a few large units carry over to cells. There the stack counts in full
# below the first share of an even spread's error, and for nothing above the second.
CLEAR_GAIN = 0.4, 0.6


@dataclass(frozen=True, eq=False)
class SplitTest:
    """Each unit is merged with each of its neighbours, and a model must split their total.

    That is the job of downscaling, one level up. Unlike the error of held-out totals, it gives
    no credit for regional levels, which allocation fixes anyway.
    """

    first: Ints
    second: Ints
    counts: Floats

    @classmethod
    def between_neighbours(cls, xy: Floats, counts: Floats) -> Self:
        nearest = nearest_others(xy, NEIGHBOURS)[1]
        return cls(np.repeat(np.arange(len(xy)), nearest.shape[1]), nearest.ravel(), counts)

    def errors(self, predicted: Floats) -> Floats:
        """Per pair, the count put on the wrong side, as a share of all pairs' counts."""
        first, second = self.counts[self.first], self.counts[self.second]
        wrong = on_wrong_side(first, second, predicted[self.first], predicted[self.second])
        return ratio(wrong, (first + second).sum())

    def likeness(self, predicted: Floats) -> float:
        """How far neighbours share their log residuals, from 0 to 1."""
        residuals = log_ratio(self.counts, predicted, log_offset(self.counts.mean()))
        residuals -= residuals.mean()
        shared = np.sum(residuals[self.first] * residuals[self.second])
        own = np.sum(residuals[self.first] ** 2)
        return float(ratio(np.array(shared), np.array(own)).clip(0, 1))

    def evidence(self, predicted: Floats, baseline: Floats) -> float:
        """A t statistic of the log ratio of two errors, allowing for pairs that share a unit.

        Each pair enters as its share of each error, so that no one unit can decide it.
        """
        if not len(self.first):
            return 0.0
        own, other = self.errors(predicted) + 1e-12, self.errors(baseline) + 1e-12
        shift, units = other / other.sum() - own / own.sum(), len(self.counts)
        by_unit = sum_by(self.first, shift, units) + sum_by(self.second, shift, units)
        return float(ratio(np.log(other.sum() / own.sum()), np.sqrt((by_unit**2).sum() / 2)))


def stack(logs: Floats, area: Floats, unit: Ints, test: SplitTest) -> tuple[Floats, float]:
    """Weights for held-out log densities (members, cells), and the evidence for using them.

    The weights add up to at most one, and what is left flattens the map. Without evidence that
    the members beat an even spread, they are all zero, unless units are too few to give any.
    """

    def totals(weights: Floats) -> Floats:
        return sum_by(unit, area * np.exp(weights @ logs), len(test.counts))

    members = len(logs)
    even = totals(np.zeros(members))

    def loss(weights: Floats) -> float:
        return float(np.log(test.errors(totals(weights)).sum() + 1e-12))

    alone = np.array([loss(weights) for weights in np.eye(members)])
    doubt = (alone - alone.min()) * PRIOR_UNITS / len(test.counts)
    weights = optimize.minimize(
        lambda weights: loss(weights) + doubt @ weights,
        np.full(members, 1 / members),
        method="SLSQP",
        bounds=[(0, 1)] * members,
        constraints=optimize.LinearConstraint(np.ones(members), ub=1),
        # Wide differences step over the kinks of absolute errors.
        options={"eps": 0.01, "ftol": 1e-5},
    ).x.round(2)
    kept = np.where(weights >= LEAST_WEIGHT, weights, 0)
    weights = kept * ratio(np.minimum(weights.sum(), 1), kept.sum())
    evidence = test.evidence(totals(weights), even)
    few = np.interp(len(test.counts), FEW_UNITS, (1, 0))
    modest = np.interp(np.exp(loss(weights) - loss(np.zeros(members))), CLEAR_GAIN, (0, 1))
    trust = np.interp(evidence, EVIDENCE, (0, 1)) * (1 - few * modest)
    presumed = np.eye(members)[0] * few * PRESUMED
    return trust * weights + (1 - trust) * presumed, evidence
