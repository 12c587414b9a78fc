"""A fitted model as labelled tables and arrays. None of this needs ArviZ."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from finegrid.core.arrays import Floats, Labels
from finegrid.core.layers import Layer
from finegrid.core.times import Times
from finegrid.models.bayes.field import draw_field, evaluate
from finegrid.models.bayes.memo import Memo
from finegrid.models.bayes.posterior import FastPosterior, Posterior, State
from finegrid.models.bayes.priors import Hyper
from finegrid.models.bayes.support import Support

if TYPE_CHECKING:
    import xarray as xr

CHECKED: dict[str, Any] = {"mean": np.mean, "SD": np.std, "median": np.median, "maximum": np.max}


def summarise(draws: pd.DataFrame) -> pd.DataFrame:
    """One row per parameter."""
    quantiles = {"q05": draws.quantile(0.05), "q95": draws.quantile(0.95)}
    table = pd.DataFrame({"mean": draws.mean(), "sd": draws.std()} | quantiles)
    return table.rename_axis("parameter")


def names_of(layers: Sequence[Layer]) -> list[str]:
    """Of the coefficients, apart from those of the other parameters."""
    taken = {"intercept", *Hyper._fields}
    return ["intercept", *(f"{x.name} (layer)" if x.name in taken else x.name for x in layers)]


def predictive_checks(counts: Floats, replicates: Floats) -> pd.DataFrame:
    """Posterior predictive checks. A share near 0 or 1 marks what the model misses."""
    rows = []
    for name, statistic in CHECKED.items():
        seen, simulated = statistic(counts), statistic(replicates, axis=1)
        interval = np.quantile(simulated, [0.05, 0.95])
        rows.append((f"{name} count", seen, *interval, np.mean(simulated > seen)))
    return pd.DataFrame(rows, columns=["statistic", "observed", "q05", "q95", "share_above"])


def labelled_group(variables: dict[str, Any], chains: int, labels: dict[str, Any]) -> "xr.Dataset":
    """From (dimensions, values) by name. With `chains`, the values' first axis is of draws."""
    import xarray as xr

    if chains:
        variables = {
            name: (("chain", "draw", *dims), values.reshape(chains, -1, *values.shape[1:]))
            for name, (dims, values) in variables.items()
        }
    dataset = xr.Dataset(variables)
    sizes = dataset.sizes.items()
    return dataset.assign_coords({d: labels.get(str(d), np.arange(n)) for d, n in sizes})


