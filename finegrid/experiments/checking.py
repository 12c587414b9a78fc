"""`finegrid check`: read every input, and fit nothing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from finegrid.experiments.study import Study, load_study


@dataclass(frozen=True, eq=False)
class Check:
    """The size of a job, and a row per covariate and per layer."""

    job: dict[str, str]
    covariates: pd.DataFrame
    layers: pd.DataFrame


def check(study: str | Path | Study) -> Check:
    """Describe a study's inputs, or raise `InputError`."""
    study = load_study(study)
    region = study.region()
    grid, counts = region.grid, region.counts
    job = {
        "study": study.name,
        "units": f"{len(region):,}, of which {region.units.observed.sum():,} have counts",
        "time steps": f"{len(region.times):,}",
        "mean total": f"{np.nansum(counts) / len(region.times):,.0f}",
        "grid": f"{grid.shape[0]:,} x {grid.shape[1]:,} cells of {grid.cell_size[1]:.4g} m",
        "crs": grid.crs.name,
        "pieces": f"{region.pieces.sum():,}",
    }
    covariates = [{"covariate": name, **each.describe()} for name, each in study.bound[2].items()]
    layers = [
        {
            "layer": layer.name,
            "set": layer.set,
            "nature": layer.nature,
            "missing": region.survey.missing[layer],
        }
        for layer in region.layers
    ]
    return Check(job, pd.DataFrame(covariates), pd.DataFrame(layers))
