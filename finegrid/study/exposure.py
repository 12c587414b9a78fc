"""[exposure]: who is at risk, from polygons, a raster or a run, on the pieces of a study."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from scipy import sparse

from finegrid.analysis.zones import Zones
from finegrid.core.allocation import allocate, predict_pieces
from finegrid.core.arrays import Bools, Floats, ratio
from finegrid.core.grid import Grid
from finegrid.core.maps import CountMap
from finegrid.core.overlap import Overlap
from finegrid.core.region import Region
from finegrid.core.units import Units
from finegrid.covariates.raster import RasterLayers, is_raster
from finegrid.io.stored_map import check_pieces, read_map
from finegrid.io.vectors import read_features
from finegrid.runtime.errors import InputError, listing
from finegrid.study.settings import ExposureSettings
from finegrid.uncertainty.calibration import calibrated
from finegrid.uncertainty.draws import Draws
from finegrid.uncertainty.rates import SURFACES, draw_factors
from finegrid.uncertainty.storage import read_draws

if TYPE_CHECKING:
    from finegrid.study.document import Study

# Polygons that share their borders lose a hair of each other to rounding.
HAIR = 1e-3
Drawing = Callable[[], Draws | None]


@dataclass(frozen=True, eq=False)
class Exposure:
    """`amounts` has one for each piece of `overlap`. `factors` gives draws of them, if unsure."""

    overlap: Overlap
    amounts: Floats
    factors: Callable[[], Floats | None] = lambda: None


def load_exposure(study: "Study", settings: ExposureSettings, region: Region) -> Exposure:
    """The exposure on the pieces of a study's region, checked against its cases."""
    path, overlap = settings.path, predict_pieces(region, lambda c: np.zeros((len(c), 1)))[0]
    name = path.name if isinstance(path, Path) else "[exposure]"
    if isinstance(path, Path) and (path / "pieces").is_dir():
        exposure = _carried(*_of_run(path, region.grid), region.units, overlap)
    elif settings.count is not None:
        exposure = _carried(*_of_polygons(study, settings, region), region.units, overlap)
    elif is_raster(path):
        exposure = Exposure(overlap, _of_raster(settings, region, name))
    else:
        raise InputError(
            f'{name} is no raster or run folder. For polygons, add count = "COLUMN" to [exposure].'
        )
    units, totals = region.units, overlap.totals(exposure.amounts)
    most = np.nan_to_num(units.counts).max(axis=1)
    remedy = "Check that it covers the units, and counts the people whom the cases are of."
    _refuse(units, (most > 0) & (totals <= 0), f"{name} has nobody at risk for the cases", remedy)
    if not totals.any():
        raise InputError(f"{name} has nobody at risk in any unit. {remedy}")
    if settings.family == "binomial":
        remedy = 'Correct them or, if one person can be several cases, set family = "poisson".'
        _refuse(units, most > (1 + HAIR) * totals, f"{name} has fewer people than cases", remedy)
        exposure.amounts[:] *= np.repeat(ratio(most, totals).clip(1), np.diff(overlap.starts))
    return exposure


def _refuse(units: Units, wrong: Bools, fault: str, remedy: str) -> None:
    if wrong.any():
        raise InputError(f"{fault} in units {listing(units.ids[wrong])}. {remedy}")


def _of_raster(settings: ExposureSettings, region: Region, name: str) -> Floats:
    keys = settings.model_dump(include={"crs", "nodata", "band", "variable"})
    raster = RasterLayers(path=settings.path, nature="amount", absent="zero", timed=False, **keys)
    units, grid = region.units, region.grid
    people = Region.build(units, grid, [raster.bind("exposure", units, grid, units.times)])
    if len(people.layers) > 1:
        raise InputError(f"{name} has {len(people.layers)} bands. Choose one with `band`.")
    negative = people.integrate(lambda cells: -cells.matrix().clip(max=0))[:, 0] > 0
    _refuse(units, negative, f"{name} is negative", "Correct it, or declare that as `nodata`.")
    return predict_pieces(people, lambda cells: cells.matrix())[1][:, 0].copy()


