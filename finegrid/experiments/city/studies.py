"""The study files that go with a simulated city."""

import json
from pathlib import Path
from typing import Any

from finegrid.experiments.city.land import COVER_CODES

Tables = dict[str, dict[str, Any]]

CENSUS: Tables = {
    "units": {
        "path": "units.gpkg",
        "id": "unit_id",
        "count": "population",
        "parent": "district_id",
    },
    "grid": {"resolution": 100},
}
_LANDSCAPE: Tables = {
    "terrain": {"kind": "terrain", "path": "covariates/altitude.tif"},
    "landcover": {
        "kind": "landcover",
        "path": "covariates/landcover.tif",
        "classes": {name: [code] for name, code in COVER_CODES.items()},
    },
}
_ACTIVITY: dict[str, Any] = {
    "kind": "activity",
    "path": "covariates/activity.tif",
    "time_kind": "hour",
}
_ROADS = {
    "kind": "roads",
    "set": "morphology",
    "path": "covariates/roads.gpkg",
    "category": "highway",
    "exclude": ["motorway"],
    "by_category": False,
}
_BUILDINGS: dict[str, Any] = {
    "kind": "buildings",
    "set": "morphology",
    "path": "covariates/buildings.parquet",
    "floors": "floors",
}
_POIS: dict[str, Any] = {
    "kind": "pois",
    "path": "covariates/pois.csv",
    "x": "lon",
    "y": "lat",
    "crs": "EPSG:4326",
    "category": "category",
}
_PAPER_COVARIATES: Tables = {
    "activity": _ACTIVITY,
    **_LANDSCAPE,
    "roads": _ROADS,
    "buildings": _BUILDINGS | {"measures": ["floor_area"]},
    "pois": _POIS | {"measures": ["density"]},
}


def write_city_studies(out: Path, plan: str, hours: tuple[int, ...]) -> None:
    name = f"Simulated {plan} city"
    adjusted = CENSUS | {"adjust": {"activity": "activity"}}
    write_study(out / "study.toml", f"{name}, people by hour", adjusted, _PAPER_COVARIATES)

    counted: Tables = {
        "units": {key: value for key, value in CENSUS["units"].items() if key != "count"},
        "counts": {
            "path": "counts.csv",
            "id": "unit_id",
            "time": "time",
            "time_kind": "hour",
            "count": "population",
        },
        "grid": CENSUS["grid"],
    }
    write_study(out / "study_counts.toml", f"{name}, counted by hour", counted, _PAPER_COVARIATES)

    detailed: Tables = _PAPER_COVARIATES | {
        "activity": _ACTIVITY | {"hours": _home_hours(hours)},
        "buildings": _BUILDINGS | {"category": "use", "measures": ["footprint", "floor_area"]},
        "pois": _POIS | {"measures": ["count", "density"]},
    }
    write_study(out / "study_residents.toml", f"{name}, residents", CENSUS, detailed)


def _home_hours(hours: tuple[int, ...]) -> list[int]:
    """The best window for finding people at home that holds a recorded hour."""
    windows = ([21, 23], [0, 6], [0, 23])
    return next(w for w in windows if any(w[0] <= hour % 24 <= w[1] for hour in hours))


def write_study(path: Path, name: str, tables: Tables, covariates: Tables) -> None:
    lines = [f"name = {_toml(name)}"]
    sections = tables | {f"covariates.{key}": entry for key, entry in covariates.items()}
    for section, entries in sections.items():
        lines += [
            "",
            f"[{section}]",
            *(f"{key} = {_toml(value)}" for key, value in entries.items()),
        ]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)
