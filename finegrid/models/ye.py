"""The forest of Ye et al. (2019), against which the CSFC paper measures itself."""

from finegrid.core.region import Region
from finegrid.models.corrections.model import with_role
from finegrid.models.features import FeatureMap, LayerValues
from finegrid.models.forest import RandomForest
from finegrid.runtime.errors import NotApplicable

# It sees POIs as kernel densities and distances, and knows nothing of buildings or phones.
UNSEEN = ("poi", "footprint", "floor_area", "activity")


class YeForest(RandomForest):
    """`rf` on distances to POIs and roads, POI densities, and the layers of the landscape."""

    def features(self, region: Region) -> FeatureMap:
        if not with_role(region, "distance"):
            raise NotApplicable(
                "The forest of Ye et al. needs the distance to POIs or roads. Add such a "
                'covariate, with "distance" among its `measures`.'
            )
        return LayerValues(tuple(layer for layer in region.layers if layer.role not in UNSEEN))
