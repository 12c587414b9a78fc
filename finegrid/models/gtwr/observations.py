"""Checked, standardised rows, and the sites and time steps that they share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from finegrid.runtime.errors import InputError

_SPARSEST_PANEL = 8  # site-and-step slots per row, beyond which rows are treated as scattered


@dataclass(frozen=True)
class Places:
    """Rows in space and time: row `i` is at `xy[site[i]]` and `times[step[i]]`.

    `unit` numbers the sites, so that those of one unit can be left out together.
    """

    xy: np.ndarray
    times: np.ndarray
    site: np.ndarray
    step: np.ndarray
    unit: np.ndarray

    @classmethod
    def of_rows(
        cls, xy: ArrayLike, times: ArrayLike | None, units: ArrayLike | None = None
    ) -> Self:
        xy = finite_array("xy", xy, (None, 2))
        times = np.zeros(len(xy)) if times is None else finite_array("times", times, (len(xy),))
        location = np.unique(xy[:, 0] + 1j * xy[:, 1], return_inverse=True)[1]
        unit = location
        if units is not None:
            if np.shape(units) != (len(xy),):
                raise InputError(f"units has shape {np.shape(units)}. Give one label per row.")
            unit = np.unique(units, return_inverse=True)[1]
        _, first, site = np.unique(
            unit * len(xy) + location, return_index=True, return_inverse=True
        )
        steps, step = np.unique(times, return_inverse=True)
        return cls(xy[first], steps, site, step, unit[first])

    @classmethod
    def of_product(cls, xy: ArrayLike, times: ArrayLike) -> Self:
        """Every site at every time, the time changing fastest."""
        xy, times = finite_array("xy", xy, (None, 2)), finite_array("times", times, (None,))
        site, step = np.divmod(np.arange(len(xy) * len(times)), len(times))
        return cls(xy, times, site, step, np.arange(len(xy)))

    def __len__(self) -> int:
        return len(self.site)

    def take(self, rows: np.ndarray) -> Self:
        sites, site = np.unique(self.site[rows], return_inverse=True)
        steps, step = np.unique(self.step[rows], return_inverse=True)
        return type(self)(self.xy[sites], self.times[steps], site, step, self.unit[sites])

    @cached_property
    def extent(self) -> float:
        """The diagonal of the box around the sites, or one if they coincide."""
        return float(np.hypot(*np.ptp(self.xy, axis=0))) or 1.0

    @cached_property
    def is_panel(self) -> bool:
        """Whether the rows fill a fair part of sites x steps, and no slot twice."""
        if len(self.xy) * len(self.times) > _SPARSEST_PANEL * len(self):
            return False
        return np.bincount(self.site * len(self.times) + self.step, minlength=1).max() <= 1


class Observations:
    """Rows to regress. `columns` holds ones, the standardised covariates and the response.

    With `weights`, each row is multiplied by the root of its weight relative to the mean.
    """

    def __init__(
        self,
        places: Places,
        covariates: ArrayLike,
        response: ArrayLike,
        weights: ArrayLike | None = None,
    ) -> None:
        if not len(places):
            raise InputError("There are no observations. Give at least one row.")
        x = finite_array("X", covariates, (len(places), None))
        self.places, self.xy = places, places.xy[places.site]
        y = finite_array("y", response, (len(x),))
        weight = np.ones(len(x)) if weights is None else finite_array("weights", weights, y.shape)
        if weight.min() <= 0:
            raise InputError("weights must be above 0. Leave out the rows that do not count.")
        self.terms = x.shape[1] + 1
        varies = x.std(axis=0) > 1e-12 * np.abs(x).max(axis=0)
        centre, scale = x.mean(axis=0) * varies, np.where(varies, x.std(axis=0), 1)
        standard = (x - centre) / scale * varies
        self.columns = np.vstack([np.ones(len(x)), standard.T, y]) * np.sqrt(weight / weight.mean())
        self.response = self.columns[-1]
        # Turns coefficients of the standardised columns into those of the given ones.
        self.unscale = np.diag(np.r_[1, 1 / scale])
        self.unscale[0, 1:] = -centre / scale
        self.global_fit = np.linalg.lstsq(self.design.T, self.response, rcond=1e-7)[0]

    @property
    def design(self) -> np.ndarray:
        return self.columns[:-1]

    @cached_property
    def panel(self) -> np.ndarray:
        """The columns as (columns, steps, sites), zero where there is no observation."""
        places = self.places
        panel = np.zeros((len(self.columns), len(places.times), len(places.xy)))
        panel[:, places.step, places.site] = self.columns
        return panel


def finite_array(name: str, values: ArrayLike, shape: tuple[int | None, ...]) -> np.ndarray:
    """A float array of a given shape, in which `None` stands for any length."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only: {error}") from error
    if array.ndim != len(shape) or any(
        wanted not in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    ):
        expected = str(shape).replace("None", "any")
        raise InputError(f"{name} has shape {array.shape}. Give an array of shape {expected}.")
    if bad := np.count_nonzero(~np.isfinite(array)):
        raise InputError(f"{name} has {bad:,} missing or infinite values. Leave those rows out.")
    return array
