"""How much an observation counts at a place and time."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from finegrid.models.gtwr.observations import Places
from finegrid.runtime.errors import InputError

KernelShape = Literal["gaussian", "bisquare", "exponential"]
Distance = Literal["squared", "gwmodel"]
_OUT_OF_REACH = 1e13  # GWmodel's distance to a later observation


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Weights that fall with distance in space and time.

    `bandwidth` is a length, or a number of observations if `adaptive`. `time_scale` is the length
    that one unit of time is worth. `floor` is the weight left at an infinite distance in space.

    >>> Kernel(shape="bisquare", bandwidth=2).weights(np.array([[0.0, 1, 3]]), np.zeros((1, 3)))
    array([[1.    , 0.5625, 0.    ]])
    """

    bandwidth: float
    time_scale: float = 0.0
    shape: KernelShape = "gaussian"
    adaptive: bool = False
    distance: Distance = "squared"
    past_only: bool = False
    floor: float = 0.0

    def __post_init__(self) -> None:
        if self.adaptive and self.bandwidth < 2:
            raise InputError(
                f"bandwidth is {self.bandwidth}. An adaptive one should be 2 or more neighbours. "
                "Leave it out to have it chosen."
            )

    @property
    def bandwidth_name(self) -> str:
        """What to call the bandwidth in a model's table."""
        return "neighbours" if self.adaptive else "bandwidth_m"

    @property
    def separable(self) -> bool:
        """Whether the weights are `in_space` times `in_time`."""
        if self.adaptive:
            return False
        return self.time_scale == 0 or (self.shape, self.distance) == ("gaussian", "squared")

    def in_space(self, apart: np.ndarray) -> np.ndarray:
        return self._profile(apart / self.bandwidth) + self.floor

    def in_time(self, lag: np.ndarray) -> np.ndarray:
        weights = self._profile(np.abs(lag) * (self.time_scale / self.bandwidth))
        return weights * (lag >= 0) if self.past_only else weights

    def weights(
        self, apart: np.ndarray, lag: np.ndarray, hidden: np.ndarray | None = None
    ) -> np.ndarray:
        """Weights (targets, observations), given the target's time minus the observation's."""
        distance = self._distance(apart, lag, hidden)
        reach = self._reach(distance)
        weights = self._profile(distance / reach)
        if self.floor:
            weights += self.floor * self._profile(self._distance(np.zeros(1), lag) / reach)
        # GWmodel lets later rows in where an adaptive bandwidth runs out of earlier ones.
        if self.past_only and not (self.adaptive and self.distance == "gwmodel"):
            weights *= lag >= 0
        if hidden is not None:
            weights[hidden] = 0
        return weights

    def lattice_spacing(self, places: Places) -> float:
        """How far apart nodes may be for surfaces fitted to these places to be interpolated."""
        site, step = (each[:: 1 + len(places) // 64] for each in (places.site, places.step))
        apart = cdist(places.xy[site], places.xy)[:, places.site]
        lag = places.times[step, None] - places.times[places.step]
        distance = self._distance(apart, lag)
        reach = float(np.quantile(self._reach(distance), 0.1))
        # An adaptive reach has kinks, and the other profiles are peaked or narrower.
        smooth = self.separable and self.shape == "gaussian"
        return min(reach, 4 * places.extent) / (6 if smooth else 12)

    def _distance(
        self, apart: np.ndarray, lag: np.ndarray, hidden: np.ndarray | None = None
    ) -> np.ndarray:
        if self.time_scale == 0:
            distance = apart
        elif self.distance == "squared":
            distance = np.sqrt(apart**2 + (self.time_scale * lag) ** 2)
        else:
            distance = (np.sqrt(apart) + np.sqrt(self.time_scale * np.abs(lag))) ** 2
        if self.past_only:
            distance = np.where(lag < 0, _OUT_OF_REACH, distance)
        return distance if hidden is None else np.where(hidden, _OUT_OF_REACH, distance)

    def _reach(self, distance: np.ndarray) -> np.ndarray | float:
        if not self.adaptive:
            return self.bandwidth
        rank = min(int(self.bandwidth), distance.shape[1]) - 1
        # Coincident observations can put the last neighbour at distance zero.
        return np.maximum(np.partition(distance, rank, axis=1)[:, [rank]], 1e-100)

    def _profile(self, scaled: np.ndarray) -> np.ndarray:
        # The caps keep weights and their squares out of the subnormal range, which is very slow.
        if self.shape == "gaussian":
            return np.exp(-0.5 * np.minimum(scaled, 15) ** 2)
        if self.shape == "exponential":
            return np.exp(-np.minimum(scaled, 112))
        return (1 - np.minimum(scaled, 1) ** 2) ** 2
