"""The city in memory: everything that is true of it, before any of it is recorded."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import geopandas as gpd
import numpy as np
import shapely

from finegrid.core.arrays import Floats, sum_by
from finegrid.core.grid import Grid
from finegrid.experiments.city.buildings import AGE_GROUPS, move_in, put_up_buildings
from finegrid.experiments.city.frame import CELL, CityFrame
from finegrid.experiments.city.land import Land, make_land
from finegrid.experiments.city.people import People, settle
from finegrid.experiments.city.plans import CITY_SIZES, PLANS, CityPlan, Size
from finegrid.experiments.city.schedule import checked_hours
from finegrid.experiments.city.streets import StreetGrid, lay_streets
from finegrid.experiments.city.zoning import draw_units, inside_city, zone_blocks
from finegrid.runtime.errors import InputError, require_choice


@dataclass(frozen=True, repr=False)
class City:
    """A simulated city. All geometry is in `frame.crs`, and all rasters lie on `frame`."""

    size: Size
    plan: CityPlan
    seed: int
    hours: tuple[int, ...]
    land: Land
    roads: gpd.GeoDataFrame  # highway
    units: gpd.GeoDataFrame  # unit_id, district_id, population, the age groups
    blocks: gpd.GeoDataFrame  # block_id, use, second_use, second_share, unit (row), population
    buildings: gpd.GeoDataFrame  # block (row), use, floors, households, population, the age groups
    people: People

    @property
    def frame(self) -> CityFrame:
        return self.land.frame

    @cached_property
    def grid(self) -> Grid:
        """The part of the frame that a 100 m study of the units maps."""
        return Grid.covering(self.units.geometry, CELL)

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """Crop a raster from the frame to `grid`."""
        top, left, bottom, right = self.frame.grid.span(self.grid.bounds)
        return values[top:bottom, left:right]

    def random(self, topic: str) -> np.random.Generator:
        """A stream of its own for each thing that is derived from the city."""
        return random_stream(self.seed, topic)

    def per_cell(self, values: Floats) -> Floats:
        """Sum a value per place, or per building, over the cells of the frame."""
        padded = np.pad(np.asarray(values, float), (0, len(self.people.places) - len(values)))
        return (self.people.to_cells @ padded).reshape(self.frame.shape)

    def per_block(self, values: Floats) -> Floats:
        """Sum a value per place, or per building, over the blocks."""
        block = self.people.places["block"].to_numpy()[: len(values)]
        return sum_by(block, np.asarray(values), len(self.blocks))

    def residents(self) -> Floats:
        """Residents of each cell."""
        return self.per_cell(self.buildings["population"].to_numpy())

    def present(self, hour: int) -> Floats:
        """People in each cell at any hour, counted from the start of a Monday."""
        return self.per_cell(self.people.present(hour))


def random_stream(seed: int, topic: str) -> np.random.Generator:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    return np.random.default_rng([seed, *topic.encode()])


def build_city(
    size: str = "small",
    seed: int = 0,
    plan: str = "monocentric",
    *,
    hours: Iterable[int] | None = None,
) -> City:
    """Grow a city: land, streets, blocks, units, buildings, households and their trips.

    `hours` are those at which it is recorded, counted from the start of a Monday. They do not
    change the city itself.
    """
    require_choice("size of a city in memory", size, CITY_SIZES)
    require_choice("plan", plan, PLANS)
    extent, layout = CITY_SIZES[size], PLANS[plan]
    recorded_hours = extent.hours if hours is None else checked_hours(hours)
    rng = random_stream(seed, plan)

    land = make_land(rng, extent, layout)
    lattice = StreetGrid.bend(rng, land.frame)
    boxes, roads = lay_streets(rng, land, lattice)
    boxes = inside_city(land, lattice, boxes, extent.area)
    blocks = zone_blocks(rng, land, lattice, boxes)
    units, blocks["unit"] = draw_units(rng, lattice, boxes, blocks, extent)
    limit = shapely.coverage_union_all(units.geometry.to_numpy())
    shapely.prepare(limit)
    midpoints = roads.centroid.to_numpy()
    roads = roads[shapely.dwithin(limit, midpoints, 1)].reset_index(drop=True)

    count = extent.buildings / (1 - layout.flaws.missing_buildings)
    buildings = put_up_buildings(rng, land, lattice, boxes, blocks, layout.habits, count)
    buildings = move_in(rng, land, buildings, layout.habits)
    for column in ("population", *AGE_GROUPS):
        blocks[column] = np.bincount(buildings["block"], buildings[column], len(blocks)).astype(int)
        units[column] = blocks.groupby("unit")[column].sum()
    people = settle(rng, land, lattice, boxes, blocks, buildings)
    return City(extent, layout, seed, recorded_hours, land, roads, units, blocks, buildings, people)
