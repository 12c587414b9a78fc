"""Draws in a run folder: a few numbers and one plain array, from which they are made again."""

import json
from dataclasses import astuple
from pathlib import Path
from typing import get_args

from finegrid.core.maps import CountMap
from finegrid.io.writers import write_array
from finegrid.runs.stored_map import read_array
from finegrid.runtime.errors import InputError, require_choice
from finegrid.uncertainty.draws import Draws, Kept
from finegrid.uncertainty.residuals import Errors

ERROR_KEYS = "spread", "lasting", "rho"


def save_draws(folder: Path, draws: Draws) -> None:
    """Add to the folder of a stored map all that `load_draws` needs."""
    record = {
        "size": draws.size,
        "seed": draws.seed,
        "kept": draws.kept,
        "errors": dict(zip(ERROR_KEYS, astuple(draws.errors), strict=True)),
        "surfaces": draws.surfaces is not None,
        "interpolates": draws.interpolates,
    }
    (folder / "draws.json").write_text(json.dumps(record, indent=2), "utf-8")
    if draws.surfaces is not None:
        write_array(folder / "surfaces.npy", draws.surfaces)


def load_draws(folder: Path, counts: CountMap) -> Draws:
    """The draws of the map that is stored in a folder."""
    try:
        record = json.loads((folder / "draws.json").read_text("utf-8"))
        surfaces = None
        if record["surfaces"]:
            surfaces = read_array(folder / "surfaces.npy")
            if surfaces.ndim != 2 or len(surfaces) != len(counts.overlap):
                raise ValueError("surfaces.npy belongs to another map")
        require_choice("kept", record["kept"], get_args(Kept))
        errors = Errors(*(float(record["errors"][key]) for key in ERROR_KEYS))
        size, seed = int(record["size"]), int(record["seed"])
        interpolates = bool(record.get("interpolates"))
        return Draws(counts, errors, size, seed, record["kept"], surfaces, interpolates)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, EOFError) as error:
        raise InputError(
            f"{folder} holds no whole record of its draws ({error}). If it is damaged, copy it "
            "again, or make one with `finegrid map --draws 200`."
        ) from None
