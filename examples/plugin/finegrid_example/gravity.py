import geopandas as gpd
import numpy as np
from pydantic import Field

from finegrid import Covariate, Layer
from finegrid.io.options import VectorOptions
from finegrid.io.sources import Source
from finegrid.io.vectors import read_features


class Gravity(Covariate, VectorOptions):
    """The pull of some centres, falling with distance."""

    path: Source = Field(description="The centres, as points.")
    decay: float = Field(2000, gt=0, description="Metres over which the pull falls by 1/e.")

    def read(self, site):
        centres = read_features(self.path, options=self, geometry="point").geometry
        return centres.to_crs(site.grid.metric_crs)

    def layers(self, window, centres):
        x, y = window.centres(np.arange(window.size))
        cells = gpd.points_from_xy(x, y, crs=window.crs).to_crs(centres.crs)
        pull = sum(np.exp(-cells.distance(centre) / self.decay) for centre in centres)
        return {Layer("", nature="level"): pull.reshape(window.shape)}
