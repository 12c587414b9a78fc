"""What a model that was fitted to all units says about its covariates."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from finegrid.core.region import Region
from finegrid.evaluation.explanation import correlations, dependence
from finegrid.models.base import Model
from finegrid.models.bayes import Bayes
from finegrid.models.gtwr.local import LocalModel
from finegrid.models.wrapper import innermost


@dataclass(frozen=True, eq=False)
class Effects:
    """Partial dependence and correlations, and a local model's coefficients averaged over time.

    `coefficients` has a row per unit and term. `per_sd` has a row per unit and a column per layer.
    """

    dependence: pd.DataFrame
    correlations: pd.DataFrame
    coefficients: pd.DataFrame | None = None
    per_sd: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class ParameterDraws:
    """Draws of a Bayesian model's parameters. With `pooled`, those of all its days together."""

    posterior: pd.DataFrame
    prior: pd.DataFrame
    pooled: bool


def effects(fitted: Model, region: Region) -> Effects:
    tables = dependence(fitted, region), correlations(region)
    if not isinstance(innermost(fitted), LocalModel):
        return Effects(*tables)
    local = cast(LocalModel, fitted).coefficients(region.xy).mean("time")
    table = local.assign_coords(place=region.units.ids).to_dataframe()
    table = table[["estimate", "standard_error"]].rename_axis(index={"place": "unit"})
    spread = np.array([region.column(layer).std() for layer in region.layers])
    names = [layer.name for layer in region.layers]
    per_sd = pd.DataFrame(local["estimate"].to_numpy()[:, 1:] * spread, region.units.ids, names)
    return Effects(*tables, table, per_sd)


def is_bayesian(model: Model) -> bool:
    return isinstance(innermost(model), Bayes)


def parameter_draws(fitted: Model) -> ParameterDraws:
    posterior, prior = cast(Bayes, fitted).draws(), cast(Bayes, fitted).prior_draws()
    return ParameterDraws(_pooled(posterior), _pooled(prior), "day" in posterior)


def posterior_draws(fitted: Model) -> pd.DataFrame:
    return _pooled(cast(Bayes, fitted).draws())


def _pooled(draws: pd.DataFrame) -> pd.DataFrame:
    """The draws of a fit per day as one sample, of the parameters that every day has."""
    return draws.select_dtypes("number").dropna(axis="columns")
