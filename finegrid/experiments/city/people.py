"""The places where people can be, and how many are in each at any hour."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import sparse
from scipy.spatial.distance import cdist

from finegrid.core.arrays import Floats, Ints
from finegrid.experiments.city.buildings import AGE_GROUPS
from finegrid.experiments.city.land import Land
from finegrid.experiments.city.schedule import PURPOSES, away_shares
from finegrid.experiments.city.streets import StreetGrid
from finegrid.experiments.city.zoning import centres

# How much a square metre of floor in each use (rows) draws for each purpose (columns).
_DRAW = np.array(
    [
        [0.002, 0, 0, 0, 0, 0, 0],  # residential
        [0.1, 0, 0, 1, 1, 0, 0],  # commercial
        [1, 0, 0, 0.01, 0.03, 0, 0],  # office
        [0.03, 1, 0, 0, 0, 0, 0],  # industrial
        [0.05, 0, 1, 0, 0, 0, 0],  # education
    ]
)
_SHOP_FLOOR = np.array([0, 0, 0, 0.5, 1, 0, 0])
# Metres over which the will to travel falls by a factor of e.
_REACH = np.array([6000, 5000, 1200, 2500, 3000, 1800, 2500])
_SPOTS = 6  # outdoor places per block, on its streets or in its park


@dataclass(frozen=True)
class People:
    """Places are the buildings, in their order, followed by spots in streets and parks."""

    places: pd.DataFrame  # x, y, block, unit (row numbers), the age groups, a draw per purpose
    trips: Floats  # (purpose, home unit, unit visited): shares that sum to 1 over the last axis
    residents: Floats  # (unit, age group)
    seats: sparse.csr_array  # (place, purpose x unit): the place's share of the unit's visitors
    to_cells: sparse.csr_array  # (cell, place): the share of the place that lies in the cell

    def at_home(self, hour: int) -> Floats:
        """Expected number of residents who are in, for each place."""
        return self.places[list(AGE_GROUPS)].to_numpy() @ (1 - away_shares(hour).sum(axis=1))

    def visitors(self, hour: int) -> Floats:
        """Expected number of people who have come from home, for each place."""
        leaving = self.residents @ away_shares(hour)
        return self.seats @ np.einsum("hp,phv->pv", leaving, self.trips).ravel()

    def present(self, hour: int) -> Floats:
        """Expected number of people in each place. Nobody enters or leaves the city."""
        return self.at_home(hour) + self.visitors(hour)


def settle(
    rng: np.random.Generator,
    land: Land,
    lattice: StreetGrid,
    boxes: Ints,
    blocks: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame,
) -> People:
    """Find the places, and share each unit's trips among the others by a gravity rule."""
    indoors, outdoors = _indoors(rng, buildings), _outdoors(rng, land, lattice, boxes, blocks)
    places = pd.concat([indoors, outdoors], ignore_index=True).fillna(0)
    unit = blocks["unit"].to_numpy()[places["block"]]
    places["unit"] = unit
    cell = land.frame.cell_of(places["x"].to_numpy(), places["y"].to_numpy())
    for name in PURPOSES:
        places[name] *= np.exp(0.35 * land.frame.noise(rng, 1200).take(cell))

    by_unit = places.groupby("unit")
    draw = by_unit[list(PURPOSES)].sum().to_numpy()
    seat = by_unit[["x", "y"]].mean().to_numpy()
    trips = draw.T[:, None, :] * np.exp(-cdist(seat, seat) / _REACH[:, None, None])
    trips /= trips.sum(axis=2, keepdims=True)

    own_draw = places[list(PURPOSES)].to_numpy()
    place, purpose = np.nonzero(own_draw)
    shares = own_draw[place, purpose] / draw[unit[place], purpose]
    seats = sparse.csr_array(
        (shares, (place, purpose * len(draw) + unit[place])), shape=(len(places), draw.size)
    )
    residents = by_unit[list(AGE_GROUPS)].sum().to_numpy()
    return People(places, trips, residents, seats, _to_cells(land, buildings, cell))


def _indoors(rng: np.random.Generator, buildings: gpd.GeoDataFrame) -> pd.DataFrame:
    draw = _DRAW[buildings["use"].cat.codes] * buildings[["floors"]].to_numpy()
    draw += _SHOP_FLOOR * buildings[["shop_floors"]].to_numpy()
    draw *= buildings.area.to_numpy()[:, None] * rng.lognormal(0, 0.6, draw.shape)
    x, y = centres(buildings.geometry.to_numpy()).T
    places = pd.DataFrame(buildings[["block", *AGE_GROUPS]]).assign(x=x, y=y)
    return places.join(pd.DataFrame(draw, columns=PURPOSES))


def _outdoors(
    rng: np.random.Generator, land: Land, lattice: StreetGrid, boxes: Ints, blocks: gpd.GeoDataFrame
) -> pd.DataFrame:
    park = (blocks["use"] == "park").to_numpy()
    shares = rng.uniform(0.02, 0.98, (len(boxes), _SPOTS, 2))
    for spot in range(_SPOTS):
        shares[~park, spot, spot % 2] = (0.02, 0.98)[spot // 2 % 2]
    x, y = lattice.within(boxes, shares).reshape(-1, 2).T
    block = np.repeat(np.arange(len(boxes)), _SPOTS)
    dry = ~shapely.contains_xy(land.water, x, y)
    area = blocks.area.to_numpy()
    traffic = np.sqrt(area) * (0.01 + blocks["intensity"]) * (1 + 3 * blocks["main_road"])
    green = area * (park + 0.001 * (blocks["use"] == "rural"))
    columns = {"park": green.to_numpy()[block] * dry, "travel": traffic.to_numpy()[block] * dry}
    return pd.DataFrame({"block": block, "x": x, "y": y, **columns})


def _to_cells(land: Land, buildings: gpd.GeoDataFrame, cell: Ints) -> sparse.csr_array:
    """A building's people are shared among its four quarters; a spot lies in one cell."""
    corners = shapely.get_coordinates(buildings.geometry).reshape(-1, 5, 2)[:, :4]
    quarters = ((corners + corners.mean(axis=1, keepdims=True)) / 2).reshape(-1, 2)
    count = len(buildings)
    rows = np.r_[land.frame.cell_of(*quarters.T), cell[count:]]
    columns = np.r_[np.repeat(np.arange(count), 4), count : len(cell)]
    shares = np.where(columns < count, 0.25, 1.0)
    return sparse.csr_array((shares, (rows, columns)), shape=(land.frame.cells**2, len(cell)))
