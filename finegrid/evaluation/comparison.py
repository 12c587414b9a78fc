"""Models x covariate selections, each put through the same holdouts."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice, product

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints
from finegrid.core.metrics import scores
from finegrid.core.neighbours import nearest_others
from finegrid.core.region import Region
from finegrid.evaluation.ablation import Selection
from finegrid.evaluation.failures import Failure, attempt
from finegrid.evaluation.holdouts import FromParents, Holdout
from finegrid.evaluation.ranking import pair_error, pair_losses, ranks, skill
from finegrid.evaluation.resuming import FinishedFits, key_of, resumable
from finegrid.models.area import Area
from finegrid.models.base import Model, Predictive
from finegrid.models.cross_fitting import cross_fit
from finegrid.models.linear import Linear
from finegrid.runtime.errors import InputError
from finegrid.runtime.messages import Message, recording, repeat
from finegrid.uncertainty.calibration import own_checks
from finegrid.uncertainty.residuals import CHECKS, predictive_checks

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Comparison:
    """`scores` has a row per model and selection, and `predictions` one per unit and time step
    of each. `displaced` lists the layers that an entering set displaced, and in how many folds.
    """

    scores: pd.DataFrame
    predictions: pd.DataFrame
    displaced: pd.DataFrame


@dataclass(frozen=True)
class _Fit:
    model: Model
    selection: Selection
    holdout: Holdout

    def training(self, region: Region) -> Region:
        training = self.holdout.training(region)
        return training.select(self.selection.layers(training)[0])

    def predict(self, fitted: Model, region: Region) -> tuple[Ints, Floats, Floats | None]:
        units, predicted = self.holdout.predict(fitted, region)
        # Shares of a parent's known total are not what a model's own distribution describes.
        own = isinstance(fitted, Predictive) and not isinstance(self.holdout, FromParents)
        checks = own_checks(fitted, region.subset(units)) if own else None
        # Nor does it describe a prediction that lies far beyond it, as sums over cells can.
        if checks is not None and np.nansum(predicted) > 2 * checks[..., CHECKS.index("q95")].sum():
            checks = None
        return units, predicted, checks


@dataclass(frozen=True)
class _Outcome:
    units: Ints
    predicted: Floats
    seconds: float
    status: str = "ok"
    reason: str = ""
    checks: Floats | None = None


def cross_validate(
    region: Region,
    models: Mapping[str, Model],
    selections: Sequence[Selection],
    holdouts: Sequence[Holdout],
    *,
    inputs: str | None = None,
) -> Comparison:
    """Fit and score every model under every selection. A failed fit loses only its own row.

    Given `inputs`, a hash of all that the region was built from, an interrupted call can resume.
    """
    pairs = list(product(models, selections))
    yardsticks = [(Area(), Selection(())), (Linear(), Selection(tuple(region.sets[:1])))]
    rivals = [*((models[name], selection) for name, selection in pairs), *yardsticks]
    # Equal fits are made once, and area weighting is the same under every selection.
    kinds = [(key_of(x) or id(x), () if type(x) is Area else each.sets) for x, each in rivals]
    due = {kind: rivals[kinds.index(kind)] for kind in kinds}
    fits = [_Fit(*rival, holdout) for rival in due.values() for holdout in holdouts]
    outcomes, neighbours = iter(_outcomes(region, fits, inputs)), nearest_others(region.xy)[1]
    groups = {kind: list(islice(outcomes, len(holdouts))) for kind in due}
    scored = {kind: _predictions(region, group, neighbours) for kind, group in groups.items()}
    by_area, linear = (scored[kind] for kind in kinds[-2:])
    if not isinstance(holdouts[0], FromParents):
        # Its fitted level differs between folds, which is no part of how it splits a total.
        units = np.concatenate([each.units for each in groups[kinds[-2]]])
        areas = pd.Series(region.area[units].repeat(len(region.times)))
        by_area["pair_loss"] = pd.Series(_pair_losses(region, areas, units, neighbours))

    rows, tables = [], []
    for (name, selection), kind in zip(pairs, kinds, strict=False):
        keys, group = {"model": name, "covariates": selection.name}, groups[kind]
        table = _with_intervals(scored[kind], region)
        worst = next((each for each in group if each.status != "ok"), group[0])
        if worst.status == "failed":
            log.warning("%s failed on %s: %s", name, selection.name, worst.reason)
        summary = {
            "seconds": sum(each.seconds for each in group),
            "status": worst.status,
            "reason": worst.reason,
        }
        error = pair_error(table["pair_loss"])
        summary |= {"pair_error": error, "skill": skill(error, pair_error(by_area["pair_loss"]))}
        rows.append(keys | _scores(table) | _calibration(table) | summary)
        tables.append(table.assign(**keys)[[*keys, *table]])
    table = pd.DataFrame(rows)
    table.insert(5, "relative_rmse", table["rmse"] / _scores(linear)["rmse"])
    table["rank"] = ranks(table["pair_error"])
    predictions = pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)
    return Comparison(table, predictions, _displaced(region, selections, holdouts))


def on_all_sets(scores: pd.DataFrame) -> pd.DataFrame:
    """The rows of the last selection, which holds every set."""
    return scores[scores["covariates"] == scores["covariates"].iloc[-1]]


def _outcomes(region: Region, fits: Sequence[_Fit], inputs: str | None) -> list[_Outcome]:
    """Run the fits that no interrupted call has finished. A failed one is always tried again."""
    data = inputs and key_of(inputs, region.member, region.counts, region.layers, region.pieces)
    finished = FinishedFits(data, {id(fit.model): fit.model for fit in fits}.values())
    keys = [data and key_of(fit.selection, fit.holdout) for fit in fits]
    kept = [finished.recall(fit.model, key) for fit, key in zip(fits, keys, strict=True)]
    if any(kept):
        log.info("Resuming: %d of %d fits were finished before.", sum(map(bool, kept)), len(fits))

    due = [fit for fit, record in zip(fits, kept, strict=True) if not record]
    guard = partial(_outcome, len(region.times))
    attempts = cross_fit(region, due, guard=guard, label="Cross-validating")

    def outcome(index: int) -> _Outcome:
        if kept[index]:
            units, predicted, *rest, messages = kept[index]
            repeat(messages)
            values = np.array(predicted, float).reshape(len(units), len(region.times))
            return _Outcome(np.array(units, int), values, *rest)
        new, messages = next(attempts)
        if new.status != "failed":
            plain = [np.asarray(value).tolist() for value in vars(new).values()]
            finished.keep(fits[index].model, keys[index], [*plain, messages])
        return new

    with resumable() as journals, closing(attempts):
        journals += finished.journals
        return [outcome(index) for index in range(len(fits))]


def _outcome(steps: int, fit: Callable[[], tuple]) -> tuple[_Outcome, list[Message]]:
    start = time.thread_time()
    with recording() as messages:
        result = attempt(fit, fatal=(InputError,))
    seconds = time.thread_time() - start
    if isinstance(result, Failure):
        return _Outcome(np.empty(0, int), np.empty((0, steps)), seconds, **vars(result)), messages
    units, predicted, checks = result
    return _Outcome(units, predicted, seconds, checks=checks), messages


def _predictions(region: Region, outcomes: Sequence[_Outcome], neighbours: Ints) -> pd.DataFrame:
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
    checks = [
        np.reshape(each.checks, (-1, len(CHECKS))) for each in outcomes if each.checks is not None
    ]
    if len(checks) == len(outcomes):
        table[list(CHECKS)] = np.concatenate(checks)
    complete = all(each.status == "ok" for each in outcomes)
    table["pair_loss"] = _pair_losses(region, table["predicted"], units, neighbours)
    return table.dropna(subset=["observed", "predicted"]) if complete else table.iloc[:0]


def _pair_losses(region: Region, predicted: pd.Series, units: Ints, neighbours: Ints) -> Floats:
    """A unit that is predicted several times meets its neighbours' predictions of the same turn."""
    values = predicted.to_numpy().reshape(len(units), len(region.times))
    turn, losses = pd.Series(units).groupby(units).cumcount().to_numpy(), np.empty(values.shape)
    for rows in (turn == each for each in np.unique(turn)):
        panel = np.full(region.counts.shape, np.nan)
        panel[units[rows]] = values[rows]
        losses[rows] = pair_losses(region.counts, panel, neighbours)[units[rows]]
    return losses.ravel()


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


