"""Studies with finer counts to score a map against: real ones, and simulated cities."""

import json
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from benchmarks.harness import data_folder
from finegrid.analysis.zones import Zones
from finegrid.core.allocation import allocate
from finegrid.core.metrics import misplaced_share
from finegrid.evaluation.scoring import zone_weights
from finegrid.experiments.city import simulate
from finegrid.study.document import load_study

# People whose address is unknown are filed under this cell, out at sea.
HELSINKI_DUMMY_CELL = 27699
HELSINKI_PEOPLE_PER_PERCENT = 11_215.67
NAMES = ("kashiwa_25m", "kashiwa_coarse", "helsinki", "helsinki_coarse", "helsinki_hourly")
CITIES = (
    *("cambridge_ma", "flanders", "iquique", "liverpool", "newport", "north_england_electricity"),
    *("oslo", "porto", "rio", "sao_paulo", "seoul_hourly", "taipei", "tokyo_west", "wellington"),
)
ALL = (*CITIES, *NAMES)
STATIC = tuple(name for name in (*NAMES, *CITIES) if "hourly" not in name)
LEFT_OUT = Path(__file__).parent / "fit/left_out.json"
PLANS = ("monocentric", "polycentric", "coastal")


@dataclass(frozen=True, eq=False)
class Case:
    """A study, and its truth as (zones, time steps). No model ever sees the truth."""

    study: object
    zones: gpd.GeoSeries
    truth: np.ndarray
    # The units are merged into so many, if this is set.
    merged: int | None = None

    @cached_property
    def region(self):
        region = self.study.region()
        if self.merged is None:
            return region
        return region.merge(KMeans(self.merged, random_state=0).fit_predict(region.xy))

    @cached_property
    def weights(self):
        return zone_weights(self.region.grid, self.zones, self.region.units.geometry)

    @cached_property
    def area(self):
        return self.zones.to_crs(self.zones.estimate_utm_crs()).area.to_numpy() / 1e6

    def laid(self, counts) -> Zones:
        """The zones on a map's pieces, which are the same for every model."""
        if "_laid" not in vars(self):
            vars(self)["_laid"] = Zones.on(counts, self.zones)
        return vars(self)["_laid"]

    def misplaced(self, counts) -> float:
        """The misplaced share of a map in percent, averaged over its time steps."""
        shares = []
        for step, truth in enumerate(self.truth.T):
            cells = np.nan_to_num(counts.raster(step).ravel())
            mapped = self.weights @ cells
            shares.append(misplaced_share(truth, mapped, max(cells.sum() - mapped.sum(), 0)))
        return 100 * np.mean(shares)

    def score(self, model) -> float:
        """Fit a model, map with it, and give the misplaced share."""
        region = self.region
        return self.misplaced(allocate(region, model.fit(region.observed()).predict))


def city_of(name: str) -> str:
    """Cases that share a city are left out together. Liverpool lies in northern England."""
    return "england" if name.startswith(("liverpool", "north_england")) else name.split("_")[0]


def left_out_lessons(name: str) -> dict[str, float]:
    """The constants as fitted without a case's city."""
    return json.loads(LEFT_OUT.read_text())[city_of(name)]


@cache
def case(name: str) -> Case:
    if (folder := data_folder() / "cities" / name).is_dir():
        zones = gpd.read_parquet(folder / "truth/truth.parquet")
        truth = zones[["population"]]
        if (hourly := folder / "truth/hourly.parquet").exists():
            table = pd.read_parquet(hourly)
            truth = table.pivot(index="zone_id", columns="hour", values="population")
            truth = truth.loc[zones["zone_id"]]
        return Case(load_study(folder / "study.toml"), zones.geometry, truth.to_numpy(float))
    city, _, variant = name.partition("_")
    folder = data_folder() / city
    study = load_study(folder / (f"study_{variant}.toml" if variant else "study.toml"))
    if name == "kashiwa_coarse":
        zones, columns = gpd.read_file(folder / "units_chome.gpkg"), ["population"]
    elif city == "kashiwa":
        zones, columns = gpd.read_parquet(folder / "truth/blocks_2020.parquet"), ["population"]
    elif name == "helsinki":
        zones = gpd.read_file(folder / "truth/hsy_population_2017_250m.gpkg")
        zones, columns = zones[zones["INDEX"] != HELSINKI_DUMMY_CELL], ["ASUKKAITA"]
    elif name == "helsinki_coarse":
        zones, columns = gpd.read_file(folder / "units_subareas.gpkg"), ["pop_2017"]
    else:
        shares = pd.read_csv(folder / "truth/HMA_Dynamic_population_24H_workdays.csv")
        zones = gpd.read_parquet(folder / "truth/ykr_grid_250m.parquet").merge(shares, on="YKR_ID")
        columns = [f"H{hour}" for hour in range(24)]
        zones[columns] *= HELSINKI_PEOPLE_PER_PERCENT
    return Case(study, zones.geometry, zones[columns].to_numpy(float))


@cache
def few_units(name: str) -> Case:
    """A case with its units merged into twelve, whose truth is then far finer than they are."""
    return replace(case(name), merged=12)


def simulated_case(plan: str, folder: Path, seed: int = 2027) -> Case:
    """The residents of a small simulated city, scored on its street blocks."""
    simulate(folder, plan=plan, seed=seed)
    blocks = gpd.read_parquet(folder / "truth/blocks.parquet")
    study = load_study(folder / "study_residents.toml")
    return Case(study, blocks.geometry, blocks[["population"]].to_numpy(float))