class Results:
    def __init__(self, posterior: Posterior, support: Support, ids: Labels, times: Times) -> None:
        self.posterior, self.support, self.times = posterior, support, times
        self.ids = [str(unit) for unit in ids]
        columns = names_of(support.layers)
        reported, self.contrasts = support.contrasts
        self.names = [columns[column] for column in reported]
        self._replicates = Memo(1)

    @property
    def chains(self) -> int:
        return self.posterior.chains

    @property
    def references(self) -> list[str]:
        return [self.support.layers[group[0]].name for group in self.support.compositions]

    def draws(self, size: int, seed: int) -> pd.DataFrame:
        draws = self.posterior.draws(size, seed)
        return self._frame(draws.coefficients, draws.hyper)

    def prior_draws(self, size: int, seed: int) -> pd.DataFrame:
        return self._frame(*self.posterior.problem.prior_draws(size, seed))

    def tables(self, size: int, seed: int) -> dict[str, pd.DataFrame]:
        figures = self.posterior.diagnostics() | self._left_out()
        return {
            "bayes_parameters": summarise(self.draws(size, seed)).reset_index(),
            "bayes_diagnostics": pd.DataFrame(figures.items(), columns=["figure", "value"]),
            "bayes_predictive_checks": self.checks(size, seed),
        }

    def replicates(self, size: int, seed: int) -> Floats:
        """Counts (draws, steps, units) simulated on the fitted field, with new unit terms."""

        def simulate() -> Floats:
            rng = np.random.default_rng([seed, 1])
            states = self.posterior.draws(size, seed).states
            return self.support.to_counts(self._simulate(states, rng)).astype(np.float32)

        return self._replicates.get((size, seed), simulate)

    def checks(self, size: int, seed: int) -> pd.DataFrame:
        known = np.isfinite(self.support.counts)
        return predictive_checks(self.support.counts[known], self.replicates(size, seed)[:, known])

    def tree(self, size: int, seed: int) -> "xr.DataTree":
        """The groups that ArviZ knows, with named dimensions."""
        import xarray as xr

        posterior, draws = self.posterior, self.posterior.draws(size, seed)
        labels = {
            "layer": self.names,
            "unit": self.ids,
            "time": np.array(self.times.names)[self.support.steps],
        }

        group = partial(labelled_group, labels=labels)
        by_unit = np.empty((len(draws.states), len(self.ids)))
        for index in _by_range(draws.states):
            by_unit[index] = posterior.averaged.log_likelihood(draws.states[index])
        counts = {"count": (("time", "unit"), self.replicates(size, seed))}
        groups = {
            "posterior": group(self._parameters(draws.coefficients, draws.hyper), draws.chains),
            "prior": group(self._parameters(*posterior.problem.prior_draws(size, seed)), 1),
            "posterior_predictive": group(counts, draws.chains),
            "log_likelihood": group({"count": (("unit",), by_unit)}, draws.chains),
            "observed_data": group({"count": (("time", "unit"), self.support.counts)}, 0),
        }
        if draws.diverging is not None:
            groups["sample_stats"] = group({"diverging": ((), draws.diverging)}, draws.chains)
        return xr.DataTree.from_dict(groups)

    def _frame(self, coefficients: Floats, hyper: dict[str, Floats]) -> pd.DataFrame:
        return pd.DataFrame(self._steady(coefficients), columns=self.names).assign(**hyper)

    def _steady(self, coefficients: Floats) -> Floats:
        return (coefficients + self.posterior.problem.prior_mean)[:, :, 0] @ self.contrasts.T

    def _parameters(self, coefficients: Floats, hyper: dict[str, Floats]) -> dict[str, Any]:
        problem = self.posterior.problem
        variables: dict[str, Any] = {name: ((), values) for name, values in hyper.items()}
        variables["coefficient"] = ("layer",), self._steady(coefficients)
        if problem.course.terms:
            by_step = self.contrasts @ problem.by_step(coefficients)
            variables["coefficient_by_time"] = ("layer", "time"), by_step
        return variables

    def _simulate(self, states: list[State], rng: np.random.Generator) -> Floats:
        posterior, problem = self.posterior.averaged, self.posterior.problem
        space, order = problem.space, _by_range(states)
        fields = [draw_field(posterior, states[index], problem.times, rng) for index in order]
        responses = np.empty((len(states), *problem.y.shape))
        for index, field in zip(order, evaluate(fields, space, space.knots), strict=True):
            state = states[index]
            trend = (problem.y if state.latent is None else state.latent) - posterior.residual(
                state
            )
            own = problem.course.paths(
                problem.times, state.hyper.rho, state.hyper.unit_sds, len(space.sites), rng
            )
            signal = trend + space.spread(field) + space.scales * own
            responses[index] = posterior.observe(signal, state.hyper, rng)
        return responses

    def _left_out(self) -> dict[str, float]:
        if not isinstance(self.posterior, FastPosterior):
            return {}
        error, variance, log_density = self.posterior.left_out()
        known = np.isfinite(error)
        covered = np.abs(error[known]) < special.ndtri(0.95) * np.sqrt(variance[known])
        return {
            "log density of left-out units": float(log_density.sum()),
            "RMSE of left-out units, in logs": float(np.sqrt(np.mean(error[known] ** 2))),
            "coverage of their 90% intervals": float(covered.mean()),
        }


def _by_range(states: list[State]) -> list[int]:
    """An order in which neighbours share their decompositions."""
    return sorted(range(len(states)), key=lambda index: states[index].hyper)
