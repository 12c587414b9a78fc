"""Features sorted into categories, and the names of the layers that they give."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from finegrid.core.arrays import Bools, Ints
from finegrid.core.limits import require_within_limit
from finegrid.covariates.base import Covariate
from finegrid.covariates.site import StudyArea
from finegrid.io.keys import Several
from finegrid.io.names import fold
from finegrid.io.options import VectorOptions
from finegrid.io.sources import Source
from finegrid.io.vectors import Features, Shape, read_features
from finegrid.runtime.errors import InputError, listing, unknown

UNKNOWN = "unknown"
Names = Annotated[tuple[str | int, ...], Several]
# The members of each class.
Merger = Mapping[str, Sequence[str | int]]
# The rows of each category. Without categories there is one, whose name is empty.
Groups = dict[str, Ints]


class Categorised(Covariate, VectorOptions):
    """The keys of a file of features that may have categories."""

    path: Source = Field(description="The file of features.")
    category: str | None = Field(None, description="Column that sorts features into categories.")
    categories: dict[str, Names] | Names | None = Field(
        None,
        description='Categories to keep, as ["cafe", "bar"], or merged, as { food = ["cafe", '
        '"bar"] }. By default, all.',
    )
    exclude: Names = Field((), description="Categories to leave out.")
    by_category: bool = Field(True, description="Whether each category gets layers of its own.")

    @model_validator(mode="after")
    def _has_column(self) -> Self:
        if self.category is None and (self.categories is not None or self.exclude):
            raise ValueError("`categories` and `exclude` need `category`, the column to look in")
        return self

    def features(self, geometry: Shape, *columns: str | None) -> Features:
        wanted = [column for column in (self.category, *columns) if column]
        return read_features(self.path, columns=wanted, options=self, geometry=geometry)

    def groups(self, features: Features, site: StudyArea, near: Bools) -> Groups:
        """The chosen categories that occur near the grid, with all their rows, near or not."""
        if self.category is None:
            return {"": np.arange(len(features))}
        text = features.text(self.category)
        codes, names = _categories(text)
        members = self._members(names, features.name, site)
        present = np.bincount(codes[near], minlength=len(names)) > 0
        members = {name: some for name, some in members.items() if present[some].any()}
        if not members:
            raise InputError(
                f"{features.name}: no feature in the study area is left. Check `categories` and "
                f"`exclude` against {listing(np.array(names)[present], limit=20)}."
            )
        if not self.by_category:
            return {"": np.flatnonzero(np.isin(codes, np.concatenate(list(members.values()))))}
        require_within_limit(
            "categories",
            len(members),
            f"{features.name}, column {self.category!r},",
            "Choose or merge them with `categories`, or set `by_category = false`.",
        )
        if self.categories is None and UNKNOWN in members and (blank := pd.isna(text[near]).sum()):
            site.tell(f"{blank:,} features have no {self.category!r}, and count as {UNKNOWN!r}.")
        return {name: np.flatnonzero(np.isin(codes, some)) for name, some in members.items()}

    def _members(self, names: list[str], file: str, site: StudyArea) -> dict[str, list[int]]:
        """The positions in `names` that make up each chosen category."""
        column = str(self.category)

        def found(classes: Merger) -> dict[str, list[int]]:
            for member in unmatched(classes, column, names):
                site.warn(f"{file}: {unknown('category', member, names)}")
            return merged(classes, column, names)

        if isinstance(self.categories, dict):
            members = found(self.categories)
        else:
            every = self.categories is None
            chosen = range(len(names)) if every else found({"": self.categories or ()})[""]
            members = {names[index]: [index] for index in chosen}
        excluded = set(found({"": self.exclude})[""]) if self.exclude else set()
        return {name: [i for i in some if i not in excluded] for name, some in members.items()}


def merged(classes: Merger, column: str, values: Iterable[str]) -> dict[str, list[int]]:
    """The positions of the distinct values of a column that each class takes.

    A member is "column=value", "value" or "column=*", and the most exact one gets the value.

    >>> merged({"food": ["Cafe", "bar"], "other": ["shop=*"]}, "shop", ["bar", "books", "cafe"])
    {'food': [2, 0], 'other': [1]}
    """
    taken: dict[str, list[int]] = {fold(each): [] for some in classes.values() for each in some}
    for position, value in enumerate(values):
        if matches := [key for key in _spellings(column, value) if key in taken]:
            taken[matches[0]].append(position)
    return {
        name: [at for each in some for at in taken[fold(each)]] for name, some in classes.items()
    }


def unmatched(classes: Merger, column: str, values: Iterable[str]) -> list[str | int]:
    """The members that name none of a column's values."""
    present = {key for value in values for key in _spellings(column, value)}
    return [each for some in classes.values() for each in some if fold(each) not in present]


def _spellings(column: str, value: str) -> list[str]:
    return [fold(f"{column}={value}"), fold(value), fold(f"{column}=*")]


def layer_name(measure: str, measures: Sequence[str], category: str) -> str:
    """A layer's name within its entry. The measure is named only if there are several.

    >>> layer_name("count", ["count"], "shop"), layer_name("count", ["count", "density"], "shop")
    ('shop', 'count.shop')
    """
    return ".".join(filter(None, (measure if len(measures) > 1 else "", category)))


def _categories(text: Any) -> tuple[Ints, list[str]]:
    """Each row's category, and their sorted names. Blanks join any category called unknown."""
    codes, distinct = pd.factorize(text)
    words = [*distinct, UNKNOWN] if (codes < 0).any() else list(distinct)
    _, first, merged = np.unique(list(map(fold, words)), return_index=True, return_inverse=True)
    return merged[codes], [" ".join(words[at].split()) for at in first]
