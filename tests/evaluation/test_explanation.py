import numpy as np
import pytest

from finegrid.evaluation.explanation import correlations, dependence, importance
from finegrid.models.base import Model
from finegrid.models.contract import toy_region
from finegrid.models.linear import Linear


class Known(Model):
    """The density is a fortieth of the floor area, or of its neighbourhood average."""

    def __init__(self, radius=0):
        self.radius = radius

    def fit(self, region):
        floors = next(layer for layer in region.layers if layer.name == "floors")
        self.layer_ = floors.around(self.radius) if self.radius else floors
        return self

    def predict(self, cells):
        return np.tile(cells.column(self.layer_)[:, None] / 40, len(cells.times))


class Memory(Known):
    """Uses the floor area only in the units that it was fitted on."""

    def fit(self, region):
        self.seen_ = region.units.ids
        return super().fit(region)

    def predict(self, cells):
        return super().predict(cells) * np.isin(cells.unit_ids[cells.unit], self.seen_)[:, None]


@pytest.mark.parametrize("radius", [0, 150])
@pytest.mark.parametrize("block_cells", [None, 400])
def test_only_the_layer_in_use_is_important(radius, block_cells):
    found = importance(Known(radius), toy_region(steps=2, block_cells=block_cells))
    overall = found.overall.set_index("name")["inc_mse"]
    assert overall["floors"] == overall["buildings"] > 100
    assert (overall.drop(["floors", "buildings"]) == 0).all()
    assert found.by_time.query("name == 'floors'")["time"].tolist() == ["6", "7"]


def test_importance_matches_shuffling_unit_means_for_a_linear_density():
    region = toy_region()
    fitted, observed = region.column(region.layers[3])[:, 0] / 40, region.density[:, 0]
    expected = np.mean((fitted[:, None] - observed) ** 2) / np.mean((fitted - observed) ** 2) - 1
    found = importance(Known(), region, repeats=30).overall
    assert found["inc_mse"][0] == pytest.approx(100 * expected, rel=0.15)


def test_importance_is_measured_on_held_out_units_only():
    assert (importance(Memory(), toy_region()).overall["inc_mse"] == 0).all()


def test_partial_dependence_traces_a_known_model():
    region = toy_region(steps=2)
    curves = dependence(Known().fit(region), region).groupby("layer")
    floors = curves.get_group("floors")
    np.testing.assert_allclose(floors["density"], floors["value"] / 40, rtol=1e-5)
    assert np.ptp(curves.get_group("phones")["density"]) == 0


def test_a_timed_layer_is_varied_at_every_step():
    region = toy_region(steps=3)
    phones = region.select(region.layers[:1])
    curve = dependence(Linear().fit(phones), phones)
    assert curve["density"].iloc[-1] > 3 * curve["density"].iloc[1]


def test_correlations_equal_numpys_and_leave_a_constant_blank():
    region = toy_region(awkward=True)
    table = correlations(region)
    expected = np.corrcoef(region.density[:, 0], region.panel[:, 0, 3])[0, 1]
    assert table.loc["(count density)", "floors"] == pytest.approx(expected, abs=1e-6)
    assert table["constant"].isna().all()
