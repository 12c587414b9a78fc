"""The constants of `typical` and `auto`: those with the least mean log misplaced share."""

from functools import cache

import numpy as np
from scipy import sparse

from benchmarks.cases import ALL, case, city_of, few_units
from benchmarks.fit.solver import Task, solve
from finegrid.core.arrays import ratio
from finegrid.core.lessons import topic
from finegrid.models import typical
from finegrid.models.auto import Auto
from finegrid.models.auto.blending import Blend

NEIGHBOURHOODS = (1, 4), (0.7, 2), (0.5, 1)
# Each case with enough units is also merged into a few, and then counts this much.
FEW_WEIGHT = 0.3
# Absolute errors are rounded off within this share of the mean count.
ROUNDING = 0.02
# Where each fit starts, and what it is weakly pulled towards.
BLEND = {"odds": 1, "tolerance": 1, "softness": 0.2, "filling": 0.5}
BLEND |= {"thinning": 0.3, "thin_below": 0.5}
USES = "homes", "work", "green", "farm", "wild"
TYPICAL = {"any_land": 0.1, "buildings": 0.3}
TYPICAL |= {f"size.from_{least}_m2": 0.3 for least in (0, 40, 120, 400, 1500)}
TYPICAL |= {f"factor.{use}{where}": 1 for use in USES for where in ("", ".nearby")}
TYPICAL |= {
    f"{measure}.{use}": weight
    for measure in ("floor_area", "footprint")
    for use, weight in (("homes", 1), ("unknown", 0.3), ("other", 0.1))
}
TYPICAL |= {
    f"{family}.homes{where}": 1
    for family in ("points", "roads", "land")
    for where in ("", ".beside", ".nearby")
}


class Scorer:
    """Takes a density per piece to the truth's zones, over the mean of all time steps."""

    def __init__(self, name, few=False):
        each, self.city = few_units(name) if few else case(name), city_of(name)
        region, self.weight = each.region, FEW_WEIGHT if few else 1
        self.region, self.cells = region, region.cells()
        self.counts = np.nan_to_num(np.ma.masked_invalid(region.counts).mean(axis=1).filled(0))
        weights = each.weights[:, self.cells.cell]
        # The last zone is all that lies outside the others.
        outside = sparse.csr_array((1 - weights.sum(axis=0)).clip(0)[None])
        self.weights = sparse.vstack([weights, outside]).tocsr()
        self.truth = np.append(each.truth.mean(axis=1), 0)

    def zones(self, density):
        factor = ratio(self.counts, self.cells.totals(density))
        return self.weights @ (density * self.cells.area * factor[self.cells.unit])

    def loss(self, mapped):
        error = np.hypot(mapped - self.truth, ROUNDING * self.truth.mean())
        return np.log(error.sum()), (mapped - self.truth) / error / error.sum()

    def task(self, names, density):
        return Task(self.city, names, lambda k: self.zones(density(k)), self.loss, self.weight)


@cache
def scorers(few=False):
    enough = [name for name in ALL if not few or len(case(name).region) > 24]
    return [Scorer(name, few) for name in enough]


@cache
def stack_of(scorer, near, far):
    """`auto` as fitted, its stack per piece, and what its outliers add."""
    lessons = {"stack.near": near, "stack.far": far}
    lessons |= {f"typical.{key}": value for key, value in TYPICAL.items()}
    lessons |= {f"blend.{key}": value for key, value in BLEND.items()}
    auto = Auto(lessons=lessons).fit(scorer.region)
    stacked = auto.stacked(scorer.cells)
    surplus = auto.outliers_.add_surplus(np.zeros(stacked.shape), scorer.cells)
    return auto, stacked.mean(axis=1), surplus.mean(axis=1)


def fit_stack(fits):
    """The pair of neighbourhoods, in cells, that the boosted members are offered."""

    def loss(pair, city):
        others = [each for each in scorers() if each.city != city]
        return sum(each.loss(each.zones(sum(stack_of(each, *pair)[1:])))[0] for each in others)

    best = {city: min(NEIGHBOURHOODS, key=lambda pair: loss(pair, city)) for city in fits}
    return {city: {"near": near, "far": far} for city, (near, far) in best.items()}


@cache
def columns_of(scorer):
    return {name: term(scorer.cells) for name, term in typical.terms(scorer.region).items()}


def fit_typical(fits):
    tasks = [
        each.task(["any_land", *columns], lambda k, columns=columns: typical.pattern(columns, k))
        for each in scorers()
        if (columns := columns_of(each))
    ]
    return {
        city: solve([task for task in tasks if task.city != city], TYPICAL, pull=3e-4, rounds=8)
        for city in fits
    }


def fit_blend(fits):
    found = {}
    for city, lessons in fits.items():
        others = [each for each in scorers() + scorers(few=True) if each.city != city]
        tasks = [_blend_task(each, lessons) for each in others]
        found[city] = solve(tasks, BLEND, pull=1e-3, rounds=4, reach=0.7)
    return found


def _blend_task(scorer, lessons):
    auto, stacked, surplus = stack_of(scorer, lessons["stack.near"], lessons["stack.far"])
    cells, verdict = scorer.cells, auto.verdict_
    logs = np.log(stacked / auto.even_.mean()).astype(np.float32)
    other = 0 * logs
    if columns := columns_of(scorer):
        density = typical.pattern(columns, topic(lessons, "typical"))
        totals = cells.totals(density)
        other = np.log(density * np.float32(cells.area.sum() / totals.sum()))
        kept = auto.outliers_.without(scorer.region.observed())
        own = totals[np.isin(scorer.region.units.ids, kept.units.ids)]
        verdict = verdict.with_typical(own, auto.test_, kept.area)

    def blended(constants):
        density = stacked * Blend.given(verdict, constants).factor(logs, other)
        return density * (scorer.counts.sum() / (density @ cells.area)) + surplus

    return scorer.task(list(BLEND), blended)
