"""Evaluates trees on a tile of rows at once, with one bit per row and no branches.

Number a tree's leaves from left to right. Each split separates two neighbouring leaves, and its
mask holds the rows that end to the right of that boundary. It follows from the masks of the
boundaries on either side of its subtree: `upper | lower & goes_right`. The Gray codes of
neighbouring leaves differ in one bit, so flipping that bit under each mask spells out every
row's leaf. A split thus costs a few vector instructions per 512 rows.
"""

import numpy as np
from numba import njit

from finegrid.core.arrays import Floats, Ints

SPLIT = np.dtype(
    [
        ("cut", np.uint32),
        ("feature", np.uint32),
        ("mask", np.uint16),
        ("lower", np.uint16),
        ("upper", np.uint16),
        ("bit", np.uint16),
    ]
)
# The masks of a tree's two outer boundaries. A split at depth d uses mask FIRST_FREE + d.
ALL_ROWS, NO_ROWS, FIRST_FREE = 0, 1, 2
WORDS = 64
TILE = 64 * WORDS
# A row's rank among a feature's cuts is compared in two digits, which keeps the tables in cache.
BASE = 64


@njit(cache=True, nogil=True)
def sum_trees(
    columns: Floats,
    cuts: Floats,
    cut_starts: Ints,
    splits: np.ndarray,
    split_starts: Ints,
    leaves: Floats,
    leaf_starts: Ints,
) -> Floats:
    """The sum of the trees for each row of (features, rows) values."""
    features, rows = columns.shape
    table_starts = np.zeros(features + 1, np.int64)
    for feature in range(features):
        high_digits = (cut_starts[feature + 1] - cut_starts[feature]) // BASE + 2
        table_starts[feature + 1] = table_starts[feature] + BASE + high_digits
    deepest = FIRST_FREE
    for split in splits:
        deepest = max(deepest, split.mask)
    tables = np.empty((table_starts[-1], WORDS), np.uint64)
    masks = np.zeros((deepest + 1, WORDS), np.uint64)
    masks[ALL_ROWS] = ~np.uint64(0)
    planes = np.zeros((32, WORDS), np.uint64)
    code_bytes = planes.reshape(-1).view(np.uint8).reshape(4, TILE)
    sums = np.zeros((rows + TILE - 1) // TILE * TILE)

    for start in range(0, rows, TILE):
        for feature in range(features):
            _tabulate(
                columns[feature, start : start + TILE],
                cuts[cut_starts[feature] : cut_starts[feature + 1]],
                tables[table_starts[feature] : table_starts[feature + 1]],
            )
        total = sums[start : start + TILE]
        for tree in range(len(split_starts) - 1):
            values = leaves[leaf_starts[tree] : leaf_starts[tree + 1]]
            used = 8 if len(values) <= 256 else 32
            planes[:used] = 0
            for index in range(split_starts[tree], split_starts[tree + 1]):
                split = splits[index]
                low = np.uint64(table_starts[split.feature] + split.cut % BASE)
                high = np.uint64(table_starts[split.feature] + BASE + split.cut // BASE)
                above = high + np.uint64(1)
                mask, lower, upper, bit = split.mask, split.lower, split.upper, split.bit
                for word in range(tables.shape[1]):
                    right = tables[above, word] | tables[high, word] & tables[low, word]
                    beyond = masks[upper, word] | masks[lower, word] & right
                    masks[mask, word] = beyond
                    planes[bit, word] ^= beyond
            for first in range(0, used, 8):
                _transpose(planes, first)
            if used == 8:
                for row in range(TILE):
                    total[row] += values[code_bytes[0, row]]
            else:
                for row in range(TILE):
                    code = 0
                    for byte in range(4):
                        code |= code_bytes[byte, row] << 8 * byte
                    total[row] += values[code]
    return sums[:rows]


@njit(cache=True, nogil=True)
def _tabulate(values: Floats, cuts: Floats, table: np.ndarray) -> None:
    """Mask the rows by the two digits of the number of cuts below them.

    Entry d has the rows whose low digit is above d, and entry BASE + d those whose high digit
    is at least d.
    """
    if not len(cuts):
        return
    # Most cells hold none of most amounts, and rows below every cut need no bits.
    rows, above, count = np.empty(TILE, np.uint32), np.empty(TILE, np.float32), 0
    for row in range(len(values)):
        rows[count], above[count] = row, values[row]
        count += values[row] > cuts[0]
    # All rows bisect in step, so that no row waits for a branch.
    rank = np.zeros(count, np.uint32)
    span = len(cuts)
    while span:
        half = np.uint32((span + 1) // 2)
        probes = cuts[half - 1 :]
        for index in range(count):
            rank[index] += half * (probes[rank[index]] < above[index])
        span //= 2
    table[:] = 0
    table[BASE] = ~np.uint64(0)
    for index in range(count):
        # This place in the masks is the one that `_transpose` turns into byte number `row`.
        row, low = rows[index], rank[index] % BASE
        word, bit = row // 8 % WORDS, np.uint64(1) << np.uint64(row % 8 * 8 + row // (8 * WORDS))
        if low:
            table[low - 1, word] |= bit
        table[BASE + rank[index] // BASE, word] |= bit
    for entry in range(len(table) - 2, -1, -1):
        if entry != BASE - 1:
            for word in range(WORDS):
                table[entry, word] |= table[entry + 1, word]


@njit(cache=True, nogil=True)
def _transpose(planes: np.ndarray, first: int) -> None:
    """Turn eight planes of one bit per row into one byte per row, in place."""
    eight = planes[first : first + 8]
    for gap, pattern in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        shift, kept = np.uint64(gap), np.uint64(pattern)
        for plane in range(8):
            if not plane & gap:
                for word in range(planes.shape[1]):
                    swap = (eight[plane, word] >> shift ^ eight[plane + gap, word]) & kept
                    eight[plane + gap, word] ^= swap
                    eight[plane, word] ^= swap << shift
