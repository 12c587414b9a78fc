"""The contract that every model keeps, as a suite that plug-in authors can run too."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import geopandas as gpd
import numpy as np
import shapely
from scipy import ndimage
from sklearn.base import clone

from finegrid.core.allocation import allocate
from finegrid.core.arrays import Floats
from finegrid.core.grid import Grid
from finegrid.core.layers import ArrayLayers, Layer
from finegrid.core.overlap import cell_shares
from finegrid.core.region import Region
from finegrid.core.times import STATIC, Times
from finegrid.core.units import Units
from finegrid.models.base import Model, Predictive, Probabilistic
from finegrid.models.corrections import Corrected
from finegrid.models.daily import day_by_day
from finegrid.models.robust import Robust
from finegrid.models.wrapper import innermost
from finegrid.runtime.errors import InputError


def toy_region(
    *,
    units: int = 40,
    steps: int = 1,
    side: int = 30,
    seed: int = 0,
    awkward: bool = False,
    block_cells: int | None = None,
) -> Region:
    """A small simulated town of `side` x `side` cells, whose people live in its floor area.

    An `awkward` one adds a constant, a duplicated and a nearly empty layer, and nodata.
    """
    rng = np.random.default_rng(seed)
    corner = np.array([500_000, 5_000_000])
    frame = shapely.box(*corner, *(corner + 100 * side))
    seeds = shapely.multipoints(corner + rng.uniform(0, 100 * side, (units, 2)))
    polygons = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=frame))
    geometry = gpd.GeoSeries(shapely.intersection(polygons, frame), crs=32632)
    grid = Grid.covering(geometry, 100)

    def field() -> Floats:
        smooth = ndimage.gaussian_filter(rng.normal(size=grid.shape), 3)
        return smooth / smooth.std()

    built = 1 / (1 + np.exp(-2 * field()))
    floors = 3000 * built * rng.gamma(2, 0.5, grid.shape) * (rng.random(grid.shape) < built)
    shops = rng.poisson(floors / 2000).astype(float)
    rhythm = np.sin(np.arange(steps) / 2)[:, None, None]
    people = floors / 40 * np.exp(0.15 * field()) * (1 - 0.3 * rhythm) + 10 * shops * (1 + rhythm)
    arrays = {
        Layer("phones", "amount", "activity", "activity", timed=True): rng.poisson(people / 5 + 1),
        Layer("altitude", "level", "land"): 100 + 10 * field(),
        Layer("built", "share", "land"): built,
        Layer("floors", "amount", "buildings", "footprint"): floors,
        Layer("shops", "amount", "pois", "poi"): shops,
    }
    if awkward:
        arrays[Layer("constant", "level", "awkward")] = np.full(grid.shape, 7.0)
        arrays[Layer("twin", "amount", "awkward")] = floors
        arrays[Layer("rare", "amount", "awkward")] = 1.0 * (floors == floors.max())
        arrays[Layer("gaps", "level", "awkward")] = np.where(built > 0.8, np.nan, field())
    counts = cell_shares(geometry, grid) @ people.reshape(steps, -1).T
    times = Times.from_labels(range(6, 6 + steps)) if steps > 1 else STATIC
    ids = [f"u{unit:03d}" for unit in range(units)]
    parent = [f"p{int(x - corner[0]) * 4 // (100 * side)}" for x in geometry.centroid.x]
    town = Units.create(ids, geometry, counts, times=times, parent=parent)
    return Region.build(town, grid, [ArrayLayers(grid, arrays)], block_cells=block_cells)


def check_model(model: Model) -> None:
    """Raise `AssertionError`, naming the rule, if a model breaks the contract."""
    for check in CHECKS:
        try:
            check(clone(model))
        except AssertionError as broken:
            raise AssertionError(f"{type(model).__name__}: {check.__doc__}\n{broken}") from broken


def _predict_checked(model: Model, region: Region) -> Floats:
    cells = region.cells()
    density = model.predict(cells)
    assert density.shape == (len(cells), len(region.times)), f"The shape is {density.shape}."
    assert np.isfinite(density).all(), "Some densities are not finite."
    assert density.min() >= 0, "Some densities are negative."
    return density


def _keeps_totals(model: Model) -> None:
    """It fits one time step, leaves its parameters alone, and its map keeps the totals."""
    region = toy_region()
    parameters = repr(model.get_params())
    assert model.fit(region) is model, "fit must return self."
    assert repr(model.get_params()) == parameters, "fit changed a parameter."
    _predict_checked(model, region)
    np.testing.assert_allclose(allocate(region, model.predict).unit_totals(), region.counts, 1e-9)


def _predicts_other_units(model: Model) -> None:
    """It predicts unseen units at a sensible level, the same in any batch or after pickling."""
    region = toy_region(steps=3)
    model.fit(region.subset(np.arange(30)))
    unseen = region.subset(np.arange(30, 40))
    density = _predict_checked(model, unseen)
    level = unseen.integrate(model.predict).sum() / unseen.counts.sum()
    assert 1 / 3 < level < 3, f"It predicts {level:.2g} times their count."
    tolerance = {"rtol": 1e-4, "atol": 1e-5 * density.max()}
    cells = region.cells()
    np.testing.assert_allclose(model.predict(cells)[cells.unit >= 30], density, **tolerance)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict(unseen.cells()), density, **tolerance)
    if isinstance(model, Probabilistic):
        draws = model.sample(unseen.cells(), 3, seed=1)
        assert draws.shape == (3, *density.shape), f"Draws have the shape {draws.shape}."
        whole = model.sample(cells, 3, seed=1)
        np.testing.assert_allclose(whole[:, cells.unit >= 30], draws, **tolerance)


def _copes_with_awkward_data(model: Model) -> None:
    """It copes with zero and missing counts, an unobserved step and degenerate layers."""
    region = toy_region(steps=3, awkward=True)
    counts = region.counts.copy()
    counts[:3], counts[5, 0], counts[:, 1] = 0, np.nan, np.nan
    _predict_checked(model.fit(region.with_counts(counts)), region)


def _is_repeatable_in_blocks(model: Model) -> None:
    """A second fit, on the same region cut into blocks, gives the same map."""
    whole, cut = toy_region(), toy_region(block_cells=400)
    first = allocate(whole, model.fit(whole).predict).raster()
    second = allocate(cut, clone(model).fit(cut).predict).raster()
    np.testing.assert_allclose(second, first, rtol=1e-3, atol=1e-4 * first.max())


def _withstands_one_odd_unit(model: Model) -> None:
    """A crowd that nothing explains moves little of the count in units that it does not touch."""
    inner = innermost(model)
    if isinstance(inner, Robust) and not inner.is_robust:
        return
    region = toy_region()
    prison = int(region.counts.argmin())
    counts = region.counts.copy()
    counts[prison] += counts.sum() / 3
    outlines = region.units.geometry
    others = region.subset(outlines.disjoint(outlines.iloc[prison]).to_numpy())

    def mapped(training: Region) -> Floats:
        return allocate(others, clone(model).fit(training).predict).counts

    # Leaving a unit out changes a model's random choices too, which is not that unit's doing.
    without = region.subset(np.arange(len(region)) != prison)
    odd = mapped(region.with_counts(counts))
    moved = min(np.abs(odd - mapped(each)).sum() for each in (region, without)) / (2 * odd.sum())
    # A model that only averages over units is swayed, and one that extrapolates is wrecked.
    most = 0.05 if isinstance(inner, Robust) else 0.15
    assert moved < most, f"It moves {moved:.0%}, and may move {most:.0%}. Derive it from Robust."


def _refuses_other_regions(model: Model) -> None:
    """It refuses to predict before a fit, and for another grid, time steps or layers."""
    region = toy_region(steps=2)
    _require_refusal(partial(model.predict, region.cells()), "before a fit")
    model.fit(region)
    later = region.units.with_counts(region.counts, Times.from_labels([20, 21]))
    others = {
        "on another grid": toy_region(steps=2, side=20),
        "at other time steps": replace(region, units=later),
        "with a layer missing": region.select(region.layers[1:]),
    }
    for where, other in others.items():
        _require_refusal(partial(model.predict, other.cells()), where)
        if isinstance(model, Probabilistic):
            _require_refusal(partial(model.sample, other.cells(), 2), where)


def _require_refusal(predict: Callable[[], Floats], where: str) -> None:
    try:
        predict()
    except InputError:
        return
    except Exception as error:
        raise AssertionError(f"It fails {where}, with no InputError: {error!r}") from error
    raise AssertionError(f"It predicts {where}.")


def _loses_nothing_in_wrappers(model: Model) -> None:
    """It offers all that a model inside it does, and a wrapper around it loses nothing."""
    region = toy_region(steps=2)
    nested = [day_by_day(Corrected(clone(model), ["filter"])), model]
    if isinstance(inner := model.get_params(deep=False).get("model"), Model):
        nested.append(clone(inner))
    offers = [_offers(each.fit(region), region) for each in nested]
    for wrapper, outside, inside in zip(nested, offers, offers[1:], strict=False):
        lost = ", ".join(sorted(inside - outside))
        assert not lost, f"{type(wrapper).__name__} drops {lost}. Derive wrappers from Wrapper."


def _offers(model: Model, region: Region) -> set[str]:
    """What a fitted model offers besides `predict`, in words."""
    offered = {
        "the summary": bool(model.summary()),
        "the posterior": isinstance(model, Probabilistic),
        "the distribution of counts": isinstance(model, Predictive)
        and model.count_quantiles(region, np.array([0.5])) is not None,
        "the quick refit": repr(model.for_refits().get_params()) != repr(model.get_params()),
    }
    return {
        *(name for name, present in offered.items() if present),
        *(f"the table {name}" for name in model.tables()),
        *(f"the dataset {name}" for name in model.datasets()),
        *(f"the flag {flag.name}" for flag in model.flags()),
    }


CHECKS: tuple[Callable[[Model], None], ...] = (
    _keeps_totals,
    _predicts_other_units,
    _copes_with_awkward_data,
    _is_repeatable_in_blocks,
    _withstands_one_odd_unit,
    _refuses_other_regions,
    _loses_nothing_in_wrappers,
)
