"""A model with corrected weights."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, Self, get_args

import numpy as np
import pandas as pd
from pydantic import Field
from sklearn.base import clone

from finegrid.core.arrays import Floats
from finegrid.core.blocks import HALO
from finegrid.core.cells import Cells
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.models.base import Model, scale_to_totals
from finegrid.models.corrections import steps
from finegrid.models.parameters import Positive
from finegrid.models.wrapper import Wrapper
from finegrid.runtime.errors import InputError, NotApplicable, listing

log = logging.getLogger(__name__)
Correction = Literal["buildings", "activity", "filter"]
CORRECTIONS = get_args(Correction)
Hours = Annotated[
    Sequence[Annotated[float, Field(ge=0, le=24)]],
    Field(min_length=2, max_length=2, description="a first and a last hour, as [23, 2]"),
]
# The paper's 600 m suit its cells of 100 m, and would blur away all detail in finer ones.
FILTER_METRES, FILTER_CELLS = 600.0, 6


def with_role(region: Region, *roles: str) -> tuple[Layer, ...]:
    """The layers of the first of these roles that any layer has."""
    found = (tuple(layer for layer in region.layers if layer.role == role) for role in roles)
    return next(filter(None, found), ())


def building_layers(region: Region) -> tuple[Layer, ...]:
    return with_role(region, "footprint", "floor_area")


@dataclass(eq=False, repr=False)
class Corrected(Wrapper):
    """Any model, with its weights corrected and then scaled to the training units' total.

    Parameters
    ----------
    corrections
        Any of "buildings", "activity" and "filter", applied in the order given. By default,
        all those whose data is present.
    theta, gamma
        The exponent and the factor of the constraint by buildings.
    hours
        Rank cells by their activity from a first hour through a last one, which may cross
        midnight. By default each time step has its own activity.
    filter_width
        The full width of the Gaussian template, in metres. By default 600, or six cells if less.
    filter_units
        Filter only in the units of these ids.
    """

    model: Model
    corrections: Sequence[Correction] | None = None
    _: KW_ONLY
    theta: Positive = 0.5
    gamma: Positive = 3.0
    hours: Hours | None = None
    filter_width: Positive | None = None
    filter_units: Sequence[str | int] | None = None

    def fit(self, region: Region) -> Self:
        chosen = () if self.filter_units is None else self.filter_units
        if strangers := sorted(set(map(str, chosen)) - set(region.study_ids)):
            raise InputError(f"filter_units names {listing(strangers)}, which are not unit ids.")
        obstacles = self.obstacles(region)
        for name in self.corrections or ():
            if name in obstacles and name != "filter":
                raise NotApplicable(f"The correction {name!r} cannot be made: {obstacles[name]}.")
        self.model_ = self.fit_model(region)
        wanted = CORRECTIONS if self.corrections is None else self.corrections
        self.applied_ = [name for name in wanted if name not in obstacles]
        self.skipped_ = {name: obstacles[name] for name in wanted if name in obstacles}
        self.weights_: steps.Weights = self.model_.predict
        for name in self.applied_:
            self.weights_ = self._learn(name, self.weights_, region)
        self.scale_ = scale_to_totals(self.weights_, region) if self.applied_ else np.ones(1)
        return self

    def predict(self, cells: Cells) -> Floats:
        return self.weights_(cells) * self.scale_

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = [(name, True, "") for name in self.applied_]
        rows += [(name, False, reason) for name, reason in self.skipped_.items()]
        table = pd.DataFrame(rows, columns=["correction", "applied", "reason"])
        return super().tables() | {"corrections": table}

    def summary(self) -> str:
        made = ", then ".join(self.applied_)
        sentences = [super().summary(), made and f"The weights are corrected by {made}."]
        for name, why in self.skipped_.items():
            sentences.append(f"There is no {name} correction: {why}.")
        return " ".join(filter(None, sentences))

    def fit_model(self, region: Region) -> Model:
        return clone(self.model).fit(region)

    def sites(self, region: Region) -> tuple[Layer, ...]:
        """The layers that make a cell occupied, rather than empty."""
        return with_role(region, "poi")

    def obstacles(self, region: Region) -> dict[str, str]:
        """Why some corrections cannot be made here."""
        reasons = {}
        if not building_layers(region):
            reasons["buildings"] = "no covariate is of the kind buildings"
        if not with_role(region, "activity"):
            reasons["activity"] = "no covariate is of the kind activity"
        cell = min(region.grid.cell_size)
        if (width := self.template_width(cell)) < 3 * cell * (1 - 1e-6):
            reasons["filter"] = f"{width:g} m is under three cells"
        return reasons

    def template_width(self, cell: float) -> float:
        """The filter's width in metres, on cells of this side."""
        return self.filter_width or min(FILTER_METRES, FILTER_CELLS * cell)

    def _learn(self, name: str, weights: steps.Weights, region: Region) -> steps.Weights:
        sites = self.sites(region)
        if name == "buildings":
            built = building_layers(region)
            step = steps.BuildingConstraint(weights, sites, built, self.theta, self.gamma)
            return step.fit(region)
        if name == "activity":
            activity, window = with_role(region, "activity"), None
            if self.hours is not None and any(layer.timed for layer in activity):
                window = region.times.within((self.hours[0], self.hours[1]))
                if not window.any():
                    raise InputError(f"hours = {list(self.hours)} holds no time step. Widen it.")
            elif self.hours is not None:
                log.warning(
                    "The model's `hours` has no effect, as the activity is one layer already. "
                    "Set `hours` on that covariate."
                )
            return steps.RankTransposition(weights, sites, activity, window).fit(region)
        cell = min(region.grid.cell_size)
        if (width := self.template_width(cell)) / 2 >= (HALO + 1) * cell:
            log.warning("The filter is cut off %d cells from its centre.", HALO)
        chosen = None if self.filter_units is None else tuple(map(str, self.filter_units))
        return steps.GaussianFilter(weights, width, chosen)
