"""A case's map with its draws, and how they fare against its truth."""

from dataclasses import replace

import numpy as np
import pandas as pd

from finegrid.core.allocation import allocate
from finegrid.evaluation.scoring import interval_scores
from finegrid.models.registry import make_model
from finegrid.runs.uncertainty import Uncertainty
from finegrid.uncertainty.calibration import facts_of
from finegrid.uncertainty.dispersion import dispersion
from finegrid.uncertainty.summaries import zone_summaries

DRAWS = 200
# An interval covers a truth that it misses by no more than half a person.
TOLERANCE = 0.5


def drawn(each, model, lessons):
    """The draws of a model's map, and the facts that set their scatter."""
    study, region, fitted = each.study, each.region, make_model(model)
    if "lessons" in fitted.get_params():
        fitted.set_params(lessons=lessons)
    counts = allocate(region, fitted.fit(region.observed()).predict)
    settings = study.map.model_copy(update={"draws": DRAWS})
    spread = Uncertainty.of(counts, fitted, region, study, settings)
    facts = facts_of(counts, region, spread.held_out)
    return replace(spread.draws, dispersion=dispersion(facts, lessons)), facts


def quarters(each, counts):
    """Each truth zone's quarter by mapped density, from 0 for the thinnest."""
    density = each.laid(counts).sums(counts).mean(axis=1) / each.area
    return (4 * (pd.Series(density).rank(method="first").to_numpy() - 1) // len(density)).astype(
        int
    )


def scores(each, model, lessons=None):
    """The misplaced share and coverages in percent, and the mean interval score."""
    draws, _ = drawn(each, model, lessons)
    found, quarter = zone_summaries(draws, each.laid(draws.map)), quarters(each, draws.map)

    def within(zones):
        parts = (values[zones].ravel() for values in (each.truth, found["q05"], found["q95"]))
        return interval_scores(*parts, TOLERANCE)

    whole = within(np.full(len(quarter), True))
    return {
        "misplaced": round(float(each.misplaced(draws.map)), 2),
        "coverage": round(100 * whole["coverage"], 1),
        "quarters": [round(100 * within(quarter == k)["coverage"], 1) for k in range(4)],
        "interval_score": float(f"{whole['interval_score']:.4g}"),
    }
