"""The same model of counts in PyMC."""

from collections.abc import Mapping
from typing import Any

from finegrid.models.bayes.nuts import diagnose, hyperparameters, run_chains

# isort: split
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.spatial.distance import squareform

from finegrid.core.autoregression import autoregressive
from finegrid.models.bayes.kernels import matern
from finegrid.models.bayes.priors import Hyper
from finegrid.models.bayes.risk.problem import JITTER, RiskDraws, RiskProblem


def build_model(problem: RiskProblem) -> pm.Model:
    """Variables: the hyperparameters, `latent`, and each unit's `linked` risk."""
    family, predictor, summing = problem.family, problem.predictor, problem.summing
    (layers, knots), shape = summing.design, problem.known.shape
    with pm.Model() as model:
        hyper = hyperparameters(problem.prior)
        sd = [problem.prior.intercept_sd]
        sd += [problem.prior.fixed_sd or hyper.coefficient_sd] * len(predictor.layers)
        standard = pm.Normal("standardised", shape=predictor.columns)
        latent = problem.prior_mean[: predictor.columns] + pt.stack(sd) * standard
        linked = predictor.bent(pt.dot(layers, latent), pt) + np.zeros((shape[0], 1))
        if predictor.in_space:
            field = _field(problem, hyper)
            at, weights = (each.reshape(knots.shape[0], -1) for each in (knots.indices, knots.data))
            linked += (pt.dot(predictor.through_time, field)[:, at] * weights).sum(axis=2)
            latent = pt.concatenate([latent, field.ravel()])
        pm.Deterministic("latent", latent)
        rates = (family.rate(linked, pt) * summing.share).T
        linked = family.link(pt.inc_subtensor(pt.zeros(shape[::-1])[summing.unit], rates).T, pt)
        terms = {"lasting": shape[1:], "passing": shape}
        for (name, size), own in zip(terms.items(), problem.own_sds(hyper), strict=True):
            if not isinstance(own, float):
                linked += own * pm.Normal(name, shape=size)
        seen = np.nonzero(problem.known)
        linked = pm.Deterministic("linked", linked)[seen]
        counts = problem.cases[seen], problem.exposure[seen]
        pm.Potential("count", family.log_likelihood(*counts, linked, hyper.nugget_sd, pt).sum())
    return model


def sample(problem: RiskProblem, options: Mapping[str, Any], seed: int) -> RiskDraws:
    flat, chains = run_chains(build_model(problem), options, seed)
    hyper, latent = {name: flat(name) for name in problem.prior.names}, flat("latent")
    coefficients = latent[:, : problem.predictor.columns]
    figures = diagnose(coefficients, hyper, chains, flat("diverging", "sample_stats"))
    return RiskDraws(hyper, latent, flat("linked"), chains, figures)


def _field(problem: RiskProblem, hyper: Hyper) -> Any:
    """As (knots in time, knots in space)."""
    predictor, times = problem.predictor, problem.predictor.times

    def root(correlation: Any, size: int) -> Any:
        return pt.linalg.cholesky(correlation + JITTER * np.eye(size))

    normal = pm.Normal("innovations", shape=(len(times), predictor.in_space))
    knots, parts = len(predictor.mesh or ()), []
    if knots:
        smoothness, size = problem.structure.smoothness, len(problem.distances)
        pairs = matern(problem.distances, hyper.range, smoothness, pt.exp, lambda x: pt.kv(1, x))
        correlation = pt.concatenate([[1.0], pairs])[squareform(np.arange(1, size + 1))]
        parts.append(
            hyper.field_sd * pt.dot(normal[:, :knots], root(problem.anchored(correlation), knots).T)
        )
    if len(times) == 1:
        return parts[0]
    field = pt.concatenate([*parts, hyper.drift_sd * normal[:, knots:]], axis=1)
    return pt.dot(root(autoregressive(times, times, hyper.rho), len(times)), field)
