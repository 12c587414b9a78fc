"""All that touches ArviZ, which changed its containers and field names at version 1."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

with warnings.catch_warnings():
    # ArviZ 0.23 announces version 1 on import, and both are handled here.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    import arviz as az

BEFORE_1 = az.__version__.startswith("0.")


def to_arviz(tree: xr.DataTree) -> Any:
    if BEFORE_1:
        groups: dict[str, Any] = {name: node.to_dataset() for name, node in tree.children.items()}
        return az.InferenceData(**groups)
    return tree


def convergence(draws: pd.DataFrame, chains: int) -> pd.DataFrame:
    """Bulk effective size and rank R-hat of each column, whose chains follow one another."""
    values = draws.to_numpy().reshape(chains, -1, draws.shape[1])
    dataset = xr.Dataset({"value": (("chain", "draw", "parameter"), values)})
    effective = az.ess(dataset, method="bulk")["value"].to_numpy()
    r_hat = az.rhat(dataset, method="rank")["value"].to_numpy() if chains > 1 else np.nan
    return pd.DataFrame({"ess_bulk": effective, "r_hat": r_hat}, index=draws.columns)


def loo_by_unit(data: Any) -> pd.DataFrame:
    """Pareto-smoothed leave-one-out. Distrust a unit whose `pareto_k` is above 0.7."""
    if BEFORE_1:
        result = az.loo(data, pointwise=True, var_name="count", scale="log")
        elpd = result.loo_i
    else:
        result = az.loo(data, pointwise=True, var_name="count")
        elpd = result.elpd_i
    return pd.DataFrame({"elpd": elpd.to_series(), "pareto_k": result.pareto_k.to_series()})
