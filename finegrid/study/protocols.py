"""From a study's protocol to its holdouts."""

from functools import partial

from finegrid.core.region import Region
from finegrid.evaluation.holdouts import FromParents, Holdout, make_holdouts
from finegrid.study.document import Study

# Further splits are a check on the first, and get no more folds than this.
CHECK_FOLDS = 5
FROM_PARENTS = "coarse_to_fine", "in_sample"


def scored_region(region: Region, protocol: str) -> Region:
    """A region as a protocol shows it to the models."""
    return region.at_unit_means() if protocol == "unit_means" else region


def holdouts_by_split(study: Study, region: Region) -> dict[str, list[Holdout]]:
    """The holdouts of a study's protocol. All models get the same ones."""
    settings = study.compare
    if settings.protocol in FROM_PARENTS:
        in_sample = settings.protocol == "in_sample"
        return {settings.protocol: [FromParents(train_on_children=in_sample)]}
    first, *others = settings.splits
    plans = {first: (settings.folds, settings.repeats)}
    plans |= dict.fromkeys(others, (min(settings.folds, CHECK_FOLDS), 1))
    make = partial(make_holdouts, region, block_size=settings.block_size, buffer=settings.buffer)
    return {
        split: make(split, folds, repeats=repeats, seed=study.seed)
        for split, (folds, repeats) in plans.items()
    }
