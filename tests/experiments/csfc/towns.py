"""A small simulated town with POIs, buildings and phones, as a study in memory."""

import geopandas as gpd
import numpy as np

from finegrid.models.contract import toy_region
from finegrid.study.document import Study


def town(*kinds, parent=True, **settings):
    """Everyone lives in a house and carries a phone, but shops stand near only some houses."""
    units, rng = toy_region(units=24).units, np.random.default_rng(0)
    xy = np.array([501_300, 5_001_500]) + rng.normal(0, 650, (900, 2))
    houses = gpd.GeoSeries(gpd.points_from_xy(*xy.T), crs=units.geometry.crs)
    people = [3.0 * houses.within(shape).sum() for shape in units.geometry]
    columns = {"id": units.ids, "ward": units.parent, "people": people}
    shops = gpd.GeoDataFrame({"kind": ["<b>cafe", "bank"] * 40}, geometry=houses[:80])
    footprints = houses.buffer(5, cap_style="square").to_frame("geometry")
    covariates = {
        "pois": {"kind": "pois", "path": shops, "category": "kind", "measures": ["count"]},
        "buildings": {"kind": "buildings", "path": footprints, "measures": ["footprint"]},
        "phones": {"kind": "activity", "path": houses.to_frame("geometry")},
    }
    polygons = gpd.GeoDataFrame(columns, geometry=units.geometry)
    keys = {
        "units": {"path": polygons, "id": "id", "count": "people"}
        | ({"parent": "ward"} if parent else {}),
        "grid": {"resolution": 100},
        "covariates": {name: covariates[name] for name in kinds or covariates},
        "models": {"csfc": {"trees": 20}},
        "compare": {"folds": 3, "split": "random", "ablation": "full"},
    }
    return Study(**keys | settings)
