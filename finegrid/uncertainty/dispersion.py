"""The parameters of each unit's scatter, from what a run knows of the unit."""

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, ratio
from finegrid.core.lessons import Lessons, topic
from finegrid.core.maps import CountMap
from finegrid.uncertainty.scatter import Scatter

# The constants are stated for this error and sharpness, and for a count that fills 1 km2.
USUAL_ERROR, USUAL_SHARPNESS = 0.3, 0.35
OCTAVES = 6
# Beyond these, more scatter would only move the mean of the draws away from the map.
MOST_FIELD_SD, MOST_UNMAPPED = 1.5, 4


def unit_facts(
    counts: CountMap, error: float, nearby: Floats | float | None = None
) -> pd.DataFrame:
    """What sets the scatter, given the held-out errors of the study and `nearby` each unit.

    `lived` is the area that a unit's count would fill at its mapped density, and `crowding` that
    density over the study's. `sharpness` is the share of the count that the map moves from an even
    spread. `people` is infinite unless the counts are of whole things.
    """
    overlap, totals = counts.overlap, counts.unit_totals().mean(axis=1)
    spans = map(slice, overlap.starts[:-1], overlap.starts[1:])
    shapes = [_shape(counts.counts[span].sum(axis=1), overlap.area[span]) for span in spans]
    lived, sharpness = np.transpose(shapes)
    logs = np.log(ratio(totals, lived).clip(1e-300))
    return pd.DataFrame(
        {
            "error": error,
            "nearby": error if nearby is None else nearby,
            "lived": lived,
            "crowding": np.exp((logs - ratio(totals @ logs, totals.sum())).clip(-3, 1.5)),
            "sharpness": sharpness,
            "people": np.inf if np.nansum(counts.units.counts % 1) else totals.clip(1),
        }
    )


def dispersion(facts: pd.DataFrame, lessons: Lessons | None = None) -> pd.DataFrame:
    """A row of `Scatter` for each unit. Each parameter is a power law in the unit's facts."""
    k = topic(lessons, "scatter")
    variance = (facts["error"] ** 2 + k["nearby"] * facts["nearby"] ** 2) / (1 + k["nearby"])
    doublings = {
        "error": np.log2(np.sqrt(variance + k["least_error"] ** 2) / USUAL_ERROR),
        "width": np.log2(facts["lived"].clip(1e-3, 1e3)) / 2,
        "crowding": np.log2(facts["crowding"]),
        "sharpness": np.log2((facts["sharpness"] + 0.15) / (USUAL_SHARPNESS + 0.15)),
    }

    def law(name: str) -> pd.Series:
        logs = sum(x * np.log(k.get(f"{name}.per_{fact}", 1)) for fact, x in doublings.items())
        return k[name] * np.exp(pd.Series(logs))

    table = {
        "concentration": 1 / law("clumping").clip(upper=1),
        "people": facts["people"],
        "field_sd": law("field").clip(upper=MOST_FIELD_SD),
        "field_power": k["field.power"],
        "octaves": OCTAVES,
        "falloff": law("falloff"),
        "vacant_odds": law("vacant"),
        "vacant_power": k["vacant.power"],
        "wavelength": law("wavelength"),
        "coherence": k["coherence"] / (1 + k["coherence"]),
        "unmapped_chance": k["unmapped.chance"],
        "unmapped_weight": law("unmapped").clip(upper=MOST_UNMAPPED),
    }
    return pd.DataFrame(table)[list(Scatter._fields)]


def _shape(counts: Floats, area: Floats) -> tuple[float, float]:
    """A unit's lived area and sharpness.

    >>> _shape(np.array([6.0, 6, 0, 0]), np.ones(4))
    (2.0, 0.5)
    """
    by_area = area / area.sum()
    shares = counts / counts.sum() if counts.any() else by_area
    return float(1 / ratio(shares**2, area).sum()), float(np.abs(shares - by_area).sum() / 2)
