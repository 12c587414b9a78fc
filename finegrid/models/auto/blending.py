"""What other cities add to the stack: their own map, and how thin the thin places are."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from finegrid.core.arrays import Floats
from finegrid.core.lessons import Lessons
from finegrid.models.auto.stacking import EVIDENCE, LEAST_WEIGHT, SplitTest


@dataclass(frozen=True)
class Verdict:
    """What the units say of the stack and of the typical map.

    `stacked` is the sum of the stack's weights, and `usual` the mean of its log density over the
    count. The errors are those of the split test, and `evidence` is the t statistic of the typical
    map's gain on an even spread.
    """

    stacked: float
    usual: float
    stack_error: float
    typical_error: float = 1.0
    evidence: float = -np.inf

    def with_typical(self, totals: Floats, test: SplitTest, area: Floats) -> Self:
        error = float(test.errors(totals).sum())
        return replace(self, typical_error=error, evidence=test.evidence(totals, area))


@dataclass(frozen=True)
class Blend:
    """Powers of the stack and of the typical map, and one more below the log density `thin`."""

    stack: float
    typical: float
    thinning: float
    thin: float

    @classmethod
    def given(cls, verdict: Verdict, lessons: Lessons) -> Self:
        """The typical map counts as far as the units do not speak against it.

        It also fills in for the part of the stack that they could not vouch for.
        """
        tolerated = lessons["tolerance"] * verdict.stack_error
        margin = np.log((tolerated + 1e-12) / (verdict.typical_error + 1e-12))
        trust = expit(margin / lessons["softness"]) * np.interp(-verdict.evidence, EVIDENCE, (1, 0))
        # Below this, the typical map costs its prediction time and changes nothing.
        trust *= trust >= LEAST_WEIGHT
        share = float(trust * lessons["odds"] / (1 + lessons["odds"]))
        typical = share + (trust - share) * (1 - verdict.stacked) * lessons["filling"]
        informed = min((1 - share) * verdict.stacked + typical, 1)
        thin = verdict.usual + np.log(lessons["thin_below"])
        return cls(1 - share, *map(float, (typical, informed * lessons["thinning"], thin)))

    def factor(self, stack: Floats, typical: Floats) -> Floats:
        """What multiplies the stack, from the logs of two densities over the study's mean."""
        blended = self.stack * stack + self.typical * typical
        return np.exp(blended - stack + self.thinning * np.minimum(blended - self.thin, 0))
