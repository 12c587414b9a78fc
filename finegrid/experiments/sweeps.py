"""Any list of variants under several protocols, as the experiments of a paper need."""

from collections.abc import Sequence

from finegrid.evaluation.resuming import resumable
from finegrid.runs.sweeping import Sweep, Variant, by_grid, gathered, score_on_grid
from finegrid.study.document import Study


def score_variants(
    study: Study, variants: Sequence[Variant], protocols: Sequence[str] | None = None
) -> Sweep:
    """Score variants on all covariates, with a row for each under each protocol.

    A grid is built once for all protocols, and variants that are the same model share their fits.
    """
    with resumable():
        parts = [
            score_on_grid(gridded, chosen, protocol)
            for gridded, chosen in by_grid(study, variants)
            for protocol in protocols or [study.compare.protocol]
        ]
    return gathered(variants, parts)
