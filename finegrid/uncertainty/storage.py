"""The few numbers in a run folder from which a map's draws are made again."""

import json
from dataclasses import astuple
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from finegrid.core.maps import CountMap
from finegrid.io.stored_map import read_array
from finegrid.io.writers import write_array
from finegrid.runtime.errors import require_choice
from finegrid.uncertainty.dispersion import unit_facts
from finegrid.uncertainty.draws import Draws, Kept
from finegrid.uncertainty.residuals import Errors
from finegrid.uncertainty.scatter import Scatter

# 0.1.0 stored the first three.
ERROR_KEYS = "spread", "lasting", "rho", "shared", "reach"


def save_draws(folder: Path, draws: Draws) -> None:
    """Each unit's parameters are stored, so that refitting the constants changes no old run."""
    record = {
        "size": draws.size,
        "seed": draws.seed,
        "kept": draws.kept,
        "errors": dict(zip(ERROR_KEYS, astuple(draws.errors), strict=True)),
        "surfaces": draws.surfaces is not None,
        "interpolates": draws.interpolates,
        "scatter": Scatter._fields,
        "levels": draws.levels is not None,
    }
    folder.mkdir(exist_ok=True)
    if draws.levels is not None:
        write_array(folder / "levels.npy", draws.levels)
    (folder / "draws.json").write_text(json.dumps(record, indent=2), "utf-8")
    write_array(folder / "scatter.npy", draws.parameters)
    if draws.surfaces is not None:
        write_array(folder / "surfaces.npy", draws.surfaces)


def read_draws(folder: Path, counts: CountMap) -> Draws:
    """The inverse of `save_draws`."""
    record = json.loads((folder / "draws.json").read_text("utf-8"))
    surfaces = read_array(folder / "surfaces.npy") if record["surfaces"] else None
    if surfaces is not None and surfaces.shape[:-1] != (len(counts.overlap),):
        raise ValueError("surfaces.npy belongs to another map")
    require_choice("kept", record["kept"], get_args(Kept))
    is_old = "scatter" not in record
    errors = Errors(*(float(record["errors"][key]) for key in ERROR_KEYS[: 3 if is_old else None]))
    if is_old:
        table = _as_in_0_1_0(counts, errors.spread)
    else:
        stored = read_array(folder / "scatter.npy")
        table = pd.DataFrame(stored, range(len(counts.units)), record["scatter"])
    size, seed, interpolates = int(record["size"]), int(record["seed"]), record.get("interpolates")
    table = table[list(Scatter._fields)]
    levels = read_array(folder / "levels.npy") if record.get("levels") else None
    how = record["kept"], surfaces, bool(interpolates), table, levels
    return Draws(counts, errors, size, seed, *how)


def _as_in_0_1_0(counts: CountMap, spread: float) -> pd.DataFrame:
    """That release's scatter is the case with no vacant land, and no part that follows density."""
    facts, spread = unit_facts(counts, spread), max(spread, 0.18)
    km2 = facts["lived"].clip(1)
    return pd.DataFrame(dict.fromkeys(Scatter._fields, 0.0), facts.index).assign(
        concentration=km2 / min(0.23 * spread**2, 1),
        people=facts["people"],
        field_sd=np.sqrt((0.16 * spread + spread**2 * np.log2(km2)).clip(upper=1)),
        octaves=4,
        # It spread a part of the count by area in 8% of draws. These match that in SD and q95.
        unmapped_chance=0.2,
        unmapped_weight=1.5 * min(5 * spread**2, 1),
        **dict.fromkeys(["falloff", "wavelength", "coherence"], 1.0),
    )
