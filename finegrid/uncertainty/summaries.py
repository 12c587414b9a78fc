"""Statistics of a map's draws per cell or per zone, made unit by unit.

Draws are summed before any statistic is taken. Only the cells or zones that lie across the border
of the units done so far keep their draws in memory.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from scipy import sparse, special

from finegrid.analysis.zones import Zones
from finegrid.core.arrays import Floats, Ints, ratio, stretches
from finegrid.core.parallel import run_tasks
from finegrid.runtime.scratch import scratch
from finegrid.uncertainty.draws import SPLITS, Draws
from finegrid.uncertainty.scatter import Patch, log_gamma

QUANTILES = {"q05": 0.05, "q95": 0.95}
MOST_CV = 1e6
# For a patch: the cells or zones that it feeds, how many pieces each takes, and their sums.
Sums = tuple[Ints, Ints, Iterator[Floats]]
UnitSums = Callable[[int], Iterator[Sums]]


def statistics(values: Floats, exceed: Sequence[float] = ()) -> Floats:
    """The SD, the `QUANTILES` and the share above each threshold, of rows that it overwrites.

    >>> statistics(np.arange(1.0, 40.0)[None], exceed=[26]).round(2).ravel()
    array([11.4 ,  2.  , 38.  ,  0.33])
    """
    draws = values.shape[1]
    values.sort(axis=1)
    rows = []
    for level in QUANTILES.values():
        # One more draw falls below the kth of n with probability k / (n + 1).
        below, between = divmod(min(max(level * (draws + 1) - 1, 0), draws - 1), 1)
        low, high = values[:, int(below)], values[:, min(int(below) + 1, draws - 1)]
        rows.append(low + between * (high - low))
    rows += [np.count_nonzero(values > threshold, axis=1) / draws for threshold in exceed]
    mean = np.einsum("ij->i", values) / draws
    values -= mean.clip(values[:, 0], values[:, -1])[:, None]
    # Squares of counts in the billions would overflow float32.
    scale = np.maximum(-values[:, 0], values[:, -1]).clip(1e-30)
    values /= scale[:, None]
    return np.array([scale * np.sqrt(np.einsum("ij,ij->i", values, values) / (draws - 1)), *rows])


def cell_summaries(
    draws: Draws, exceed: Sequence[float] = (), *, rates: bool = False
) -> dict[str, Floats]:
    """`sd`, `q05`, `q95`, `exceed_X` and `cv` as (time steps, rows, columns), NaN off the units.

    `cv` is the SD over the mapped count, and NaN where that is zero. With `rates`, all are of the
    count over the exposure.
    """
    counts = draws.map
    grid, cell = counts.grid, counts.overlap.cell
    names = ["sd", *QUANTILES, *(f"exceed_{threshold:.12g}" for threshold in exceed), "cv"]
    pieces = scratch(grid.size, np.int32)
    np.add.at(pieces, cell, np.int32(1))
    out = scratch((len(names), len(counts.times), grid.size), np.float32, np.nan)
    exposure = counts.rasterise(counts.overlap.area).ravel() if counts.family else np.empty(0)

    def sums(unit: int) -> Iterator[Sums]:
        for patch in draws.patches(unit):
            cells, steps = cell[patch.pieces], patch.steps
            if rates:
                steps = map(partial(np.multiply, ratio(np.ones(1), exposure[cells, None])), steps)
            yield cells, np.ones(len(cells), int), steps

    _summarise(out[:-1], pieces, draws, np.arange(len(counts.units)), sums, exceed)
    if counts.is_bounded:
        ceiling = 1.0 if rates else exposure
        np.minimum(out[1:3], ceiling, out=out[1:3])
        for bands, threshold in zip(out[3:], exceed, strict=False):
            bands *= threshold < ceiling
    for step in range(len(counts.times)):
        mean = counts.raster(step).ravel()
        if rates:
            mean, out[:, step, exposure == 0] = ratio(mean, exposure), np.nan
        for part in stretches(grid.size):
            out[-1, step, part] = ratio(out[0, step, part], mean[part], np.nan).clip(max=MOST_CV)
    return dict(zip(names, out.reshape(len(names), -1, *grid.shape), strict=True))


def zone_summaries(draws: Draws, zones: Zones, *, over_time: bool = False) -> dict[str, Floats]:
    """`sd`, `q05` and `q95` of each zone's sum as (zones, time steps), or of its mean over time."""
    steps, starts = len(draws.map.times), draws.map.overlap.starts
    loose = zones.whole[:, ~draws.fixed]
    whole, cut = zones.whole.T.tocsr(), zones.partial.T.tocsr()
    is_cut = np.diff(cut.indptr[starts]) > 0
    is_loose = (np.diff(whole.indptr) > 0) & ~draws.fixed

    def timed(values: Iterator[Floats]) -> Iterator[Floats]:
        yield from [sum(values, np.zeros(1)) / steps] if over_time else values

    def sums(unit: int) -> Iterator[Sums]:
        if is_loose[unit]:
            holders = whole[[unit]].indices
            totals = (np.tile(total, (len(holders), 1)) for total in draws.totals(unit))
            yield holders, np.ones(len(holders), int), timed(totals)
        for patch in draws.patches(unit) if is_cut[unit] else ():
            if (taken := cut[patch.pieces].T.tocsr()).nnz:
                sizes = np.diff(taken.indptr)
                met = np.flatnonzero(sizes)
                yield met, sizes[met], timed(_zone_sums(draws, unit, patch, taken[met]))

    out = np.zeros((1 + len(QUANTILES), 1 if over_time else steps, len(zones)))
    parts = np.diff(zones.partial.indptr) + np.diff(loose.indptr)
    _summarise(out, parts, draws, np.flatnonzero(is_cut | is_loose), sums, ())
    certain = zones.whole @ (draws.means * draws.fixed[:, None])
    out[1:] += certain.mean(axis=1) if over_time else certain.T
    return {name: values.T for name, values in zip(["sd", *QUANTILES], out, strict=True)}