def _with_intervals(predictions: pd.DataFrame, region: Region) -> pd.DataFrame:
    """Keep a model's own intervals, or add what the errors of other folds imply.

    A unit's own count never enters its interval.
    """
    if "crps" in predictions and predictions["crps"].notna().any():
        return predictions.assign(intervals="posterior")
    unit = pd.Index(region.units.ids).get_indexer(predictions["unit"])
    # Repeats put a unit in several folds, and its first stands for them all.
    fold = predictions["fold"].groupby(unit).transform("first").to_numpy(int)
    if not fold.any():
        # Nothing splits the units. Siblings share a total, so they are kept together.
        labels = region.units.ids if region.units.parent is None else region.units.parent
        fold = np.unique(labels, return_inverse=True)[1][unit] % 10
    observed, predicted = predictions[["observed", "predicted"]].to_numpy(float).T
    checks = predictive_checks(observed, predicted, unit, fold)
    return predictions.assign(**checks, intervals="errors")


def _calibration(predictions: pd.DataFrame) -> dict[str, float]:
    rows = predictions.dropna(subset="crps")
    covered = rows["observed"].between(rows["q05"], rows["q95"])
    return {"coverage": covered.mean(), "crps": rows["crps"].mean()}


def _displaced(
    region: Region, selections: Sequence[Selection], holdouts: Sequence[Holdout]
) -> pd.DataFrame:
    pruned = [selection for selection in selections if selection.threshold is not None]
    rows = [
        {"covariates": selection.name, **asdict(displacement)}
        for training in (holdout.training(region) for holdout in holdouts if pruned)
        for selection in pruned
        for displacement in selection.layers(training)[1]
    ]
    table = pd.DataFrame(rows, columns=["covariates", "layer", "by", "correlation"])
    grouped = table.groupby(["covariates", "layer", "by"], sort=False)["correlation"]
    return grouped.agg(correlation="mean", folds="size").reset_index()
