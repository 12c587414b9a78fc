"""Draws of cases among people at risk, of the underlying risk, and of count groups."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from finegrid.core.arrays import Floats, ratio, spans
from finegrid.core.families import FAMILIES
from finegrid.core.lessons import Lessons, topic
from finegrid.core.maps import CountMap
from finegrid.core.neighbours import nearest_others
from finegrid.core.region import Region
from finegrid.models.base import Counting, Model, Probabilistic
from finegrid.uncertainty.calibration import errors_of, held_out_counts, posterior_surfaces
from finegrid.uncertainty.dispersion import OCTAVES
from finegrid.uncertainty.draws import Draws, Kept
from finegrid.uncertainty.residuals import CONTRASTED, Errors
from finegrid.uncertainty.scatter import Scatter

# Surfaces carry the exposure's scatter too, so there are more than for a posterior alone.
SURFACES = 64
# Before any unit is seen, log rates of neighbours are taken to differ by this SD.
PRIOR_CONTRAST = 0.25


def rate_draws(
    counts: CountMap,
    model: Model,
    region: Region,
    exposure: Floats | None,
    size: int,
    seed: int,
    kept: Kept,
) -> tuple[Draws, Draws]:
    """Draws of the cases, and of those that the risk leads one to expect.

    `exposure` holds draws of it as (pieces, surfaces) factors, if it is unsure.
    """
    drawn = model.unit_draws(region, size, seed) if isinstance(model, Counting) else None
    errors, surfaces, rng = Errors(), None, np.random.default_rng(seed)
    if isinstance(model, Probabilistic):
        surfaces = posterior_surfaces(model, region, counts.risk, SURFACES, seed=seed)
    if drawn is None:
        errors = errors_of(region, held_out_counts(model, region.observed(), seed=seed))
        loose = Draws(counts.risk, errors, size, seed, "none")
        expected = np.array([loose.totals(unit) for unit in range(len(region))])
        family, people = FAMILIES[str(region.family)], region.area[:, None, None]
        rates = (expected / people).clip(max=1 if family.is_bounded else np.inf)
        drawn = rates * people, family.draw(people, rates, np.array(1e-3), rng)
    expected, cases = (each.astype(np.float32) for each in drawn)
    table = rate_dispersion(counts, region.xy, getattr(model, "lessons", None))
    smooth = table.assign(people=np.inf)
    risk = Draws(counts.risk, errors, size, seed, "none", surfaces, False, smooth, expected)
    if exposure is not None:
        # Draws of the exposure are used once, so their product can take their place.
        if surfaces is not None:
            for part in spans(len(exposure), 2**16):
                exposure[part] = (exposure[part].astype(np.float32) * surfaces[part]).clip(max=6e4)
        surfaces = exposure
    return Draws(counts, errors, size, seed, kept, surfaces, False, table, cases), risk


def rate_dispersion(counts: CountMap, xy: Floats, lessons: Lessons | None = None) -> pd.DataFrame:
    """Cases fall at random among those at risk, at a rate that varies as it does between units."""
    cases, exposure = counts.unit_totals().mean(axis=1), counts.overlap.totals(counts.overlap.area)
    cases = np.where(cases > 0, cases, counts.risk.unit_totals().mean(axis=1))
    spared = 1 - ratio(cases, exposure) * counts.is_bounded
    table = pd.DataFrame(dict.fromkeys(Scatter._fields, 0.0), range(len(cases)))
    return table.assign(
        concentration=1e9,
        # Dirichlet shares of this shape vary as much as multinomial ones.
        people=(cases / spared.clip(1e-6) - 1).clip(0.2),
        field_sd=topic(lessons, "rate")["field"] * contrast(counts.units.counts, exposure, xy),
        octaves=OCTAVES,
        falloff=1.0,
        wavelength=1000.0,
        unmapped_chance=0.5,
    )


def group_draws(total: Draws, name: str, lessons: Lessons | None = None) -> Draws:
    """A group scatters as everyone does, and also as a rate among them."""
    group, table = (
        total.map.group(name),
        pd.DataFrame(total.parameters.copy(), columns=Scatter._fields),
    )
    differences = contrast(group.units.counts, total.means.mean(axis=1), total.centres)
    table["field_sd"] = np.hypot(table["field_sd"], topic(lessons, "rate")["field"] * differences)
    table["people"] *= ratio(group.unit_totals().sum(axis=1), total.means.sum(axis=1)).clip(1e-3)
    return replace(total, map=group, dispersion=table, levels=None)


def contrast(cases: Floats, exposure: Floats, xy: Floats) -> float:
    """The SD of log rates among neighbouring units, less that of chance."""
    exposure, cases = exposure * np.isfinite(cases).sum(axis=1), np.nansum(cases, axis=1)
    if (seen := exposure > 1e-6 * exposure.mean()).sum() < 2 or not cases.any():
        return PRIOR_CONTRAST
    exposure, cases = exposure[seen], cases[seen]
    nearest = nearest_others(xy[seen], CONTRASTED)[1]
    overall = cases.sum() / exposure.sum()
    # Roots steady the variance of small counts, where logs would not.
    roots = 2 * np.sqrt((cases + 3 / 8) / (overall * exposure + 3 / 8))
    chance = 1 / (overall * exposure + 3 / 8)
    chance = (chance[:, None] + chance[nearest]) / 2
    excess = (roots[:, None] - roots[nearest]) ** 2 / 2 - chance
    weights = (1 + chance / PRIOR_CONTRAST**2) ** -2 / nearest.shape[1]
    pooled = (np.vdot(weights, excess) + 2 * PRIOR_CONTRAST**2) / (weights.sum() + 2)
    return float(np.sqrt(pooled.clip(1e-4, 1)))


def draw_factors(draws: Draws | None, carry: sparse.csr_array) -> Floats | None:
    """Draws of a static map that `carry` takes to other pieces, as factors on their amounts."""
    if draws is None:
        return None
    draws, sums = replace(draws, size=SURFACES), np.zeros((carry.shape[0], SURFACES), np.float32)
    outwards = carry.T.tocsr().astype(np.float32)
    for unit in range(len(draws.map.units)):
        for patch in draws.patches(unit):
            taken = outwards[patch.pieces].tocoo()
            np.add.at(sums, taken.col, taken.data[:, None] * next(patch.steps)[taken.row])
    amounts, factors = carry @ draws.map.counts, np.empty(sums.shape, np.float16)
    for part in spans(len(sums), 2**16):
        factors[part] = ratio(sums[part], amounts[part], 1.0).clip(max=6e4)
    return factors
