"""The kinds of covariate, by the name that a study file gives them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, SerializationInfo, ValidationInfo

from finegrid.covariates.base import Covariate
from finegrid.runtime.registry import Registry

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
        "nightlights": "finegrid.covariates.nightlights:NightLights",
        "points": "finegrid.covariates.points:PointValues",
        "imagery": "finegrid.covariates.imagery.kind:Imagery",
    },
)


def _from_table(entry: Any, info: ValidationInfo) -> Any:
    if not isinstance(entry, dict):
        return entry
    keys = {"kind" if key.lower() == "kind" else key: value for key, value in entry.items()}
    if "kind" not in keys:
        raise ValueError(f"needs a `kind`: one of {', '.join(KINDS.names())}")
    return KINDS[str(keys.pop("kind"))].model_validate(keys, context=info.context)


def _to_table(covariate: Covariate, info: SerializationInfo) -> dict[str, Any]:
    return covariate.model_dump(mode=info.mode) | {"kind": KINDS.name_of(type(covariate))}


# A field that holds a covariate, or a table that names its `kind`.
AnyCovariate = Annotated[Covariate, BeforeValidator(_from_table), PlainSerializer(_to_table)]
