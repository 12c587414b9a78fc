"""The land use of every parcel, from a forest that is tuned on some and tested on others."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pandas.api.types import is_numeric_dtype

from finegrid.core.arrays import Bools, Floats, Ints
from finegrid.core.folds import Fold
from finegrid.models.trees.voting import VotingForest
from finegrid.parcels.accuracy import Confusion
from finegrid.parcels.labels import PURE
from finegrid.parcels.protocol import ClassifierSettings
from finegrid.parcels.roads import metric_crs
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)

FEWEST_PARCELS, MOST_CLASSES = 10, 30
PROBABILITY = "p_"  # and a class's name is the column of its probabilities


@dataclass(frozen=True, eq=False)
class Classification:
    """A tuned forest and what it says of each parcel. `y` numbers `classes`, and is -1 if unknown.

    No parcel is predicted by a tree that saw its label: test parcels by the training forest,
    training parcels out of its bag, and the rest by a forest on all labelled parcels.
    """

    geometry: gpd.GeoSeries
    attributes: pd.DataFrame
    labels: pd.DataFrame
    classes: tuple[str, ...]
    y: Ints
    split: Fold
    protocol: ClassifierSettings
    tuning: pd.DataFrame
    seed: int

    @cached_property
    def X(self) -> Floats:
        return self.attributes.to_numpy(float)

    @cached_property
    def best(self) -> dict[str, int]:
        """The tuned `mtry` and `trees`. Of equals, the larger forest is the steadier."""
        ranked = self.tuning.round(12).sort_values(["accuracy", "trees"], kind="stable")
        return {name: int(ranked[name].iloc[-1]) for name in ("mtry", "trees")}

    @cached_property
    def forest(self) -> VotingForest:
        """The forest on the training parcels."""
        return self._grown(self.split.train)

    @cached_property
    def probabilities(self) -> Floats:
        found = np.empty((len(self.y), len(self.classes)))
        found[self.split.train] = self.forest.out_of_bag()
        found[self.split.test] = self.forest.probabilities(self.X[self.split.test])
        if (unknown := self.y < 0).any():
            found[unknown] = self._grown(np.flatnonzero(~unknown)).probabilities(self.X[unknown])
        return found

    def choose(self, probabilities: Floats) -> Ints:
        """The class of each row."""
        weights = self.protocol.class_weights(self.y[self.split.train], len(self.classes))
        return (probabilities * weights).argmax(axis=1)

    def confusion(self, among: Bools | None = None) -> Confusion:
        """Of the test parcels, or of those of them that `among` marks."""
        test = self.split.test if among is None else self.split.test[among[self.split.test]]
        return Confusion.of(self.y[test], self.choose(self.probabilities[test]), self.classes)

    def by_purity(self) -> dict[str, Confusion]:
        """The pure and the mixed test parcels, as far as there are any."""
        purity = self.labels["purity"].to_numpy()
        parts = {"pure": self.confusion(purity > PURE), "mixed": self.confusion(purity <= PURE)}
        return {name: part for name, part in parts.items() if part.counts.any()}

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Accuracies, beside those of always guessing the training parcels' commonest class."""
        train, test = self.split.train, self.split.test
        guess = np.full(len(test), np.bincount(self.y[train]).argmax())
        unseen = self.choose(self.probabilities[train])
        confusions = {
            "test": self.confusion(),
            "test, commonest class": Confusion.of(self.y[test], guess, self.classes),
            "out of bag": Confusion.of(self.y[train], unseen, self.classes),
        } | {f"test, {name} parcels": part for name, part in self.by_purity().items()}
        rows = [(c.counts.sum(), c.accuracy, c.balanced_accuracy) for c in confusions.values()]
        index = pd.Index(confusions, name="scored")
        return pd.DataFrame(rows, index, ["parcels", "accuracy", "balanced_accuracy"])

    def to_frame(self) -> gpd.GeoDataFrame:
        """Each parcel's label, part in the split, prediction, probabilities and attributes."""
        part = np.full(len(self.y), "unlabelled", object)
        part[self.split.train], part[self.split.test] = "train", "test"
        predicted = np.array(self.classes, object)[self.choose(self.probabilities)]
        table = self.labels.assign(split=part, predicted=predicted)
        table[[PROBABILITY + name for name in self.classes]] = self.probabilities
        table[list(self.attributes.columns.get_level_values(-1))] = self.X
        return gpd.GeoDataFrame(table, geometry=self.geometry)

    def _grown(self, rows: Ints) -> VotingForest:
        classes = len(self.classes)
        return VotingForest.grow(self.X[rows], self.y[rows], classes, seed=self.seed, **self.best)