def _zone_sums(draws: Draws, unit: int, patch: Patch, taken: sparse.csr_array) -> Iterator[Floats]:
    """A zone that takes part of a piece gets a beta share of it, as the gamma process implies."""
    taken.sort_indices()
    entire, split = (taken == 1).astype(np.float32), taken - (taken == 1)
    shares = np.empty((split.nnz, len(draws)), np.float32)
    for own in map(slice, split.indptr[:-1], split.indptr[1:]):
        if size := own.stop - own.start:
            part, piece = split.data[own], split.indices[own]
            # Keyed by what the zone takes, its draws do not depend on the other zones.
            cells = draws.map.overlap.cell[patch.pieces[piece]].astype("<i8")
            rng = draws.stream(unit, SPLITS, zlib.crc32(cells.tobytes()))
            logs = log_gamma(np.array([part, 1 - part]) * patch.shape[piece], len(draws), rng)
            shares[own] = special.expit(logs[:size] - logs[size:])
    entries = np.ones(split.nnz, np.float32), np.arange(split.nnz), split.indptr
    adding = sparse.csr_array(entries, shape=(taken.shape[0], split.nnz))
    for values in patch.steps:
        yield entire @ values + adding @ (values[split.indices] * shares)


def _summarise(
    out: Floats, needed: Ints, draws: Draws, units: Ints, sums: UnitSums, exceed: Sequence[float]
) -> None:
    """Fill `out`, (statistics, time steps, targets), as the parts `needed` by each come in."""

    def draw(unit: int) -> list[tuple[Ints, Floats, Ints, Ints, Floats]]:
        """Per patch: the targets that it completes and their statistics, and the rest's draws."""
        results = []
        for targets, parts, steps in sums(unit):
            done = parts == needed[targets]
            found, rest = [], []
            for values in steps:
                rest.append(values[~done])
                found.append(statistics(values, exceed)[:, done])
            finished = targets[done], np.stack(found, axis=1)
            results.append((*finished, targets[~done], parts[~done], np.stack(rest, axis=1)))
        return results

    overlap = draws.map.overlap
    # Going from north to south keeps the border short.
    units = units[np.argsort(overlap.cell[overlap.starts[units]], kind="stable")]
    waiting: dict[int, tuple[int, Floats]] = {}
    patches = chain.from_iterable(run_tasks(draw, units, label="Drawing maps", portable=True))
    for done, found, targets, parts, values in patches:
        out[:, :, done], finished = found, {}
        for target, count, own in zip(targets.tolist(), parts.tolist(), values, strict=True):
            before, earlier = waiting.pop(target, (0, 0.0))
            if before + count < needed[target]:
                waiting[target] = before + count, earlier + own
            else:
                finished[target] = earlier + own
        if finished:
            totals = np.array(list(finished.values())).reshape(-1, values.shape[-1])
            found = statistics(totals, exceed).reshape(len(out), len(finished), -1)
            out[:, :, list(finished)] = found.transpose(0, 2, 1)
