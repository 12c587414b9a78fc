"""Wrappers keep what a model offers, and every model keeps to the region of its fit."""

import inspect
import pickle
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pytest

from finegrid.core.times import Times
from finegrid.core.views import region_during
from finegrid.evaluation.effects import effects, parameter_draws
from finegrid.models.area import Area
from finegrid.models.base import Flag, Model, Predictive, Probabilistic
from finegrid.models.bayes import Bayes
from finegrid.models.contract import check_model, toy_region
from finegrid.models.corrections import Corrected
from finegrid.models.daily import day_by_day
from finegrid.models.gtwr import GTWR
from finegrid.models.pycnophylactic import Pycnophylactic
from finegrid.models.wrapper import Wrapper
from finegrid.report.explanation import effects_section
from finegrid.report.posterior import posterior_section
from finegrid.runtime.errors import InputError
from finegrid.uncertainty.calibration import held_out_counts

LEVELS = np.array([0.25, 0.5, 0.75])
WRAPPERS = {
    "daily": day_by_day,
    "corrected": lambda model: Corrected(model, ["buildings", "filter"]),
    "both": lambda model: day_by_day(Corrected(model, ["buildings"])),
}
wrappers = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


class Rich(Area):
    """Offers everything. Its flag marks the unit whose number is the day of the month."""

    def __init__(self, *, quick=False):
        self.quick = quick

    def fit(self, region):
        self.day_ = getattr(region.times.labels[0], "day", 0)
        return super().fit(region)

    def sample(self, cells, draws, seed=0):
        return np.multiply.outer(1.0 + np.arange(draws), self.predict(cells))

    def count_quantiles(self, region, levels):
        return np.multiply.outer(region.integrate(self.predict), 2 * levels)

    def for_refits(self):
        return Rich(quick=True)

    def summary(self):
        return f"It starts on day {self.day_}."

    def flags(self):
        return [Flag("odd", "are odd", lambda cells: cells.unit == self.day_)]

    def datasets(self):
        return {"fit": self.day_}

    def rates(self):
        return pd.DataFrame({"rate": self.density_})


class Columns(Model):
    """A plug-in that takes its layers by position, and predicts while it fits."""

    def fit(self, region):
        self.predict(region.cells())
        return self

    def predict(self, cells):
        return cells.matrix()[:, :1]


@pytest.fixture(scope="module")
def days():
    region = toy_region(steps=4)
    times = Times.from_labels(pd.date_range("2024-06-03", periods=4, freq="12h"))
    return replace(region, units=replace(region.units, times=times))


@wrappers
def test_distributions_follow_the_wrappers_own_predictions(wrap, days):
    model, cells = wrap(Rich()).fit(days), days.cells()
    density, counts = model.predict(cells), days.integrate(model.predict)
    np.testing.assert_allclose(model.sample(cells, 2), [density, 2 * density])
    np.testing.assert_allclose(
        model.count_quantiles(days, LEVELS), np.multiply.outer(counts, [0.5, 1, 1.5])
    )


@wrappers
def test_a_wrapper_offers_what_its_model_does_and_no_more(wrap, days):
    for offer in (Probabilistic, Predictive):
        assert isinstance(wrap(Rich()), offer)
        assert not isinstance(wrap(Area()), offer)
    model = pickle.loads(pickle.dumps(wrap(Rich()).fit(days)))
    assert "It starts on day 3." in model.summary()
    assert "Rich(quick=True)" in repr(model.for_refits())
    np.testing.assert_allclose(model.rates().rate, days.counts.sum(axis=0) / days.area.sum())
    assert not hasattr(model, "density_")


def test_no_method_of_model_hides_the_wrapped_one():
    hooks = {name for name, each in vars(Model).items() if inspect.isfunction(each)}
    assert {name for name in hooks if not name.startswith("_")} <= vars(Wrapper).keys()


def test_each_day_adds_its_flags_summary_and_datasets(days):
    model, cells = day_by_day(Rich()).fit(days), days.cells()
    [flag] = model.flags()
    np.testing.assert_array_equal(flag.applies(cells), np.isin(cells.unit, [3, 4]))
    assert (
        model.summary() == "On 2024-06-03: It starts on day 3. On 2024-06-04: It starts on day 4."
    )
    assert model.datasets() == {"fit_2024-06-03": 3, "fit_2024-06-04": 4}


