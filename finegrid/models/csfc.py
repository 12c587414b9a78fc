"""Cross-scale feature construction: a forest on graded cells, and corrections of its weights.

From "Population spatialization with pixel-level attribute grading by considering scale mismatch
issue in regression modeling".
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from finegrid.core.folds import random_folds
from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.models.base import Model
from finegrid.models.corrections.model import Corrected, building_layers, with_role
from finegrid.models.cross_fitting import FoldFit, cross_fit
from finegrid.models.features import FeatureMap, LayerValues
from finegrid.models.forest import RandomForest, leaf_growth
from finegrid.models.grades import Grades
from finegrid.models.parameters import Count
from finegrid.models.regression import Response
from finegrid.runtime.errors import NotApplicable

CANDIDATE_LEVELS = range(2, 9)
Levels = Annotated[int, Field(ge=2, le=50)]
INNER_FOLDS = 5


@dataclass(kw_only=True, eq=False, repr=False)
class CSFC(Corrected):
    """A forest of unit densities on the shares of cells in each grade of each POI type.

    It also takes the parameters of `Corrected`, but for `model`.

    Parameters
    ----------
    levels
        Grades per layer, the empty cells' included. A list of them, or "cv" for 2 to 8, is
        chosen from by cross-validation.
    features
        `densities` feeds the forest the layers ungraded (the paper's TFC).
    ancillary
        `covariates` feeds it buildings and activity too, in place of their corrections (IVM).
    """

    levels: Levels | Annotated[Sequence[Levels], Field(min_length=1)] | Literal["cv"] = 5
    trees: Count = 250
    features: Literal["grades", "densities"] = "grades"
    ancillary: Literal["corrections", "covariates"] = "corrections"
    seed: int = 0
    model: Model = field(init=False)  # It makes its own forest.

    def sites(self, region: Region) -> tuple[Layer, ...]:
        amounts = tuple(layer for layer in region.layers if layer.nature == "amount")
        if not (sites := with_role(region, "poi") or amounts):
            raise NotApplicable(
                "csfc grades POIs or other amounts, and none of these covariates is one. "
                "Add POIs, buildings, roads or activity."
            )
        return sites

    def obstacles(self, region: Region) -> dict[str, str]:
        taken = ("buildings", "activity") if self.ancillary == "covariates" else ()
        return dict.fromkeys(taken, "its data enters as covariates") | super().obstacles(region)

    def fit_model(self, region: Region) -> RandomForest:
        given = CANDIDATE_LEVELS if isinstance(self.levels, str) else self.levels
        candidates = np.ravel(given).tolist()
        errors = np.full(len(candidates), np.nan)
        if len(candidates) > 1 and self.features == "grades":
            errors = np.array([self._held_out_rmse(region.sample(), each) for each in candidates])
        self.levels_ = candidates[np.argmin(errors)]
        self.choice_ = pd.DataFrame({"levels": candidates, "held_out_rmse": errors})
        return self._forest(region, self.levels_).fit(region)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = super().tables()
        del tables["tuning"]
        if self.choice_.held_out_rmse.notna().any():
            tables["levels"] = self.choice_.assign(chosen=self.choice_.levels == self.levels_)
        return tables

    def _forest(self, region: Region, levels: int) -> RandomForest:
        """An unfitted forest, on features that are learned from a region."""
        sites, plain = self.sites(region), []
        if self.ancillary == "covariates":
            ancillary = *building_layers(region), *with_role(region, "activity")
            plain = [layer for layer in ancillary if layer not in sites]
        features = (
            Grades.learn(region, sites, levels, plain)
            if self.features == "grades"
            else LayerValues((*sites, *plain))
        )
        grid = {"max_features": "sqrt", "min_samples_leaf": round(leaf_growth(len(region)))}
        return _FeatureForest(given=features, trees=self.trees, grid=grid, seed=self.seed)

    def _held_out_rmse(self, region: Region, levels: int) -> float:
        """Of unit counts summed from cells, since grades are there to bridge the two scales."""
        predicted = np.empty(region.counts.shape)
        folds = random_folds(len(region), min(INNER_FOLDS, len(region)), seed=self.seed)
        fits = [FoldFit(self._forest(region.subset(fold.train), levels), fold) for fold in folds]
        for fold, totals in zip(folds, cross_fit(region, fits), strict=True):
            predicted[fold.test] = totals
        return float(np.sqrt(np.nanmean((predicted - region.counts) ** 2)))


@dataclass(kw_only=True, eq=False, repr=False)
class _FeatureForest(RandomForest):
    """The paper's forest, on given features."""

    given: FeatureMap
    response: Response = "linear"

    def features(self, region: Region) -> FeatureMap:
        return self.given
