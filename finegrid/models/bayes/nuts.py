"""The same model in PyMC, sampled by NUTS, with the Student-t noise that the fast engine lacks."""

import logging
import warnings
from collections.abc import Callable, Mapping
from typing import Any

# PyMC imports ArviZ, which this module has to load first, quietly.
from finegrid.models.bayes.arviz_bridge import convergence

# isort: split
from typing import Annotated

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pydantic import Field
from pytensor.gradient import disconnected_grad as held
from scipy import stats
from scipy.spatial.distance import cdist

from finegrid.core.arrays import Floats
from finegrid.models.bayes.kernels import matern
from finegrid.models.bayes.leave_out import leave_sites_out
from finegrid.models.bayes.posterior import POINTS, Posterior, PosteriorDraws, State, thinned
from finegrid.models.bayes.priors import Hyper, Hyperprior
from finegrid.models.bayes.problem import Problem
from finegrid.models.bayes.space import EXACT_SITES
from finegrid.models.parameters import require
from finegrid.runtime.errors import NotApplicable, require_choice

log = logging.getLogger(__name__)

with warnings.catch_warnings():
    # PyTensor looks for a BLAS once. Without one it uses NumPy's, which suits these few products.
    warnings.filterwarnings("ignore", "PyTensor could not link", UserWarning)
    getattr(pytensor.config, "blas__ldflags", None)
logging.getLogger("pytensor.tensor.blas").addFilter(lambda note: "NumPy C-API" not in str(note.msg))

DEFAULTS: dict[str, Any] = {"draws": 1000, "tune": 1000, "chains": 2, "target_accept": 0.9}
ALLOWED = {
    "draws": Annotated[int, Field(ge=8)],
    "tune": Annotated[int, Field(ge=0)],
    "chains": Annotated[int, Field(ge=2)],
    "target_accept": Annotated[float, Field(gt=0, lt=1)],
}
STUDENT_DEGREES = 4


def build_model(problem: Problem, likelihood: str) -> pm.Model:
    """Variables: the hyperparameters, `coefficients`, and `latent` unless the noise is normal."""
    space, prior, known = problem.space, problem.prior, np.isfinite(problem.y)
    if space.frame is not None:
        raise NotApplicable(
            f'engine = "pymc" takes at most {EXACT_SITES} units, and no knots. Use engine = "fast".'
        )
    with pm.Model() as model:
        hyper = hyperparameters(prior)
        mean = problem.mean.symbolic(problem.by_step(_coefficients(problem, hyper)))
        mean = problem.course.explainable(mean)
        if problem.mean.anchor:
            gap = mean[np.nonzero(known)].mean() - problem.y[known].mean()
            pm.Potential("anchor", -problem.mean.anchor * gap**2 / 2)
        distance = cdist(space.sites, space.sites)
        field = matern(distance, hyper.range, space.smoothness, pt.exp, lambda x: pt.kv(1, x))
        field /= np.outer(space.scales, space.scales)
        kernels = problem.course.kernels(problem.times, problem.times, hyper.rho)
        own = np.eye(len(distance))
        parts = [
            (pt.as_tensor(kernel), f**2 * field + (u**2 + problem.jitter_sd**2 / 100) * own)
            for kernel, f, u in zip(kernels, hyper.field_sds, hyper.unit_sds, strict=False)
        ]
        if likelihood == "student_t":
            normal = pm.Normal("innovations", shape=(len(parts), *known.shape))
            signal = sum(_root(t) @ normal[k] @ _root(s).T for k, (t, s) in enumerate(parts))
            latent = pm.Deterministic("latent", mean + signal * space.scales)
            seen = np.nonzero(known)
            noise = hyper.nugget_sd * space.scales[seen[1]]
            pm.StudentT(
                "count", STUDENT_DEGREES, mu=latent[seen], sigma=noise, observed=problem.y[seen]
            )
        else:
            whitened = (_response(problem.y) - mean) / space.scales
            pm.Potential("process", _separable_logp(whitened, parts, hyper.nugget_sd))
    return model


