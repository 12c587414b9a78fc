import re

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio

import finegrid as fg
from finegrid.analysis.profiles import profiles
from finegrid.experiments.city import simulate
from finegrid.models.linear import Linear
from tests.report.towns import town_study


def read_report(folder):
    html = (folder / "report.html").read_text("utf-8")
    assert "could not be made" not in html
    assert "<script>window.broken" not in html
    assert not re.search(r"(src|href)=\"(?!data:|#|tables/)", html)
    for name in re.findall(r'href="(tables/[^"]+)"', html):
        assert len(pd.read_csv(folder / name))
    return html


@pytest.mark.slow
def test_a_comparison_reports_every_analysis(tmp_path):
    study = town_study(
        compare={"folds": 4, "ablation": "all_subsets", "split": ["random", "parent", "forward"]},
        report={"selection_maps": True, "windows": {"noon": (11, 13)}},
    )
    run = fg.compare(study, ["area", "gtwr"])
    html = read_report(run.save(tmp_path / "run"))
    assert len(pd.read_csv(tmp_path / "run" / "scores.csv")) == 6
    for split in ("random folds", "folds by parent"):
        assert f"Under {split}, with all covariates, gtwr has the highest skill. Signif" in html
    # Forecasting the evening from noon, gtwr expects the shops to be full. That costs it skill.
    assert "under folds forward in time." in html
    random, forward = (run.by_split[x].scores.iloc[-1] for x in ("random", "forward"))
    assert forward["skill"] < 0.7 * random["skill"]
    for words in ("The centre fills by day", "Shapley", "local coefficients", "each selection"):
        assert words in html
    assert "best map is expected of gtwr" in run._repr_html_()


@pytest.mark.slow
def test_a_map_of_years_reports_trends_and_writes_them(tmp_path):
    run = fg.make_map(town_study((2013, 2019)), "area")
    html = read_report(run.save(tmp_path / "run"))
    with rasterio.open(tmp_path / "run" / "trend.tif") as raster:
        slope = raster.read(1)
    np.testing.assert_allclose(slope, (run.map.raster(1) - run.map.raster(0)) / 6, 1e-4, 1e-6)
    assert f"The total grows by {np.nansum(slope):,.0f} per year." in html
    assert "srcdoc" in fg.load_run(tmp_path / "run")._repr_html_()


@pytest.mark.parametrize("protocol", ["held_out", "in_sample"])
def test_a_tiny_static_study_gets_a_report_without_false_verdicts(tmp_path, protocol):
    study = town_study((), 4, compare={"folds": 2, "protocol": protocol}, report={"map": False})
    html = read_report(fg.compare(study, ["area", "lm"]).save(tmp_path / "run"))
    assert "too few units" in html
    assert ("not held-out errors" in html) == (protocol == "in_sample")


def test_a_study_that_no_model_can_use_says_why():
    study = town_study(()).model_copy(update={"covariates": {}})
    html = fg.compare(study, ["lm"]).report().html()
    assert "lm could not be scored" in html
    assert "needs at least one covariate" in html


def test_a_failed_analysis_loses_only_its_section(tmp_path):
    class Fussy(Linear):
        def predict(self, cells):
            if len(cells) == 1:
                raise RuntimeError("too few cells")
            return super().predict(cells)

    folder = fg.make_map(town_study(()), Fussy()).save(tmp_path / "run")
    assert "could not be made. RuntimeError: too few" in (folder / "report.html").read_text("utf-8")
    assert "too few cells" in (folder / "run.json").read_text("utf-8")
    assert (folder / "map.tif").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compare": {"split": "spacial"}}, "Did you mean 'spatial'"),
        ({"report": {"explain": ["rf"]}}, "`explain`"),
        ({"report": {"windows": {"dawn": (5, 6)}}}, "'dawn' hold none"),
        ({"report": {"places": {"path": "absent.gpkg", "category": "use"}}}, "absent.gpkg"),
        ({"compare": {"split": ["random", "buffered"], "buffer": 1e6}}, "smaller buffer"),
    ],
)
def test_bad_settings_are_refused_before_any_fit(settings, message):
    with pytest.raises(ValueError, match=message):
        fg.compare(town_study(**settings), ["lm"])


@pytest.mark.slow
def test_the_simulated_city_gives_up_its_noise_and_its_rhythms(tmp_path):
    simulate(tmp_path, "small")
    study = fg.load_study(tmp_path / "study_counts.toml")
    with rasterio.open(tmp_path / "truth" / "residents.tif") as truth:
        profile = truth.profile | {"dtype": "float32", "nodata": None}
    with rasterio.open(tmp_path / "noise.tif", "w", **profile) as noise:
        noise.write(np.random.default_rng(0).random(noise.shape, np.float32), 1)
    planted = {"noise": {"kind": "raster", "path": tmp_path / "noise.tif", "nature": "level"}}
    study = study.replace(covariates=planted, compare={"ablation": "full", "folds": 2})

    run = fg.compare(study, ["rf", "bayes"])
    for model in ("rf", "bayes"):
        ranks = run.importance(model).overall.query("level == 'layer'").set_index("name")["inc_mse"]
        assert ranks.max() > 30
        assert abs(ranks["noise"]) < 0.05 * ranks.max()

    blocks = gpd.read_parquet(tmp_path / "truth" / "blocks.parquet")
    found = profiles(fg.make_map(study, "bayes").map, blocks, "use")
    found = found.pivot(index="time", columns="kind", values="mean")
    truth = pd.read_parquet(tmp_path / "truth" / "blocks_hourly.parquet").merge(
        blocks[["block_id", "use"]]
    )
    planted = truth.groupby([truth["time"].astype(str), "use"])["population"].sum().unstack()
    for use in ("residential", "office"):
        assert found[use].corr(planted[use]) > 0.9
    assert found["office"]["11"] > 0.5 > -0.3 > found["residential"]["11"]


@pytest.mark.slow
def test_helsinkis_centre_fills_by_day_and_both_splits_get_a_verdict(data):
    study = fg.load_study(data / "helsinki" / "study_hourly.toml")
    page = fg.compare(study.replace(compare={"ablation": "full"}), ["area", "lm"]).report()
    for start in ("The centre fills by day", "Under random folds", "Under spatial folds"):
        assert any(sentence.startswith(start) for sentence in page.findings)
