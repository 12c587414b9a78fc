"""Covariate sets: raw files in, layers on a grid out."""