def _of_run(folder: Path, grid: Grid) -> tuple[CountMap, Drawing]:
    try:
        counts = read_map(folder / "pieces")
        check_pieces(counts)
        has_draws = (folder / "pieces" / "draws.json").exists()
        draws = read_draws(folder / "pieces", counts) if has_draws else None
    except (OSError, ValueError, LookupError, TypeError, EOFError) as error:
        raise InputError(f"{folder} holds no whole map ({error}). Make it again.") from None
    if len(counts.times) > 1:
        raise InputError(f"{folder} has several time steps, and an exposure one. Map one of them.")
    aligned = grid.window(*grid.offset(counts.grid), 0, 0).transform
    if counts.grid.crs != grid.crs or not np.allclose(
        aligned[:6], counts.grid.transform[:6], 1e-12
    ):
        raise InputError(
            f"{folder} has other cells than the study. Under [grid], replace `resolution` with "
            f'like = "{(folder / "map.tif").as_posix()}".'
        )
    return counts, lambda: draws


def _of_polygons(
    study: "Study", settings: ExposureSettings, region: Region
) -> tuple[CountMap, Drawing]:
    """Their map, by the study's covariates. It may reach past the study's grid."""
    columns, cases = [str(settings.count)], region.units
    features = read_features(settings.path, columns=columns, options=settings, geometry="polygon")
    shapes = features.to_crs(region.grid.crs).geometry.make_valid()
    unit, row = shapes.sindex.query(cases.geometry, predicate="intersects")
    meets = shapely.area(shapely.intersection(cases.geometry.values[unit], shapes.values[row])) > 0
    unit, row, people = unit[meets], row[meets], features.numbers(columns[0])
    if not len(row):
        raise InputError(f"{features.name} lies outside the units. Check its place and its CRS.")
    wrong = np.isin(np.arange(len(cases)), unit[~(np.isfinite(people) & (people >= 0))[row]])
    fault = f"{features.name} has a negative or blank {settings.count!r}"
    _refuse(cases, wrong, fault, "Give the number at risk, or 0.")

    rows = np.unique(row)
    # Unlike units, they may overlap: the people of both are then at risk there.
    ids = np.array([f"row {each + 1:6}" for each in rows], object)
    units = Units(ids, shapes.iloc[rows].reset_index(drop=True), people[rows, None])
    grid = region.grid.around(units.geometry)
    sources = [each.bind(name, units, grid, cases.times) for name, each in study.covariates.items()]
    at_risk = Region.build(units, grid, sources)
    at_risk = at_risk.select(layer for layer in at_risk.layers if not layer.timed)
    fitted = study.replace(day_by_day=False).model(settings.model).fit(at_risk)
    counts = allocate(at_risk, fitted.predict)
    return counts, lambda: calibrated(counts, fitted, at_risk, SURFACES, study.seed)[0]


def _carried(source: CountMap, drawing: Drawing, units: Units, overlap: Overlap) -> Exposure:
    """A map on the same cells, with each of its pieces shared among the units that meet it."""
    zones, own, grid = Zones.on(source, units.geometry), source.overlap, overlap.grid
    pieces: Any = np.ones(len(own)), np.arange(len(own)), own.starts
    taken = (zones.partial + zones.whole @ sparse.csr_array(pieces)).tocoo()
    corner = np.array(grid.offset(source.grid))[:, None]
    place = np.divmod(own.cell[taken.col], source.grid.shape[1]) + corner
    cell = np.ravel_multi_index(place, grid.shape, mode="clip")
    piece = overlap.matrix(np.arange(1, len(overlap) + 1))[taken.row, cell] - 1
    entries = taken.data[piece >= 0], (piece[piece >= 0], taken.col[piece >= 0])
    carry = sparse.csr_array(entries, shape=(len(overlap), len(own)))
    amounts = carry @ source.counts[:, 0]
    return Exposure(overlap, amounts, lambda: draw_factors(drawing(), carry))
