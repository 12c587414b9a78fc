"""The model `bayes`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone

from finegrid.core.arrays import Floats
from finegrid.core.cells import Cells
from finegrid.core.families import FAMILIES
from finegrid.core.lessons import Lessons, require_lessons, topic
from finegrid.core.region import Region
from finegrid.models.bayes.kriging import Targets, predictive_moments
from finegrid.models.bayes.posterior import FastPosterior, Posterior
from finegrid.models.bayes.priors import Priors
from finegrid.models.bayes.problem import Knots, Problem, Structure, TimeTerms
from finegrid.models.bayes.results import Results, summarise
from finegrid.models.bayes.risk.fit import DRAWS, RiskFit
from finegrid.models.bayes.risk.problem import RiskProblem
from finegrid.models.bayes.support import CellSupport, Support, UnitSupport
from finegrid.models.bayes.surface import Surface
from finegrid.models.outliers import Outliers
from finegrid.models.parameters import Count, require, require_valid
from finegrid.models.robust import Robust
from finegrid.runtime.errors import InputError

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

SUPPORTS: dict[str, type[Support]] = {"cell": CellSupport, "unit": UnitSupport}
Likelihood = Literal["normal", "student_t", "poisson", "negative_binomial", "binomial"]


class Bayes(Robust):
    """Covariates, a Matérn x AR(1) field, a persistent term per unit and a nugget.

    By default density is defined per cell and summed over each unit inside the likelihood.
    `support="unit", unit_term=False, time_terms=0` is the model of "Evaluating spatial
    statistical and machine learning models in urban dynamic population mapping". Outliers are left
    out of the fit if `robust`, which by default holds for cell support and no exposure.

    With an exposure, or a `likelihood` of counts, the link of each cell's rate is linear in the
    covariates and the field, and the model predicts the underlying risk. `field=False` then leaves
    the field out, and `unit_term=False` both of a unit's own terms. With an exposure, the
    pattern inside units is `muted` against ecological bias. `lessons` replace shipped constants.
    """

    def __init__(
        self,
        *,
        support: Literal["cell", "unit"] = "cell",
        smoothness: float = 1,
        field: bool = True,
        unit_term: bool = True,
        time_terms: TimeTerms = 4,
        priors: Priors | Mapping[str, Any] | None = None,
        knots: Knots | None = None,
        engine: Literal["fast", "pymc"] = "fast",
        likelihood: Likelihood | None = None,
        nuts: Mapping[str, Any] | None = None,
        robust: bool | None = None,
        muted: bool = True,
        lessons: Lessons | None = None,
        seed: int = 0,
    ) -> None:
        self.support = support
        self.smoothness = smoothness
        self.field = field
        self.unit_term = unit_term
        self.time_terms = time_terms
        self.priors = priors
        self.knots = knots
        self.engine = engine
        self.likelihood = likelihood
        self.nuts = nuts
        self.robust = robust
        self.muted = muted
        self.lessons = lessons
        self.seed = seed

    @property
    def is_plain_form(self) -> bool:
        return self.support == "unit"

    def check_parameters(self) -> None:
        self._structure()
        require_lessons(self.lessons)
        if self.engine == "fast" and (self.likelihood == "student_t" or self.nuts):
            setting = "nuts" if self.nuts else f'likelihood = "{self.likelihood}"'
            raise InputError(f'The setting {setting} of bayes needs engine = "pymc". Add that.')
        if self.nuts:
            from finegrid.models.bayes.nuts import checked_options

            checked_options(self.nuts)

    def outliers(self, region: Region) -> Outliers:
        # A high rate is what a map of risk is for, and the unit's own term takes it.
        is_plain = self.robust is None and region.family is not None
        return Outliers.none(region) if is_plain else super().outliers(region)

    def learn(self, region: Region) -> None:
        self.likelihood_ = self._likelihood(region)
        self.surface_: Surface | RiskFit
        self.results_: Results | RiskFit
        if self.likelihood_ in FAMILIES:
            nuts = None if self.engine == "fast" else self.nuts or {}
            # Other cities teach this of rates. Densities follow their covariates in full.
            is_muted = self.muted and region.family
            smoothing = topic(self.lessons, "rate")["smoothing"] if is_muted else None
            fit = RiskFit(self._counted(region), region, nuts, smoothing, self.seed)
            self.surface_ = self.results_ = fit
            return
        self.support_, problem = self._pose(region)
        self.posterior_: Posterior
        if self.engine == "fast":
            self.posterior_ = FastPosterior(problem, self.seed)
        else:
            from finegrid.models.bayes.nuts import NutsPosterior

            self.posterior_ = NutsPosterior(problem, self.likelihood_, self.nuts or {}, self.seed)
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

        There is none under Student-t noise.
        """
        if drawn := self.unit_draws(region, DRAWS, self.seed):
            return np.moveaxis(np.quantile(drawn[1], levels, axis=2), 0, 2)
        if self.likelihood_ != "normal":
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

    def unit_draws(self, region: Region, draws: int, seed: int = 0) -> tuple[Floats, Floats] | None:
        """Under a likelihood of counts: expected and new cases, as (units, time steps, draws)."""
        fit = self.surface_
        return fit.unit_draws(region, draws, seed) if isinstance(fit, RiskFit) else None

    def for_refits(self) -> Self:
        """The fast engine stands in for NUTS, which would take minutes for each fold."""
        likelihood = "normal" if self.likelihood == "student_t" else self.likelihood
        return clone(self).set_params(engine="fast", likelihood=likelihood, nuts=None)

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
        references = [
            f"{name} is the reference class: the coefficient of each other share "
            "of that covariate is the effect of taking its place."
            for name in self.results_.references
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
        return summarise(table).join(convergence(table, self.results_.chains))

    def loo(self, draws: int = DRAWS) -> pd.DataFrame:
        """ArviZ's PSIS-LOO by whole unit: `elpd` and `pareto_k` for each."""
        from finegrid.models.bayes.arviz_bridge import loo_by_unit

        return loo_by_unit(self.posterior(draws))

    def pymc_model(self, region: Region) -> "pm.Model":
        """This model of a region as a PyMC model, to sample or extend. It fits nothing."""
        from finegrid.models.bayes.nuts import build_model
        from finegrid.models.bayes.risk import nuts

        require_valid(self)
        region = region.observed()
        region, likelihood = self.outliers(region).without(region), self._likelihood(region)
        if likelihood in FAMILIES:
            return nuts.build_model(self._counted(region))
        return build_model(self._pose(region)[1], likelihood)

    def _structure(self) -> Structure:
        terms = self.unit_term, self.time_terms
        return Structure(self.smoothness, *terms, self.priors, self.knots, self.field)

    def _likelihood(self, region: Region) -> str:
        likelihood = self.likelihood or region.family or "normal"
        if likelihood == "binomial" != region.family:
            raise InputError('likelihood = "binomial" needs family = "binomial" under [exposure].')
        if not self.field and likelihood not in FAMILIES:
            raise InputError('field = false of bayes needs [exposure] or likelihood = "poisson".')
        return likelihood

    def _counted(self, region: Region) -> RiskProblem:
        region = region.at_unit_means() if self.support == "unit" else region
        return RiskProblem(region, FAMILIES[self._likelihood(region)], self._structure())

    def _pose(self, region: Region) -> tuple[Support, Problem]:
        structure = self._structure()
        support = SUPPORTS[self.support](region)
        mean = support.mean(region)
        times, scales = region.times.positions[support.steps], support.noise_scales()
        return support, Problem(region.xy, times, support.response, mean, scales, structure)
