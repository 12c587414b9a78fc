"""How the classifier is tuned and tested: the settings, the split and the folds."""

from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from finegrid.core.arrays import Floats, Ints, ratio
from finegrid.core.folds import Fold, compact_groups, spatial_folds, stratified_folds
from finegrid.core.parallel import run_tasks
from finegrid.io.keys import Keys
from finegrid.models.parameters import Count
from finegrid.models.trees.voting import VotingForest

Choices = Annotated[
    tuple[Count, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, int) else value),
    Field(min_length=1),
    AfterValidator(lambda values: tuple(sorted(set(values)))),
]
FULL = {"mtry": range(1, 36, 2), "trees": range(500, 6001, 500), "repeats": 50, "runs": 50}
REGIONS, TRIED_SPLITS = 20, 200


class ClassifierSettings(Keys):
    """The keys of [classifier]."""

    test_share: float = Field(0.5, gt=0, le=0.8, description="The share of each class held out.")
    spatial: bool = Field(False, description="Hold out whole regions, in the test and the folds.")
    balance: bool = Field(False, description="Aim at balanced accuracy, to find rare classes.")
    folds: int = Field(10, ge=2, description="Folds of the cross-validation that tunes.")
    repeats: int = Field(2, ge=1, description="How often that cross-validation is repeated.")
    mtry: Choices = Field((3, 5, 9, 17), description="Numbers of attributes tried at a split.")
    trees: Choices = Field((200, 300, 400, 500), description="Numbers of trees.")
    runs: int = Field(6, ge=2, description="Forests behind each importance and combination.")
    full: StrictBool = Field(False, description="Take the paper's mtry, trees, repeats and runs.")

    @model_validator(mode="before")
    @classmethod
    def _paper_defaults(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        given = {str(key).lower(): value for key, value in table.items()}
        return FULL | given if given.get("full") is True else table

    def split(self, y: Ints, xy: Floats, seed: int) -> Fold:
        """The parcels to train on and to test."""
        rng, sizes = np.random.default_rng(seed), np.bincount(y)
        if self.spatial:
            region = compact_groups(xy, REGIONS, seed=seed)
            held = max(round(REGIONS * self.test_share), 1)
            choices = (rng.permutation(REGIONS)[region] < held for _ in range(TRIED_SPLITS))
            # Regions cannot be stratified, so take the draw that comes nearest to it.
            test = min(
                choices, key=lambda t: np.sum((np.bincount(y, t) / sizes - self.test_share) ** 2)
            )
        else:
            place = pd.Series(rng.random(len(y))).groupby(y).rank(method="first").to_numpy()
            test = place <= np.ceil(sizes * self.test_share - 1e-9)[y]
        return Fold(np.flatnonzero(~test), np.flatnonzero(test))

    def class_weights(self, y: Ints, classes: int) -> Floats:
        """What finding a parcel of each class is worth. Votes are weighted by it."""
        counts = np.bincount(y, minlength=classes).astype(float)
        return ratio(np.array(1.0), counts) if self.balance else np.ones(classes)

    def tune(self, X: Floats, y: Ints, xy: Floats, classes: int, seed: int) -> pd.DataFrame:
        """The mean validation `accuracy` of each `mtry` and number of `trees`, by class weight.

        A smaller forest is a prefix of a larger one, so only the largest is grown.
        """
        count, folds = min(self.folds, len(y)), []
        for stream in np.random.default_rng(seed).integers(2**31, size=self.repeats).tolist():
            if self.spatial:
                folds += spatial_folds(xy, count, seed=stream)
            else:
                folds += stratified_folds(y, count, seed=stream)
        worth = self.class_weights(y, classes)[y]
        tried = sorted({min(mtry, X.shape[1]) for mtry in self.mtry})

        def accuracies(task: tuple[int, int]) -> Floats:
            mtry, number = task
            train, test, trees = folds[number].train, folds[number].test, self.trees[-1]
            forest = VotingForest.grow(
                X[train], y[train], classes, trees=trees, mtry=mtry, seed=(seed, number)
            )
            votes = forest.staged(X[test], self.trees) * self.class_weights(y[train], classes)
            return np.average(votes.argmax(axis=2) == y[test], axis=1, weights=worth[test])

        tasks = [(mtry, number) for mtry in tried for number in range(len(folds))]
        found = list(run_tasks(accuracies, tasks, label="Tuning the forest"))
        means = np.reshape(found, (len(tried), len(folds), -1)).mean(axis=1)
        index = pd.MultiIndex.from_product([tried, self.trees], names=["mtry", "trees"])
        return pd.DataFrame({"accuracy": means.ravel()}, index).reset_index()
