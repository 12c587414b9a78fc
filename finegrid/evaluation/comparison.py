"""Models x covariate selections, each put through the same trials."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import clone

from finegrid.core.arrays import Floats, Ints
from finegrid.core.errors import InputError, NotApplicable
from finegrid.core.metrics import scores
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.trials import Trial
from finegrid.models.base import Model
from finegrid.models.linear import Linear

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Comparison:
    """`scores` has a row per model and selection, and `predictions` one per unit and time step
    of each. `displaced` lists the layers that an entering set displaced, and in how many folds.
    """

    scores: pd.DataFrame
    predictions: pd.DataFrame
    displaced: pd.DataFrame

    @property
    def best(self) -> pd.Series | None:
        """The row of `scores` with the lowest RMSE, if any model could be scored."""
        rmse = self.scores["rmse"].dropna()
        return None if rmse.empty else self.scores.loc[rmse.idxmin()]


@dataclass(frozen=True)
class _Fit:
    model: Model
    selection: Selection
    trial: Trial


@dataclass(frozen=True)
class _Outcome:
    units: Ints
    predicted: Floats
    seconds: float
    status: str = "ok"
    reason: str = ""


def cross_validate(
    region: Region,
    models: Mapping[str, Model],
    selections: Sequence[Selection],
    trials: Sequence[Trial],
) -> Comparison:
    """Fit and score every model under every selection. A failed fit loses only its own row."""
    pairs = list(product(models, selections))
    fits = [_Fit(models[name], selection, trial) for name, selection in pairs for trial in trials]
    fits += [_Fit(Linear(), Selection(tuple(region.sets[:1])), trial) for trial in trials]
    outcomes = list(run_tasks(partial(_attempt, region), fits, label="Cross-validating"))
    *groups, baseline = (
        outcomes[start : start + len(trials)] for start in range(0, len(fits), len(trials))
    )

    rows, tables = [], []
    for (name, selection), group in zip(pairs, groups, strict=True):
        keys = {"model": name, "covariates": selection.name}
        table = _predictions(region, group)
        worst = next((each for each in group if each.status != "ok"), group[0])
        if worst.status == "failed":
            log.warning("%s failed on %s: %s", name, selection.name, worst.reason)
        summary = {
            "seconds": sum(each.seconds for each in group),
            "status": worst.status,
            "reason": worst.reason,
        }
        rows.append(keys | _scores(table) | summary)
        tables.append(table.assign(**keys)[[*keys, *table]])
    table = pd.DataFrame(rows)
    table.insert(
        5, "relative_rmse", table["rmse"] / _scores(_predictions(region, baseline))["rmse"]
    )
    predictions = pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)
    return Comparison(table, predictions, _displaced(region, selections, trials))


def _attempt(region: Region, fit: _Fit) -> _Outcome:
    start = time.thread_time()
    try:
        training = fit.trial.training(region)
        layers, _ = fit.selection.layers(training)
        model = clone(fit.model).fit(training.select(layers))
        units, predicted = fit.trial.predict(model, region.select(layers))
        return _Outcome(units, predicted, time.thread_time() - start)
    except NotApplicable as error:
        status, reason = "not applicable", str(error)
    except InputError:
        raise
    except Exception as error:
        log.debug("A fit failed.", exc_info=True)
        status, reason = "failed", f"{type(error).__name__}: {error}"
    nothing = np.empty((0, len(region.times)))
    return _Outcome(np.empty(0, int), nothing, time.thread_time() - start, status, reason)


def _predictions(region: Region, outcomes: Sequence[_Outcome]) -> pd.DataFrame:
    """One row per scored unit and step. It is empty if any fold is missing: a score over the
    other folds could not be compared with the rest."""
    steps = len(region.times)
    units = np.concatenate([each.units for each in outcomes])
    fold = np.repeat(np.arange(len(outcomes)), [len(each.units) for each in outcomes])
    table = pd.DataFrame(
        {
            "fold": fold.repeat(steps),
            "unit": region.units.ids[units].repeat(steps),
            "time": region.times.index[np.tile(np.arange(steps), len(units))],
            "area_km2": region.area[units].repeat(steps),
            "observed": region.counts[units].ravel(),
            "predicted": np.concatenate([each.predicted for each in outcomes]).ravel(),
        }
    )
    complete = all(each.status == "ok" for each in outcomes)
    return table.dropna(subset=["observed", "predicted"]) if complete else table.iloc[:0]


def _scores(predictions: pd.DataFrame) -> dict[str, float]:
    columns = predictions[["observed", "predicted", "area_km2", "fold"]].to_numpy(float)
    observed, predicted, area, fold = columns.T
    pooled = scores(observed, predicted)
    by_fold = pd.DataFrame(
        [scores(observed[fold == each], predicted[fold == each]) for each in np.unique(fold)],
        columns=list(pooled),
        dtype=float,
    )
    densities = scores(observed / area, predicted / area)
    return (
        pooled
        | {f"{name}_sd": spread for name, spread in by_fold.std().items()}
        | {f"density_{name}": value for name, value in densities.items()}
    )


def _displaced(
    region: Region, selections: Sequence[Selection], trials: Sequence[Trial]
) -> pd.DataFrame:
    pruned = [selection for selection in selections if selection.threshold is not None]
    rows = [
        {"covariates": selection.name, **asdict(displacement)}
        for training in (trial.training(region) for trial in trials if pruned)
        for selection in pruned
        for displacement in selection.layers(training)[1]
    ]
    table = pd.DataFrame(rows, columns=["covariates", "layer", "by", "correlation"])
    grouped = table.groupby(["covariates", "layer", "by"], sort=False)["correlation"]
    return grouped.agg(correlation="mean", folds="size").reset_index()