def test_own_held_out_counts_are_joined_by_day_but_not_passed_off_as_corrected(days):
    class Knowing(Area):
        def fit(self, region):
            self.held_out_ = 2 * region.counts
            return super().fit(region)

    counts = days.counts.copy()
    counts[7, :2] = np.nan
    region = days.with_counts(counts)
    daily = held_out_counts(day_by_day(Knowing()).fit(region), region)
    np.testing.assert_array_equal(daily.predicted, 2 * counts)
    knowing, plain = (
        held_out_counts(Corrected(each, ["buildings"]).fit(region), region).predicted
        for each in (Knowing(), Area())
    )
    np.testing.assert_array_equal(knowing, plain)


@wrappers
def test_own_distributions_are_checked_unless_a_stand_in_made_them(wrap, days):
    assert np.isfinite(held_out_counts(wrap(Rich(quick=True)).fit(days), days).checks).all()
    assert np.isnan(held_out_counts(wrap(Rich()).fit(days), days).checks).all()


def test_the_report_shows_a_wrapped_posterior_and_local_coefficients(days):
    bayes = WRAPPERS["both"](Bayes()).fit(days)
    assert bayes.count_quantiles(days, LEVELS).shape == (40, 4, 3)
    section = posterior_section("bayes", parameter_draws(bayes))
    assert len(section.blocks) == 2
    local = day_by_day(GTWR()).fit(days)
    assert local.coefficients(days.xy).time.values.tolist() == days.times.names
    section = effects_section("gtwr", effects(local, days), days.units)
    assert "local_coefficients" in [getattr(block, "name", "") for block in section.blocks]


@pytest.mark.parametrize("model", [Area(), Pycnophylactic(), Columns(), day_by_day(Rich())])
def test_a_foreign_region_is_refused(model):
    region = toy_region(steps=3)
    with pytest.raises(InputError, match="is not fitted"):
        model.predict(region.cells())
    model.fit(region)
    others = {
        "another grid: 30 x 30 cells of 100 m .* not 20 x 20": toy_region(steps=3, side=20),
        "other time steps: '6', '7', '8', not '6', '7', '8' and 1 more": toy_region(steps=4),
        "other time steps: '6', '7', '8', not '6'": region_during(region, slice(1)),
        "missing here: 'phones'": region.select(region.layers[1:]),
    }
    for message, other in others.items():
        with pytest.raises(InputError, match=message):
            model.predict(cells=other.cells())
        if isinstance(model, Predictive):
            with pytest.raises(InputError, match=message):
                model.count_quantiles(other, LEVELS)


def test_other_units_and_further_layers_are_seen_as_the_fit_saw_them():
    region = toy_region()
    floors = region.layers[3]
    model = Columns().fit(region.subset(np.arange(30)).select([floors]))
    cells = region.subset(np.arange(30, 40)).cells()
    np.testing.assert_array_equal(model.predict(cells)[:, 0], cells.column(floors))


def test_a_model_whose_fit_failed_is_not_fitted(days):
    model = day_by_day(Area()).fit(days)
    with pytest.raises(InputError, match="No unit has a count"):
        model.fit(days.with_counts(days.counts * [1, 1, np.nan, np.nan]))
    with pytest.raises(InputError, match="is not fitted"):
        model.predict(days.cells())


def test_mixins_subclasses_and_classes_sent_by_value_are_guarded_once():
    class Last:
        def fit(self, region):
            return super().fit(region.select(region.layers[-1:]))

        def predict(self, cells):
            return super().predict(replace(cells, layers=cells.layers[-1:]))

    class Mixed(Last, Columns):
        pass

    region = toy_region()
    model = pickle.loads(cloudpickle.dumps(Mixed().fit(region)))
    np.testing.assert_array_equal(model.predict(region.cells()), region.cells().matrix()[:, -1:])
    with pytest.raises(InputError, match="another grid"):
        model.predict(toy_region(side=20).cells())


class Unguarded(Area):
    def __init__(self):
        self.predict = self.anywhere

    def anywhere(self, cells):
        return np.tile(getattr(self, "density_", 1.0), (len(cells), 1))


class Forgetful(Model):
    def __init__(self, model):
        self.model = model

    def fit(self, region):
        self.model_ = Rich().fit(region)
        return self

    def predict(self, cells):
        return self.model_.predict(cells)


class Halved(Wrapper):
    def __init__(self, model):
        self.model = model

    def predict(self, cells):
        return self.model_.predict(cells) / 2


def test_the_contract_finds_a_model_that_predicts_anywhere():
    with pytest.raises(AssertionError, match="It predicts before a fit"):
        check_model(Unguarded())


def test_the_contract_finds_a_wrapper_that_drops_what_its_model_offers():
    lost = "the distribution of counts, the flag odd, the posterior, the quick refit, the summary"
    with pytest.raises(AssertionError, match=f"Forgetful drops the dataset fit, {lost}"):
        check_model(Forgetful(Rich()))
    check_model(Halved(Rich()))
