"""Small studies, in memory and as files."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from finegrid import Study
from tests.builders import CRS, X0, Y0, box

TOWN = """\
name = "Town"

[units]
path = "units.gpkg"
id = "id"
count = "people"

[grid]
resolution = 100

[covariates.shops]
kind = "pois"
path = "data/shops.csv"
x = "x"
y = "y"
crs = "EPSG:32632"

[compare]
models = ["area", "lm"]
folds = 3
split = "random"

[map]
model = "proportional"
"""


def frame(shapes, people=None, ids=None, **columns):
    """Units named a, b, c..."""
    ids = ids or [chr(ord("a") + index) for index in range(len(shapes))]
    counts = {} if people is None else {"people": people}
    return gpd.GeoDataFrame({"id": ids, **counts, **columns}, geometry=list(shapes), crs=CRS)


def study_of(units, *, resolution=100, **tables):
    """A study of a frame or file of units, whose counts are `people` unless it has [counts]."""
    count = {} if "counts" in tables else {"count": "people"}
    keys = {"path": units, "id": "id"} | count | tables.pop("keys", {})
    return Study(units=keys, **{"grid": {"resolution": resolution}} | tables)


def town(ids=None):
    """Twelve units of 250 x 200 m, and the shops around which their people live."""
    rng = np.random.default_rng(0)
    shapes = [box(x, y, x + 250, y + 200) for y in (0, 200, 400) for x in (0, 250, 500, 750)]
    xy = np.array([X0, Y0]) + (rng.beta(2, 1.3, (90, 2)) * (1000, 600)).round() + 0.5
    inside = shapely.contains_xy(np.array(shapes)[:, None], *xy.T).sum(axis=1)
    people = 10 * inside + rng.integers(1, 30, 12)
    return frame(shapes, people, ids), pd.DataFrame(xy, columns=["x", "y"])


def write_town(folder, text=TOWN, ids=None):
    """The town as files. Returns the path of its study file."""
    units, shops = town(ids)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    units.to_file(folder / "units.gpkg")
    shops.to_csv(folder / "data" / "shops.csv", index=False)
    (folder / "study.toml").write_text(text, "utf-8")
    return folder / "study.toml"
