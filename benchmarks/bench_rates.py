"""Rates: published fits, shares known at two levels, the two engines, and what they cost."""

import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import linalg, stats
from scipy.spatial.distance import cdist

import finegrid
from benchmarks.cases import left_out_lessons
from benchmarks.harness import row, timed, timed_process
from benchmarks.rate_cases import SHARES, new_york, scotland, share_scores, share_study
from finegrid.core.allocation import predict_pieces
from finegrid.models.bayes import Bayes
from finegrid.models.bayes.kernels import matern
from finegrid.models.bayes.risk.propagation import FastRisk
from finegrid.models.contract import toy_region

WIDE = {"coefficient_sd": 100, "intercept": [0, 100]}
# Stated in full, the priors do not depend on the data.
PRIORS = {"range": [500, 0.05], "coefficient_sd": [0.5, 0.05], "drift_sd": [0.3, 0.05]}
PRIORS |= {"field_sd": [1, 0.05], "nugget_sd": [0.6, 0.05], "unit_sd": [0.4, 0.05]}


def town(family, cases, *, units=30, steps=1, side=16):
    """A simulated town with about so many cases a unit among 200 people, and its model."""
    region = toy_region(units=units, steps=steps, side=side)
    region = region.select(region.layers[1:3])
    overlap, people = predict_pieces(region, lambda cells: 1 + cells.matrix()[:, 1:])
    region = region.exposed(overlap, people[:, 0] * 200 * units / people.sum(), family)
    model = Bayes(priors=PRIORS | {"intercept": [np.log(cases / 200), 0.3]}, knots=30)
    return region.with_counts(np.zeros(region.counts.shape)), model


def simulated(region, model, rng):
    """The region with cases drawn from the model's prior, and the truth behind them."""
    problem = model._counted(region)
    prior, predictor = problem.prior, problem.predictor
    hyper, knots = prior.hyper(rng.standard_normal(len(prior.names))), predictor.mesh.knots
    coefficients = hyper.coefficient_sd * rng.standard_normal(predictor.columns)
    coefficients[0] = rng.normal(prior.intercept_mean, prior.intercept_sd)
    in_space = hyper.field_sd**2 * matern(cdist(knots, knots), hyper.range, 1)
    if len(predictor.times) > 1:
        in_space = linalg.block_diag(in_space, hyper.drift_sd**2)
    covariance = np.kron(hyper.rho ** cdist(*[predictor.times[:, None]] * 2), in_space)
    field = rng.multivariate_normal(np.zeros(len(covariance)), covariance, method="eigh", tol=1e-5)
    linked = problem.summing(np.append(coefficients, field))
    linked += hyper.unit_sd * rng.standard_normal(len(region))
    if region.family != "negative_binomial":
        linked += hyper.nugget_sd * rng.standard_normal(linked.shape)
    people = np.rint(region.area).clip(1)
    if region.family == "binomial":
        cases = rng.binomial(people.astype(int), stats.logistic.cdf(linked)) * region.area / people
    else:
        shape = hyper.nugget_sd**-2 if region.family == "negative_binomial" else 1e12
        cases = rng.poisson(
            region.area * np.exp(linked) * rng.gamma(shape, 1 / shape, linked.shape)
        )
    truth = {name: getattr(hyper, name) for name in prior.names}
    return region.with_counts(cases.T), _named(truth, coefficients, linked[-1, :3])


def quantities(drawn):
    """Draws of the hyperparameters, the coefficients and three units' linked risks."""
    return pd.DataFrame(_named(drawn.hyper, drawn.latent[:, :3].T, drawn.linked[:, -1, :3].T))


def _named(hyper, coefficients, risks):
    named = {f"coefficient {at}": value for at, value in enumerate(coefficients)}
    return hyper | named | {f"risk {at}": value for at, value in enumerate(risks)}


def calibration_ranks(family, cases, replicates, steps=1):
    """Simulation-based calibration: the share of each posterior that lies below the truth."""
    (region, model), rng = town(family, cases, steps=steps), np.random.default_rng(0)
    ranks = []
    for seed in range(replicates):
        seen, truth = simulated(region, model, rng)
        drawn = FastRisk(model._counted(seen)).draws(160, seed)
        ranks.append((quantities(drawn) < pd.Series(truth)).mean())
    return pd.DataFrame(ranks)


