"""How a unit's count may lie among its pieces, around the shares that a map gives them.

It is a gamma process whose intensity is the map times a log-Gaussian field. A second Gaussian
field is censored: land is vacant in its troughs, and holds unmapped homes on its crests.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from finegrid.core.arrays import Floats, Ints, hold_under, ratio, spans

WAVES, PATCH_OCTAVES = 12, 3
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
# Draws are made for about this many pieces x draws at a time.
PATCH_VALUES = 2**22
# Factors are held within exp(-30) and exp(30), so that float32 neither underflows nor overflows.
LOG_LIMIT = 30
SMALLEST_SHAPE = 1e-6
# A piece is empty if it holds less than this share of what an even spread would give it.
EMPTY = 1e-5
# Relative densities count as lying in this range, and no land is more surely vacant than this.
THINNEST, DENSEST, MOST_VACANT = 0.01, 10, 0.85


class Scatter(NamedTuple):
    """One unit's parameters. Each `power` is that of the unit's usual density over a piece's.

    The gamma process has the total shape `concentration`, and placing each of `people` at random
    adds to its variance. The log field has the SD `field_sd`. Its waves fall through `octaves` from
    twice the unit's width, and each octave has `falloff` times the amplitude of the one above.

    The censored field has waves of about `wavelength` metres, and the share `coherence` of its
    variance is common to the unit. Land is vacant with the odds `vacant_odds`. Unmapped homes
    stand on it with the `unmapped_chance`, at `unmapped_weight` times the unit's mean density for
    each SD by which the field is higher still.
    """

    concentration: float
    people: float
    field_sd: float
    field_power: float
    octaves: float
    falloff: float
    vacant_odds: float
    vacant_power: float
    wavelength: float
    coherence: float
    unmapped_chance: float
    unmapped_weight: float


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
        width: float,
        xy: Floats,
        surfaces: Floats | None,
        scatter: Scatter,
        amplitudes: Floats,
        stream: Callable[[int], np.random.Generator],
    ) -> None:
        self.surfaces, self.amplitudes, self.stream = surfaces, amplitudes, stream
        self.draws = amplitudes.shape[-1]
        by_area = area / area.sum()
        shares = ratio(counts, counts.sum(axis=0), otherwise=0.0)
        shares[:, ~shares.any(axis=0)] = by_area[:, None]
        usual = shares.mean(axis=1)
        density = ratio(usual, by_area)
        density = (density / (density @ usual)).clip(THINNEST, DENSEST)
        shares[shares < 1e-15] = 0
        self.shares = np.ascontiguousarray(shares.T, np.float32)
        self.unmapped = (scatter.unmapped_weight * by_area).astype(np.float32)
        self.least = (EMPTY * by_area).astype(np.float32)

        shape = usual / (1 / scatter.concentration + 1 / scatter.people)
        self.shape = shape.clip(SMALLEST_SHAPE).astype(np.float32)

        rng = stream(0)
        waves = _waves(xy, 2 * width, scatter.octaves, scatter.falloff, rng)
        # Centred on the count, the field moves people about and leaves their total nearly alone.
        waves -= usual.astype(np.float32) @ waves
        sd = scatter.field_sd * density**-scatter.field_power
        self.waves = waves * sd.astype(np.float32)[:, None]

        odds = scatter.vacant_odds * density**-scatter.vacant_power
        self.vacant = np.minimum(odds / (1 + odds), MOST_VACANT).astype(np.float32)
        self.crest = -float(special.ndtri(scatter.unmapped_chance))
        longest = scatter.wavelength * 2 ** (PATCH_OCTAVES / 2)
        local = _waves(xy, longest, PATCH_OCTAVES, 1, rng) * (1 - scatter.coherence) ** 0.5
        self.patch_waves = np.pad(local, [(0, 0), (0, 1)], constant_values=scatter.coherence**0.5)
        self.patch_amplitudes = rng.standard_normal((2 * WAVES + 1, self.draws), np.float32)

    def patches(self, pieces: Ints, totals: Floats, ceiling: Floats | None) -> Iterator[Patch]:
        """Draws that add up to `totals`, which are (time steps, draws), under any ceiling."""
        parts = list(spans(len(pieces), PATCH_VALUES // self.draws))
        sums = None
        if len(parts) > 1:
            sums = np.sum([list(map(_sum, self._weights(part))) for part in parts], axis=0)
        for part in parts:
            steps = self._counts(part, totals, sums)
            if ceiling is not None:
                steps = map(partial(hold_under, ceiling=ceiling[part, None]), steps)
            yield Patch(pieces[part], self.shape[part], steps)

    def _counts(self, part: slice, totals: Floats, sums: Floats | None) -> Iterator[Floats]:
        for step, weights in enumerate(self._weights(part)):
            weights *= (1 / (_sum(weights) if sums is None else sums[step])).astype(np.float32)
            weights *= weights > self.least[part, None]
            weights *= totals[step].astype(np.float32)
            yield weights

    def _weights(self, part: slice) -> Iterator[Floats]:
        waves, shape, vacant = self.waves[part], self.shape[part, None], self.vacant[part, None]
        relief = self.patch_waves[part] @ self.patch_amplitudes
        lasting = log_gamma(shape, self.draws, self.stream(1 + part.start))
        lasting -= np.log(shape * (1 - vacant)) + (waves**2).sum(axis=1, keepdims=True) / 2
        # Vacant land keeps a trace of weight, which counts if the whole unit is vacant.
        lasting -= np.float32(LOG_LIMIT) * (relief < special.ndtri(vacant))
        np.exp(lasting.clip(-LOG_LIMIT, LOG_LIMIT, out=lasting), out=lasting)
        if self.surfaces is not None:
            surfaces = self.surfaces[part].astype(np.float32).clip(1e-4)
            lasting *= surfaces[:, np.arange(self.draws) % surfaces.shape[1]]
        unmapped = self.unmapped[part, None] * (relief - self.crest).clip(0)
        for shares, amplitudes in zip(self.shares[:, part], self.amplitudes, strict=True):
            weights = waves @ amplitudes
            np.exp(weights, out=weights)
            weights *= lasting
            weights *= shares[:, None]
            weights += unmapped
            yield weights


def log_gamma(shape: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Logs of gamma variates as (shapes, draws). The variates of small shapes would underflow.

    Each is one of shape + 1, by Wilson and Hilferty's cube, times a power of a uniform. Unlike
    rejection, this is smooth in the shape, which fitting the constants needs.
    """
    shape, size = shape.astype(np.float32).reshape(-1, 1), (shape.size, draws)
    variance = 1 / (9 * (shape + 1))
    root = rng.standard_normal(size, np.float32) * np.sqrt(variance)
    root += 1 - variance
    logs = 3 * np.log(root.clip(0.05, out=root), out=root)
    logs += np.log(shape + 1)
    logs -= rng.standard_exponential(size, np.float32) / shape
    return logs


def _waves(
    xy: Floats, longest: float, octaves: float, falloff: float, rng: np.random.Generator
) -> Floats:
    """(pieces, 2 x WAVES) loadings that make a field of variance 1 from standard normals."""
    octave, turn = octaves * (np.arange(WAVES) + 0.5) / WAVES, GOLDEN_ANGLE * np.arange(WAVES)
    turn += rng.uniform(0, np.pi)
    frequency = 2 * np.pi / longest * 2**octave
    angles = ((xy - xy[0]) @ (frequency * [np.cos(turn), np.sin(turn)])).astype(np.float32)
    size = (falloff**octave / np.linalg.norm(falloff**octave)).astype(np.float32)
    return np.hstack([np.cos(angles) * size, np.sin(angles) * size])


def _sum(weights: Floats) -> Floats:
    """Column sums, in runs short enough that float32 loses nothing to speak of."""
    runs = spans(len(weights), 512)
    return np.sum([weights[run].sum(axis=0) for run in runs], axis=0, dtype=float)
