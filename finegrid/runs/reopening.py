"""A saved comparison, opened again from its tables."""

from pathlib import Path

import pandas as pd

from finegrid.evaluation.comparison import Comparison
from finegrid.io.writers import as_written
from finegrid.runs.manifests import check_outputs, read_manifest
from finegrid.runtime.errors import InputError

_TEXT = ("model", "covariates", "status", "reason", "layer", "by")


def load_comparison(folder: str | Path) -> Comparison:
    """Open the scores and predictions of a run folder, wherever it has been moved."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    try:
        check_outputs(folder, manifest, "scores.csv", "displaced.csv", "predictions.parquet")
        scores, displaced = (_table(folder / f"{name}.csv") for name in ("scores", "displaced"))
        return Comparison(scores, pd.read_parquet(folder / "predictions.parquet"), displaced)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder} holds no whole comparison ({error}). If it is damaged, copy it again, or "
            "make one with `finegrid compare`."
        ) from None


def _table(path: Path) -> pd.DataFrame:
    if b"\0" in path.read_bytes():
        raise ValueError(f"{path.name} is not text")
    cells = pd.read_csv(path, dtype=str, keep_default_na=False)
    for name, column in cells.items():
        if name in _TEXT:
            cells[name] = column.map(as_written)
        else:
            numbers = column.replace("", "nan").to_numpy(str)
            cells[name] = numbers.astype(int if column.str.isdigit().all() else float)
    return cells
