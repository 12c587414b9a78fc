"""The Bayesian space-time model, and its engine on plain arrays."""

from finegrid.models.bayes.engine import SpaceTimeRegression
from finegrid.models.bayes.model import Bayes
from finegrid.models.bayes.priors import Priors

__all__ = ["Bayes", "Priors", "SpaceTimeRegression"]
