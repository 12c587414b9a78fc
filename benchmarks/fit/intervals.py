"""The constants of the scatter inside units: those whose 90% intervals score best.

The loss is the log interval score of each quarter of zones by mapped density, plus a penalty on
the quarter's distance from 90% coverage. It is taken on the real sampler, around several maps.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from benchmarks.cases import ALL, case, city_of
from benchmarks.fit.solver import Task, solve
from benchmarks.intervals import TOLERANCE, drawn, quarters
from finegrid.core.arrays import cumsum_by, ratio, sum_by
from finegrid.core.maps import CountMap
from finegrid.core.overlap import Overlap
from finegrid.uncertainty.dispersion import dispersion
from finegrid.uncertainty.draws import Draws

# A case is thinned to about so many units and zones, and so many pieces of each zone in a unit.
UNITS, ZONES, PIECES, DRAWS = 45, 1200, 32, 100
PENALTY, LEEWAY = 0.4, 0.07
MODELS = {"auto": 1, "bayes": 1, "area": 0.3}
# Where each fit starts, and what it is weakly pulled towards.
START = {"nearby": 1, "least_error": 0.05, "coherence": 0.5, "unmapped.chance": 0.2}
START |= {"clumping": 0.01, "clumping.per_error": 2, "clumping.per_width": 0.5}
START |= {"field": 0.4, "field.per_error": 2, "field.per_width": 1}
START |= {"field.per_crowding": 1, "field.per_sharpness": 1, "falloff": 1}
START |= {"vacant": 0.05, "vacant.per_error": 2}
START |= {"wavelength": 500, "wavelength.per_width": 1, "unmapped": 1, "unmapped.per_error": 2}
START |= {"unmapped.per_width": 1, "unmapped.per_crowding": 1}
START |= {"field.power": 0.1, "vacant.power": 1}


class Thinned:
    """Some zones of a case at one time step, on a weighted sample of their units' pieces."""

    def __init__(self, each, model, lessons):
        draws, facts = drawn(each, model, lessons)
        step, laid, rng = len(draws.map.times) // 2, each.laid(draws.map), np.random.default_rng(0)
        counts, overlap = draws.map.at(step), draws.map.overlap
        unit = np.repeat(np.arange(len(facts)), np.diff(overlap.starts))
        met = np.flatnonzero(laid.partial @ np.isin(unit, rng.permutation(len(facts))[:UNITS]))
        zones = np.sort(rng.permutation(met)[:ZONES])
        taken = laid.partial[zones]
        units = np.unique(unit[taken.indices])
        rest = (1 - taken.sum(axis=0)).clip(0) * np.isin(unit, units)
        parts = sparse.vstack([taken, sparse.csr_array(rest[None])]).tocoo()
        zone, piece, weight = _sample(parts, unit, counts)

        starts = np.append(np.searchsorted(unit[piece], units), len(piece))
        few = Overlap(counts.grid, starts, overlap.cell[piece], overlap.area[piece] * weight)
        sample = CountMap(counts.units.take(units), few, counts.counts[piece] * weight[:, None])
        surfaces = None if draws.surfaces is None else draws.surfaces[piece]
        self.draws = Draws(sample, draws.errors, DRAWS, surfaces=surfaces)
        self.facts = facts.iloc[units]
        self.summing = sparse.csr_array((np.ones(len(zone), "f4"), (zone, np.arange(len(zone)))))
        self.whole = (laid.whole @ counts.unit_totals())[zones]
        self.truth, self.quarter = each.truth[zones, step], quarters(each, draws.map)[zones]
        self.scale = np.sqrt(laid.sums(counts)[zones, 0] + 0.05 * self.truth.mean())

    def bounds(self, constants):
        """The roots of each zone's 5th and then 95th percentile."""
        table = dispersion(self.facts, {f"scatter.{k}": value for k, value in constants.items()})
        draws = replace(self.draws, dispersion=table)
        values = np.empty((len(draws.map.overlap), DRAWS), np.float32)
        for unit in range(len(table)):
            for patch in draws.patches(unit):
                values[patch.pieces] = next(patch.steps)
        sums = np.sqrt(np.sort((self.summing @ values)[: len(self.truth)] + self.whole, axis=1))
        # The mean of a few order statistics moves more smoothly than one.
        return np.concatenate([sums[:, 2:7].mean(axis=1), sums[:, -7:-2].mean(axis=1)])

    def loss(self, roots):
        roots, side = roots.reshape(2, -1), np.array([[1], [-1]])
        bounds, slope = roots.clip(0) ** 2, 2 * roots.clip(0)
        miss, soft = side * (bounds - self.truth), 0.02 * self.scale**2
        each = (20 * soft * np.logaddexp(0, miss / soft) - side * bounds).sum(axis=0)
        score = np.bincount(self.quarter, each) + 1e-9
        rise = slope * side * (20 * expit(miss / soft) - 1) / score[self.quarter]

        edge = np.sqrt((self.truth + side * TOLERANCE).clip(0))
        width = 0.02 * self.scale
        # A bound of zero is no near miss of a truth of zero.
        missed = expit((side * (roots - edge) - 4 * width * (side > 0) * (edge == 0)) / width)
        value, rise = np.log(score).mean(), rise / 4
        for group, levelling in (self.quarter, 1), (0 * self.quarter, 0.1):
            sizes = np.bincount(group)
            excess = (ratio(np.bincount(group, missed.sum(axis=0)), sizes) - 0.1) / LEEWAY
            # A quarter's penalty soon levels off, so that an odd one cannot widen all intervals.
            value += PENALTY * np.log1p(levelling * excess**2).mean() / levelling
            pull = 2 * PENALTY * excess / (1 + levelling * excess**2)
            pull = ratio(pull, LEEWAY * sizes * len(sizes))
            rise += pull[group] * side * missed * (1 - missed) / width
        return value, rise.ravel()


