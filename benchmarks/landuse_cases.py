"""Land use from raw roads on two real cities: python -m benchmarks.landuse_cases [OUT].

Prints held-out accuracies as means over several splits. With OUT, it also writes a run of each.
"""

import sys
from itertools import product
from pathlib import Path

import geopandas as gpd
import pandas as pd

from benchmarks.harness import data_folder
from finegrid.experiments.landuse.run import classify_land_use
from finegrid.parcels.classification import classify_parcels
from finegrid.study.landuse.document import LandUseStudy

SPLITS = 8
# Words that sort Münster's building uses. The first class with one of them wins.
BUILDING_USES = {
    "residential": "residential|living|dorm| home",
    "institutional": "school|education|universit|hospital|health|church|chapel|religious|public"
    "|administrative|government|tax office|police|fire|court|penitentiary|security|barracks"
    "|museum|library|theater|nursery|social|sports|research",
    "business": "commercial|trade|office|hotel|restaurant|stockroom|workshop|production|factory"
    "|industry|gas station|cinema|entertainment",
}


def muenster(data: Path) -> LandUseStudy:
    """Labels come from the buildings, so land cover is learned from roads, parks and lakes."""
    folder = data / "landuse_muenster"
    vectors = folder / "muenster.gpkg"
    uses = pd.Series(gpd.read_file(vectors, layer="buildings")["land_use"].dropna().unique())
    classes = {}
    for name, words in BUILDING_USES.items():
        matches = uses.str.contains(words)
        classes[name], uses = list(uses[matches]), uses[~matches]
    barriers = gpd.read_file(vectors, layer="barriers").set_index("type").geometry
    samples = {
        "impervious": barriers[["road", "secondary_road"]].buffer(8),
        "vegetation": barriers["park"].build_area().buffer(-20),
        "water": barriers["water"].build_area().buffer(-15),
    }
    shapes = pd.concat(samples, names=["cover", None]).to_frame("geometry").set_geometry("geometry")
    return LandUseStudy(
        name="Münster",
        roads={"path": vectors, "layer": "roads"},
        labels={"path": vectors, "layer": "buildings", "category": "land_use"}
        | {"classes": classes, "min_cover": 0.05},
        image={"path": folder / "s2_city.tif", "band": 4},
        cover_samples={"path": shapes[~shapes.is_empty].reset_index("cover"), "category": "cover"},
    )


def baltimore(data: Path) -> LandUseStudy:
    """Labels come from the land-use polygons, and attributes from the POIs. There is no image."""
    vectors = data / "landuse_osm" / "baltimore.gpkg"
    uses = {
        "residential": ["residential"],
        "business": ["commercial", "retail", "industrial", "depot"],
        "open_space": ["park", "forest", "cemetery", "grass", "recreation_ground", "brownfield"],
    }
    pois = {
        "open_space": ["leisure=*", "grave_yard", "bench", "fountain"],
        "institutional": ["school", "hospital", "library", "police", "fire_station", "museum"],
        "worship": ["place_of_worship"],
        "business": ["shop=*", "office=*", "craft=*", "hotel", "bank", "fuel", "restaurant"],
    }
    pois["business"] += ["bar", "pub", "cafe", "fast_food"]
    return LandUseStudy(
        name="Baltimore",
        roads={"path": vectors, "layer": "roads"},
        labels={"path": vectors, "layer": "landuse", "category": ["landuse", "leisure"]}
        | {"classes": uses},
        pois={"path": vectors, "layer": "pois", "classes": pois}
        | {"category": ["amenity", "shop", "office", "craft", "tourism", "leisure"]},
    )


def held_out(study: LandUseStudy, *protocols: dict[str, bool]) -> pd.DataFrame:
    parcels, labels = study.labelled_parcels()
    attributes, scores = study.attributes(parcels), {}
    print(f"{study.name}: {attributes.shape}, {labels['label'].value_counts().to_dict()}")
    for protocol, seed in product(protocols, range(SPLITS)):
        found = classify_parcels(parcels, attributes, labels, seed=seed, **protocol)
        scores[", ".join(protocol) or "defaults", seed] = found.scores.iloc[:2, 1:]
    table = pd.concat(scores, names=["keys", "seed"]).groupby(["keys", "scored"], sort=False)
    return (100 * table.agg(["mean", "std"])).round(1)


if __name__ == "__main__":
    for case in (muenster, baltimore):
        study = case(data_folder())
        print(held_out(study, {}, {"spatial": True}, {"balance": True}).to_string(), flush=True)
        paper = {"name": f"{study.name}, no extras", "extras": {"groups": []}}
        print(held_out(LandUseStudy(**dict(study) | paper), {}, {"spatial": True}).to_string())
        for out in sys.argv[1:]:
            classify_land_use(study).save(Path(out) / case.__name__)
