"""Minimises a loss over many cases, by Gauss-Newton steps in the logs of positive constants."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing import get_context

import numpy as np
from scipy import optimize

# Tasks hold closures, which reach the workers by being here when they are forked.
_waiting = []


@dataclass(frozen=True, eq=False)
class Task:
    """One case. `predict` reads the constants `names`, and `loss` gives a value and its slopes."""

    city: str
    names: list[str]
    predict: Callable[[dict], np.ndarray]
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]]
    weight: float = 1.0


def solve(tasks, prior, *, start=None, pull, rounds, step=0.01, reach=1.0):
    """The constants with the least mean loss, plus `pull` times their squared logs over `prior`.

    Each round linearises the predictions, and moves no log by more than a shrinking `reach`.
    """
    names, centre = list(prior), np.log(list(prior.values()))
    logs = np.log([(start or prior)[name] for name in names])
    weights = np.array([task.weight for task in tasks]) / sum(task.weight for task in tasks)
    used = [np.array([names.index(name) for name in task.names], int) for task in tasks]

    def objective(move, lines):
        away = logs + move - centre
        value, slope = pull * away @ away, 2 * pull * away
        for task, weight, columns, (here, slopes) in zip(tasks, weights, used, lines, strict=True):
            loss, rise = task.loss(here + move[columns] @ slopes)
            value += weight * loss
            slope[columns] += weight * (slopes @ rise)
        return value, slope

    for done in range(rounds):
        at, limit = tuple(zip(names, np.exp(logs).tolist(), strict=True)), reach * 0.75**done
        lines = _all_linearised(tasks, at, step)
        bounds = [(-limit, limit)] * len(names)
        logs += optimize.minimize(objective, 0 * logs, (lines,), jac=True, bounds=bounds).x
    return dict(zip(names, np.exp(logs).tolist(), strict=True))


@lru_cache(8)
def _known(at, step):
    return {}


def _all_linearised(tasks, at, step):
    known = _known(at, step)
    _waiting[:] = [task for task in tasks if task not in known]
    with get_context("fork").Pool() as pool:
        jobs = [(index, dict(at), step) for index in range(len(_waiting))]
        known.update(zip(_waiting, pool.starmap(_linearised, jobs, 1), strict=True))
    return [known[task] for task in tasks]


def _linearised(index, constants, step):
    """A task's predictions, and their slopes in the log of each of its constants."""
    task = _waiting[index]
    here = task.predict(constants)
    moved = [task.predict(constants | {n: constants[n] * math.exp(step)}) for n in task.names]
    return here, (np.array(moved) - here) / step
