"""Parcels from roads, their attributes and their land use."""
