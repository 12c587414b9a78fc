"""The base of models that wrap another, and keep all that it offers."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from finegrid.core.arrays import Floats, ratio
from finegrid.core.cells import Cells
from finegrid.core.region import Region
from finegrid.models.base import Model


def if_offered(method: Callable[..., Any]) -> Any:
    """A wrapper's method that exists only if the wrapped model has it."""
    return available_if(lambda self: hasattr(self.wrapped, method.__name__))(method)


class Wrapper(Model):
    """A model around its parameter `model`, whose fit it keeps as `model_`.

    Every method that a subclass does not write is the wrapped model's. If the subclass changes
    the predictions, the posterior and the distribution of counts move with them.
    """

    model: Model

    @property
    def wrapped(self) -> Model | None:
        """The wrapped model's fit, or before that the model itself."""
        return getattr(self, "model_", getattr(self, "model", None))

    def delegate(self, method: str, /, *args: Any, **options: Any) -> Any:
        """What the wrapped model answers."""
        return getattr(self.wrapped, method)(*args, **options)

    def fit(self, region: Region) -> Self:
        self.model_ = clone(self.model).fit(region)
        return self

    def predict(self, cells: Cells) -> Floats:
        return self.delegate("predict", cells)

    def check_parameters(self) -> None:
        if hasattr(self, "model"):
            self.model.check_parameters()

    def for_refits(self) -> Self:
        if hasattr(self, "model") and self.wrapped:
            return clone(self).set_params(model=self.wrapped.for_refits())
        return clone(self)

    @if_offered
    def sample(self, cells: Cells, draws: int, seed: int = 0) -> Floats:
        """The wrapped model's draws, as far from this model's density as from its own."""
        density = self.predict(cells)
        own, drawn = self.delegate("predict", cells), self.delegate("sample", cells, draws, seed)
        return np.where(own > 0, drawn * ratio(density, own), density).astype(drawn.dtype)

    @if_offered
    def count_quantiles(self, region: Region, levels: Floats) -> Floats | None:
        """The wrapped model's quantiles, as far from this model's counts as from its own."""
        if (quantiles := self.delegate("count_quantiles", region, levels)) is None:
            return None
        counts = region.integrate(self.predict)[..., None]
        own = region.integrate(partial(self.delegate, "predict"))[..., None]
        return np.where(own > 0, quantiles * ratio(counts, own), quantiles + counts)

    def __getattr__(self, name: str) -> Any:
        # What was learned, such as `held_out_`, describes the wrapped model's predictions only.
        public = not (name.startswith("_") or name.endswith("_") or name == "model")
        if public and callable(getattr(self.wrapped, name, None)):
            return partial(self.delegate, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


def innermost(model: Model) -> Model:
    """The model inside any wrappers, to tell its kind by."""
    return innermost(model.wrapped) if isinstance(model, Wrapper) and model.wrapped else model


def _delegating(hook: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(hook)
    def delegating(self: Wrapper, *args: Any, **options: Any) -> Any:
        return self.delegate(hook.__name__, *args, **options)

    return delegating


# Left to inheritance, the empty defaults of `Model` would hide the wrapped model's answers.
for _name, _hook in vars(Model).items():
    if inspect.isfunction(_hook) and not _name.startswith("_") and _name not in vars(Wrapper):
        setattr(Wrapper, _name, _delegating(_hook))
