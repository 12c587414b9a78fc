"""OpenStreetMap extracts, with tags as columns."""

import logging
import mmap
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import geopandas as gpd
import pandas as pd
import pyogrio

from finegrid.io.names import find, fold
from finegrid.io.ogr import address
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)

# Shops and schools are mapped as outlines as often as points.
LAYERS = {"polygon": ["multipolygons"], "line": ["lines"], "point": ["points", "multipolygons"]}
# An extract mixes every theme. These tags say what a thing is; others only describe it.
THEMES = (
    *("aeroway", "amenity", "boundary", "building", "craft", "healthcare", "highway", "landuse"),
    *("leisure", "natural", "office", "place", "public_transport", "railway", "shop", "tourism"),
    *("waterway", "aerialway", "barrier", "emergency", "historic", "man_made", "military", "power"),
)
# A closed way is an area if it has one of these tags, or the theme that is asked for.
USUAL_AREAS = (
    *("aeroway", "amenity", "boundary", "building", "craft", "geological", "historic", "landuse"),
    *("leisure", "military", "natural", "office", "place", "shop", "sport", "tourism"),
    *("highway=platform", "public_transport=platform"),
)
# Under these themes, other closed ways are loops: a roundabout, a tram's turning circle, a fence.
AREAS_BY_VALUE = {
    "aerialway": "station",
    "barrier": "toll_booth",
    "highway": "bus_stop elevator rest_area services",
    "power": "compensator converter generator plant substation switchgear transformer",
    "railway": "container_terminal depot engine_shed halt platform roundhouse service_station "
    "signal_box station subway_entrance tram_stop traverser turntable wash workshop yard",
    "waterway": "boatyard dam dock fuel riverbank",
}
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
        known = list(pyogrio.list_layers(address(path))[:, 0])
        layers = [known[find("layer", layer, known, path.name)]]
    tags = [fold(column).replace(" ", "_") for column in columns]
    themes = [tag for tag in tags if tag in THEMES] or USUAL_THEMES[geometry]
    tags = list(dict.fromkeys(["osm_id", *tags, *themes]))
    is_xml = path.suffix.lower() == ".osm" and path.stat().st_size
    with TemporaryDirectory() as folder:
        settings = Path(folder, "osmconf.ini")
        settings.write_text(_settings(tags, themes, geometry), "utf-8")
        source = _nodes_first(path, Path(folder)) if is_xml else path
        parts = [_read_layer(source, name, tags, themes, settings) for name in layers]
    frame = pd.concat(parts, ignore_index=True)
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


def _nodes_first(path: Path, folder: Path) -> Path:
    """An XML extract with its nodes, ways and relations in that order: itself, or a copy.

    Overpass gives ways before their nodes, and GDAL drops those without a word.
    """
    kinds = "node", "way", "relation"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        marks = [f"<{kind} ".encode() for kind in kinds]
        places = [at for mark in marks for at in (text.find(mark), text.rfind(mark)) if at >= 0]
    if places == sorted(places):
        return path
    elements: dict[str, dict[str, bytes]] = {kind: {} for kind in kinds}
    for _, element in ElementTree.iterparse(path):
        if element.tag in kinds:
            # An element may come again without its tags.
            known, id_ = elements[element.tag], element.get("id", "")
            known[id_] = max(known.get(id_, b""), ElementTree.tostring(element), key=len)
            element.clear()
    body = b"".join(each for kind in kinds for each in elements[kind].values())
    (copy := folder / "sorted.osm").write_bytes(b'<osm version="0.6">%b</osm>' % body)
    return copy


def _settings(tags: list[str], themes: list[str], geometry: str) -> str:
    """GDAL's configuration: a field for each tag, and which closed ways are areas."""
    if geometry == "line":
        areas = [tag for tag in USUAL_AREAS if tag not in themes]
    else:
        areas = [*USUAL_AREAS]
        for theme in themes:
            values = AREAS_BY_VALUE.get(theme)
            areas += [theme] if values is None else [f"{theme}={each}" for each in values.split()]
    lines = [f"closed_ways_are_polygons={','.join(areas)}", "attribute_name_laundering=no"]
    for layer in ("points", "lines", "multipolygons", "multilinestrings", "other_relations"):
        fields = ",".join(tag for tag in tags if tag not in ("osm_id", "osm_way_id"))
        lines += [f"[{layer}]", "osm_id=yes", "other_tags=no", f"attributes={fields}"]
        # Whether a relation has tags of its own, or takes those of its outline, turns on these.
        lines += ["ignore=area,created_by,converted_by,source,note,todo,fixme,FIXME"]
    return "\n".join(lines) + "\n"


def _read_layer(
    path: Path, layer: str, tags: list[str], themes: list[str], settings: Path
) -> gpd.GeoDataFrame:
    where = " OR ".join(f"\"{tag}\" <> 'no'" for tag in themes)
    # Without one pass over all layers at once, GDAL would hold the others in memory.
    query = f"SELECT * FROM {layer} WHERE {where}"
    # The Arrow reader would end without a word where the file is damaged.
    keys = {"sql": query, "use_arrow": False, "on_invalid": "fix", "CONFIG_FILE": str(settings)}
    # GDAL's quick index of nodes needs their ids to be positive and in order.
    frame = pyogrio.read_dataframe(address(path), USE_CUSTOM_INDEXING=False, **keys)
    if "osm_way_id" in frame:
        frame["osm_id"] = frame["osm_id"].fillna(frame["osm_way_id"])
    return gpd.GeoDataFrame(frame.reindex(columns=tags).astype("string"), geometry=frame.geometry)
