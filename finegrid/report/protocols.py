"""How scores were made, in words."""

from collections.abc import Mapping, Sized

from finegrid.report.differences import SPLITS
from finegrid.study.protocols import FROM_PARENTS
from finegrid.study.settings import CompareSettings

_PROTOCOLS = {
    "random": "Each holds out whole units, with all their time steps.",
    "spatial": "Each holds out whole areas, so that few neighbours of a unit remain to train on.",
    "parent": "Each holds out all units of some parents.",
    "buffered": "Each holds out whole areas, and the units around them are not trained on either.",
    "forward": "Each hides the later counts of every unit, and scores the next time steps.",
    "coarse_to_fine": "Models are fitted to the parents' totals, which are then allocated and "
    "scored on the units inside them.",
    "in_sample": "Models are fitted to the units. The parents' totals are then allocated and "
    "scored on those same units, so these are not held-out errors.",
}


def protocol_text(settings: CompareSettings, holdouts: Mapping[str, Sized]) -> str:
    """How the scores were made, for the methods."""
    if settings.protocol in FROM_PARENTS:
        return _PROTOCOLS[settings.protocol]
    first, *others = holdouts
    repeats = 1 if first == "forward" else settings.repeats
    text = f"Scores come from {len(holdouts[first]) // repeats} {SPLITS[first]}"
    text += f", drawn {repeats} times" if repeats > 1 else ""
    text += f", the same for every model. {_PROTOCOLS[first]}"
    for split in others:
        text += " As a check, the models were scored again with all covariates in "
        text += f"{len(holdouts[split])} {SPLITS[split]}. {_PROTOCOLS[split]}"
    if settings.protocol == "unit_means":
        return (
            f"{text} What is held out is predicted from its unit means, as in the papers, so these "
            f"scores say nothing of a model's behaviour on cells. Those under {SPLITS['cells']} do."
        )
    return f"{text} What is held out is predicted cell by cell and summed, and never rescaled."
