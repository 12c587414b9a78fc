"""Small studies, with names that are awkward to show."""

import geopandas as gpd
import numpy as np
import pandas as pd

from finegrid.models.contract import toy_region
from finegrid.study.document import Study

HOSTILE = "柏市 <script>window.broken=1</script> $x_$"


def town_study(labels=(3, 12, 21), units=40, **settings):
    """Counts that follow two sets of points, of which the shops fill at noon."""
    town = toy_region(units=units).units
    rng = np.random.default_rng(0)
    ids = [f"柏</script>{each}" for each in town.ids]
    polygons = gpd.GeoDataFrame({"id": ids, "ward": town.parent}, geometry=town.geometry)
    covariates, amounts = {}, []
    for name, spread in (("住宅", 900), ("<b>$shops_$", 400)):
        xy = np.array([501_500, 5_001_500]) + rng.normal(0, spread, (1500, 2))
        points = gpd.GeoDataFrame(geometry=gpd.points_from_xy(*xy.T), crs=polygons.crs)
        covariates[name] = {"kind": "pois", "path": points, "measures": ["count"]}
        amounts.append(np.array([points.within(shape).sum() for shape in town.geometry]))
    homes, shops = amounts
    if labels:
        tables = [
            pd.DataFrame(
                {"id": ids, "time": label, "n": 5 + 9 * homes + (1 + 8 * (at % 2)) * shops}
            )
            for at, label in enumerate(labels)
        ]
        counts = pd.concat(tables)
        counts["n"] *= rng.lognormal(0, 0.1, len(counts))
        settings["counts"] = {"path": counts, "time": "time", "count": "n"}
    else:
        polygons["n"] = 5 + 9 * homes + shops
    units = {"path": polygons, "id": "id", "parent": "ward", "count": None if labels else "n"}
    grid = {"resolution": 100}
    return Study(name=HOSTILE, units=units, grid=grid, covariates=covariates, **settings)
