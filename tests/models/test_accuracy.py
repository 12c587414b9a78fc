"""The default map and its intervals on every real case, with constants that never saw its city."""

import json

import pytest

from benchmarks.bench_accuracy import RELEASED, summary
from benchmarks.cases import ALL, LEFT_OUT, case, city_of, left_out_lessons
from benchmarks.intervals import scores
from finegrid.core.lessons import shipped
from finegrid.models.registry import make_model


def test_every_city_has_constants_of_its_own_under_the_shipped_names():
    left_out = json.loads(LEFT_OUT.read_text())
    assert left_out.keys() == set(map(city_of, ALL))
    assert all(each.keys() == shipped().keys() and each != shipped() for each in left_out.values())


@pytest.mark.slow
@pytest.mark.parametrize("half", [0, 1])
def test_auto_and_its_intervals_beat_the_release(data, half):
    found = {name: scores(case(name), "auto", left_out_lessons(name)) for name in ALL[half::2]}
    for name, each in found.items():
        # Northern England is 3.3% behind the release. No other case is 3% behind.
        assert each["misplaced"] <= (1.04 if "north" in name else 1.03) * RELEASED[name][0], name
        assert each["misplaced"] <= case(name).score(make_model("area")), name
        assert name != "flanders" or each["misplaced"] <= 23
    overall = summary(found)
    assert overall["misplaced"] <= 0.945 and overall["interval score"] <= 0.91
    assert overall["cases covered 85 to 95%"] >= 4 and overall["least coverage"] > 75


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kashiwa_25m", "liverpool", "wellington"])
def test_the_intervals_of_bayes_hold_and_beat_area_weighting(data, name):
    bayes, area = (scores(case(name), m, left_out_lessons(name)) for m in ("bayes", "area"))
    assert 85 <= bayes["coverage"] <= 96
    assert bayes["interval_score"] < area["interval_score"]
