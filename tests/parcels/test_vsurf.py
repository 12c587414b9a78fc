import numpy as np
from sklearn.datasets import make_classification

from finegrid.parcels.vsurf import vsurf

# Columns 0 to 3 are informative, and the rest are noise.
X, Y = make_classification(
    500, 16, n_informative=4, n_redundant=0, n_classes=3, shuffle=False, random_state=3
)


def test_vsurf_keeps_the_informative_attributes_and_not_the_noise():
    table = vsurf(np.c_[X, np.ones(len(X))], Y, 3, mtry=5, trees=100, forests=6)
    assert set(table.index[:4]) == {0, 1, 2, 3}
    assert 3 <= table["selected"].sum() <= 5
    assert not table.loc[16, "above_noise"]
    assert table["error"].notna().equals(table["above_noise"])


def test_vsurf_selects_nothing_from_constants():
    assert not vsurf(np.ones((30, 5)), np.arange(30) % 2, 2, mtry=2, trees=9, forests=2)[
        "selected"
    ].any()
