"""How large a simulated city is, how it is laid out, and how well it is recorded."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Size:
    """What a city must come to, whatever its plan."""

    area: float  # km2 inside the units
    town_area: float  # km2 of town, before the plan's sprawl
    units: int
    districts: int
    buildings: int
    pois: int
    hours: tuple[int, ...]
    cover_pixel: int  # metres; divides the cell size


@dataclass(frozen=True)
class Habits:
    """How people fill buildings."""

    peak_floors: float  # typical height in the very centre
    dwelling_area: float  # m2 of floor per flat
    household_size: float
    vacancy: float
    neighbourhood_sd: float  # of the effects, on a log scale, that no covariate records


@dataclass(frozen=True)
class Flaws:
    """How far the recorded data falls short of the city."""

    missing_buildings: float  # share
    wrong_use: float  # share of buildings whose use is unknown or wrong
    floors_sd: float  # log scale
    poi_bias_sd: float  # log scale, between neighbourhoods
    wrong_cover: float  # share of land
    phone_bias_sd: float  # log scale, between neighbourhoods
    phone_blur: float  # metres


@dataclass(frozen=True)
class CityPlan:
    """A kind of city."""

    name: str
    centres: tuple[tuple[float, float, float], ...]  # east, north (0 to 1) and rank (0 is first)
    water: Literal["river", "lake", "sea"]
    relief: float  # metres
    shore_pull: float  # how closely building follows the water, relative to the centres
    sprawl: float  # multiplies the town's area
    habits: Habits
    flaws: Flaws


CITY_SIZES = {
    "small": Size(170, 48, 72, 12, 18_000, 12_000, (3, 7, 11, 15, 19, 23), 25),
    "paper": Size(16_000, 800, 331, 16, 440_000, 1_400_000, tuple(range(6, 24)), 50),
}
SIZES = (*CITY_SIZES, "national")

_PLANS = (
    CityPlan(
        name="monocentric",
        centres=((0.53, 0.47, 0.0),),
        water="river",
        relief=260,
        shore_pull=0.15,
        sprawl=1.0,
        habits=Habits(6, 90, 2.5, 0.07, 0.25),
        flaws=Flaws(0.04, 0.15, 0.15, 0.4, 0.06, 0.3, 70),
    ),
    CityPlan(
        name="polycentric",
        centres=(
            (0.36, 0.36, 0.0),
            (0.66, 0.40, 0.06),
            (0.62, 0.68, 0.1),
            (0.33, 0.66, 0.16),
            (0.53, 0.23, 0.26),
        ),
        water="lake",
        relief=120,
        shore_pull=0.0,
        sprawl=1.0,
        habits=Habits(10, 80, 2.8, 0.15, 0.45),
        flaws=Flaws(0.12, 0.35, 0.3, 0.7, 0.12, 0.45, 110),
    ),
    CityPlan(
        name="coastal",
        centres=((0.42, 0.27, 0.0), (0.74, 0.33, 0.2)),
        water="sea",
        relief=520,
        shore_pull=1.5,
        sprawl=1.3,
        habits=Habits(4, 110, 2.3, 0.25, 0.35),
        flaws=Flaws(0.3, 0.7, 0.5, 1.0, 0.2, 0.6, 180),
    ),
)
PLANS = {plan.name: plan for plan in _PLANS}
