"""Geographically and temporally weighted regression: an engine on plain arrays, and the model."""

from finegrid.models.gtwr.model import GTWR
from finegrid.models.gtwr.regression import LocalRegression
from finegrid.models.gtwr.search import fit_gtwr

__all__ = ["GTWR", "LocalRegression", "fit_gtwr"]
