"""A layer of a file that GDAL reads: all of its features, with their values as stored.

GDAL's fast reader ends without a word where a file is damaged, and makes dates of any text that
looks like one.
"""

import json
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError

from finegrid.io.names import find, fold, needed
from finegrid.io.options import VectorOptions
from finegrid.runtime.errors import InputError, listing

IN_ARCHIVES = (".shp", ".gpkg", ".geojson", ".fgb")
# Python lacks some of the ways to pack a zip that GDAL has. Such members go unchecked.
UNPACKABLE = NotImplementedError

# A file on disk, or a member of a zip.
File = Path | zipfile.Path


def address(file: File) -> str:
    """What to give pyogrio for a file. It would take "!" and ";" for parts of a URL."""
    if isinstance(file, zipfile.Path) or file.suffix.lower() == ".zip":
        return f"/vsizip/{file}"
    return f"/vsisubfile/0,{file}" if re.search("[!;]", str(file)) else str(file)


def read_layer(
    path: Path, columns: Sequence[str], options: VectorOptions
) -> tuple[pa.Table, NDArray[np.object_], Any]:
    """The cells of `columns`, or of all columns; the shapes; and the CRS."""
    file, layer = _layer(path, options.layer)
    source: str | bytes = address(file)
    keys: dict[str, Any] = {"layer": layer, "encoding": options.encoding}
    info = pyogrio.read_info(source, **keys)
    if info["driver"] == "GeoJSONSeq":
        source, keys["layer"] = _collection(file.read_bytes()), None
        info = pyogrio.read_info(source, **keys)
    fields, ids = list(info["fields"]), []
    if info["driver"] == "GeoJSON":
        keys["DATE_AS_STRING"] = True
        if "id" not in map(fold, fields) and (not columns or "id" in map(fold, columns)):
            ids = _own_ids(source if isinstance(source, bytes) else file.read_bytes())
    # A GeoPackage keeps its primary key, often the id that users mean, apart from its fields.
    key = info["fid_column"] if info["fid_column"] not in fields else ""
    names = needed(columns, [*fields, *filter(None, [key]), *["id"] * bool(ids)], path.name)

    keys["columns"] = [name for name in names if name in fields]
    meta, cells = pyogrio.read_arrow(
        source, return_fids=key in names, datetime_as_string=True, **keys
    )
    wkb = cells[meta["geometry_name"] or "wkb_geometry"]
    if wkb.null_count and info["driver"] == "ESRI Shapefile":
        _require_whole_shapes(file)
    shapes = wkb.to_numpy()
    if len(cells) != info["features"] or _has_arcs(shapes):
        # The slow reader raises the error that stopped the fast one, and makes segments of arcs.
        shapes = pyogrio.raw.read(source, **keys)[2]
        if len(shapes) != len(cells):
            raise DataLayerError(f"Only {len(cells):,} of {len(shapes):,} features were read.")
    if ids:
        cells = cells.append_column("id", pa.array(ids, pa.string()))
    cells = cells.select(names)
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid as error:
        raise UnicodeError from error
    return cells, shapely.from_wkb(shapes, on_invalid="fix"), meta["crs"]


def _layer(path: Path, wanted: str | None) -> tuple[File, str]:
    """The layer to read, and its file. Archives may hold folders."""
    inside: list[File] = []
    if path.suffix.lower() == ".zip":
        root = zipfile.Path(path)
        with suppress(UNPACKABLE):  # GDAL does not verify checksums.
            if spoiled := root.root.testzip():
                raise zipfile.BadZipFile(f"{spoiled} fails its checksum.")
        members = [name for name in root.root.namelist() if "__MACOSX" not in name]
        inside = [root / name for name in members if name.lower().endswith(IN_ARCHIVES)]
    layers = [
        (file, name)
        for file in inside or [path]
        for name, shape in pyogrio.list_layers(address(file))
        if shape is not None
    ]
    names = [name for _, name in layers]
    if not layers:
        raise InputError(f"{path.name} has no layer with geometry. Check the key `path`.")
    if wanted is None and len(layers) > 1:
        raise InputError(
            f"{path.name} has the layers {listing(names)}. Set `layer` to one of them."
        )
    return layers[0 if wanted is None else find("layer", wanted, names, path.name)]


def _require_whole_shapes(file: File) -> None:
    """Past the end of a cut .shp, GDAL gives rows without shapes."""
    with suppress(UNPACKABLE, IsADirectoryError):
        content = file.read_bytes()
        stated = 2 * int.from_bytes(content[24:28], "big")
        if content.startswith(b"\0\0\x27\x0a") and len(content) < stated:
            raise DataLayerError(f"The .shp file has {len(content):,} of its {stated:,} bytes.")


def _has_arcs(shapes: NDArray[np.object_]) -> bool:
    kinds = {int.from_bytes(code, "little") for code in {shape[1:3] for shape in shapes if shape}}
    return any(kind % 1000 > shapely.GeometryType.GEOMETRYCOLLECTION for kind in kinds)


def _collection(sequence: bytes) -> bytes:
    """GeoJSON records as one document, since GDAL skips those of a sequence that are broken."""
    records = sequence.split(b"\x1e" if sequence.startswith(b"\x1e") else b"\n")
    features = (
        record if b'"Feature"' in record else b'{"type":"Feature","geometry":%b}' % record
        for record in records
        if record.strip()
    )
    return b'{"type":"FeatureCollection","features":[%b]}' % b",".join(features)


def _own_ids(document: bytes) -> list[str | None]:
    """The features' members `id`, if any has one. GDAL makes up those that repeat or are absent."""
    ids = []

    def note(part: dict[str, Any]) -> None:
        if part.get("type") == "Feature" and "geometry" in part:
            ids.append(None if part.get("id") is None else str(part["id"]))

    if re.search(rb'"id"\s*:\s*\d', document):
        with suppress(json.JSONDecodeError):  # GDAL forgives what JSON does not.
            json.loads(document.decode("utf-8-sig", "replace"), object_hook=note, strict=False)
            return ids if any(ids) else []
    return []
