"""Polygons, lines and points with their attributes."""

import json
import logging
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias
from xml.etree.ElementTree import ParseError

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from numpy.typing import ArrayLike, NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from finegrid.core.projection import split_at_antimeridian
from finegrid.io.crs import choose_crs
from finegrid.io.names import FilePath, existing, fold, needed
from finegrid.io.ogr import read_layer
from finegrid.io.options import VECTOR_DEFAULTS, VectorOptions
from finegrid.io.osm import read_osm
from finegrid.io.tables import PARQUET, TABLES, InputTable, numbered, read_table, to_frame
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)

VectorSource: TypeAlias = FilePath | pd.DataFrame | gpd.GeoSeries
Shape = Literal["polygon", "line", "point"]
Shapes = NDArray[np.object_]
Opened = tuple[InputTable, Shapes, Any]

FAULTS = (
    *(DataSourceError, DataLayerError, pa.ArrowException, shapely.errors.GEOSException),
    *(zipfile.BadZipFile, zlib.error, ParseError, OSError),
)
DIMENSIONS = {"point": 0, "line": 1, "polygon": 2}
LATITUDES, LONGITUDES = ("lat", "latitude"), ("lon", "lng", "long", "longitude")


@dataclass(eq=False, repr=False)
class Features(InputTable):
    """A table with a valid 2D geometry in each row. `geometry` is indexed from 0."""

    geometry: gpd.GeoSeries = field(kw_only=True)

    def take(self, rows: ArrayLike) -> Self:
        geometry = self.geometry.iloc[np.asarray(rows)].reset_index(drop=True)
        return replace(super().take(rows), geometry=geometry)

    def to_crs(self, crs: Any) -> Self:
        """The same features in another CRS."""
        if self.geometry.crs == crs:
            return self
        geometry = self.geometry.to_crs(crs)
        if (lost := np.isinf(shapely.bounds(geometry.to_numpy())).any(axis=1)).any():
            raise InputError(
                f"{self.name}: rows {listing(self.frame.index[lost])} lie too far from the study "
                f"area to be projected to {geometry.crs.name}. Remove them if they are strays; "
                "else check `crs`, and whether longitude and latitude are swapped."
            )
        # Projection can make edges cross that only touched.
        valid = _repair(geometry.to_numpy())[0]
        return replace(self, geometry=gpd.GeoSeries(valid, crs=geometry.crs))


def read_features(
    source: VectorSource,
    *,
    columns: Sequence[str] = (),
    options: VectorOptions = VECTOR_DEFAULTS,
    geometry: Shape | None = None,
    keep_empty: bool = False,
) -> Features:
    """Read features that must have `columns`. With no columns named, all are read.

    `geometry` is the kind of shape wanted. Lines and polygons become points on request; other
    shapes count as empty. Rows with an empty geometry are dropped unless `keep_empty`.
    """
    table, shapes, stored_crs = open_vectors(source, columns, options, geometry)
    for column in columns:
        table.position(column)
    none = f"{table.name} has no {geometry or 'feature'}s. Check the keys `path` and `layer`."
    if not len(shapes):
        raise InputError(none)
    crs = choose_crs(options.crs, stored_crs, tuple(shapely.total_bounds(shapes)), table.name)
    shapes = _clean(
        split_at_antimeridian(shapes) if crs.is_geographic else shapes, geometry, table.name
    )
    empty = shapely.is_empty(shapes)
    if empty.all():
        raise InputError(none)
    features = Features(**vars(table), geometry=gpd.GeoSeries(shapes, crs=crs))
    if keep_empty or not empty.any():
        return features
    log.warning(
        "%s: dropped %d of %d rows that have no %s (rows %s).",
        *(table.name, empty.sum(), len(empty), geometry or "geometry"),
        listing(table.frame.index[empty]),
    )
    return features.take(~empty)


