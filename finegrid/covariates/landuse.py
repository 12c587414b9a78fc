"""The land use of classified parcels, as the expected share of each class in each cell."""

from pathlib import Path

import numpy as np
from pydantic import Field

from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.layers import Layer
from finegrid.covariates.base import Covariate, Layers
from finegrid.covariates.shapes import Areas
from finegrid.covariates.site import StudyArea
from finegrid.io.options import VectorOptions
from finegrid.io.sources import Source
from finegrid.io.vectors import read_features
from finegrid.parcels.classification import PROBABILITY
from finegrid.runtime.errors import InputError, listing


class LandUse(Covariate, VectorOptions):
    """Class probabilities times the share of the cell in each parcel. Roads are of no class."""

    path: Source = Field(description="The folder that `finegrid landuse` wrote, or its parcels.")

    def read(self, site: StudyArea) -> tuple[Areas, dict[str, Floats]]:
        in_folder = isinstance(self.path, Path) and self.path.is_dir()
        source = self.path / "parcels.gpkg" if in_folder else self.path
        parcels = read_features(source, options=self, geometry="polygon")
        columns = [name for name in parcels.columns if name.startswith(PROBABILITY)]
        if not columns:
            raise InputError(
                f"{parcels.name} has no probabilities in columns such as {PROBABILITY}residential, "
                f"only {listing(parcels.columns)}. Give the parcels.gpkg of `finegrid landuse`, or "
                'use `kind = "polygons"` with a `category`.'
            )
        chances: dict[str, Floats] = {
            name.removeprefix(PROBABILITY): parcels.numbers(name) for name in columns
        }
        for name, values in chances.items():
            if not np.all((values >= 0) & (values <= 1)):
                raise InputError(
                    f"{parcels.name}: column {PROBABILITY + name!r} is blank or outside 0 to 1 "
                    "for some parcels. Give each a probability, or rename the column."
                )
        areas = Areas(parcels.to_crs(site.grid.crs).geometry)
        site.near(parcels, areas.boxes, everywhere=False)
        site.facts["covered"] = areas.cover_of_units(site)
        return areas, chances

    def layers(self, window: Grid, data: tuple[Areas, dict[str, Floats]]) -> Layers:
        areas, chances = data
        shares = areas.shares(window)
        return {
            Layer(name, "share"): (values @ shares).clip(0, 1).reshape(window.shape)
            for name, values in chances.items()
        }
