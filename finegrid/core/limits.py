"""The sizes past which a job is refused before any work is done."""

from finegrid.runtime.errors import InputError

# Cells are numbered in 32 bits. A map's values take 8 bytes each, in memory or in a temporary file.
LIMITS = {
    "cells": 500_000_000,
    "values (cells x time steps)": 1_000_000_000,
    "units": 200_000,
    "time steps": 10_000,
    "counts (units x time steps)": 20_000_000,
    "categories": 300,
}


def require_within_limit(what: str, size: float, subject: str, remedy: str) -> None:
    if size > LIMITS[what]:
        raise InputError(
            f"{subject} has {size:,.0f} {what}, and the limit is {LIMITS[what]:,}. {remedy}"
        )


def require_map_within_limit(cells: int, steps: int) -> None:
    subject = f"A map of {cells:,} cells and {steps:,} time steps"
    remedy = "Use larger cells, or run one study for each part of the period."
    require_within_limit("values (cells x time steps)", cells * steps, subject, remedy)


def require_counts_within_limit(units: int, steps: int, source: str) -> None:
    subject = f"{source}, with {units:,} ids and {steps:,} times,"
    remedy = "Check the key `time`, or run one study for each part of the period."
    require_within_limit("counts (units x time steps)", units * steps, subject, remedy)
