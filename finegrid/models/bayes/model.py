"""The model `bayes`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.region import Region
from finegrid.models.bayes.kriging import Targets, predictive_moments
from finegrid.models.bayes.posterior import FastPosterior, Posterior
from finegrid.models.bayes.priors import Priors
from finegrid.models.bayes.problem import Knots, Problem, Structure, TimeTerms
from finegrid.models.bayes.results import Results, summarise
from finegrid.models.bayes.support import COUNTED, CellSupport, Support, UnitSupport
from finegrid.models.bayes.surface import Surface
from finegrid.models.parameters import Count, require, require_valid
from finegrid.models.robust import Robust
from finegrid.runtime.errors import InputError

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

SUPPORTS: dict[str, type[Support]] = {"cell": CellSupport, "unit": UnitSupport}
Likelihood = Literal["normal", "student_t", "poisson", "negative_binomial"]
DRAWS = 500


class Bayes(Robust):
    """Covariates, a Matérn x AR(1) field, a persistent term per unit and a nugget.

    By default density is defined per cell and summed over each unit inside the likelihood.
    `support="unit", unit_term=False, time_terms=0` is the model of "Evaluating spatial
    statistical and machine learning models in urban dynamic population mapping". Outliers are left
    out of the fit if `robust`, which by default holds for cell support.
    """

    def __init__(
        self,
        *,
        support: Literal["cell", "unit"] = "cell",
        smoothness: float = 1,
        unit_term: bool = True,
        time_terms: TimeTerms = 4,
        priors: Priors | Mapping[str, Any] | None = None,
        knots: Knots | None = None,
        engine: Literal["fast", "pymc"] = "fast",
        likelihood: Likelihood = "normal",
        nuts: Mapping[str, Any] | None = None,
        robust: bool | None = None,
        seed: int = 0,
    ) -> None:
        self.support = support
        self.smoothness = smoothness
        self.unit_term = unit_term
        self.time_terms = time_terms
        self.priors = priors
        self.knots = knots
        self.engine = engine
        self.likelihood = likelihood
        self.nuts = nuts
        self.robust = robust
        self.seed = seed

    @property
    def is_plain_form(self) -> bool:
        return self.support == "unit"

    def check_parameters(self) -> None:
        self._structure()
        if self.engine == "fast" and (self.likelihood != "normal" or self.nuts):
            setting = "nuts" if self.nuts else f'likelihood = "{self.likelihood}"'
            raise InputError(f'The setting {setting} of bayes needs engine = "pymc". Add that.')
        if self.nuts:
            from finegrid.models.bayes.nuts import checked_options

            checked_options(self.nuts)

    def learn(self, region: Region) -> None:
        self.support_, problem = self._pose(region)
        self.posterior_: Posterior
        if self.engine == "fast":
            self.posterior_ = FastPosterior(problem, self.seed)
        else:
            from finegrid.models.bayes.nuts import NutsPosterior

            options = self.nuts or {}
            self.posterior_ = NutsPosterior(
                problem, self.support_, self.likelihood, options, self.seed
            )
        self.surface_ = Surface(self.posterior_, self.support_, region)
        self.results_ = Results(self.posterior_, self.support_, region.units.ids, region.times)

    def density(self, cells: Cells) -> Floats:
        return self.surface_.mean(cells)

    def sample(self, cells: Cells, draws: int, seed: int = 0) -> Floats:
        """Draws of the smooth density as (draws, cells, time steps), in float32."""
        require("draws", draws, Count)
        return self.outliers_.add_surplus(self.surface_.sample(cells, draws, seed), cells)

    def count_quantiles(self, region: Region, levels: Floats) -> Floats | None:
        """The posterior predictive of any units' counts, as (units, time steps, levels).

        It has a closed form under the normal likelihood only.
        """
        if self.likelihood != "normal":
            return None
        posterior, support = self.posterior_, self.support_.moved_to(region)
        space = posterior.problem.space
        fitted = pd.Index(self.results_.ids).get_indexer([str(each) for each in region.units.ids])
        fitted[(space.sites[fitted] != region.xy).any(axis=1)] = -1
        # A unit's own noise scale comes from its counts, so a new unit gets the average.
        scales = np.where(fitted >= 0, space.scales[fitted], np.sqrt(np.mean(space.scales**2)))
        expand = support.mean(region).expand
        targets = Targets(region.xy, region.times.positions, expand, scales, fitted)
        mean, variance = predictive_moments(posterior, posterior.few_states(), targets)
        return support.to_counts(mean + np.multiply.outer(special.ndtri(levels), variance**0.5)).T

    def for_refits(self) -> Self:
        """The fast engine stands in for NUTS, which would take minutes for each fold."""
        return clone(self).set_params(engine="fast", likelihood="normal", nuts=None)

    def draws(self, size: int = DRAWS) -> pd.DataFrame:
        """Posterior draws: the intercept, each layer's coefficient per SD, the hyperparameters."""
        require("size", size, Count)
        return self.results_.draws(size, self.seed)

    def prior_draws(self, size: int = DRAWS) -> pd.DataFrame:
        """Draws of the same columns from the prior."""
        require("size", size, Count)
        return self.results_.prior_draws(size, self.seed)

    def learned_tables(self) -> dict[str, pd.DataFrame]:
        return self.results_.tables(DRAWS, self.seed)

    def summary(self) -> str:
        layers = self.support_.layers
        references = [
            f"{layers[group[0]].name} is the reference class: the coefficient of each other share "
            "of that covariate is the effect of taking its place."
            for group in self.support_.compositions
        ]
        return " ".join([*references, super().summary()]).strip()

    def datasets(self) -> dict[str, "xr.DataTree"]:
        return {"posterior": self.results_.tree(DRAWS, self.seed)}

    def posterior(self, draws: int = DRAWS) -> Any:
        """The fit as the installed ArviZ wants it: `InferenceData` before 1.0, then `DataTree`."""
        from finegrid.models.bayes.arviz_bridge import to_arviz

        require("draws", draws, Count)
        return to_arviz(self.results_.tree(draws, self.seed))

    def parameter_summary(self, draws: int = DRAWS) -> pd.DataFrame:
        """Each parameter's mean, SD and 90% interval, with ArviZ's effective size and R-hat."""
        from finegrid.models.bayes.arviz_bridge import convergence

        table = self.draws(draws)
        chains = self.posterior_.draws(draws, self.seed).chains
        return summarise(table).join(convergence(table, chains))

    def loo(self, draws: int = DRAWS) -> pd.DataFrame:
        """ArviZ's PSIS-LOO by whole unit: `elpd` and `pareto_k` for each."""
        from finegrid.models.bayes.arviz_bridge import loo_by_unit

        return loo_by_unit(self.posterior(draws))

    def pymc_model(self, region: Region) -> "pm.Model":
        """This model of a region as a PyMC model, to sample or extend. It fits nothing."""
        from finegrid.models.bayes.nuts import build_model

        require_valid(self)
        region = region.observed()
        support, problem = self._pose(self.outliers(region).without(region))
        return build_model(problem, support, self.likelihood)

    def _structure(self) -> Structure:
        return Structure(self.smoothness, self.unit_term, self.time_terms, self.priors, self.knots)

    def _pose(self, region: Region) -> tuple[Support, Problem]:
        structure = self._structure()
        support = SUPPORTS[self.support](region, counted=self.likelihood in COUNTED)
        mean = support.mean(region)
        times, scales = region.times.positions[support.steps], support.noise_scales()
        return support, Problem(region.xy, times, support.response, mean, scales, structure)
