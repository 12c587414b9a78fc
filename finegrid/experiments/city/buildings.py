"""Buildings on the lots of each block, and the households in them."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax

from finegrid.core.arrays import Floats, Ints
from finegrid.experiments.city.land import Land
from finegrid.experiments.city.plans import Habits
from finegrid.experiments.city.streets import STEP, StreetGrid
from finegrid.experiments.city.zoning import BLOCK_USES, BUILDING_USES, centres

AGE_GROUPS = ("age_0_14", "age_15_64", "age_65_plus")

# By use of the block: a lot's side in metres, and how readily a lot is built on.
_LOT = dict(zip(BLOCK_USES, (27, 36, 42, 62, 55, 40, 32, 40), strict=True))
_DEMAND = dict(zip(BLOCK_USES, (1, 1.5, 1.5, 1.3, 1, 0, 0.025, 0), strict=True))
# By use of the building: how much of the local height it takes up.
_HEIGHT = np.array([1, 0.35, 1.5, 0.05, 0.3])
_SETBACK = 8  # metres from a street's centre line
_STRIDE = 100_003  # a prime above any block's lots, so that stepping by it repeats none


def put_up_buildings(
    rng: np.random.Generator,
    land: Land,
    lattice: StreetGrid,
    boxes: Ints,
    blocks: gpd.GeoDataFrame,
    habits: Habits,
    count: float,
) -> gpd.GeoDataFrame:
    """About `count` buildings, each with its `block` (a row of `blocks`), `use` and `floors`."""
    block, lots = _take_lots(rng, boxes, blocks, count)
    intensity = blocks["intensity"].to_numpy()[block]
    sides = lots[:, 2:] - lots[:, :2]
    extent = sides * (rng.uniform(0.3, 0.58, sides.shape) + 0.22 * intensity[:, None])
    corner = lots[:, :2] + (sides - extent) * rng.uniform(0.2, 0.8, sides.shape)
    footprints = lattice.polygons(np.hstack([corner, corner + extent]))

    first, second = (blocks[name].cat.codes.to_numpy()[block] for name in ("use", "second_use"))
    use = np.where(rng.random(len(block)) < blocks["second_share"].to_numpy()[block], second, first)
    rural = use == BLOCK_USES.index("rural")
    barn = rng.random(rural.sum()) < 0.3
    use[rural] = np.where(barn, BLOCK_USES.index("industrial"), BLOCK_USES.index("residential"))

    estate = rng.lognormal(0, 0.45, len(blocks))[block]
    height = habits.peak_floors * (0.03 + intensity**2.5) * _HEIGHT[use] * estate
    columns = {
        "block": block,
        "use": pd.Categorical.from_codes(use, BUILDING_USES),
        "floors": 1 + rng.poisson(height + 0.3),
    }
    buildings = gpd.GeoDataFrame(columns, geometry=footprints, crs=blocks.crs)
    return buildings[~shapely.intersects(land.water, footprints)].reset_index(drop=True)


def _take_lots(
    rng: np.random.Generator, boxes: Ints, blocks: gpd.GeoDataFrame, count: float
) -> tuple[Ints, Floats]:
    """The block and the lattice box of each lot that is built on."""
    intensity = blocks["intensity"].to_numpy()
    use = blocks["use"].astype(str)
    side = use.map(_LOT).to_numpy() * (1 + 0.45 * intensity) * rng.uniform(0.85, 1.2, len(boxes))
    origin = boxes[:, :2] + _SETBACK / STEP
    inner = boxes[:, 2:] - _SETBACK / STEP - origin
    layout = np.maximum(np.rint(inner * STEP / side[:, None]), 1).astype(np.int64)
    lots = layout.prod(axis=1)
    demand = use.map(_DEMAND).to_numpy() * (0.25 + intensity) * rng.gamma(3, 1 / 3, len(boxes))

    def built_share(pressure: float) -> Floats:
        return -np.expm1(-pressure * demand)

    pressure = brentq(lambda pressure: lots @ built_share(pressure) - count, 0, 1e4)
    taken = rng.binomial(lots, built_share(pressure))
    block = np.repeat(np.arange(len(boxes)), taken)
    nth = np.arange(len(block)) - np.repeat(np.cumsum(taken) - taken, taken)
    # Farms line the road in a row; town houses are spread over their block.
    rural = (use == "rural").to_numpy()
    start = rng.integers(np.where(rural, layout[:, 0], lots))
    lot = (start[block] + nth * np.where(rural, 1, _STRIDE)[block]) % lots[block]
    row, column = np.divmod(lot, layout[block, 0])
    extent = (inner / layout)[block]
    corner = origin[block] + np.column_stack([column, row]) * extent
    return block, np.hstack([corner, corner + extent])


def move_in(
    rng: np.random.Generator, land: Land, buildings: gpd.GeoDataFrame, habits: Habits
) -> gpd.GeoDataFrame:
    """Add `shop_floors`, `households`, `population` and the age groups."""
    cell = land.frame.cell_of(*centres(buildings.geometry.to_numpy()).T)
    block, floors = buildings["block"].to_numpy(), buildings["floors"].to_numpy()
    intensity = land.intensity.take(cell)

    def unobserved() -> Floats:
        """An effect shared partly by the neighbourhood and partly by the block."""
        neighbourhood = land.frame.noise(rng, 1800, octaves=2).take(cell)
        return 0.85 * neighbourhood + 0.5 * rng.normal(size=block.max() + 1)[block]

    home = (buildings["use"] == "residential").to_numpy()
    shop_floors = (home & (floors > 2) & (rng.random(len(home)) < 0.35 * intensity)).astype(int)
    living_area = home * (floors - shop_floors) * buildings.area.to_numpy()
    # A house gives each household far more floor than a block of flats does.
    roominess = (1 + 1.5 / floors) * np.exp(habits.neighbourhood_sd * unobserved())
    dwellings = np.maximum(np.rint(living_area / (habits.dwelling_area * roominess)), home)
    vacancy = expit(logit(habits.vacancy) + 2.5 * habits.neighbourhood_sd * unobserved())
    households = rng.binomial(dwellings.astype(np.int64), 1 - vacancy)

    families = 0.3 * unobserved() + 0.5 * (0.6 - intensity)
    others = rng.poisson(households * (habits.household_size - 1) * np.exp(families))
    population = households + others
    elderly = 0.35 * unobserved() + 0.7 * (0.6 - intensity)
    odds = np.column_stack([families - 1.4, np.zeros(len(home)), elderly - 1.3])
    ages = rng.multinomial(population, softmax(odds, axis=1))
    people = {"households": households, "population": population}
    people |= zip(AGE_GROUPS, ages.T, strict=True)
    return buildings.assign(shop_floors=shop_floors, **people)