def against_nuts(family, cases, steps=1, draws=1000):
    """Per quantity: the shift of the fast engine's median in NUTS's SDs, and its SD over NUTS's."""
    region, model = town(family, cases, steps=steps)
    region, _ = simulated(region, model, np.random.default_rng(3))
    fast = quantities(FastRisk(model._counted(region)).draws(4000, 0))
    nuts = {"draws": draws, "tune": 500, "target_accept": 0.95}
    exact = quantities(model.set_params(engine="pymc", nuts=nuts).fit(region).results_.kept)
    for table in fast, exact:
        table["range"] = np.log(table["range"])
    shift = (fast.median() - exact.median()) / exact.std()
    return pd.DataFrame({"shift": shift, "sd": fast.std() / exact.std()})


def published():
    def ratios(study, **options):
        table = Bayes(**options).fit(study.region()).results_.ratios(10_000, 0)
        return table.set_index("layer")[["coefficient", "sd"]].round(4).T.to_dict()

    start = time.perf_counter()
    found = {"new_york": ratios(new_york(), field=False, unit_term=False, priors=WIDE)}
    found |= {"scotland": ratios(scotland()), "scotland, wide": ratios(scotland(), priors=WIDE)}
    return row(time.perf_counter() - start, **found)


def shares():
    """With each city left out of the constants."""
    start, found = time.perf_counter(), {}
    for name in SHARES:
        lessons = left_out_lessons(name)
        for exposure in "zones", "units", "groups":
            run = finegrid.make_map(share_study(name, exposure, lessons), draws=200)
            found[f"{name}, {exposure}"] = share_scores(name, run, lessons)
    return row(time.perf_counter() - start, **found)


def speed():
    """Seconds for 1,000 effective draws of the slowest parameter, on Scotland's 2 km cells."""
    region = scotland(2000).region()

    def effective(draws, **options):
        seconds, table = timed(lambda: Bayes(**options).fit(region).parameter_summary(draws))
        return seconds * 1000 / table["ess_bulk"].min(), seconds, table["ess_bulk"].min()

    effective(100)
    fast, nuts = effective(4000), effective(1000, engine="pymc", nuts={"draws": 500, "tune": 500})
    return row(fast[0], "PyMC", nuts[0], seconds_and_effective=[fast[1:], nuts[1:]])


def large():
    """The whole command on a simulated study of 300 units and 500,000 cells, with draws."""
    rng, side = np.random.default_rng(0), 70_700
    seeds = shapely.multipoints(500_000 + side * rng.random((300, 2)))
    frame = shapely.box(500_000, 500_000, 500_000 + side, 500_000 + side)
    shapes = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(seeds)), frame)
    units = gpd.GeoDataFrame({"id": range(300)}, geometry=shapes, crs=32632)
    units["people"], units["poverty"] = rng.integers(500, 9000, 300), rng.random(300)
    swell = 0.3 * np.sin(units.centroid.x / 9000) + 0.5 * units["poverty"]
    units["cases"] = rng.poisson(0.004 * units["people"] * np.exp(swell))
    with tempfile.TemporaryDirectory() as folder:
        units.to_file(Path(folder, "units.gpkg"))
        shops = gpd.points_from_xy(*(500_000 + side * rng.beta(2, 2, (2, 50_000))))
        gpd.GeoDataFrame(geometry=shops, crs=32632).to_file(Path(folder, "shops.gpkg"))
        (study := Path(folder, "study.toml")).write_text(
            '[units]\npath = "units.gpkg"\nid = "id"\ncount = "cases"\ncovariates = ["poverty"]\n'
            '[exposure]\npath = "units.gpkg"\ncount = "people"\n[grid]\nresolution = 100\n'
            '[covariates.shops]\nkind = "pois"\npath = "shops.gpkg"\n'
        )
        command = "-m", "finegrid", "map", study, "--overwrite", "--out", Path(folder, "run")
        timed_process(*command)  # It compiles the kernels.
        with_draws = timed_process(*command, "--draws", 200, FINEGRID_CACHE_GB=0)
        return row(**timed_process(*command, FINEGRID_CACHE_GB=0), with_draws=with_draws)


JOBS = {"rates_published": published, "rates_shares": shares, "rates": speed, "rates_large": large}
