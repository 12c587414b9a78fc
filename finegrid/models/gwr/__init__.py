"""GWR and multiscale GWR. The mgwr package fits them, one time step at a time."""

from finegrid.models.gwr.multiscale import MGWR
from finegrid.models.gwr.single import GWR

__all__ = ["GWR", "MGWR"]
