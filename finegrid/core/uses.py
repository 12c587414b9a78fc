"""What a class of land, buildings, roads or points is used for, as its name tells it."""

import re
from typing import Literal

Use = Literal["work", "green", "farm", "wild", "homes", "unknown"]

# The earlier use wins a name with words of two: "urban_green" is green.
WORDS: dict[Use, str] = {
    "work": "airport barn brownfield cathedral chapel church civic commerce commercial "
    "construction factory garage greenhouse harbour hospital hotel industrial industry "
    "kindergarten landfill military mine mosque motorway nonresidential office parking port "
    "primary public quarry railway retail roof school secondary service shed stadium station "
    "temple transport trunk warehouse work",
    "green": "allotment bridleway cemetery cycleway footway garden golf grass green park path "
    "pitch recreation track",
    "farm": "agricultural agriculture arable crop cropland farm farmland farmyard field grassland "
    "meadow mosaic orchard pasture vineyard",
    "wild": "bare beach forest heath lake marsh nature reservoir river scrub sea shrub shrubland "
    "tree water wet wetland wood woodland",
    "homes": "address addresses apartment built bungalow condominium detached dormitories "
    "dormitory dwelling family flat home house household housing living postcode residential "
    "semidetached settlement suburb suburban terrace urban village",
}
NEGATIONS = {"no", "non", "not"}


def words_of(name: str) -> set[str]:
    """A name's words in lower case, each also without a plural's s."""
    words = re.findall("[a-z]+", name.lower())
    return {*words, *(word.removesuffix("s") for word in words)}


def use_of(name: str) -> Use:
    """The last part of a layer's name that tells a use decides.

    >>> use_of("landcover.Loose urban"), use_of("parks"), use_of("buildings.footprint.411")
    ('homes', 'green', 'unknown')
    """
    for words in map(words_of, reversed(name.split("."))):
        for use, known in WORDS.items():
            if not words.isdisjoint(known.split()):
                if words.isdisjoint(NEGATIONS):
                    return use
                # What is not residential holds no homes. What is not forest could be anything.
                return "work" if use == "homes" else "unknown"
        if "non" in words:
            return "work"
    return "unknown"
