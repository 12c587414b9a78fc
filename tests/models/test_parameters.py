from collections.abc import Sequence
from typing import Annotated, Literal, Protocol

import numpy as np
import pytest
from pydantic import Field

from finegrid import InputError
from finegrid.evaluation.resuming import key_of
from finegrid.models.area import Area
from finegrid.models.corrections import Corrected
from finegrid.models.csfc import CSFC
from finegrid.models.daily import day_by_day
from finegrid.models.forest import RandomForest
from finegrid.models.linear import Linear
from finegrid.models.parameters import Count, NonNegative, Positive, Share, require
from finegrid.study.document import Study
from tests.builders import toy_region


@pytest.mark.parametrize(
    ("value", "hint", "allowed"),
    [
        (0, Count, "a whole number of at least 1"),
        (True, Count, "a whole number of at least 1"),
        (2.0, Count | None, "a whole number of at least 1"),
        (np.nan, Share, "a number above 0 and at most 1"),
        (np.inf, Positive, "a finite number above 0"),
        ("1", NonNegative, "a finite number of at least 0"),
        ([1, 0], Sequence[Count], "a list in which each item is a whole number of at least 1"),
        ("all", Literal["cv"] | bool, "'cv', or true or false"),
        (3, dict[str, int], "a table"),
        (3, Annotated[int, Field(lt=2, description="0 or 1")], "0 or 1"),
    ],
)
def test_an_error_gives_the_parameter_the_value_and_what_is_allowed(value, hint, allowed):
    with pytest.raises(InputError) as error:
        require("size", value, hint)
    assert str(error.value) == f"size is {value!r}. It should be {allowed}."


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (np.int64(3), Count),
        (1, Share),
        ([np.int32(1)], list[Count]),
        (np.arange(2), tuple[int, int]),
        (range(1, 3), list[Count]),
        (np.arange(2), np.ndarray),
    ],
)
def test_numpy_numbers_and_any_sequence_are_taken(value, hint):
    require("size", value, hint)


def test_a_misspelt_choice_in_a_list_gets_a_hint():
    with pytest.raises(InputError, match="Did you mean 'filter'"):
        Corrected(Area(), ["buildings", "filtre"]).fit(toy_region())


def test_a_plug_in_is_checked_before_every_fit_by_annotations_and_then_by_its_rules():
    class Weigher(Protocol):
        def weigh(self): ...

    class Window(Area):
        def __init__(self, first: Count = 1, last: Count = 2, weigher: Weigher = print):
            self.first, self.last, self.weigher = first, last, weigher

        def check_parameters(self):
            if self.first > self.last:
                raise InputError("first is after last.")

    region = toy_region()
    model = Window().fit(region)
    with pytest.raises(InputError, match="first is 'late'"):
        model.set_params(first="late").fit(region)
    with pytest.raises(InputError, match="first is after last"):
        day_by_day(Window(first=3)).fit(region)


def test_a_subclass_keeps_its_parents_constraints():
    class Small(RandomForest):
        def __init__(self, trees=10):
            super().__init__(trees=trees)

    with pytest.raises(InputError, match="trees is 0"):
        Small(trees=0).fit(toy_region())


class Shifted(Linear):
    def __init__(self, shift=0):
        self.shift = shift


def test_a_subclass_is_told_apart_by_parameters_that_are_no_fields():
    assert key_of(Shifted(shift=1)) != key_of(Shifted(shift=2))
    assert key_of(CSFC(theta=1)) != key_of(CSFC())


def test_a_model_among_a_studys_parameters_is_recorded():
    models = {"boosted": {"start": CSFC(trees=5)}, "auto": {"members": {"flat": Area()}}}
    units = {"path": "units.gpkg", "id": "id", "count": "people"}
    recorded = Study(units=units, grid={"resolution": 100}, models=models).resolved()["models"]
    assert recorded["boosted"] == {"start": "CSFC(trees=5)"}
    assert recorded["auto"] == {"members": {"flat": "Area()"}}
