"""Fits the constants that only finer counts can teach."""
