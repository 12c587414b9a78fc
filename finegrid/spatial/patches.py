"""Patches of land cover: the connected pixels of one class within one zone."""

import math

import numpy as np
import pandas as pd
from numba import njit

from finegrid.core.arrays import Floats, Ints


def find_patches(cover: Ints, zones: Ints, pixel: tuple[float, float]) -> pd.DataFrame:
    """One row per patch under the 8-neighbour rule, for all zones in one pass.

    `cover` and `zones` count from 0, and a negative number in either leaves a pixel out. `pixel`
    is its height and width in metres. The columns are `zone`, `cover`, `pixels`, `area` (ha),
    `sides` (of pixels, on the perimeter), `edge` (metres shared with other classes of the zone),
    and FRAGSTATS' `shape`, `contig`, `gyrate` and `enn`.

    >>> cover = np.array([[1, 0, 0, 1], [1, 0, 0, 0]])
    >>> find_patches(cover, np.zeros_like(cover), (10, 10))[["pixels", "edge", "enn"]]
       pixels  edge   enn
    0       2  20.0  30.0
    1       5  40.0   NaN
    2       1  20.0  30.0
    """
    height, width = map(float, pixel)
    classes = max(int(cover.max(initial=0)), 0) + 1
    known = (cover >= 0) & (zones >= 0)
    kinds = np.pad(
        np.where(known, zones.astype(np.int64) * classes + cover, -1), 1, constant_values=-1
    )
    flat, columns = kinds.ravel(), kinds.shape[1]
    # A run is a stretch of one patch along a row, so there are no more patches than runs.
    breaks = np.flatnonzero(flat[1:] != flat[:-1])
    runs = np.column_stack([breaks[:-1] + 1, breaks[1:]])[flat[breaks[1:]] >= 0]
    patch_of, table = _fill(flat, columns, classes, len(runs), height, width)
    kind, pixels, joins, corners, edge, gyrate = table.T
    kind = kind.astype(np.int64)

    runs = runs[np.argsort(flat[runs[:, 0]], kind="stable")]
    starts = np.flatnonzero(np.diff(flat[runs[:, 0]], prepend=-1, append=-1))
    first, last = np.ascontiguousarray(runs.T)
    nearest = np.full(len(kind), np.inf)
    _nearest(first, last, patch_of[first], starts, columns, height, width, nearest)
    sides = 4 * pixels - joins
    return pd.DataFrame(
        {
            "zone": kind // classes,
            "cover": kind % classes,
            "pixels": pixels.astype(np.int64),
            "area": pixels * height * width / 1e4,
            "sides": sides,
            "edge": edge,
            "shape": sides / fewest_sides(pixels),
            "contig": (2 * joins + corners) / (12 * pixels),
            "gyrate": np.where(pixels > 1, gyrate, math.sqrt(height * width) / 2),
            "enn": np.where(np.isfinite(nearest), nearest, np.nan),
        }
    )


def fewest_sides(pixels: Floats) -> Floats:
    """The perimeter of the most compact shape that so many pixels can form.

    >>> fewest_sides(np.array([1, 2, 4, 5, 7])).tolist()
    [4.0, 6.0, 8.0, 10.0, 12.0]
    """
    return 2 * np.ceil(2 * np.sqrt(pixels))


@njit(cache=True, nogil=True)
def _fill(
    kinds: Ints, columns: int, classes: int, room: int, height: float, width: float
) -> tuple[Ints, Floats]:
    """Flood each patch in turn, and count what its pixels border on."""
    steps = (-1, 1, -columns, columns, -columns - 1, -columns + 1, columns - 1, columns + 1)
    patch_of, queue = np.full(len(kinds), -1, np.int64), np.empty(len(kinds), np.int64)
    table, patches = np.empty((room, 6)), 0
    in_row, in_column = np.zeros(len(kinds) // columns), np.zeros(columns)
    for seed in range(len(kinds)):
        kind = kinds[seed]
        if kind < 0 or patch_of[seed] >= 0:
            continue
        zone_start = kind - kind % classes
        queue[0], patch_of[seed] = seed, patches
        size, done, joins, corners, edge = 1, 0, 0, 0, 0.0
        while done < size:
            at = queue[done]
            done += 1
            in_row[at // columns] += 1
            in_column[at % columns] += 1
            for side in range(8):
                other = at + steps[side]
                if kinds[other] == kind:
                    joins, corners = joins + (side < 4), corners + (side >= 4)
                    if patch_of[other] < 0:
                        queue[size], patch_of[other] = other, patches
                        size += 1
                elif side < 4 and zone_start <= kinds[other] < zone_start + classes:
                    edge += height if side < 2 else width
        # FRAGSTATS takes gyration about the medians of the patch's area, not about its centroid.
        y, x = _median(in_row, seed // columns, size), _median(in_column, seed % columns, size)
        spread = 0.0
        for at in queue[:size]:
            down, across = (at // columns - y) * height, (at % columns - x) * width
            spread += math.sqrt(down * down + across * across)
        row = table[patches]
        row[0], row[1], row[2], row[3] = kind, size, joins, corners
        row[4], row[5] = edge, spread / size
        patches += 1
    return patch_of, table[:patches]


@njit(cache=True, nogil=True)
def _median(counts: Floats, at: int, total: int) -> float:
    """Where the unbroken stretch of counts around `at` is halved. It is cleared for reuse."""
    while counts[at - 1]:
        at -= 1
    median, lacking = 0.0, total / 2
    while counts[at]:
        if 0 < lacking <= counts[at]:
            median = at - 0.5 + lacking / counts[at]
        lacking -= counts[at]
        counts[at] = 0
        at += 1
    return median


@njit(cache=True, nogil=True)
def _nearest(
    first: Ints,
    last: Ints,
    patch: Ints,
    starts: Ints,
    columns: int,
    height: float,
    width: float,
    nearest: Floats,
) -> None:
    """From each run, search ever farther rows until none can beat its patch's nearest so far.

    `starts` divides the runs into groups of one zone and class, each in the order of the raster.
    """
    for group in range(len(starts) - 1):
        low, high = starts[group], starts[group + 1]
        top, bottom = first[low] // columns, first[high - 1] // columns
        in_row, run = np.empty(bottom - top + 2, np.int64), low
        for row in range(top, bottom + 2):
            while run < high and first[run] < row * columns:
                run += 1
            in_row[row - top] = run
        for run in range(low, high):
            own, home = patch[run], first[run] // columns
            left, right = first[run] - home * columns, last[run] - home * columns
            best = nearest[own]
            reach = int(min(best / width, columns))
            for turn in range(2 * (bottom - top) + 1):
                away = (turn + 1) >> 1
                row = home + (away if turn & 1 else -away)
                if away * height >= best:
                    break
                if not top <= row <= bottom:
                    continue
                origin, other, stop = row * columns, in_row[row - top], in_row[row - top + 1]
                beyond = stop
                while beyond - other > 8:
                    middle = (other + beyond) >> 1
                    if last[middle] < origin + left - reach:
                        other = middle
                    else:
                        beyond = middle
                while other < stop and first[other] <= origin + right + reach:
                    gap = max(first[other] - origin - right, origin + left - last[other], 0)
                    if gap <= reach and patch[other] != own:
                        best = min(best, math.sqrt((gap * width) ** 2 + (away * height) ** 2))
                        reach = int(min(best / width, columns))
                    other += 1
            nearest[own] = best
            # The first run found nothing in any row, so the group is a single patch.
            if best == np.inf:
                break
