"""A fitted model of counts: its rates on any cells, and its tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, Ints, ratio
from finegrid.core.cells import Cells
from finegrid.core.region import Region
from finegrid.models.bayes.memo import Memo
from finegrid.models.bayes.posterior import thinned
from finegrid.models.bayes.priors import Hyper
from finegrid.models.bayes.results import labelled_group, names_of, predictive_checks, summarise
from finegrid.models.bayes.risk.predictor import CellTerms
from finegrid.models.bayes.risk.problem import LINK_LIMIT, RiskDraws, RiskProblem, Summing
from finegrid.models.bayes.risk.propagation import FastRisk

if TYPE_CHECKING:
    import xarray as xr

DRAWS = 500


class RiskFit:
    """The rate is the underlying risk: shrunk, and held to no unit's cases.

    What sets units apart need not act inside them. With a `smoothing`, the pattern inside the units
    of the fit is therefore `muted`: that part of the latent vector is made up by their own terms.
    """

    def __init__(
        self,
        problem: RiskProblem,
        region: Region,
        nuts: Mapping[str, Any] | None,
        smoothing: float | None,
        seed: int,
    ) -> None:
        self.problem, self.family, self.predictor = problem, problem.family, problem.predictor
        self.ids, self.times = [str(unit) for unit in region.units.ids], region.times
        self.study_ids, self.member = region.study_ids, region.member
        self.names, self._draws, self._own = names_of(self.predictor.layers), Memo(2), Memo(1)
        self.engine = FastRisk(problem) if nuts is None else None
        if self.engine:
            self.kept = self.engine.draws(DRAWS, seed)
        else:
            from finegrid.models.bayes.risk.nuts import sample

            self.kept = sample(problem, nuts or {}, seed)
        self.seed, self.latent = seed, self.kept.latent.mean(axis=0)
        # Lifted, the rates at the posterior mean give each unit its posterior mean risk.
        risk = self.family.link(self._rate(self.kept.linked).mean(axis=0))
        variance = np.mean([np.sum(np.square(problem.own_sds(each))) for each in self._hypers()])
        bend = 1 - 2 * self.family.rate(self.latent[0]) if self.family.is_bounded else 1
        elsewhere = np.full((len(risk), 1), bend * variance / 2)
        self.muted = 0 * self.latent
        if smoothing is not None:
            self.muted = self.latent * (1 - min(smoothing, 1))
            self.muted[: len(self.names)] = self.latent[: len(self.names)] * (1 - self._explained())
            self.muted[0] = 0
        self.lift = np.hstack([risk - problem.summing(self.latent - self.muted), elsewhere])

    @property
    def chains(self) -> int:
        return self.kept.chains

    @property
    def references(self) -> list[str]:
        return [layer.name for layer in self.predictor.references]

    def mean(self, cells: Cells) -> Floats:
        design, unit = self.predictor.design(cells), self._unit(cells)
        linked = self.predictor(design, self.latent) + self.lift[:, unit]
        return self._rate(linked - self._muting(design, unit)).T

    def sample(self, cells: Cells, draws: int, seed: int) -> Floats:
        picks, design = self._picks(draws, seed), self.predictor.design(cells)
        own = self._own.get((draws, seed), lambda: self._own_terms(picks, seed))
        unit = self._unit(cells)
        muted = self._muting(design, unit)
        unit = np.where(unit >= 0, unit, len(self.ids) + cells.study_unit % len(self.study_ids))
        rates = np.empty((draws, len(cells), len(self.times)), np.float32)
        for draw, pick in enumerate(picks):
            linked = self.predictor(design, self.kept.latent[pick]) + own[draw].take(unit, axis=1)
            rates[draw] = self._rate(linked - muted).T
        return rates

    def unit_draws(self, region: Region, draws: int, seed: int) -> tuple[Floats, Floats]:
        """Expected and new cases, as (units, time steps, draws), that go with `sample`."""
        picks = self._picks(draws, seed)
        own = self._own.get((draws, seed), lambda: self._own_terms(picks, seed))
        cells = self.problem.sample(region)
        summing = Summing(cells, self.predictor, self.family)
        first = cells.take(np.searchsorted(cells.unit, range(len(region))))
        unit = self._unit(first)
        linked = np.array([summing(self.kept.latent[pick]) for pick in picks])
        linked += own[:, :, len(self.ids) + first.study_unit % len(self.study_ids)]
        rates = self._rate(np.where(unit >= 0, self.kept.linked[picks][:, :, unit], linked))
        noise, rng = self.kept.hyper["nugget_sd"][picks, None, None], np.random.default_rng(seed)
        return (rates * region.area).T, self.family.draw(region.area, rates, noise, rng).T

    def draws(self, size: int, seed: int) -> pd.DataFrame:
        drawn = self._drawn(size, seed)
        return self._frame(drawn.latent[:, : len(self.names)], drawn.hyper)

    def prior_draws(self, size: int, seed: int) -> pd.DataFrame:
        rng, prior, columns = np.random.default_rng(seed), self.problem.prior, len(self.names)
        scores = rng.standard_normal((size, len(prior.names)))
        sd = np.array([prior.coefficient_sd(prior.hyper(s), (columns, 1))[:, 0] for s in scores])
        coefficients = self.problem.prior_mean[:columns] + sd * rng.standard_normal(sd.shape)
        return self._frame(coefficients, prior.values(scores))

    def tables(self, size: int, seed: int) -> dict[str, pd.DataFrame]:
        drawn, known = self._drawn(size, seed), self.problem.known
        replicates = self._replicates(drawn, seed)[:, known]
        ratios = {"bayes_ratios": self.ratios(size, seed)} if self.predictor.is_rate else {}
        return ratios | {
            "bayes_parameters": summarise(self.draws(size, seed)).reset_index(),
            "bayes_diagnostics": pd.DataFrame(
                drawn.diagnostics.items(), columns=["figure", "value"]
            ),
            "bayes_predictive_checks": predictive_checks(self.problem.cases[known], replicates),
        }

    def ratios(self, size: int, seed: int) -> pd.DataFrame:
        """Each layer's coefficient in its own units, and the rate or odds ratio that it means."""
        per, matrix = self.predictor.per_unit()
        coefficients = self._drawn(size, seed).latent[:, : len(self.names)] @ matrix.T
        table = pd.DataFrame({"layer": self.names, "per": per})
        table["coefficient"], table["sd"] = coefficients.mean(axis=0), coefficients.std(axis=0)
        ends = np.exp(np.quantile(coefficients, [0.5, 0.05, 0.95], axis=0).clip(-700, 700))
        return table.assign(**dict(zip([self.family.ratio, "q05", "q95"], ends, strict=True)))

    def tree(self, size: int, seed: int) -> "xr.DataTree":
        """The groups that ArviZ knows, with named dimensions."""
        import xarray as xr

        problem, drawn = self.problem, self._drawn(size, seed)
        labels = {"layer": self.names, "unit": self.ids, "time": self.times.names}

        def parameters(table: pd.DataFrame) -> dict[str, Any]:
            named = {name: ((), table[name].to_numpy()) for name in problem.reported}
            return named | {"coefficient": (("layer",), table[self.names].to_numpy())}

        noise, axes = drawn.hyper["nugget_sd"][:, None, None], ("time", "unit")
        logs = self.family.log_likelihood(problem.cases, problem.exposure, drawn.linked, noise)
        risk = {"risk": (axes, self._rate(drawn.linked))}
        groups = {
            "posterior": (parameters(self.draws(size, seed)) | risk, drawn.chains),
            "prior": (parameters(self.prior_draws(size, seed)), 1),
            "posterior_predictive": (
                {"count": (axes, self._replicates(drawn, seed))},
                drawn.chains,
            ),
            "log_likelihood": ({"count": (("unit",), (logs * problem.known).sum(1))}, drawn.chains),
            "observed_data": ({"count": (axes, np.where(problem.known, problem.cases, np.nan))}, 0),
        }
        return xr.DataTree.from_dict({k: labelled_group(*v, labels) for k, v in groups.items()})

    def _drawn(self, size: int, seed: int) -> RiskDraws:
        """The fast engine makes more on demand. Chains are thinned evenly."""
        kept, engine = self.kept, self.engine
        if engine and (size, seed) != (DRAWS, self.seed):
            return self._draws.get((size, seed), lambda: engine.draws(size, seed))
        picks = thinned(len(kept.latent), kept.chains, size)
        hyper = {name: values[picks] for name, values in kept.hyper.items()}
        return kept._replace(hyper=hyper, latent=kept.latent[picks], linked=kept.linked[picks])

    def _picks(self, draws: int, seed: int) -> Ints:
        """Draw `k` of a seed is the same, however many are asked for."""
        return np.resize(np.random.default_rng(seed).permutation(len(self.kept.latent)), draws)

    def _own_terms(self, picks: Ints, seed: int) -> Floats:
        """As (draws, time steps, units): those of the fit, then new ones for the whole study."""
        problem, hypers, shape = (
            self.problem,
            self._hypers(),
            (len(self.times), len(self.study_ids)),
        )
        fitted = self.kept.linked[picks] - [
            problem.summing(x) for x in self.kept.latent[picks] - self.muted
        ]
        fresh = [
            problem.own_terms(hypers[pick], shape, np.random.default_rng([seed, draw]))
            for draw, pick in enumerate(picks)
        ]
        return np.concatenate([fitted, fresh], axis=2, dtype=np.float32)

    def _muting(self, design: CellTerms, unit: Ints) -> Floats | float:
        return self.predictor(design, self.muted) * (unit >= 0) if self.muted.any() else 0.0

    def _explained(self) -> float:
        """The covariates' share of the variance in risk between units.

        The more they leave to other causes, the more of their own effect may be those causes'.
        """
        alone = np.where(np.arange(len(self.latent)) < len(self.names), self.latent, 0)
        fitted = self.problem.summing(alone)
        rest = (self.kept.linked - fitted).var(axis=2).mean()
        return float(ratio(fitted.var(axis=1).mean(), fitted.var(axis=1).mean() + rest))

    def _hypers(self) -> list[Hyper]:
        return [Hyper(**row) for row in pd.DataFrame(self.kept.hyper).to_dict("records")]

    def _replicates(self, drawn: RiskDraws, seed: int) -> Floats:
        noise, rng = drawn.hyper["nugget_sd"][:, None, None], np.random.default_rng([seed, 1])
        return self.family.draw(self.problem.exposure, self._rate(drawn.linked), noise, rng)

    def _frame(self, coefficients: Floats, hyper: dict[str, Floats]) -> pd.DataFrame:
        reported = {name: hyper[name] for name in self.problem.reported}
        return pd.DataFrame(coefficients, columns=self.names).assign(**reported)

    def _rate(self, linked: Floats) -> Floats:
        return self.family.rate(linked.clip(-LINK_LIMIT, LINK_LIMIT))

    def _unit(self, cells: Cells) -> Ints:
        return cells.position_in(self.study_ids, self.member)
