"""How cases arise from a rate and an exposure, stated once for NumPy and for PyTensor."""

from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from scipy import special

from finegrid.core.arrays import Floats

FamilyName = Literal["poisson", "negative_binomial", "binomial"]
# What the formulas need of an array library. `pytensor.tensor` has the same names.
NUMPY = SimpleNamespace(
    exp=np.exp, log=np.log, softplus=lambda x: np.logaddexp(0, x), gammaln=special.gammaln
)


class Family(ABC):
    """`linked` is a rate on the scale of the link. Cases need not be whole."""

    ratio = "rate ratio"
    # Whether the cases cannot outnumber the exposure.
    is_bounded = False
    # Whether `noise` is the likelihood's own, and not the SD of a normal term on the link.
    has_own_noise = False

    def link(self, rate: Any, xp: Any = NUMPY) -> Any:
        return xp.log(rate)

    def rate(self, linked: Any, xp: Any = NUMPY) -> Any:
        return xp.exp(linked)

    def slope(self, rate: Floats) -> Floats:
        """The rate's derivative in the linked rate."""
        return rate

    def rough(self, cases: Floats, exposure: Floats) -> tuple[Floats, Floats]:
        """The linked rate that the cases alone suggest, and its precision."""
        rate = (cases + 0.5) / (exposure + self.is_bounded)
        return self.link(rate), (exposure + self.is_bounded) * self.slope(rate)

    @abstractmethod
    def log_likelihood(
        self, cases: Floats, exposure: Floats, linked: Any, noise: Any, xp: Any = NUMPY
    ) -> Any:
        """The log probability of the cases."""

    @abstractmethod
    def draw(self, exposure: Floats, rate: Floats, noise: Any, rng: np.random.Generator) -> Floats:
        """Cases at these rates."""


class Poisson(Family):
    def log_likelihood(
        self, cases: Floats, exposure: Floats, linked: Any, noise: Any, xp: Any = NUMPY
    ) -> Any:
        constant = cases * np.log(exposure) - special.gammaln(cases + 1)
        return cases * linked - exposure * xp.exp(linked) + constant

    def draw(self, exposure: Floats, rate: Floats, noise: Any, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.poisson((exposure * rate).clip(max=1e18)), float)


class NegativeBinomial(Poisson):
    """Poisson, at the rate times a gamma variate of mean 1 and SD `noise`."""

    has_own_noise = True

    def log_likelihood(
        self, cases: Floats, exposure: Floats, linked: Any, noise: Any, xp: Any = NUMPY
    ) -> Any:
        shape = noise**-2
        odds = linked + np.log(exposure) - xp.log(shape)
        constant = xp.gammaln(cases + shape) - xp.gammaln(shape) - special.gammaln(cases + 1)
        return cases * odds - (cases + shape) * xp.softplus(odds) + constant

    def draw(self, exposure: Floats, rate: Floats, noise: Any, rng: np.random.Generator) -> Floats:
        return super().draw(exposure, rate * rng.gamma(noise**-2, noise**2, rate.shape), 0, rng)


class Binomial(Family):
    ratio, is_bounded = "odds ratio", True

    def link(self, rate: Any, xp: Any = NUMPY) -> Any:
        return xp.log(rate) - xp.log(1 + 1e-15 - rate)

    def rate(self, linked: Any, xp: Any = NUMPY) -> Any:
        return 1 / (1 + xp.exp(-linked))

    def slope(self, rate: Floats) -> Floats:
        return rate * (1 + 1e-15 - rate)

    def log_likelihood(
        self, cases: Floats, exposure: Floats, linked: Any, noise: Any, xp: Any = NUMPY
    ) -> Any:
        constant = -special.betaln(cases + 1, exposure - cases + 1) - np.log1p(exposure)
        return cases * linked - exposure * xp.softplus(linked) + constant

    def draw(self, exposure: Floats, rate: Floats, noise: Any, rng: np.random.Generator) -> Floats:
        people = np.rint(exposure).clip(1)
        return rng.binomial(people.astype(np.int64), rate.clip(0, 1)) * (exposure / people)


FAMILIES: dict[str, Family] = {
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "binomial": Binomial(),
}