def open_vectors(
    source: VectorSource, columns: Sequence[str], options: VectorOptions, geometry: Shape | None
) -> Opened:
    """The table, its shapes and their CRS, as stored."""
    if options.x or options.y:
        return _from_coordinates(source, columns, options)
    if isinstance(source, gpd.GeoSeries):
        source = gpd.GeoDataFrame(geometry=source)
    if isinstance(source, gpd.GeoDataFrame) and source.active_geometry_name:
        return _from_frame(source, "the GeoDataFrame", options)
    if isinstance(source, pd.DataFrame):
        return _from_coordinates(source, columns, options)
    path = existing(source)
    suffix = path.suffix.lower()
    if suffix in TABLES:
        return _from_coordinates(path, columns, options)
    try:
        if suffix in (".pbf", ".osm"):
            return _from_frame(read_osm(path, columns, geometry, options.layer), path.name, options)
        if suffix in PARQUET:
            return _from_parquet(path, columns, options)
        cells, shapes, crs = read_layer(path, columns, options)
        return InputTable(to_frame(cells), path.name, options), shapes, crs
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path.name}: its text is not {options.encoding or 'UTF-8'}. Set `encoding`, for "
            'example to "cp1252" or "cp932".'
        ) from None
    except FAULTS as error:
        raise InputError(
            f"{path.name} is damaged, or is not vector data: {str(error).rstrip('.')}. Copy or "
            "download it again. A Shapefile needs its .shx and .dbf files beside it."
        ) from None


def _from_frame(frame: gpd.GeoDataFrame, name: str, options: VectorOptions) -> Opened:
    cells = numbered(frame.drop(columns=frame.active_geometry_name))
    return InputTable(cells, name, options), frame.geometry.to_numpy(), frame.crs


def _from_coordinates(
    source: VectorSource, columns: Sequence[str], options: VectorOptions
) -> Opened:
    x, y = options.x, options.y
    if x is None or y is None:
        table = read_table(source, columns=columns, options=options)
        raise InputError(
            f"{table.name} is a table with no geometry. Set `x` and `y` to its columns of "
            f"coordinates, and `crs`. It has {listing(table.columns, limit=20)}."
        )
    table = read_table(source, columns=[*columns, x, y], options=options)
    if fold(x) in LATITUDES or fold(y) in LONGITUDES:
        raise InputError(
            f'{table.name}: `x = "{x}"` and `y = "{y}"` are swapped. `x` is the longitude.'
        )
    xs, ys = table.numbers(x), table.numbers(y)
    known = np.isfinite(xs + ys)
    shapes = np.full(len(table), None)
    shapes[known] = shapely.points(xs[known], ys[known])
    return table, shapes, None


def _from_parquet(path: Path, columns: Sequence[str], options: VectorOptions) -> Opened:
    schema = pq.ParquetDataset(path).schema
    if b"geo" not in (schema.metadata or {}):
        return _from_coordinates(path, columns, options)
    shape = json.loads(schema.metadata[b"geo"])["primary_column"]
    names = needed(columns, [name for name in schema.names if name != shape], path.name)
    geometry = gpd.read_parquet(path, columns=[shape]).geometry
    cells = to_frame(pq.read_table(path, columns=names))
    return InputTable(cells, path.name, options), geometry.to_numpy(), geometry.crs


def _clean(shapes: Shapes, wanted: Shape | None, name: str) -> Shapes:
    """Flat, valid shapes of the wanted kind, and an empty one wherever there is none."""
    nothing = shapely.Polygon()
    shapes = np.where(shapely.is_missing(shapes), nothing, shapes)
    solid = shapely.has_z(shapes) | shapely.has_m(shapes)
    if solid.any():
        log.info("%s: Z and M coordinates are ignored.", name)
        shapes[solid] = shapely.force_2d(shapes[solid])
    shapes, repaired = _repair(shapes)
    if repaired:
        log.warning("%s: repaired %d invalid geometries, such as crossing edges.", name, repaired)
    if wanted == "point":
        spread = shapely.get_type_id(shapes) != shapely.GeometryType.POINT
        clusters = shapely.get_type_id(shapes) == shapely.GeometryType.MULTIPOINT
        if several := (shapely.get_num_geometries(shapes[clusters]) > 1).sum():
            log.warning(
                "%s: %d rows hold several points, and count as one. To count each point, split "
                "the rows into single parts.",
                *(name, several),
            )
        shapes[spread] = shapely.point_on_surface(shapes[spread])
    elif wanted is not None:
        mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
        for row in np.flatnonzero(mixed):
            parts = shapely.get_parts(shapes[row])
            shapes[row] = shapely.union_all(
                parts[shapely.get_dimensions(parts) == DIMENSIONS[wanted]]
            )
        shapes[shapely.get_dimensions(shapes) != DIMENSIONS[wanted]] = nothing
    return shapes


def _repair(shapes: Shapes) -> tuple[Shapes, int]:
    invalid = ~shapely.is_valid(shapes)
    shapes = shapes.copy()
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    return shapes, int(invalid.sum())