def _sample(parts, unit, counts):
    """The zone, piece and weight of a few parts for each zone in each unit, in unit order."""
    order = np.lexsort((parts.col, parts.row, unit[parts.col]))
    zone, piece, share = parts.row[order], parts.col[order], parts.data[order]
    group = (
        np.cumsum((np.diff(zone, prepend=-1) != 0) | (np.diff(unit[piece], prepend=-1) != 0)) - 1
    )
    mass, area = share * counts.counts[piece, 0], share * counts.overlap.area[piece]

    def total(values):
        return sum_by(group, values, group[-1] + 1)[group]

    quota = np.where(zone == parts.shape[0] - 1, 4 * PIECES, PIECES)
    chance = (quota * (ratio(mass, total(mass)) + ratio(area, total(area))) / 2).clip(max=1)
    running = cumsum_by(group, chance)
    kept = (np.floor(running + 0.5) > np.floor(running - chance + 0.5)) | (chance == 1)
    weight = ratio(kept * 1.0, chance)
    weight *= share * ratio(total(mass), total(mass * weight), 1.0)
    return zone[kept], piece[kept], weight[kept]


def fit_scatter(fits):
    """A fit without a city goes on from those without its half and its quarter of all cities."""
    thinned = [
        (name, Thinned(case(name), model, fits[city_of(name)]), weight)
        for name in ALL
        for model, weight in MODELS.items()
    ]
    tasks = [Task(city_of(name), list(START), t.bounds, t.loss, w) for name, t, w in thinned]

    def without(cities, **steps):
        others = [task for task in tasks if task.city not in cities]
        return solve(others, START, pull=4e-3, step=0.15, **steps)

    cities, found = [city for city in fits if city], {}
    for half in cities[::2], cities[1::2]:
        rough = without(half, rounds=3, reach=0.6)
        for quarter in half[::2], half[1::2]:
            closer = without(quarter, start=rough, rounds=1, reach=0.35)
            found |= {city: without([city], start=closer, rounds=1, reach=0.2) for city in quarter}
    middle = np.exp(np.log(pd.DataFrame(found)).mean(axis=1)).to_dict()
    return found | {None: without([], start=middle, rounds=1, reach=0.1)}
