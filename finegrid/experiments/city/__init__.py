"""A simulated city whose true population is known for every cell and hour."""

from finegrid.experiments.city.build import City, build_city
from finegrid.experiments.city.files import simulate, write_city
from finegrid.experiments.city.plans import PLANS, SIZES

__all__ = ["PLANS", "SIZES", "City", "build_city", "simulate", "write_city"]
