"""Studies with [exposure], and count groups."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401  (it adds the `rio` accessor)
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import finegrid
from benchmarks.cases import left_out_lessons
from benchmarks.rate_cases import SHARES, share_scores, share_study
from finegrid import InputError
from finegrid.cli import app
from finegrid.core.allocation import allocate, predict_pieces
from finegrid.core.arrays import hold_under
from finegrid.models.bayes import Bayes
from finegrid.models.contract import toy_region
from finegrid.uncertainty.rates import contrast
from tests.builders import CRS, box


def squares(side, count):
    shapes = [
        box(side * x, side * y, side * (x + 1), side * (y + 1)) for y, x in np.ndindex(count, count)
    ]
    return gpd.GeoDataFrame(
        {"id": [f"u{at:02}" for at in range(count**2)]}, geometry=shapes, crs=CRS
    )


BLOCKS = squares(225, 8).assign(people=np.random.default_rng(0).integers(0, 400, 64))
UNITS = squares(450, 4)
UNITS["people"] = BLOCKS["people"].to_numpy().reshape(4, 2, 4, 2).sum(axis=(1, 3)).ravel()
UNITS["poor"] = np.linspace(0, 1, 16)
UNITS["cases"] = np.random.default_rng(0).binomial(UNITS["people"], 0.003 + 0.02 * UNITS["poor"])
UNITS.loc[0, "cases"] = 0


def study(units=UNITS, grid=None, **exposure):
    return finegrid.Study(
        units={"path": units, "id": "id", "count": "cases", "covariates": "poor"},
        exposure=exposure or {"path": BLOCKS, "count": "people", "model": "area"},
        grid=grid or {"resolution": 100},
    )


def residents(resolution=100, **options):
    units = {"path": UNITS, "id": "id", "count": "people"}
    return finegrid.make_map(
        finegrid.Study(units=units, grid={"resolution": resolution}), "area", **options
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("rates")
    UNITS.to_file(root / "units.gpkg")
    BLOCKS.to_crs(4326).to_file(root / "blocks.gpkg")
    (root / "study.toml").write_text(
        '[units]\npath = "units.gpkg"\nid = "id"\ncount = "cases"\ncovariates = ["poor"]\n'
        '[exposure]\npath = "blocks.gpkg"\ncount = "People"\nfamily = "Binomial"\n'
        "[grid]\nresolution = 100\n"
    )
    words = "map", root / "study.toml", "--out", root / "run", "--draws", 100, "--exceed-rate", 0.01
    CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    return root / "run"


def read(folder, name):
    with rasterio.open(folder / f"{name}.tif") as raster:
        return raster.read(1)


def test_the_risk_is_shrunk_and_the_cases_keep_their_totals(folder):
    sums = finegrid.aggregate(folder, UNITS)
    np.testing.assert_allclose(sums["exposure"], UNITS["people"], rtol=1e-4)
    for name in "mean", "q05", "q95":
        np.testing.assert_allclose(sums[name], UNITS["cases"], atol=1e-6)
    assert (sums["rate_q05"] < sums["rate"]).all() and (sums["rate"] < sums["rate_q95"]).all()
    assert sums["rate_q05"][0] > 0
    truth = 0.003 + 0.02 * UNITS["poor"]
    assert (sums["rate"] - truth).abs().mean() < 0.7 * (
        UNITS.cases / UNITS.people - truth
    ).abs().mean()
    np.testing.assert_allclose(pd.read_csv(folder / "totals.csv")["rate"], sums["rate"], rtol=1e-4)


def test_a_run_writes_its_rates_and_opens_with_them(folder):
    rate, low, high, above = (
        read(folder, f"rate{x}") for x in ("", "_q05", "_q95", "_exceed_0.01")
    )
    assert np.nanmin(high - rate) > 0 < np.nanmin(rate - low)
    assert (above[low > 0.01] > 0.9).all() and (above[high < 0.01] < 0.1).all()
    assert np.nanmax(read(folder, "q95") - read(folder, "exposure")) <= 1e-4
    run = finegrid.load_run(folder)
    np.testing.assert_array_equal(run.uncertainty.rasters["rate_q95"][0], high)
    ratios = run.tables["bayes_ratios"].set_index("layer")
    assert ratios.loc["poor", "q05"] > 1 and "odds ratio" in ratios
    page = (folder / "report.html").read_text("utf-8")
    assert "The underlying risk" in page and "could not be made" not in page


def test_scores_of_rates_match_a_sum_by_hand(folder):
    sums = finegrid.aggregate(folder, UNITS)
    scores = finegrid.score(folder, UNITS, "cases", exposure="people").iloc[0]
    error = (sums["rate"] * UNITS["people"] - UNITS["cases"]).abs().sum() / UNITS["people"].sum()
    assert (scores["share_error"], scores["rate_error"]) == pytest.approx((0, error), abs=1e-6)


@pytest.mark.parametrize("model", ["bayes", "area"])
def test_a_unit_without_cases_could_have_had_some(model):
    run = finegrid.make_map(study(), model, draws=100, constrained=False)
    assert finegrid.aggregate(run, UNITS)["q95"][0] >= 2


def test_polygons_a_raster_and_a_run_give_one_exposure(tmp_path):
    run = residents(50)
    run.save(tmp_path / "run")
    sources = [{"path": UNITS, "count": "people", "model": "area"}, {"path": tmp_path / "run"}]
    sources += [{"path": tmp_path / "run" / "map.tif"}, {"path": run.map.to_xarray()}]
    first, *others = (study(grid={"resolution": 50}, **x).region().cells().area for x in sources)
    assert first.sum() == pytest.approx(UNITS["people"].sum())
    np.testing.assert_allclose(others, [first] * 3, rtol=1e-5)


def test_polygons_that_reach_past_the_units_give_only_their_part():
    wide = gpd.GeoDataFrame({"n": [8000]}, geometry=[box(-1800, 0, 1800, 1800)], crs=CRS)
    np.testing.assert_allclose(study(path=wide, count="n").region().area, 250, rtol=1e-6)


def test_the_uncertainty_of_a_run_carries_through(tmp_path):
    def width(name, **options):
        exposure = study(
            UNITS.assign(cases=UNITS["people"] * 20),
            path=residents(**options).save(tmp_path / name),
        )
        return finegrid.aggregate(finegrid.make_map(exposure, draws=100), BLOCKS)["sd"].mean()

    assert width("unsure", draws=50) > 1.5 * width("sure")


def test_blocks_change_nothing():
    def rates(**options):
        region = toy_region(units=12, **options)
        overlap, people = predict_pieces(region, lambda cells: 1e4 + cells.matrix()[:, 3:4])
        region = region.exposed(overlap, people[:, 0], "poisson")
        return allocate(region, Bayes(field=False).fit(region).predict).rate()

    np.testing.assert_allclose(rates(block_cells=100), rates(), rtol=1e-3)


def test_nearly_everyone_can_be_a_case_and_nobody_twice():
    units = UNITS.assign(cases=np.where(UNITS["poor"] > 0.5, UNITS["people"], UNITS["people"] // 2))
    exposed = study(units, path=BLOCKS, count="people", family="binomial", model="area")
    run = finegrid.make_map(exposed, draws=20)
    for each in run.map, run.draws[0], run.risk[0]:
        assert (each.counts[:, 0] <= run.map.overlap.area * (1 + 1e-6)).all()
    np.testing.assert_allclose(run.draws[0].unit_totals()[:, 0], units["cases"], rtol=1e-6)


@given(st.integers(0, 999), st.floats(0, 1))
def test_holding_under_a_ceiling_keeps_the_sum(seed, share):
    ceiling, values = np.random.default_rng(seed).gamma(0.5, size=(2, 9))
    values *= share * ceiling.sum() / values.sum()
    held = hold_under(values.copy(), ceiling)
    assert held.sum() == pytest.approx(values.sum()) and (held <= ceiling + 1e-12).all()


def test_a_unit_with_nobody_and_a_town_with_no_case_are_mapped():
    units = UNITS.assign(cases=0, people=UNITS["people"] * (UNITS.index > 0))
    run = finegrid.make_map(study(units, path=units, count="people", model="area"), draws=20)
    assert not run.map.counts.any() and 0 < run.totals()["rate"].max() < 0.001
    run.report().html()


def test_cases_by_year_are_smoothed_in_time():
    years = np.random.default_rng(0).poisson(np.outer(UNITS["people"], [0.002, 0.004, 0.008]))
    units = UNITS.assign(**{f"n_{2020 + at}": column for at, column in enumerate(years.T)})
    units.loc[3, "n_2021"] = np.nan
    run = finegrid.make_map(study(units).replace(units={"count": "n_*"}), draws=50)
    rates = finegrid.aggregate(run, UNITS).groupby("time")["rate"]
    np.testing.assert_allclose(rates.mean(), [0.002, 0.004, 0.008], rtol=0.35)
    assert (rates.std() / rates.mean() < 0.3).all()
    page = run.report().html()
    assert "could not be made" not in page and "Growth per unit of exposure" in page
    assert "mean count per unit of exposure" in page


def test_models_are_compared_on_rates():
    run = finegrid.compare(study().replace(compare={"folds": 4}), ["lm", "bayes", "auto"])
    flat = run.predictions.query("model == 'area' and fold == fold.min()")
    people = UNITS.set_index("id")["people"][flat["unit"]].to_numpy()
    assert np.ptp(flat["predicted"] / people) < 1e-6
    assert run.scores.query("model == 'bayes'")["skill"].max() > 0 and not run.missing
    assert "area weighting is one flat rate" in run.report().html()


@pytest.mark.parametrize(
    ("exposure", "message"),
    [
        ({"path": UNITS.assign(n=[5, -1, -2, *[9] * 13]), "count": "n"}, "negative.*'u01', 'u02'"),
        ({"path": UNITS[:-2], "count": "people"}, "nobody at risk.*'u14', 'u15'"),
        ({"path": UNITS.assign(n=12), "count": "n", "family": "binomial"}, "fewer people.*'u1"),
        ({"path": UNITS.set_geometry(UNITS.translate(9000)), "count": "people"}, "outside"),
        ({"path": UNITS}, 'add count = "COLUMN"'),
        ({"path": UNITS, "count": "people", "family": "normal"}, "poisson"),
        ({"path": UNITS, "count": "people", "model": "outo"}, "Did you mean 'auto'"),
    ],
)
def test_a_wrong_exposure_gets_one_message(exposure, message):
    with pytest.raises(InputError, match=message):
        study(**exposure).region()


def test_a_run_on_other_cells_is_refused_with_a_remedy_that_works(tmp_path):
    run = residents(150).save(tmp_path / "run")
    with pytest.raises(InputError, match=r"like = .*map\.tif"):
        study(path=run).region()
    region = study(grid={"like": run / "map.tif"}, path=run).region()
    np.testing.assert_allclose(region.area, UNITS["people"])


def test_groups_get_intervals():
    units = {
        "path": UNITS.assign(rest=UNITS.people - UNITS.cases),
        "id": "id",
        "count": ["cases", "rest"],
    }
    run = finegrid.make_map(finegrid.Study(units=units, grid={"resolution": 75}), "area", draws=100)
    whole, blocks = (finegrid.aggregate(run, zones) for zones in (UNITS, BLOCKS))
    np.testing.assert_allclose(whole[["q05_cases", "q95_cases"]].T, [UNITS["cases"]] * 2, atol=1e-6)
    widths = [(blocks[f"sd_{x}"].sum() / blocks[f"mean_{x}"].sum()) for x in ("cases", "rest")]
    assert widths[0] > 1.2 * widths[1] > 0


def yearly_groups():
    """The total triples. One unit has no counts, and one stands empty in the first year."""
    rows = [
        {"id": id, "year": year, "a": size * 10.0, "b": size * 30.0}
        for id in UNITS["id"].drop(5)
        for year, size in ((2020, id != "u09"), (2021, 3))
    ]
    counts = {"path": pd.DataFrame(rows), "time": "year", "count": ["a", "b"]}
    units = {"path": UNITS, "id": "id"}
    return finegrid.Study(units=units, counts=counts, grid={"resolution": 225})


def test_groups_follow_the_total_through_time_where_there_is_no_count():
    counts = finegrid.make_map(yearly_groups(), "area").map
    np.testing.assert_allclose(counts.unit_totals()[5], [40 * 14 / 15, 120], rtol=0.02)
    np.testing.assert_allclose(counts.groups["a"], counts.counts / 4, rtol=0.02)


def test_groups_too_large_for_the_model_get_flat_shares(monkeypatch, caplog):
    monkeypatch.setattr("finegrid.models.bayes.risk.problem.MOST_SLOPES", 10)
    counts = finegrid.make_map(yearly_groups(), "area").map
    np.testing.assert_allclose(counts.groups["a"], counts.counts / 4)
    assert "flat in each unit" in caplog.text


@pytest.mark.parametrize(("sd", "cases"), [(0, 3), (0.3, 3), (0.3, 300)])
def test_the_contrast_between_units_leaves_out_chance(sd, cases):
    rng = np.random.default_rng(0)
    exposure, xy = rng.uniform(0.5, 1.5, 3000), rng.random((3000, 2))
    seen = rng.poisson(cases * exposure * rng.lognormal(-(sd**2) / 2, sd, 3000))
    assert contrast(seen[:, None], exposure, xy) == pytest.approx(
        sd, abs=0.1 if cases < 9 else 0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARES)
def test_real_shares_are_as_good_as_flat_ones_and_their_intervals_hold(data, name):
    lessons = left_out_lessons(name)
    found = share_scores(name, finegrid.make_map(share_study(name, "zones", lessons), draws=200))
    assert found["share"] < 1.01 * found["flat"] and 0.83 < found["coverage"] < 0.98
