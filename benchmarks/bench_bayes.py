"""The Bayesian engine against PyMC and GPBoost on the simulated panel: 331 sites x 18 hours.

All sides fit the paper's form (no unit term) with smoothness 1.5, the peers' fastest.
"""

import time
from importlib.metadata import version

import numpy as np
import pandas as pd

from benchmarks.harness import Row, data_folder, row, timed
from finegrid.models.bayes import SpaceTimeRegression

SITES, HOURS, EFFECTIVE = 331, 18, 1000
HYPERPARAMETERS = ["range", "rho", "field_sd", "nugget_sd"]
PYMC = version("pymc")
# PyMC 6, on Python 3.12 or later, is the peer to beat. PyMC 5 takes minutes for even a short run.
PEER_TUNE, PEER_DRAWS = (70, 80) if PYMC.startswith("5.") else (400, 800)


def panel() -> tuple[np.ndarray, ...]:
    table = pd.read_csv(data_folder() / "panel_simulated/panel.csv").sort_values(["site", "t"])
    X = table.filter(regex=r"^x\d").to_numpy().reshape(SITES, HOURS, -1)
    y = table["resp"].to_numpy().reshape(SITES, HOURS)
    return table[["x", "y"]].to_numpy()[::HOURS], np.arange(HOURS, dtype=float), X, y


def fit(arrays: tuple[np.ndarray, ...]) -> SpaceTimeRegression:
    return SpaceTimeRegression(smoothness=1.5, unit_term=False).fit(*arrays)


def sample_peer(arrays: tuple[np.ndarray, ...], ours: pd.DataFrame) -> tuple[pd.DataFrame, Row]:
    """A short run of MarginalKron under nutpie. It starts at the answer, which spares it tuning."""
    import nutpie
    import pymc as pm

    sites, times, X, y = arrays
    start = ours.mean()
    with pm.Model() as model:
        range_ = pm.InverseGamma("range", alpha=1, beta=15)
        rho = pm.Uniform("rho")
        field_sd, nugget_sd = pm.Exponential("field_sd", 1), pm.Exponential("nugget_sd", 1)
        beta = pm.Normal("beta", 0, 2, shape=X.shape[2] + 1)
        # PyMC's length scales are half the range, and its exponential kernel halves distances.
        space = field_sd**2 * pm.gp.cov.Matern32(2, ls=range_ / 2)
        hours = pm.gp.cov.Exponential(1, ls=-0.5 / pm.math.log(rho))
        mean = pm.gp.mean.Constant(beta[0] + X.reshape(y.size, -1) @ beta[1:])
        process = pm.gp.MarginalKron(mean_func=mean, cov_funcs=[space, hours])
        process.marginal_likelihood("y", [sites, times[:, None]], y.ravel(), sigma=nugget_sd)
    initial = dict(start[HYPERPARAMETERS]) | {"beta": start.iloc[: X.shape[2] + 1].to_numpy()}
    begun = time.process_time()
    compiled = nutpie.compile_pymc_model(model, initial_points=initial, jitter_rvs=set())
    compile_seconds = time.process_time() - begun
    options = {"tune": PEER_TUNE, "draws": PEER_DRAWS, "chains": 1, "cores": 1, "seed": 1}
    seconds, trace = timed(
        lambda: nutpie.sample(compiled, progress_bar=False, maxdepth=6, **options)
    )
    kept = int(trace.sample_stats["n_steps"].sum())
    share = kept / (kept + int(trace.warmup_sample_stats["n_steps"].sum()))
    draws = pd.DataFrame({name: trace.posterior[name].values[0] for name in HYPERPARAMETERS})
    clock = {"compile": compile_seconds, "tune": seconds * (1 - share), "sample": seconds * share}
    return draws, clock


def against_pymc() -> Row:
    """A fit and 1,000 effective draws of the worst hyperparameter, by ArviZ's bulk estimate.

    The peer's sampling time is scaled up from a short run. Its compiling and tuning count once.
    """
    from finegrid.models.bayes.arviz_bridge import convergence

    arrays = panel()

    def ours() -> pd.DataFrame:
        return fit(arrays).draws(1600)

    first, _ = timed(ours)
    seconds, draws = timed(ours, repeats=3)
    effective = convergence(draws, 1)["ess_bulk"].min()
    assert effective >= EFFECTIVE, f"Only {effective:.0f} effective draws."
    theirs, clock = sample_peer(arrays, draws)
    gap = (theirs.mean() - draws[HYPERPARAMETERS].mean()) / draws[HYPERPARAMETERS].std()
    assert gap.abs().max() < 0.75, f"The posterior means differ, in SDs:\n{gap}"
    peer_effective = convergence(theirs, 1)["ess_bulk"].min()
    sampling = clock["sample"] * EFFECTIVE / peer_effective
    return row(
        seconds,
        f"PyMC {PYMC} MarginalKron with nutpie",
        clock["compile"] + clock["tune"] + sampling,
        first_call_seconds=first,
        extrapolated=True,
        effective_draws=float(effective),
        peer_effective_draws=float(peer_effective),
        **{f"peer_{stage}_seconds": spent for stage, spent in clock.items()},
    )


def against_gpboost() -> Row:
    """Our whole posterior against a maximum-likelihood fit of a Vecchia approximation."""
    import gpboost

    arrays = sites, times, X, y = panel()
    coordinates = np.column_stack([np.tile(times, SITES), np.repeat(sites, HOURS, axis=0)])
    design = np.insert(X.reshape(y.size, -1), 0, 1, axis=1)

    def theirs() -> np.ndarray:
        model = gpboost.GPModel(
            gp_coords=coordinates,
            cov_function="matern_space_time",
            cov_fct_shape=1.5,
            gp_approx="vecchia",
            num_parallel_threads=1,
        )
        model.fit(y=y.ravel(), X=design)
        return np.asarray(model.get_coef(format_pandas=False)).ravel()

    first, _ = timed(lambda: fit(arrays))
    seconds, ours = timed(lambda: fit(arrays), repeats=3)
    peer_seconds, coefficients = timed(theirs)
    np.testing.assert_allclose(ours.coefficients_, coefficients[1 : design.shape[1]], atol=0.01)
    return row(seconds, "gpboost", peer_seconds, first_call_seconds=first)


JOBS = {"bayes_vs_pymc": against_pymc, "bayes_vs_gpboost": against_gpboost}
