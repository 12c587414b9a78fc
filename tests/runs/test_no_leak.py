import numpy as np
import pytest

from finegrid.core.folds import random_folds
from finegrid.evaluation.ablation import selections
from finegrid.evaluation.comparison import cross_validate
from finegrid.evaluation.holdouts import HeldOutUnits
from finegrid.models.contract import toy_region
from finegrid.models.registry import MODELS, make_model

SLOW = ("gwr", "mgwr", "auto")
NAMES = [pytest.param(n, marks=[pytest.mark.slow] if n in SLOW else []) for n in MODELS.names()]


@pytest.mark.parametrize("name", NAMES)
def test_a_held_out_count_cannot_change_its_own_prediction(name):
    region = toy_region(steps=2)
    fold = random_folds(len(region), 4)[0]

    def predicted(changed_units):
        counts = region.counts.copy()
        counts[changed_units] = 9 * counts[changed_units] + 1000
        models, tried = {name: make_model(name)}, selections(region.sets)[-1:]
        result = cross_validate(region.with_counts(counts), models, tried, [HeldOutUnits(fold)])
        return result.predictions["predicted"].to_numpy()

    before = predicted([])
    assert len(before) == 2 * len(fold.test)
    np.testing.assert_array_equal(predicted(fold.test), before)
    assert not np.allclose(predicted(fold.train[:10]), before)
