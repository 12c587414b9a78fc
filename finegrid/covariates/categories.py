"""Features sorted into categories, and the names of the layers that they give."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from finegrid.core.arrays import Bools, Ints
from finegrid.core.limits import require_within_limit
from finegrid.covariates.base import Covariate
from finegrid.covariates.site import StudyArea
from finegrid.io.names import fold
from finegrid.io.options import VectorOptions
from finegrid.io.sources import Source
from finegrid.io.vectors import Features, Shape, read_features
from finegrid.runtime.errors import InputError, listing, unknown

UNKNOWN = "unknown"


def _several(value: Any) -> Any:
    values = [value] if isinstance(value, str | int) else value
    return list(dict.fromkeys(values)) if isinstance(values, list | tuple) else values


# A list in which one item needs no brackets, and a repeated one counts once.
Several = BeforeValidator(_several)
Names = Annotated[tuple[str | int, ...], Several]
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
        position = {fold(name): index for index, name in enumerate(names)}

        def found(wanted: Sequence[str | int]) -> list[int]:
            for name in wanted:
                if fold(name) not in position:
                    site.warn(f"{file}: {unknown('category', name, names)}")
            return [position[fold(name)] for name in wanted if fold(name) in position]

        if isinstance(self.categories, dict):
            members = {name: found(some) for name, some in self.categories.items()}
        else:
            chosen = range(len(names)) if self.categories is None else found(self.categories)
            members = {names[index]: [index] for index in chosen}
        excluded = set(found(self.exclude))
        return {name: [i for i in some if i not in excluded] for name, some in members.items()}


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
