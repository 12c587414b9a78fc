"""The kinds of covariate, by the name that a study file gives them."""

from finegrid.core.registry import Registry
from finegrid.covariates.base import Covariate

KINDS: Registry[Covariate] = Registry(
    "covariate kind",
    "finegrid.covariates",
    {
        "activity": "finegrid.covariates.activity:Activity",
        "terrain": "finegrid.covariates.terrain:Terrain",
        "landcover": "finegrid.covariates.landcover:LandCover",
        "roads": "finegrid.covariates.roads:Roads",
        "buildings": "finegrid.covariates.buildings:Buildings",
        "pois": "finegrid.covariates.pois:Pois",
        "raster": "finegrid.covariates.raster:RasterLayers",
        "polygons": "finegrid.covariates.polygons:Polygons",
        "mask": "finegrid.covariates.mask:Mask",
        "landuse": "finegrid.covariates.landuse:LandUse",
        "landscape": "finegrid.covariates.landscape:Landscape",
        "texture": "finegrid.covariates.texture:Texture",
    },
)
