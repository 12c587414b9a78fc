"""Corrections of any model's weights by buildings, by activity and by a filter."""

from finegrid.models.corrections.model import CORRECTIONS, Corrected

__all__ = ["CORRECTIONS", "Corrected"]
