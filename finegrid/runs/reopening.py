"""Saved runs, opened again. A folder from 0.1.0 holds no analyses, and opens without them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from pyproj.exceptions import CRSError

from finegrid.core.units import Units
from finegrid.covariates.imagery.attention import View
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.comparison import Comparison
from finegrid.evaluation.effects import Effects, ParameterDraws
from finegrid.evaluation.explanation import Importance
from finegrid.evaluation.residuals import Residuals
from finegrid.io.stored_map import check_pieces, read_map
from finegrid.io.writers import as_written
from finegrid.runs.compare_run import COMPARISON_RECORD, CompareRun
from finegrid.runs.manifests import Manifest, check_outputs, outputs_of, read_manifest
from finegrid.runs.map_run import MAP_RECORD, FlagLabel, MapRun
from finegrid.runs.records import INDEX, load_record
from finegrid.runs.sweeping import Sweep
from finegrid.runs.uncertainty import Uncertainty
from finegrid.runtime.errors import InputError
from finegrid.uncertainty.calibration import HeldOutCounts
from finegrid.uncertainty.storage import read_draws

# All that a folder can ask to have made. Their names and fields are part of the format.
_CLASSES = (
    *(MapRun, Uncertainty, HeldOutCounts, FlagLabel, Effects, ParameterDraws, View),
    *(CompareRun, Comparison, Selection, Sweep, Units, Residuals, Importance),
)
_TEXT = ("model", "covariates", "status", "reason", "layer", "by")


def load_run(folder: str | Path) -> MapRun:
    """Open a run folder that holds a map, wherever it has been moved."""
    folder = Path(folder)
    run = load_map(folder)
    names = run.manifest.get("datasets", ())
    with _whole(folder, "map", "map"):
        check_outputs(folder, run.manifest, *(f"{name}.nc" for name in names))
        datasets = {name: _dataset(folder / f"{name}.nc") for name in names}
        parts = {"map": run.map, "draws": run.draws, "risk": run.risk, "datasets": datasets}
        return _analyses(folder, MAP_RECORD, run.manifest, **parts) or run


def load_map(folder: Path) -> MapRun:
    """The map and the draws of a run folder alone, which is all that sums need."""
    manifest = read_manifest(folder)
    with _whole(folder, "map", "map"):
        check_outputs(folder, manifest, "pieces/")
        counts = read_map(folder / "pieces")
        if "outputs" not in manifest:
            check_pieces(counts)
    if not manifest.get("draws"):
        return MapRun(counts, manifest)
    with _whole(folder, "record of its draws", "map --draws 200"):
        draws = read_draws(folder / "pieces", counts)
        risk = read_draws(folder / "pieces" / "risk", counts.risk) if counts.family else None
    exceed, exceed_rate = (tuple(manifest.get(key, ())) for key in ("exceed", "exceed_rate"))
    spread = Uncertainty(draws, exceed, None, risk, exceed_rate)
    return MapRun(counts, manifest, uncertainty=spread)


def load_comparison(folder: str | Path) -> CompareRun:
    """Open a run folder that holds a comparison, wherever it has been moved."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    with _whole(folder, "comparison", "compare"):
        check_outputs(folder, manifest, "scores.csv", "displaced.csv", "predictions.parquet")
        scores, displaced = (_table(folder / f"{name}.csv") for name in ("scores", "displaced"))
        comparison = Comparison(scores, pd.read_parquet(folder / "predictions.parquet"), displaced)
        run = _analyses(folder, COMPARISON_RECORD, manifest, comparison=comparison)
        return run or CompareRun(comparison, manifest)


def _analyses(folder: Path, record: str, manifest: Manifest, **elsewhere: Any) -> Any:
    if f"{record}/{INDEX}" not in outputs_of(manifest):
        return None
    check_outputs(folder, manifest, f"{record}/")
    return load_record(folder / record, _CLASSES, elsewhere | {"manifest": manifest})


@contextmanager
def _whole(folder: Path, what: str, command: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, EOFError, CRSError) as error:
        raise InputError(
            f"{folder} holds no whole {what} ({error}). If it is damaged, copy it again, or make "
            f"one with `finegrid {command}`."
        ) from None


def _dataset(path: Path) -> Any:
    import xarray as xr

    with xr.open_datatree(path, engine="h5netcdf") as tree:
        return tree.load()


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
