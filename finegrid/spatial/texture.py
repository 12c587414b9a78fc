"""Grey-level co-occurrence measures in a moving window, and the moments of a band."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit

from finegrid.core.arrays import Floats, Ints, ratio
from finegrid.runtime.errors import InputError

MEASURES = ("homogeneity", "dissimilarity", "entropy", "second_moment")
SPECTRAL = ("NIR_MN", "NIR_SD", "NIR_SKEW", "NIR_KURT", *MEASURES)


@dataclass(frozen=True)
class Glcm:
    """Pairs of pixels `shift` apart within a `window`, counted both ways, on `levels` of grey."""

    window: int = 7
    shift: int = 5
    levels: int = 32

    def __post_init__(self) -> None:
        if self.window % 2 == 0 or not 0 < self.shift < self.window or not 2 <= self.levels <= 256:
            raise InputError(
                "Texture needs an odd `window`, a `shift` of at least 1 that is smaller, and 2 to "
                f"256 `levels`, not {self.window}, {self.shift} and {self.levels}."
            )

    def measures(self, grey: Ints) -> Floats:
        """The four MEASURES around each pixel, as (4, rows, columns), averaged over 4 directions.

        A negative grey level is nodata. Pairs with one are left out, as are those past the edge.

        >>> Glcm(3, 1).measures(np.zeros((3, 3), int))[:, 1, 1].tolist()
        [1.0, 0.0, 0.0, 1.0]
        """
        padded = np.pad(grey.astype(np.int16), self.window // 2, constant_values=-1)
        slant = round(self.shift / math.sqrt(2))
        sums, directions = np.zeros((4, *grey.shape)), np.zeros(grey.shape)
        for down, across in ((0, self.shift), (slant, slant), (self.shift, 0), (slant, -slant)):
            _slide(padded, self.window, down, across, self.levels, sums, directions)
        directions[(directions == 0) | (grey < 0)] = np.nan
        return np.divide(sums, directions, out=sums)


PAPER_GLCM = Glcm()


def spectral_attributes(
    band: Floats, span: tuple[float, float], glcm: Glcm, mean: Callable[[Floats], Floats]
) -> dict[str, Floats]:
    """The SPECTRAL attributes of zones, given their `mean` of the known pixels of any layer.

    The grey levels divide `span` evenly. Kurtosis is the excess over a normal distribution's.
    """
    low, width = span[0], (span[1] - span[0]) or 1.0
    scaled = (band.astype(float) - low) / width
    grey = np.nan_to_num(np.floor(scaled * glcm.levels).clip(0, glcm.levels - 1), nan=-1)
    scaled -= 0.5
    square = scaled * scaled
    m1, m2, m3, m4 = mean(scaled), mean(square), mean(square * scaled), mean(square * square)
    variance = m2 - m1**2
    # What is left of a flat zone's variance is rounding, and has no shape.
    variance[variance < 1e-7 * m2] = 0
    moments = (
        low + width * (m1 + 0.5),
        width * np.sqrt(variance),
        ratio(m3 - 3 * m1 * m2 + 2 * m1**3, variance**1.5, np.nan),
        ratio(m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4, variance**2, np.nan) - 3,
    )
    textures = map(mean, glcm.measures(grey.astype(np.int16)))
    return dict(zip(SPECTRAL, (*moments, *textures), strict=True))


@njit(cache=True, nogil=True)
def _slide(
    grey: Ints, window: int, down: int, across: int, levels: int, sums: Floats, directions: Floats
) -> None:
    """Move the window along each row, updating its matrix by the pairs that leave and enter."""
    tall, wide, inset = window - down, window - abs(across), max(-across, 0)
    n_log_n, closeness = np.zeros(2 * tall * wide + 1), np.zeros(levels)
    for n in range(1, len(n_log_n)):
        n_log_n[n] = n * math.log(n)
    for gap in range(levels):
        closeness[gap] = 1 / (1 + gap * gap)
    matrix = np.zeros(levels * levels, np.int32)
    rows, columns = directions.shape
    for row in range(rows):
        pairs, gaps, squares, close, logs = 0, 0, 0, 0.0, 0.0
        # The last steps only empty the matrix for the next row.
        for step in range(columns + 2 * wide - 1):
            for change, column in ((-1, step - wide), (1, step)):
                if not 0 <= column < columns + wide - 1:
                    continue
                for r in range(row, row + tall):
                    a, b = grey[r, column + inset], grey[r + down, column + inset + across]
                    if a < 0 or b < 0:
                        continue
                    # Only the upper half is kept. A pair of equals counts twice in one entry.
                    gap, entry = abs(a - b), min(a, b) * levels + max(a, b)
                    entries = 1 + (gap > 0)
                    old = matrix[entry]
                    new = matrix[entry] = old + change * (3 - entries)
                    pairs, gaps = pairs + change, gaps + change * gap
                    close += change * closeness[gap]
                    squares += entries * (new * new - old * old)
                    logs += entries * (n_log_n[new] - n_log_n[old])
            centre = step - wide + 1
            if pairs and 0 <= centre < columns:
                share = 1 / pairs
                sums[0, row, centre] += close * share
                sums[1, row, centre] += gaps * share
                sums[2, row, centre] += max(n_log_n[2 * pairs] - logs, 0.0) * share / 2
                sums[3, row, centre] += squares * share * share / 4
                directions[row, centre] += 1