def hyperparameters(prior: Hyperprior) -> Hyper:
    values = {}
    for name, rate in prior.rates.items():
        if name == "range":
            values[name] = pm.InverseGamma(name, alpha=1, beta=rate, initval=rate)
        elif name == "rho":
            distance = pm.Truncated("rho_distance", pm.Exponential.dist(lam=rate), lower=0, upper=1)
            values[name] = pm.Deterministic(name, 1 - distance**2)
        elif name == "nugget_sd":
            free = pm.Exponential("nugget_above_jitter", lam=rate)
            values[name] = pm.Deterministic(name, pt.sqrt(free**2 + prior.smallest_nugget**2))
        elif name == "coefficient_sd":
            free = pm.Exponential("free_coefficient_sd", lam=rate)
            values[name] = pm.Deterministic(name, prior.levelled(free))
        else:
            values[name] = pm.Exponential(name, lam=rate)
    return Hyper(**values)


def _coefficients(problem: Problem, hyper: Hyper) -> Any:
    """Their prior SDs are linear in two hyperparameters, which gives the symbolic form."""
    fixed, steady, drifting = (
        problem.prior.coefficient_sd(Hyper(1, coefficient_sd=a, drift_sd=b), problem.shape)
        for a, b in ((0.0, 0.0), (1.0, 0.0), (0.0, 1.0))
    )
    sd = fixed + hyper.coefficient_sd * (steady - fixed) + hyper.drift_sd * (drifting - fixed)
    return pm.Deterministic("coefficients", pm.Normal("standardised", shape=problem.shape) * sd)


def _root(covariance: Any) -> Any:
    """A level or a swing alone is singular."""
    return pt.linalg.cholesky(covariance + 1e-10 * pt.eye(covariance.shape[0]))


def _separable_logp(values: Any, parts: list[tuple[Any, Any]], nugget_sd: Any) -> Any:
    """Up to a constant, under `nugget_sd^2 I` plus each part's `in_time kron in_space`.

    Eigenvectors have no gradient where eigenvalues tie. Both terms are therefore written so that
    their value and gradient stay exact when the eigenvectors and the solve are held constant.
    """
    *others, last = (in_time for in_time, _ in parts)
    matrices = last - sum(others), parts[0][1]
    temporal, spatial = (held(pt.linalg.eigh(held(matrix))[1]) for matrix in matrices)
    variance = nugget_sd**2 + sum(
        (in_time @ temporal * temporal).sum(0)[:, None] * (in_space @ spatial * spatial).sum(0)
        for in_time, in_space in parts
    )
    solved = held(temporal @ (temporal.T @ values @ spatial / variance) @ spatial.T)
    explained = sum(in_time @ solved @ in_space for in_time, in_space in parts)
    misfit = solved * (2 * values - explained - nugget_sd**2 * solved)
    return -(misfit.sum() + pt.log(variance).sum()) / 2


def _response(y: Floats) -> Any:
    """The data, with its gaps unknown."""
    gaps = np.isnan(y)
    start = np.where(gaps, np.nanmean(y, axis=0), y)
    if not gaps.any():
        return pt.as_tensor(y)
    unknown = pm.Flat("missing", shape=int(gaps.sum()), initval=start[gaps])
    return pt.set_subtensor(pt.as_tensor(start)[np.nonzero(gaps)], unknown)


