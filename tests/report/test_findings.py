import pandas as pd

import finegrid as fg
from finegrid.report.differences import differences_section
from finegrid.report.maps import map_section
from finegrid.report.scores import scores_section
from tests.report.towns import town_study


def test_a_fall_under_spatial_folds_is_among_the_findings():
    def scores(*skill):
        return pd.DataFrame(
            {
                "model": ["a", "b"],
                "skill": skill,
                "r2": 0,
                "rmse": 1,
                "mae": 1,
                "status": "ok",
                "reason": "",
            }
        )

    by_split = {"random": scores(0.3, 0.4), "spatial": scores(-0.06, -0.04)}
    assert differences_section(pd.DataFrame(), by_split, 8).findings == [
        "The skill of b is 0.40 under random folds and −0.04 under spatial folds. "
        "Under spatial folds no model does better than area weighting."
    ]


def test_a_model_that_ignores_covariates_is_not_said_to_use_some():
    run = fg.compare(town_study((), compare={"folds": 2}), ["area"])
    section = scores_section(run.comparison, "")
    assert section.findings == ["No model does better than area weighting."]
    assert section.blocks[1].frame["covariates"].tolist() == ["any"]


def test_a_total_that_only_wavers_has_no_peak():
    counts = fg.make_map(town_study(), "area").map
    counts.counts[:] = counts.counts[:, :1]
    counts.counts[:, 1] *= 1.00003
    assert "peak" not in map_section(counts, "area").findings[0]
    counts.counts[:, 1] *= 1.1
    assert "at its peak" in map_section(counts, "area").findings[0]
