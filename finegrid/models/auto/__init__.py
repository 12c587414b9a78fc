"""The default model: a stack of cell-level models, weighted on held-out units."""

from finegrid.models.auto.model import Auto

__all__ = ["Auto"]