def classify_parcels(
    parcels: gpd.GeoSeries,
    attributes: pd.DataFrame,
    labels: pd.DataFrame | pd.Series,
    *,
    seed: int = 0,
    **protocol: Any,
) -> Classification:
    """Split the labelled parcels, tune a forest on one part, and classify every parcel.

    The three inputs share an index. `labels` is a column of names, or a table with `label` and
    `purity`. Attributes whose columns have no group form one. `protocol` holds the keys of a study
    file's [classifier].
    """
    settings = ClassifierSettings(**protocol)
    if not parcels.index.equals(attributes.index) or not parcels.index.equals(labels.index):
        raise InputError("Parcels, attributes and labels must have the same index. Align them.")
    if attributes.columns.nlevels == 1:
        attributes = pd.concat({"attributes": attributes}, axis=1)
    if text := [name[-1] for name, column in attributes.items() if not is_numeric_dtype(column)]:
        raise InputError(f"The attributes {listing(text)} are not numbers. Encode or drop them.")
    labels = labels.to_frame("label") if isinstance(labels, pd.Series) else labels
    labels = labels if "purity" in labels else labels.assign(purity=np.nan)
    names = labels["label"].astype(object).map(str, na_action="ignore")
    labels = labels.assign(label=names)
    classes = learnable_classes(names)
    y = pd.Index(classes).get_indexer(names)
    xy = shapely.get_coordinates(parcels.to_crs(metric_crs(parcels)).centroid)
    known = np.flatnonzero(y >= 0)
    halves = settings.split(y[known], xy[known], seed)
    train, test = known[halves.train], known[halves.test]
    if absent := [name for number, name in enumerate(classes) if number not in y[train]]:
        log.warning(
            "No training parcel is of the class %s, which is therefore never predicted. "
            "Label it in more places, or set `spatial = false`.",
            listing(absent),
        )
    X = attributes.to_numpy(float)
    tuning = settings.tune(X[train], y[train], xy[train], len(classes), seed)
    split = Fold(train, test)
    return Classification(parcels, attributes, labels, classes, y, split, settings, tuning, seed)


def learnable_classes(labels: pd.Series) -> tuple[str, ...]:
    """The classes that have enough parcels to train and to test on, in alphabetical order."""
    counts = labels.value_counts().sort_index()
    enough, few = counts[counts >= FEWEST_PARCELS], counts[counts < FEWEST_PARCELS]
    remedy = "Label more parcels, or merge classes with `classes`."
    if len(enough) < 2:
        raise InputError(
            f"Classifying needs two classes of at least {FEWEST_PARCELS} labelled parcels, but "
            f"there are too few: {_counted(counts) or 'none'}. {remedy}"
        )
    if len(enough) > MOST_CLASSES:
        raise InputError(
            f"The labels have {len(enough)} classes, and the limit is {MOST_CLASSES}. "
            "Merge them with `classes`."
        )
    if len(few):
        log.warning(
            "Too few labelled parcels to learn and test a class, which takes %d: %s. These count "
            "as unlabelled, so no accuracy includes them. %s",
            *(FEWEST_PARCELS, _counted(few), remedy),
        )
    return tuple(enough.index)


def _counted(counts: pd.Series, limit: int = 8) -> str:
    named = [f"{name!r} has {count}" for name, count in counts.head(limit).items()]
    return ", ".join(named) + (f", and {len(counts) - limit:,} more" if len(counts) > limit else "")
