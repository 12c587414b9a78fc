"""What a model was fitted for, and the guards that hold it to that."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, TypeVar

from finegrid.core.cells import Cells
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.core.times import Times
from finegrid.models.parameters import require_valid
from finegrid.runtime.errors import InputError, listing

Place = TypeVar("Place", Cells, Region)
Method = Callable[..., Any]
# The methods whose first argument is the cells or the region to predict.
PREDICTING = ("predict", "sample", "count_quantiles")


@dataclass(frozen=True)
class Scope:
    """The grid, time steps and layers of a fit. Any units on them can be predicted."""

    grid: Grid
    times: Times
    layers: tuple[Layer, ...]


def admitted(model: Any, place: Place) -> Place:
    """Cells or a region as a model's fit saw them, or else an `InputError`."""
    name, scope = type(model).__name__, getattr(model, "scope_", None)
    if scope is None:
        raise InputError(f"{name} is not fitted. Call fit(region) first.")
    if place.grid != scope.grid:
        fitted = f"another grid: {_grid(scope.grid)}, not {_grid(place.grid)}"
    elif place.times != scope.times:
        before, now = (listing(each.times.names, 3) for each in (scope, place))
        fitted = f"other time steps: {before}, not {now}"
    elif place.layers == scope.layers:
        return place
    elif missing := set(scope.layers) - set(place.layers):
        fitted = f"layers that are missing here: {listing(sorted(each.name for each in missing))}"
    else:
        # `cells.matrix()` must have the columns of the fit, in their order.
        return replace(place, layers=scope.layers)
    raise InputError(f"{name} was fitted for {fitted}. Fit it to this region.")


def guard(model: type) -> None:
    """Make a class's `fit` check its parameters and record its scope, which predictions keep to."""
    for name in ("fit", *PREDICTING):
        method: Any = inspect.getattr_static(model, name, None)
        written = inspect.isfunction(method) and not hasattr(method, "__isabstractmethod__")
        if written and getattr(method, "guard", None) is not method:
            guarded: Any = _recording(method) if name == "fit" else _admitting(method, name)
            guarded.guard = guarded
            setattr(model, name, guarded)


def _recording(fit: Method) -> Method:
    @wraps(fit)
    def recording(self: Any, region: Region, *args: Any, **options: Any) -> Any:
        require_valid(self)
        # Set before, as a fit may call its own `predict`, and after, as it may call its parent's
        # `fit` on a part of the region.
        self.scope_ = scope = Scope(region.grid, region.times, region.layers)
        try:
            fitted = fit(self, region, *args, **options)
        except BaseException:
            vars(self).pop("scope_", None)
            raise
        self.scope_ = scope
        return fitted

    return recording


def _admitting(method: Method, name: str) -> Method:
    first = next(iter(list(inspect.signature(method).parameters)[1:]), "")

    @wraps(method)
    def admitting(self: Any, *args: Any, **options: Any) -> Any:
        place, *rest = args or [options.pop(first)]
        # What a subclass hands on to its parent's method is its own affair.
        if getattr(type(self), name) is admitting:
            place = admitted(self, place)
        return method(self, place, *rest, **options)

    return admitting


def _grid(grid: Grid) -> str:
    (rows, columns), (west, _, _, north) = grid.shape, grid.bounds
    size = f"{columns} x {rows} cells of {grid.cell_size[0]:.4g} m"
    return f"{size} from ({west:.10g}, {north:.10g}) in {grid.crs.name}"
