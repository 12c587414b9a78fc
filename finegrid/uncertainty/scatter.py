"""How a unit's count may lie among its pieces, around the shares that a map gives them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from finegrid.core.arrays import Floats, Ints, ratio, spans
from finegrid.uncertainty.residuals import Errors

# Wavelengths fall through four octaves from twice the unit's width.
WAVES, OCTAVES = 12, 4
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
# Draws are made for about this many pieces x draws at a time.
PATCH_VALUES = 2**22
# Factors are held within exp(-30) and exp(30), so that float32 neither underflows nor overflows.
LOG_LIMIT = 30
SMALLEST_SHAPE = 1e-6
# In this share of a unit's draws the map is taken to mislead.
MISLED = 0.08
# Errors of small zones average out over a unit, so a closer fit than this earns no more trust.
LEAST_SPREAD = 0.18
# Km2 of built-up land, up to which a unit is taken as one place.
NEIGHBOURHOOD = 1.0


@dataclass(frozen=True)
class Scatter:
    """The three ways in which the truth departs from a map inside a unit.

    Shares follow a gamma process of this `concentration`, times a smooth field whose log has the
    SD `field_sd`. Where the map misleads, the part `even` of the count is spread by area instead.
    """

    concentration: float
    field_sd: float
    even: float

    @classmethod
    def implied_by(cls, errors: Errors, lived: float, people: float | None = None) -> Self:
        """The scatter under a model with these errors, in a unit whose count fills `lived` km2.

        `people` is the count if it is of whole things, which adds the variance of placing each
        at random.
        """
        spread, neighbourhoods = max(errors.spread, LEAST_SPREAD), max(lived / NEIGHBOURHOOD, 1)
        # Clumps do not grow with a large unit. Its neighbourhoods differ smoothly instead.
        clumping = min(0.23 * spread**2, 1) / neighbourhoods + (1 / max(people, 1) if people else 0)
        field_variance = min(0.16 * spread + spread**2 * np.log2(neighbourhoods), 1)
        return cls(1 / clumping, float(np.sqrt(field_variance)), min(5 * spread**2, 1))


def lived_area(counts: Floats, area: Floats) -> float:
    """The area that a count would fill at the density at which it is mapped, on average.

    >>> lived_area(np.array([5.0, 5.0, 0.0]), np.ones(3))
    2.0
    """
    shares = ratio(counts, counts.sum(keepdims=True))
    return float(1 / (ratio(shares**2, area).sum() or np.inf))


@dataclass(frozen=True, eq=False)
class Patch:
    """Some pieces of one unit. `steps` yields their draws, (pieces, draws), for each time step.

    `shape` is each piece's gamma shape: the smaller it is, the more its count lies in one spot.
    """

    pieces: Ints
    shape: Floats
    steps: Iterator[Floats]


class UnitScatter:
    """Draws of one unit's pieces. `stream(k)` gives the unit's `k`th random generator."""

    def __init__(
        self,
        counts: Floats,
        area: Floats,
        xy: Floats,
        surfaces: Floats | None,
        scatter: Scatter,
        amplitudes: Floats,
        stream: Callable[[int], np.random.Generator],
    ) -> None:
        self.surfaces, self.amplitudes, self.stream = surfaces, amplitudes, stream
        self.draws = amplitudes.shape[-1]
        by_area = area / area.sum()
        self.by_area = by_area.astype(np.float32)
        # The even part is first taken off the shares, so the mean stays wherever they can bear it.
        shares = ratio(counts, counts.sum(axis=0), otherwise=0.0)
        shares[:, ~shares.any(axis=0)] = by_area[:, None]
        shares -= MISLED * scatter.even * by_area[:, None]
        shares[shares < 1e-15] = 0
        shares /= shares.sum(axis=0)
        self.shares = np.ascontiguousarray(shares.T, np.float32)
        usual = shares.mean(axis=1)
        self.shape = (scatter.concentration * usual).clip(SMALLEST_SHAPE).astype(np.float32)

        rng = stream(0)
        strata = (rng.permutation(self.draws) + rng.random(self.draws)) / self.draws
        self.even = scatter.even * (strata < MISLED)
        octave, turn = OCTAVES * (np.arange(WAVES) + 0.5) / WAVES, GOLDEN_ANGLE * np.arange(WAVES)
        turn += rng.uniform(0, np.pi)
        frequency = np.pi / (1000 * np.sqrt(area.sum())) * 2**octave
        angles = ((xy - xy[0]) @ (frequency * [np.cos(turn), np.sin(turn)])).astype(np.float32)
        self.waves = np.hstack([np.cos(angles), np.sin(angles)])
        self.waves *= np.float32(scatter.field_sd / np.sqrt(WAVES))
        # Centred on the count, the field moves people about and leaves their total nearly alone.
        self.waves -= usual.astype(np.float32) @ self.waves

    def patches(self, pieces: Ints, totals: Floats) -> Iterator[Patch]:
        """Draws that add up to `totals`, which are (time steps, draws)."""
        parts = list(spans(len(pieces), PATCH_VALUES // self.draws))
        sums = None
        if len(parts) > 1:
            sums = np.sum([list(map(_sum, self._weights(part))) for part in parts], axis=0)
        for part in parts:
            yield Patch(pieces[part], self.shape[part], self._counts(part, totals, sums))

    def _counts(self, part: slice, totals: Floats, sums: Floats | None) -> Iterator[Floats]:
        evenly = np.outer(self.by_area[part], self.even.astype(np.float32))
        for step, weights in enumerate(self._weights(part)):
            whole = _sum(weights) if sums is None else sums[step]
            weights *= ((1 - self.even) / whole).astype(np.float32)
            weights += evenly
            weights *= totals[step].astype(np.float32)
            yield weights

    def _weights(self, part: slice) -> Iterator[Floats]:
        waves, shape = self.waves[part], self.shape[part, None]
        persistent = log_gamma(shape, self.draws, self.stream(1 + part.start))
        persistent -= np.log(shape) + (waves**2).sum(axis=1, keepdims=True) / 2
        np.exp(persistent.clip(-LOG_LIMIT, LOG_LIMIT, out=persistent), out=persistent)
        if self.surfaces is not None:
            surfaces = self.surfaces[part].astype(np.float32).clip(1e-4)
            persistent *= surfaces[:, np.arange(self.draws) % surfaces.shape[1]]
        for shares, amplitudes in zip(self.shares[:, part], self.amplitudes, strict=True):
            weights = waves @ amplitudes
            np.exp(weights, out=weights)
            weights *= persistent
            weights *= shares[:, None]
            yield weights


def log_gamma(shape: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Logs of gamma variates as (shapes, draws). The variates of small shapes would underflow."""
    shape, size = shape.astype(np.float32).reshape(-1, 1), (shape.size, draws)
    logs = np.log(rng.standard_gamma(shape + 1, size, np.float32).clip(1e-30))
    logs -= rng.standard_exponential(size, np.float32) / shape
    return logs


def _sum(weights: Floats) -> Floats:
    """Column sums, in runs short enough that float32 loses nothing to speak of."""
    runs = spans(len(weights), 512)
    return np.sum([weights[run].sum(axis=0) for run in runs], axis=0, dtype=float)
