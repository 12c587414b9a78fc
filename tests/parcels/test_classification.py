import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from finegrid.core.folds import stratified_folds
from finegrid.core.parallel import computing
from finegrid.parcels.accuracy import Confusion
from finegrid.parcels.classification import classify_parcels
from finegrid.parcels.explanation import attribute_importance, dependence_curves, group_accuracy
from finegrid.parcels.protocol import ClassifierSettings
from finegrid.runtime.errors import InputError

QUICK = {"mtry": [1, 3], "trees": [30, 60], "folds": 3, "repeats": 1, "runs": 2}
XY = 100.0 * np.indices((15, 16)).reshape(2, -1).T + (500_000, 5_000_000)
PARCELS = gpd.GeoSeries(shapely.box(*XY.T, *(XY + 90).T), crs=32633)
_RNG = np.random.default_rng(0)
LABELS = pd.Series(_RNG.choice(["homes", "parks", "shops"], len(XY), p=[0.5, 0.25, 0.25]))
ATTRIBUTES = pd.DataFrame(
    {
        ("image", "green"): 5 * (LABELS == "parks"),
        ("pois", "tills"): 5 * (LABELS == "shops"),
        **{("noise", name): 0 for name in "abc"},
    }
) + _RNG.normal(size=(len(XY), 5))


@pytest.fixture(scope="module")
def result():
    return classify_parcels(PARCELS, ATTRIBUTES, LABELS.mask(LABELS.index < 20), **QUICK)


def test_the_papers_confusion_matrix_gives_its_accuracies():
    counts = np.array([[77, 4, 8, 4], [1, 35, 14, 4], [1, 15, 159, 10], [4, 18, 13, 66]])
    predicted, actual = np.repeat(np.indices((4, 4)).reshape(2, -1), counts.ravel(), axis=1)
    confusion = Confusion.of(actual, predicted, tuple("abcd"))
    assert confusion.accuracy == pytest.approx(0.7783, abs=5e-5)
    np.testing.assert_allclose(confusion.producers, [0.9277, 0.4861, 0.8196, 0.7857], atol=5e-5)
    np.testing.assert_allclose(confusion.users, [0.8280, 0.6481, 0.8595, 0.6535], atol=5e-5)


def test_every_parcel_is_classified_and_the_test_beats_guessing(result):
    parcels, scores = result.to_frame(), result.scores
    assert (parcels["split"][:20] == "unlabelled").all()
    assert (parcels["predicted"] == LABELS).groupby(parcels["split"]).mean().min() >= 0.9
    np.testing.assert_allclose(parcels.filter(like="p_").sum(axis=1), 1)
    tested = parcels[parcels["split"] == "test"]
    assert scores.loc["test", "accuracy"] == (tested["label"] == tested["predicted"]).mean()
    guess = scores.loc["test, commonest class", ["accuracy", "balanced_accuracy"]]
    assert guess.tolist() == pytest.approx([(tested["label"] == "homes").mean(), 1 / 3])


def test_labels_may_be_codes_but_attributes_must_be_numbers():
    codes = pd.DataFrame({"label": pd.factorize(LABELS)[0]})
    parcels = classify_parcels(PARCELS, ATTRIBUTES, codes, **QUICK).to_frame()
    assert (parcels["predicted"] == parcels["label"]).mean() > 0.9
    with pytest.raises(InputError, match="'street' are not numbers"):
        classify_parcels(PARCELS, ATTRIBUTES["noise"].assign(street="High"), LABELS)


def test_no_parcel_is_predicted_from_its_own_label():
    scores = classify_parcels(PARCELS, ATTRIBUTES["noise"], LABELS, **QUICK).scores
    assert scores["balanced_accuracy"].max() < 0.45


