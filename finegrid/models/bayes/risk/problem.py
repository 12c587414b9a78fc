"""The statistical problem of cases and exposure that both engines solve.

A unit's linked risk is the link of the mean rate over its exposure, plus terms of its own. Arrays
are (time steps, units).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import pdist, squareform

from finegrid.core.arrays import Floats
from finegrid.core.autoregression import autoregressive
from finegrid.core.cells import Cells
from finegrid.core.families import Family
from finegrid.core.region import Region
from finegrid.models.bayes.kernels import matern
from finegrid.models.bayes.memo import Memo
from finegrid.models.bayes.priors import Hyper, Hyperprior, Priors
from finegrid.models.bayes.problem import Structure
from finegrid.models.bayes.risk.mesh import FRAME
from finegrid.models.bayes.risk.predictor import CellTerms, Predictor
from finegrid.runtime.errors import NotApplicable

# Cells x time steps in the likelihood, and counts x unknowns in its Jacobian.
SAMPLE_VALUES, MOST_SLOPES = 40_000, 40_000_000
# Priors suit linked rates that vary by at least this SD.
LEAST_SPREAD = 0.5
JITTER, SMALLEST_NOISE, LINK_LIMIT = 1e-6, 1e-3, 50


class RiskDraws(NamedTuple):
    """Equally weighted draws, chain after chain. `linked` is (draws, time steps, units)."""

    hyper: dict[str, Floats]
    latent: Floats
    linked: Floats
    chains: int
    diagnostics: dict[str, float]


class Summing:
    """Takes rates from some cells to their units' mean."""

    def __init__(self, cells: Cells, predictor: Predictor, family: Family) -> None:
        self.predictor, self.family = predictor, family
        cells = cells.take(cells.area > 0)
        self.design: CellTerms = predictor.design(cells)
        self.unit, units = cells.unit, len(cells.unit_ids)
        self.share = cells.area / np.bincount(cells.unit, cells.area)[cells.unit]
        entries = self.share, np.arange(len(cells)), np.searchsorted(self.unit, range(units + 1))
        self.means = sparse.csr_array(entries, shape=(units, len(cells)))

    def __call__(self, latent: Floats) -> Floats:
        """The link of each unit's mean rate."""
        return self.family.link((self.means @ self._rates(latent).T).T)

    def slopes(self, latent: Floats) -> Floats:
        """Its derivatives, as (time steps, units, latent)."""
        family, predictor, (layers, knots) = self.family, self.predictor, self.design
        slopes = np.empty((len(predictor.through_time), self.means.shape[0], predictor.size))
        layers = layers * predictor.rise(self.design, latent)[:, :, None]
        for step, rates in enumerate(self._rates(latent)):
            weights = self.means * family.slope(rates) / family.slope(self.means @ rates)[:, None]
            in_space = (weights @ knots).toarray()
            slopes[step, :, : predictor.columns] = weights @ layers[step % len(layers)]
            slopes[step, :, predictor.columns :] = np.kron(predictor.through_time[step], in_space)
        return slopes

    def _rates(self, latent: Floats) -> Floats:
        return self.family.rate(self.predictor(self.design, latent).clip(-LINK_LIMIT, LINK_LIMIT))