class NutsPosterior(Posterior):
    """Given each draw, the field is normal, and is predicted just as the fast engine does it."""

    def __init__(
        self, problem: Problem, likelihood: str, options: Mapping[str, Any], seed: int
    ) -> None:
        self.problem, self.likelihood = problem, likelihood
        self.panel = problem.linearised(np.zeros(problem.shape))
        flat, self.chains = run_chains(build_model(problem, likelihood), options, seed)
        hyper = {name: flat(name) for name in problem.prior.names}
        hypers = [Hyper(**row) for row in pd.DataFrame(hyper).to_dict("records")]
        latents = [None] * len(hypers) if likelihood == "normal" else flat("latent")
        states = list(map(State, hypers, flat("coefficients"), latents))
        diverging = flat("diverging", "sample_stats")
        self._all = PosteriorDraws(states, hyper, self.chains, diverging)
        self.states = states[:: max(1, len(states) // (2 * POINTS))]
        self.weights = np.full(len(self.states), 1 / len(self.states))
        self._diagnostics = diagnose(flat("coefficients"), hyper, self.chains, diverging)

    def draws(self, size: int, seed: int) -> PosteriorDraws:
        states, hyper, chains, diverging, _ = self._all
        picks = thinned(len(states), chains, size)
        hyper = {name: values[picks] for name, values in hyper.items()}
        return PosteriorDraws(
            [states[k] for k in picks], hyper, chains, np.asarray(diverging)[picks]
        )

    def draw(self, rng: np.random.Generator) -> State:
        return self._all.states[rng.integers(len(self._all.states))]

    def residual(self, state: State) -> Floats:
        residual = self.problem.residual(state.coefficients)
        return residual if state.latent is None else residual + (state.latent - self.problem.y)

    def covariance(self, state: State) -> Any:
        if self.likelihood == "student_t":
            exact = state.hyper._replace(nugget_sd=self.problem.jitter_sd)
            return self.panel.covariance(exact)
        return super().covariance(state)

    def log_likelihood(self, state: State) -> Floats:
        if state.latent is None:
            return leave_sites_out(self.covariance(state), self.residual(state)).log_density
        return np.nansum(self._noise(state.latent, state.hyper).logpdf(self.problem.y), axis=0)

    def observe(self, signal: Floats, hyper: Hyper, rng: np.random.Generator) -> Floats:
        if self.likelihood == "normal":
            return super().observe(signal, hyper, rng)
        values = self._noise(np.nan_to_num(signal), hyper).rvs(random_state=rng)
        return np.where(np.isnan(signal), np.nan, values)

    def diagnostics(self) -> dict[str, float]:
        return self._diagnostics

    def _noise(self, latent: Floats, hyper: Hyper) -> Any:
        return stats.t(STUDENT_DEGREES, latent, hyper.nugget_sd * self.problem.space.scales)


def run_chains(
    model: pm.Model, options: Mapping[str, Any], seed: int
) -> tuple[Callable[..., Floats], int]:
    """A function from a variable's name to its draws, chain after chain, and how many there are."""
    options = checked_options(options)
    # Early trajectories overflow now and then, and the sampler rejects them.
    trace = np.errstate(all="ignore")(pm.sample)(
        **options,
        model=model,
        cores=1,
        random_seed=seed,
        nuts_sampler="pymc",
        init="adapt_diag",
        progressbar=False,
        compute_convergence_checks=False,
    )

    def flat(name: str, group: str = "posterior") -> Floats:
        values = trace[group][name].to_numpy()
        return values.reshape(-1, *values.shape[2:])

    return flat, options["chains"]


def diagnose(
    coefficients: Floats, hyper: dict[str, Floats], chains: int, diverging: Floats
) -> dict[str, float]:
    """How well the chains mixed. It warns if they did not."""
    table = pd.DataFrame(coefficients.reshape(len(coefficients), -1)).assign(**hyper)
    # Only a chain that never moved has a constant column, and its figures are not defined.
    stuck = (table.to_numpy().reshape(chains, -1, table.shape[1]).std(axis=1) == 0).any()
    figures = None if stuck else convergence(table, chains)
    r_hat = np.inf if figures is None else float(figures["r_hat"].max())
    effective = 0.0 if figures is None else float(figures["ess_bulk"].min())
    divergences = int(np.sum(diverging))
    if r_hat > 1.01 or effective < 100 * chains or divergences:
        log.warning(
            "The chains of bayes have not converged: R-hat is up to %.3f (aim for 1.01), the "
            "fewest effective draws are %.0f (aim for %d), and %d transitions diverged. Do not "
            "rely on this fit. Raise draws, tune or target_accept in the model's `nuts` table.",
            *(r_hat, effective, 100 * chains, divergences),
        )
    return {
        "largest R-hat": r_hat,
        "fewest effective draws": effective,
        "divergent transitions": divergences,
    }


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        require_choice("setting in nuts", name, DEFAULTS)
        require(f"nuts.{name}", value, ALLOWED[name])
    return DEFAULTS | dict(options)
