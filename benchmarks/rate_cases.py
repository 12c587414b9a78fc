"""Shares of a population that are known at two levels, and two studies of disease."""

from dataclasses import replace
from functools import cache

import geopandas as gpd
import numpy as np
import pandas as pd

import finegrid
from benchmarks.cases import case
from benchmarks.harness import data_folder
from benchmarks.intervals import TOLERANCE
from finegrid.evaluation.scoring import interval_scores
from finegrid.runs.uncertainty import Uncertainty
from finegrid.uncertainty.rates import group_draws

# The study, the truth's file, and its column of cases.
SHARES = {
    "liverpool": ("study.toml", "truth.parquet", "bad_health"),
    "wellington": ("study_2018.toml", "truth_2018.parquet", "aged_65_plus"),
    "porto": ("study_plain.toml", "truth.parquet", "aged_65"),
    "helsinki": None,
}
OVER_60, SUPPRESSED = ["IKA60_69", "IKA70_79", "IKA_YLI80"], 99


@cache
def share_case(name):
    """A study of residents, and its units and truth zones with `people` and `cases`."""
    if name == "helsinki":
        study = case(name).study
        zones = gpd.read_file(data_folder() / "helsinki/truth/hsy_population_2017_250m.gpkg")
        zones = zones[(zones[OVER_60] != SUPPRESSED).all(axis=1)]
        zones = zones.assign(people=zones["ASUKKAITA"], cases=zones[OVER_60].sum(axis=1))
    else:
        folder, (file, truth, column) = data_folder() / "cities" / name, SHARES[name]
        study, zones = (
            finegrid.load_study(folder / file),
            gpd.read_parquet(folder / "truth" / truth),
        )
        zones = zones.assign(people=zones["population"], cases=zones[column])
    own = study.inputs.units
    units = gpd.GeoDataFrame({"id": own.ids}, geometry=own.geometry).to_crs(zones.crs)
    # Each zone goes whole to the unit of its middle, so that the two levels agree exactly.
    middles = zones.set_geometry(zones.representative_point())
    zones = zones.assign(id=middles.sjoin(units)["id"].groupby(level=0).first()).dropna(subset="id")
    zones = zones[["id", "people", "cases", "geometry"]].reset_index(drop=True)
    zones["cases"] = zones["cases"].clip(upper=zones["people"])
    units = zones.dissolve("id", aggfunc="sum").reset_index()
    return study, units.assign(others=units["people"] - units["cases"]), zones


def share_study(name, exposure="zones", lessons=None):
    """With the people at risk known for the `zones` or the `units`, or as count `groups`."""
    study, units, zones = share_case(name)
    study = study.replace(models={"auto": {"lessons": lessons}, "bayes": {"lessons": lessons}})
    counts = {"path": units, "id": "id", "count": "cases", "parent": None, "layer": None}
    if exposure == "groups":
        return study.replace(units=counts | {"count": ["cases", "others"]})
    at_risk = (zones if exposure == "zones" else units)[["people", "geometry"]]
    return study.replace(
        units=counts, exposure={"path": at_risk, "count": "people", "family": "binomial"}
    )


def share_scores(name, run, lessons=None):
    """Mean absolute errors of the zones' shares in points, and how the cases' intervals fare."""
    _, units, zones = share_case(name)
    people, cases = zones["people"], zones["cases"]
    sums = finegrid.aggregate(replace(run, uncertainty=None), zones)
    flat = zones["id"].map((units["cases"] / units["people"]).set_axis(units["id"]))
    if run.map.groups:
        shares = {"share": sums["mean_cases"] / sums["mean"]}
    else:
        shares = {"share": sums["mean"] / sums["exposure"], "rate": sums["rate"]}
    errors = pd.DataFrame({"flat": flat} | shares).apply(lambda x: x.fillna(flat) * people - cases)
    found = (100 * errors.abs().sum() / people.sum()).to_dict()
    if run.draws is not None:
        draws = group_draws(run.draws, "cases", lessons) if run.map.groups else run.draws
        drawn = replace(run, uncertainty=Uncertainty(draws))
        ends = finegrid.aggregate(replace(drawn, map=draws.map) if run.map.groups else drawn, zones)
        ends = ends[["q05", "q95"]].to_numpy().T
        found |= interval_scores(cases.to_numpy(float), *ends, TOLERANCE)
    return {key: round(float(value), 3) for key, value in found.items()}


def disease_study(units, count, exposure, covariates, resolution):
    """Cases and exposure in the same polygons, whose other columns are the covariates."""
    units = units.assign(id=np.arange(len(units)))
    return finegrid.Study(
        units={"path": units, "id": "id", "count": count, "covariates": covariates},
        exposure={"path": units, "count": exposure, "model": "area"},
        grid={"resolution": resolution},
    )


def scotland(resolution=1000):
    units = gpd.read_parquet(data_folder() / "disease/scotland_lip_cancer/units.parquet")
    return disease_study(units, "cases", "expected", ["AFF"], resolution)


def new_york(resolution=500):
    folder = data_folder() / "disease/ny_leukemia"
    tracts = gpd.read_parquet(folder / "covariates/tracts.parquet")
    tracts["cases"] = gpd.read_parquet(folder / "truth/truth.parquet")["cases_rounded"]
    # One tract's outline covers a part of its neighbour's.
    tracts.loc[207, "geometry"] = tracts.geometry[207].difference(tracts.geometry[209])
    tracts["expected"] = tracts["population"] * tracts["cases"].sum() / tracts["population"].sum()
    covariates = ["PCTOWNHOME", "PCTAGE65P", "PEXPOSURE"]
    return disease_study(tracts, "cases", "expected", covariates, resolution)
