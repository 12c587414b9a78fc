"""A map in a run folder: plain arrays, so that opening it runs no code."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
from affine import Affine
from pyproj import CRS

from finegrid.core.arrays import Bools, stretches, sum_by
from finegrid.core.families import FAMILIES
from finegrid.core.grid import Grid
from finegrid.core.maps import CountMap
from finegrid.core.overlap import Overlap
from finegrid.core.times import Times
from finegrid.core.units import Units
from finegrid.io.writers import write_array, write_geotiff, write_series
from finegrid.runtime.errors import require_choice
from finegrid.runtime.scratch import scratch

# Float32 counts whole people exactly only up to here.
FLOAT32_EXACT = 2**24


def write_rasters(folder: Path, counts: CountMap, name: str = "map") -> None:
    """Write NAME.tif and, with several time steps, NAME.nc, or NAME.zarr if that is too large."""
    dtype = "float32" if counts.counts.max() < FLOAT32_EXACT / 4 else "float64"
    write_geotiff(folder / f"{name}.tif", counts.grid, counts.times.names, counts.raster, dtype)
    if len(counts.times) > 1:
        write_series(folder, name, counts.to_xarray(dtype))


def write_rates(folder: Path, counts: CountMap) -> None:
    write_geotiff(folder / "rate.tif", counts.grid, counts.times.names, counts.rate)
    exposure = counts.rasterise(counts.overlap.area)
    write_geotiff(folder / "exposure.tif", counts.grid, ["exposure"], lambda _: exposure)


def write_flag(path: Path, counts: CountMap, flagged: Bools) -> None:
    """Write 1 for flagged cells, 0 for the others, and NaN outside the units."""
    raster = scratch(counts.grid.size, np.float32, np.nan)
    raster[counts.overlap.cell] = 0
    raster[flagged] = 1
    write_geotiff(path, counts.grid, [path.stem], lambda _: raster.reshape(counts.grid.shape))


def save_map(folder: Path, counts: CountMap) -> None:
    """Store all that `read_map` needs."""
    folder.mkdir(parents=True)
    units, overlap, grid = counts.units, counts.overlap, counts.grid
    layout = {
        "crs": grid.crs.to_wkt(),
        "transform": grid.transform[:6],
        "shape": grid.shape,
        "times": counts.times.names,
        "timezone": counts.times.zone,
        "time_kind": counts.times.kind,
        "groups": list(counts.groups),
        "family": counts.family,
    }
    (folder / "layout.json").write_text(json.dumps(layout, indent=2), "utf-8")
    columns = {"id": units.ids} | ({} if units.parent is None else {"parent": units.parent})
    gpd.GeoDataFrame(columns, geometry=units.geometry).to_parquet(folder / "units.parquet")
    arrays = {
        "starts": overlap.starts,
        "cell": overlap.cell,
        "area": overlap.area,
        "counts": counts.counts,
        "unit_counts": units.counts,
    }
    if counts.expected is not None:
        arrays["expected"] = counts.expected
    for index, (name, pieces) in enumerate(counts.groups.items(), start=1):
        arrays |= {f"counts_{index}": pieces, f"unit_counts_{index}": units.groups[name]}
    for name, array in arrays.items():
        write_array(folder / f"{name}.npy", array)


def read_array(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def read_map(folder: Path) -> CountMap:
    """The inverse of `save_map`. Its arrays stay on disk."""

    def array(name: str) -> np.ndarray:
        return read_array(folder / f"{name}.npy")

    layout = json.loads((folder / "layout.json").read_text("utf-8"))
    grid = Grid(CRS(layout["crs"]), Affine(*layout["transform"]), tuple(layout["shape"]))
    frame = gpd.read_parquet(folder / "units.parquet")
    groups = dict(enumerate(layout.get("groups", ()), start=1))
    units = Units(
        frame["id"].to_numpy(object),
        frame.geometry,
        array("unit_counts"),
        Times.from_names(layout["times"], layout["timezone"], layout.get("time_kind")),
        frame["parent"].to_numpy(object) if "parent" in frame else None,
        {name: array(f"unit_counts_{index}") for index, name in groups.items()},
    )
    overlap = Overlap(grid, array("starts"), array("cell"), array("area"))
    counts, steps = array("counts"), len(units.times)
    found = counts.shape, units.counts.shape, overlap.starts[len(units) :].tolist()
    if found != ((len(overlap), steps), (len(units), steps), [len(overlap.area)]):
        raise ValueError("its files come from different runs")
    parts = {name: array(f"counts_{index}") for index, name in groups.items()}
    if (family := layout.get("family")) is None:
        return CountMap(units, overlap, counts, parts)
    require_choice("family", family, FAMILIES)
    expected = array("expected") if (folder / "expected.npy").exists() else None
    return CountMap(units, overlap, counts, parts, family, expected)


def check_pieces(counts: CountMap) -> None:
    """What shows damage in a run that recorded no checksums."""
    units, cell = counts.units, counts.overlap.cell
    for part in stretches(len(cell) - 1):
        repeats = part.start + 1 + np.flatnonzero(cell[1:][part] == cell[:-1][part])
        if not np.isin(repeats, counts.overlap.starts).all():
            raise ValueError("a unit has the same cell twice")
    # With `allocate_from = "parent"`, only the parents' totals were kept.
    ids, zone = np.unique(units.ids if units.parent is None else units.parent, return_inverse=True)
    for each in (counts, *map(counts.group, counts.groups)):
        known = np.isfinite(each.units.counts)
        given, mapped = (
            sum_by(zone, np.where(known, totals, 0), len(ids))
            for totals in (each.units.counts, each.unit_totals())
        )
        if not np.allclose(mapped, given, rtol=1e-6, atol=1e-9):
            raise ValueError("its pieces do not add up to the units' counts")
