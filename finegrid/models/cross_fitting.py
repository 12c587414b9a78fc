"""Fitting on a fold and predicting the rest."""

import operator
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sklearn.base import clone

from finegrid.core.arrays import Floats
from finegrid.core.folds import Fold
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.models.base import Model
from finegrid.runtime.errors import NotApplicable

T = TypeVar("T")


class Fit(Protocol):
    """A model, all that it may learn from, and what it is then asked."""

    @property
    def model(self) -> Model: ...

    def training(self, region: Region) -> Region: ...

    def predict(self, fitted: Model, region: Region) -> Any: ...


def unit_totals(fitted: Model, region: Region) -> Floats:
    return region.integrate(fitted.predict)


@dataclass(frozen=True)
class FoldFit:
    """A fit to a fold's training units. `ask` gets the fitted model and the held-out units."""

    model: Model
    fold: Fold
    ask: Callable[[Model, Region], Any] = unit_totals

    def training(self, region: Region) -> Region:
        return region.subset(self.fold.train)

    def predict(self, fitted: Model, region: Region) -> Any:
        return self.ask(fitted, region.subset(self.fold.test))


def cross_fit(
    region: Region,
    fits: Iterable[Fit],
    *,
    guard: Callable[[Callable[[], Any]], Any] = operator.call,
    label: str | None = None,
) -> Generator[Any, None, None]:
    """Make the fits in parallel, each on a copy of its model, and yield their predictions in order.

    Each runs inside `guard`, which decides what becomes of an error.
    """

    def predictions(fit: Fit) -> Any:
        training = fit.training(region)
        return fit.predict(clone(fit.model).fit(training), region.select(training.layers))

    return run_tasks(lambda fit: guard(lambda: predictions(fit)), fits, label=label, portable=True)


def if_applicable(work: Callable[[], T]) -> T | None:
    """A guard that gives None where a model declines."""
    try:
        return work()
    except NotApplicable:
        return None
