"""`finegrid simulate` and `finegrid demo`: the simulated city, and a whole study of it."""

from pathlib import Path
from typing import Any

import pandas as pd

from finegrid.experiments import city
from finegrid.experiments.comparing import compare
from finegrid.experiments.mapping import make_map
from finegrid.experiments.provenance import package_versions
from finegrid.experiments.study import load_study
from finegrid.io.folders import staged_folder


def simulate(
    out: str | Path, size: Any = "small", *, seed: int = 0, overwrite: bool = False, **options: Any
) -> Path:
    """Write the simulated city as ordinary files, and return the path of its study file."""
    record = {"command": "simulate", "name": "Simulated city", "size": size, "seed": seed}
    record |= options | {"versions": package_versions()}
    with staged_folder(Path(out), record, overwrite=overwrite) as folder:
        study = city.simulate(folder, size, seed=seed, **options)
    return Path(out) / study.name


def demo(out: str | Path, *, overwrite: bool = False) -> pd.DataFrame:
    """Compare six models on the small simulated city, map it, and return the scores."""
    record: dict[str, Any] = {"command": "demo", "name": "Simulated city"}
    with staged_folder(Path(out), record, overwrite=overwrite) as folder:
        study = load_study(city.simulate(folder, "small"))
        compared, mapped = compare(study), make_map(study)
        compared.write(folder)
        mapped.write(folder)
        record |= compared.manifest | mapped.manifest | record
        record["notes"] = [*compared.manifest["notes"]]
        record["notes"] += [
            note for note in mapped.manifest["notes"] if note not in record["notes"]
        ]
        compared.report(mapped.sections(), record).write(folder)
    return compared.scores
