"""OpenStreetMap extracts, with tags as columns."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyogrio

from finegrid.core.errors import InputError, listing
from finegrid.io.names import find, fold

log = logging.getLogger(__name__)

# Shops and schools are mapped as outlines as often as points.
LAYERS = {"polygon": ["multipolygons"], "line": ["lines"], "point": ["points", "multipolygons"]}
# An extract mixes every theme. These tags say what a thing is; others only describe it.
THEMES = (
    *("aeroway", "amenity", "boundary", "building", "craft", "healthcare", "highway", "landuse"),
    *("leisure", "natural", "office", "place", "public_transport", "railway", "shop", "tourism"),
    "waterway",
)
USUAL_THEMES = {
    "polygon": ["building"],
    "line": ["highway"],
    "point": ["amenity", "shop", "office", "leisure", "tourism"],
}
# These are free text, in which "12 m" and "6,5" are common and "3;4" occurs.
MEASURES = ("height", "building:levels")


def read_osm(
    path: Path, columns: Sequence[str], geometry: str | None, layer: str | None
) -> gpd.GeoDataFrame:
    """The features with a theme tag among `columns`, or else the usual one for their shape."""
    geometry = geometry or "polygon"
    layers = LAYERS[geometry]
    if layer is not None:
        known = list(pyogrio.list_layers(path)[:, 0])
        layers = [known[find("layer", layer, known, path.name)]]
    tags = [fold(column).replace(" ", "_") for column in columns]
    themes = [tag for tag in tags if tag in THEMES] or USUAL_THEMES[geometry]
    tags = list(dict.fromkeys(["osm_id", *tags, *themes]))
    frame = pd.concat([_read_layer(path, name, tags, themes) for name in layers], ignore_index=True)
    if frame.empty:
        raise InputError(
            f"{path.name} has no {geometry} with the tag {listing(themes)}. "
            f"Name one of these as a column: {listing(THEMES, limit=len(THEMES))}."
        )
    log.info("%s: read %d features tagged %s.", path.name, len(frame), listing(themes))
    for tag in tags:
        if frame[tag].isna().all() and tag not in themes:
            log.warning("%s: none of the features read has the tag %r.", path.name, tag)
        if tag in MEASURES:
            frame[tag] = _measure(frame[tag], path.name)
    return frame


def _measure(text: pd.Series, name: str) -> pd.Series:
    numbers = text.str.extract(r"^\s*(\d+(?:\.\d+|,\d\d?)?)\s*m?\s*$")[0].str.replace(",", ".")
    if len(odd := text[numbers.isna()].dropna()):
        log.warning(
            "%s: %d values of %r, such as %r, are taken as unknown.",
            *(name, len(odd), text.name, odd.iloc[0]),
        )
    return numbers.astype("Float64")


def _read_layer(path: Path, layer: str, tags: list[str], themes: list[str]) -> gpd.GeoDataFrame:
    # GDAL gives common tags a field each, and packs the rest into one as "key"=>"value".
    fields = set(pyogrio.read_info(path, layer=layer)["fields"])
    where = " OR ".join(
        f'"{tag}" IS NOT NULL' if tag in fields else f"other_tags LIKE '%\"{tag}\"=>%'"
        for tag in themes
    )
    # Without one pass over all layers at once, GDAL would hold the others in memory.
    query = f"SELECT * FROM {layer} WHERE {where}"
    frame = pyogrio.read_dataframe(path, sql=query, use_arrow=True, on_invalid="fix")
    packed = frame["other_tags"].astype("string")
    if "osm_way_id" in fields:
        frame["osm_id"] = frame["osm_id"].fillna(frame["osm_way_id"])
    for tag in tags:
        if tag not in fields:
            values = packed.str.extract(rf'(?:^|,)"{re.escape(tag)}"=>"((?:[^"\\]|\\.)*)"')[0]
            frame[tag] = values.str.replace(r"\\(.)", r"\1", regex=True)
    values = frame[tags].astype("string")
    wanted = values[themes].fillna("no").ne("no").any(axis=1)
    return gpd.GeoDataFrame(values, geometry=frame.geometry)[wanted]
