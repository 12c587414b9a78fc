"""The square of cells on which a city is drawn, and smooth random fields over it."""

from dataclasses import dataclass

import numpy as np
from affine import Affine
from pyproj import CRS
from scipy.interpolate import RectBivariateSpline

from finegrid.core.arrays import Floats, Ints
from finegrid.core.grid import Grid

CELL = 100


class Noise:
    """A smooth random surface with a mean of 0 and a standard deviation near 1.

    Any window of it can be evaluated alone, so that tiles join without seams.
    """

    def __init__(self, rng: np.random.Generator, side: float, spacing: float) -> None:
        knots = np.arange(-2, side / spacing + 3) * spacing - rng.uniform(0, spacing)
        self._spline = RectBivariateSpline(knots, knots, rng.normal(0, 1.14, (len(knots),) * 2))

    def __call__(self, rows: Floats, columns: Floats) -> Floats:
        """Values at every pair of these increasing positions."""
        return self._spline(rows, columns)


@dataclass(frozen=True)
class CityFrame:
    """A north-up square of 100 m cells."""

    cells: int  # along each side
    west: int = 420_000
    south: int = 5_200_000
    crs: str = "EPSG:32633"

    @property
    def side(self) -> int:
        return self.cells * CELL

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells, self.cells

    @property
    def transform(self) -> Affine:
        return Affine(CELL, 0, self.west, 0, -CELL, self.south + self.side)

    @property
    def grid(self) -> Grid:
        return Grid(CRS(self.crs), self.transform, self.shape)

    @property
    def steps(self) -> Floats:
        """Distances of the cell centres from the western (or northern) edge."""
        return (np.arange(self.cells) + 0.5) * CELL

    def centres(self) -> tuple[Floats, Floats]:
        """The x of each column and the y of each row, shaped to broadcast."""
        return self.west + self.steps[None, :], self.south + self.side - self.steps[:, None]

    def point(self, east: Floats | float, north: Floats | float) -> tuple[Floats, Floats]:
        """Coordinates of a position given as shares of the side."""
        return self.west + np.multiply(east, self.side), self.south + np.multiply(north, self.side)

    def cell_of(self, x: Floats, y: Floats) -> Ints:
        """Flat index of the cell that holds each point."""
        last = self.cells - 1
        row = np.clip((self.south + self.side - y) // CELL, 0, last).astype(np.int64)
        column = np.clip((x - self.west) // CELL, 0, last).astype(np.int64)
        return row * self.cells + column

    def noise(self, rng: np.random.Generator, spacing: float, octaves: int = 1) -> Floats:
        """A standardised random field that varies over `spacing` metres, with finer octaves."""
        field = np.zeros(self.shape)
        for octave in range(octaves):
            field += Noise(rng, self.side, spacing / 2**octave)(self.steps, self.steps) / 2**octave
        return (field - field.mean()) / field.std()