def test_test_parcels_reach_neither_tuning_nor_selection(result):
    scrambled = ATTRIBUTES.copy()
    scrambled.iloc[result.split.test] = 99.0
    with computing(workers=1):
        other = classify_parcels(PARCELS, scrambled, result.labels, **QUICK)
    pd.testing.assert_frame_equal(other.tuning, result.tuning)
    pd.testing.assert_frame_equal(attribute_importance(other), attribute_importance(result))


def test_each_class_is_explained_by_its_own_attribute(result):
    importance = attribute_importance(result)
    leaders = importance.groupby("target")["attribute"].first()
    assert leaders[["parks", "shops"]].tolist() == ["green", "tills"]
    curves = dependence_curves(result, importance)
    curve = curves.query("target == 'parks' and attribute == 'green' and `class` == 'parks'")
    assert curve["probability"].iloc[0] < 0.2 < 0.5 < curve["probability"].iloc[-1]
    groups = group_accuracy(result, [["image"], ["image", "pois"]])
    assert groups.loc["image", "parks PA"] > 0.9 > 0.6 > groups.loc["image", "shops PA"]
    assert groups.loc["image + pois", "accuracy"] > 0.9


def test_balancing_finds_more_of_a_rare_class():
    rare = pd.Series(np.where(LABELS.index % 8 == 0, "rare", "common"))
    faint = ATTRIBUTES["noise"].add(1.0 * (rare == "rare"), axis=0)
    plain, balanced = (
        classify_parcels(PARCELS, faint, rare, balance=balance, **QUICK).confusion()
        for balance in (False, True)
    )
    assert balanced.producers[1] > plain.producers[1] + 0.2


def test_pure_and_mixed_parcels_are_scored_apart():
    labels = pd.DataFrame({"label": LABELS, "purity": np.resize([0.75, 0.76], len(LABELS))})
    blurred = ATTRIBUTES.mul((labels["purity"] > 0.75) * 1, axis=0)
    scores = classify_parcels(PARCELS, blurred, labels, **QUICK).scores["accuracy"]
    assert scores["test, pure parcels"] > 0.9 > 0.7 > scores["test, mixed parcels"]


@given(st.integers(0, 10**6))
def test_the_split_and_the_folds_are_stratified(seed):
    y = np.random.default_rng(seed).choice(3, len(XY), p=[0.7, 0.2, 0.1])
    split = ClassifierSettings().split(y, XY, seed)
    assert np.bincount(y[split.test]).tolist() == np.ceil(np.bincount(y) / 2).tolist()
    per_fold = [np.bincount(y[fold.test], minlength=3) for fold in stratified_folds(y, seed=seed)]
    assert np.ptp(per_fold, axis=0).max() <= 1


def test_a_spatial_split_holds_out_whole_regions(result):
    def with_trained_neighbour(split):
        return np.mean(KDTree(XY[split.train]).query(XY[split.test])[0] <= 100)

    spatial = classify_parcels(PARCELS, ATTRIBUTES, LABELS, spatial=True, **QUICK)
    assert with_trained_neighbour(spatial.split) < 0.65 < 0.8 < with_trained_neighbour(result.split)


def test_the_full_grid_is_the_papers_and_yields_to_other_keys():
    full = ClassifierSettings(full=True, repeats=5)
    assert (len(full.mtry), len(full.trees), full.repeats, full.runs) == (18, 12, 5, 50)
    assert (full.mtry[-1], full.trees[-1]) == (35, 6000)


def test_a_class_with_too_few_parcels_is_named(caplog):
    labels = LABELS.mask(LABELS.index < 3, "docks")
    assert "docks" not in classify_parcels(PARCELS, ATTRIBUTES, labels, **QUICK).classes
    assert "Too few labelled parcels" in caplog.text
    assert "'docks' has 3" in caplog.text
    with pytest.raises(InputError, match=r"two classes of at least 10.*'docks' has 3"):
        classify_parcels(PARCELS, ATTRIBUTES, labels.where(labels.isin(["docks", "homes"])))
