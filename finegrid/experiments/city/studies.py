"""The study files that go with a simulated city."""

import json
from pathlib import Path
from typing import Any

from finegrid.experiments.city.land import COVER_CODES

Tables = dict[str, dict[str, Any]]

UNITS = {"path": "units.gpkg", "id": "unit_id", "parent": "district_id"}
CENSUS: Tables = {"units": UNITS | {"count": "population"}, "grid": {"resolution": 100}}


def covariate(kind: str, path: str, **keys: Any) -> dict[str, Any]:
    return {"kind": kind, "path": path, **keys}


def write_city_studies(out: Path, plan: str, hours: tuple[int, ...]) -> None:
    name, codes = f"Simulated {plan} city", {name: [code] for name, code in COVER_CODES.items()}
    entries = {
        "activity": covariate("activity", "covariates/activity.tif", time_kind="hour"),
        "terrain": covariate("terrain", "covariates/altitude.tif"),
        "landcover": covariate("landcover", "covariates/landcover.tif", classes=codes),
        "roads": covariate("roads", "covariates/roads.gpkg", set="morphology", category="highway"),
        "buildings": covariate("buildings", "covariates/buildings.parquet", set="morphology"),
        "pois": covariate("pois", "covariates/pois.csv", x="lon", y="lat", crs="EPSG:4326"),
    }
    # These are the paper's measures. The study of residents adds to them.
    entries["roads"] |= {"exclude": ["motorway"], "by_category": False}
    entries["buildings"] |= {"floors": "floors", "measures": ["floor_area"]}
    entries["pois"] |= {"category": "category", "measures": ["density"]}
    adjusted = CENSUS | {"adjust": {"activity": "activity"}}
    write_study(out / "study.toml", f"{name}, people by hour", adjusted, entries)

    columns = {"id": "unit_id", "time": "time", "time_kind": "hour", "count": "population"}
    counted = {"units": UNITS, "counts": {"path": "counts.csv", **columns}, "grid": CENSUS["grid"]}
    write_study(out / "study_counts.toml", f"{name}, counted by hour", counted, entries)

    entries["activity"] |= {"hours": _home_hours(hours)}
    entries["buildings"] |= {"category": "use", "measures": ["footprint", "floor_area"]}
    entries["pois"] |= {"measures": ["count", "density"]}
    write_study(out / "study_residents.toml", f"{name}, residents", CENSUS, entries)


def _home_hours(hours: tuple[int, ...]) -> list[int]:
    """The best window for finding people at home that holds a recorded hour."""
    windows = ([21, 23], [0, 6], [0, 23])
    return next(w for w in windows if any(w[0] <= hour % 24 <= w[1] for hour in hours))


def write_study(path: Path, name: str, tables: Tables, covariates: Tables) -> Path:
    lines = [f"name = {_toml(name)}"]
    sections = tables | {f"covariates.{key}": entry for key, entry in covariates.items()}
    for section, entries in sections.items():
        lines += [f"\n[{section}]", *(f"{key} = {_toml(each)}" for key, each in entries.items())]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)
