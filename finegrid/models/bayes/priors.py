"""Penalised-complexity priors, stated once for both engines.

Each is exponential in a distance from a simpler model: an SD from 0, 1 / range from 0, and
sqrt(1 - rho) from 0. A statement about one tail fixes its rate.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize, special

from finegrid.core.arrays import Floats
from finegrid.runtime.errors import InputError, require_choice

Statement = tuple[float, float]


class Hyper(NamedTuple):
    """One setting of the hyperparameters. Those that a model lacks keep their defaults."""

    range: float
    rho: float = 0.0
    field_sd: float = 0.0
    unit_sd: float = 0.0
    nugget_sd: float = 0.0
    coefficient_sd: float = 0.0
    drift_sd: float = 0.0
    field_swing_sd: float = 0.0
    unit_swing_sd: float = 0.0

    @property
    def field_sds(self) -> tuple[float, float]:
        """For each part of the course."""
        return self.field_sd, self.field_swing_sd

    @property
    def unit_sds(self) -> tuple[float, float]:
        return self.unit_sd, self.unit_swing_sd


@dataclass(frozen=True)
class Priors:
    """Statements `(value, probability)`. Those left out are scaled to the data.

    `range` states P(range < value), `rho` states P(rho > value), and each SD states
    P(SD > value). `intercept` is the mean and SD of a normal prior. One number for
    `coefficient_sd` fixes it, so that a wide prior stays wide.
    """

    range: Statement | None = None
    rho: Statement = (0.0, 0.9)
    field_sd: Statement | None = None
    unit_sd: Statement | None = None
    nugget_sd: Statement | None = None
    coefficient_sd: Statement | float | None = None
    drift_sd: Statement | None = None
    intercept: tuple[float, float] | None = None
    field_swing_sd: Statement | None = None
    unit_swing_sd: Statement | None = None

    def __post_init__(self) -> None:
        for name, statement in self.stated().items():
            if not _is_valid(name, statement):
                form = "[mean, SD]" if name == "intercept" else "[value, probability]"
                raise InputError(
                    f"The prior {name} = {statement!r} is not usable. Give {form}, with a "
                    f"probability between 0 and 1 and {_VALUES.get(name, 'a positive value')}."
                )

    @classmethod
    def of(cls, given: "Priors | Mapping[str, Any] | None") -> "Priors":
        if isinstance(given, Priors):
            return given
        if not isinstance(given, Mapping | None):
            raise InputError(f"priors = {given!r} must be a table, like {{range = [500, 0.05]}}.")
        for name in given or {}:
            require_choice("prior", name, [field.name for field in fields(cls)])
        return cls(**(given or {}))

    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def fixed_sd(self) -> float:
        """The coefficients' SD if it is given as one number, or else 0."""
        return self.coefficient_sd if isinstance(self.coefficient_sd, int | float) else 0

    def completed(self, extent: float, spread: float, effect: float, level: float) -> Self:
        """Fill the gaps from the sites' extent, the response's SD and the coefficients' scale."""
        scaled = {
            "range": (extent / 20, 0.05),
            "field_sd": (2 * spread, 0.05),
            "unit_sd": (spread, 0.05),
            "field_swing_sd": (spread, 0.05),
            "unit_swing_sd": (spread, 0.05),
            "nugget_sd": (spread, 0.05),
            "coefficient_sd": (2 * effect, 0.05),
            "drift_sd": (effect / 2, 0.05),
            "intercept": (level, 5 * effect),
        }
        return replace(self, **(scaled | self.stated()))


_VALUES = {
    "intercept": "a positive SD",
    "rho": "a value between -1 and 1, the probability above sqrt((1 - value) / 2)",
}


def _is_valid(name: str, statement: Any) -> bool:
    if name == "coefficient_sd" and isinstance(statement, int | float):
        return 0 < statement < np.inf
    try:
        value, second = map(float, statement)
    except (TypeError, ValueError):
        return False
    if name == "intercept":
        return bool(np.isfinite(value) and 0 < second < np.inf)
    if name == "rho":
        return -1 < value < 1 and ((1 - value) / 2) ** 0.5 < second < 1
    return 0 < value < np.inf and 0 < second < 1


class Hyperprior:
    """The prior of the hyperparameters in use, as a map from standard normal scores."""

    def __init__(
        self,
        priors: Priors,
        names: list[str],
        smallest_nugget: float,
        widest: float = np.inf,
        narrowest: float = 0.0,
    ) -> None:
        stated = priors.stated()
        self.names, self.narrowest = names, narrowest
        self.rates = {name: _rate(name, *map(float, stated[name])) for name in names}
        self.intercept_mean, self.intercept_sd = map(float, stated["intercept"])
        self.smallest_nugget, self.widest, self.fixed_sd = smallest_nugget, widest, priors.fixed_sd

    def values(self, scores: Floats) -> dict[str, Floats]:
        """The hyperparameters at scores (names,) or (draws, names). Each rises with its score."""
        values = {}
        for name, score in zip(self.names, scores.T, strict=True):
            rate = self.rates[name]
            if name == "range":
                values[name] = rate / -special.log_ndtr(np.minimum(score, 8))
            elif name == "rho":
                values[name] = 1 - (np.log1p(special.ndtr(-score) * np.expm1(-rate)) / rate) ** 2
            elif name == "coefficient_sd":
                values[name] = self.levelled(-special.log_ndtr(-score) / rate)
            else:
                values[name] = -special.log_ndtr(-score) / rate
        values["nugget_sd"] = np.hypot(values["nugget_sd"], self.smallest_nugget)
        return values

    def levelled(self, sd: Any) -> Any:
        """The coefficients' SD, which levels off smoothly at `narrowest` and at `widest`."""
        sd = (sd**2 + self.narrowest**2) ** 0.5 if self.narrowest else sd
        return sd / (1 + (sd / self.widest) ** 8) ** (1 / 8)

    def hyper(self, scores: Floats) -> Hyper:
        return Hyper(**{name: float(value) for name, value in self.values(scores).items()})

    def coefficient_sd(self, hyper: Hyper, shape: tuple[int, ...]) -> Floats:
        """Prior SDs as (columns, curves). The first column is the intercept."""
        sd = np.full(shape, hyper.drift_sd)
        sd[:, 0] = self.fixed_sd or hyper.coefficient_sd
        sd[:1, 0] = self.intercept_sd
        sd[:1, 1:] = self.intercept_sd / 5
        return sd


def _rate(name: str, value: float, probability: float) -> float:
    if name == "range":
        return -np.log(probability) * value
    if name != "rho":
        return -np.log(probability) / value

    # The statement is about rho in (-1, 1). Only positive values are kept, for uneven steps.
    def excess(rate: float) -> float:
        return np.expm1(-rate * np.sqrt(1 - value)) / np.expm1(-rate * np.sqrt(2)) - probability

    return optimize.brentq(excess, 1e-12, 1e12, maxiter=200)
