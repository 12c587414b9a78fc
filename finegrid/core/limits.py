"""The sizes past which a job is refused before any work is done."""

from finegrid.core.errors import InputError

LIMITS = {"cells": 2_000_000_000, "units": 200_000, "time steps": 10_000, "categories": 300}


def require_within_limit(what: str, size: float, subject: str, remedy: str) -> None:
    if size > LIMITS[what]:
        raise InputError(
            f"{subject} has {size:,.0f} {what}, and the limit is {LIMITS[what]:,}. {remedy}"
        )
