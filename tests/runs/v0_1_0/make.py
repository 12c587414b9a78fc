"""Writes the folders `map` and `compare`, and the numbers that the same finegrid reads from them.

Run it here, with finegrid 0.1.0 (commit 571e8e1): python make.py
"""

import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

import finegrid as fg

CRS, X0, Y0 = "EPSG:32632", 500_000, 5_000_000


def boxes(width, height, columns, rows):
    corners = [(X0 + width * x, Y0 + height * y) for y in range(rows) for x in range(columns)]
    shapes = [shapely.box(x, y, x + width, y + height) for x, y in corners]
    return gpd.GeoDataFrame(
        {"id": [f"u{at:02}" for at in range(len(shapes))]}, geometry=shapes, crs=CRS
    )


def town():
    """Twelve units at three hours, whose people follow the shops. One count is missing."""
    rng, units = np.random.default_rng(0), boxes(250, 200, 4, 3)
    xy = np.array([X0, Y0]) + rng.beta(2, 1.3, (90, 2)) * (1000, 600)
    shops = gpd.GeoDataFrame(geometry=gpd.points_from_xy(*xy.T), crs=CRS)
    inside = np.array([shops.within(shape).sum() for shape in units.geometry])
    counts = pd.concat(
        pd.DataFrame({"id": units["id"], "hour": hour, "n": rng.poisson(20 + rate * inside)})
        for hour, rate in ((3, 4), (12, 15), (21, 8))
    )
    return fg.Study(
        name="Town",
        units={"path": units, "id": "id"},
        counts={"path": counts.iloc[:-1], "time": "hour", "count": "n"},
        grid={"resolution": 100},
        covariates={"shops": {"kind": "pois", "path": shops, "measures": ["count"]}},
        compare={"folds": 3},
    )


if __name__ == "__main__":
    fg.make_map(town(), "bayes", draws=40, exceed=[10]).save("map")
    fg.compare(town(), ["area", "lm"]).save("compare")
    # Nothing reads these, and they are most of the bytes.
    for run in map(Path, ("map", "compare")):
        shutil.rmtree(run / "tables")
        for name in "report.html", "posterior.nc":
            (run / name).unlink(missing_ok=True)
    zones = boxes(330, 290, 3, 2).assign(people=[90, 160, 250, 120, 300, 520])
    zones.to_parquet("zones.parquet")
    fg.aggregate("map", zones, id="id").to_csv("sums.csv", index=False)
    many = fg.make_map(town(), "bayes", draws=10_000)
    fg.aggregate(many, zones, id="id").to_csv("many_draws.csv", index=False)
    fg.score("map", zones, "people", over_time=True).to_csv("map_scores.csv", index=False)
    fg.load_comparison("compare").scores.to_parquet("scores.parquet")