class RiskProblem:
    """`reported` names the hyperparameters that act. The prior always has a range and a noise."""

    def __init__(self, region: Region, family: Family, structure: Structure) -> None:
        self.family, self.structure = family, structure
        self.known = np.isfinite(region.counts).T
        self.exposure = np.broadcast_to(region.area, self.known.shape)
        self.cases = np.nan_to_num(region.counts.T)
        if family.is_bounded:
            self.cases = np.minimum(self.cases, self.exposure)
        cells = self.sample(region)
        self.predictor = Predictor(region, cells, field=structure.field, knots=structure.knots)
        if (slopes := self.known.size * self.predictor.size) > MOST_SLOPES:
            raise NotApplicable(
                f"{self.known.size:,} counts and {self.predictor.size:,} unknowns make {slopes:,} "
                f"slopes, and bayes takes {MOST_SLOPES:,}. Set fewer `knots`, or a shorter period."
            )
        self.summing = Summing(cells, self.predictor, family)
        self.prior = self._hyperprior()
        self.prior_mean = np.zeros(self.predictor.size)
        self.prior_mean[0] = self.prior.intercept_mean
        self.distances = pdist(mesh.knots) if (mesh := self.predictor.mesh) else np.empty(0)
        self._in_space = Memo(8)

    @staticmethod
    def sample(region: Region) -> Cells:
        return region.sample(max(SAMPLE_VALUES // len(region.times), 5000)).cells()

    def own_sds(self, hyper: Any) -> tuple[Any, Any]:
        """Of a unit's own terms: the one that lasts, and the one that is new at each step."""
        has_noise = self.structure.unit_term and not self.family.has_own_noise
        return hyper.unit_sd, hyper.nugget_sd if has_noise else 0.0

    def own_terms(self, hyper: Hyper, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Draws from their prior, as (..., time steps, units)."""
        lasting, passing = self.own_sds(hyper)
        level = rng.standard_normal((*shape[:-2], 1, shape[-1]))
        return lasting * level + passing * rng.standard_normal(shape)

    def precision(self, hyper: Hyper) -> tuple[Floats, float]:
        """The prior precision of the latent vector, and its log determinant."""
        predictor = self.predictor
        fixed = self.prior.coefficient_sd(hyper, (predictor.columns, 1)).ravel() ** -2
        blocks: list[Floats] = [np.empty((0, 0))]
        size = 0.0
        if predictor.mesh:
            inverse, size = self._in_space.get(hyper.range, lambda: self._knots(hyper.range))
            blocks = [inverse / hyper.field_sd**2]
            size -= 2 * len(inverse) * np.log(hyper.field_sd)
        if len(predictor.times) > 1:
            blocks.append(np.array([[hyper.drift_sd**-2]]))
            size -= 2 * np.log(hyper.drift_sd)
        in_time, time_size = _inverse(autoregressive(predictor.times, predictor.times, hyper.rho))
        field = np.kron(in_time, linalg.block_diag(*blocks)[: predictor.in_space])
        size = np.log(fixed).sum() + len(in_time) * size + predictor.in_space * time_size
        return linalg.block_diag(np.diag(fixed), field)[: predictor.size], float(size)

    def anchored(self, correlation: Any) -> Any:
        """Under softplus the field averages zero, or it would take over the intercept's level."""
        if self.predictor.is_rate:
            return correlation
        sums = correlation[:-FRAME].sum(axis=0)
        return correlation - sums[:, None] * sums / sums[:-FRAME].sum()

    def _knots(self, range_: float) -> tuple[Floats, float]:
        correlation = squareform(matern(self.distances, range_, self.structure.smoothness))
        np.fill_diagonal(correlation, 1)
        return _inverse(self.anchored(correlation))

    def _hyperprior(self) -> Hyperprior:
        structure, predictor, is_static = self.structure, self.predictor, len(self.known) == 1
        priors = Priors.of(structure.priors)
        acts = {
            "range": structure.field,
            "rho": not is_static,
            "field_sd": structure.field,
            "unit_sd": not is_static and structure.unit_term,
            "nugget_sd": structure.unit_term or self.family.has_own_noise,
            "coefficient_sd": predictor.columns > 1 and not priors.fixed_sd,
            "drift_sd": not is_static,
        }
        self.reported = [name for name in acts if acts[name]]
        cases, exposure = self.cases[self.known], self.exposure[self.known]
        level = float(self.family.rough(cases.sum(), exposure.sum())[0])
        linked, precision = self.family.rough(cases, exposure)
        weights = np.minimum(exposure * self.family.rate(level), 10)
        excess = np.average((linked - level) ** 2 - 1 / precision, weights=weights) * cases.any()
        spread = float(np.sqrt(max(excess, LEAST_SPREAD**2)))
        extent = predictor.mesh.extent if predictor.mesh else 1.0
        names = [name for name in acts if acts[name] or name in ("range", "nugget_sd")]
        # Under softplus, the layers count in multiples of the mean density.
        effect, level = (spread / 2, level) if predictor.is_rate else (1.0, 1.0)
        widest = np.inf if predictor.is_rate or priors.coefficient_sd else effect
        # A few coefficients cannot teach their own SD, which would shrink the ones to be published.
        is_learned = predictor.is_rate and not priors.coefficient_sd
        narrowest = is_learned * effect / max(len(predictor.layers), 1)
        priors = priors.completed(extent, spread, effect, level)
        return Hyperprior(priors, names, SMALLEST_NOISE, widest, narrowest)


def _inverse(correlation: Floats) -> tuple[Floats, float]:
    """With its log determinant."""
    factor = linalg.cholesky(correlation + JITTER * np.eye(len(correlation)), check_finite=False)
    half = linalg.lapack.dpotri(factor)[0]
    return half + np.triu(half, 1).T, -2 * np.log(factor.diagonal()).sum()
