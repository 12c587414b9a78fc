"""What holds for every model on any town: random polygons, grids, CRSs, counts and covariates."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from finegrid import MODELS, NotApplicable, Study, make_map
from tests.builders import CRS, X0, Y0
from tests.covariates.inputs import FEET

SIDE = 1200
QUICK = ("area", "proportional", "lm", "additive")
# The only reasons for which a model may decline a town that has covariates.
FAIR_REFUSALS = ("units", "sites", "centre")


@dataclass(frozen=True)
class Town:
    """A recipe, so that a failure prints as a line that rebuilds it."""

    seed: int
    units: int
    layout: str
    counts: str
    steps: int
    crs: str | int
    resolution: float

    def shapes(self, rng):
        if self.layout == "rings":
            radii = np.linspace(0, SIDE / 2, self.units + 1)
            discs = shapely.buffer(shapely.Point(SIDE / 2, SIDE / 2), radii)
            return shapely.difference(discs[1:], discs[:-1])
        if self.layout == "strips":
            edges = np.linspace(0, SIDE, self.units + 1)
            return shapely.box(edges[:-1], 0, edges[1:], SIDE / 4)
        square = shapely.box(0, 0, SIDE, SIDE)
        seeds = shapely.multipoints(rng.uniform(0, SIDE, (self.units, 2)))
        cells = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=square))
        shapes = shapely.intersection(cells, square) if self.units > 1 else np.array([square])
        if self.layout == "islands":
            radii = 10 ** rng.uniform(-1, 2.5, self.units)
            return shapely.intersection(shapes, shapely.buffer(shapely.centroid(shapes), radii))
        return shapes

    def people(self, rng):
        size = self.units, self.steps
        people = rng.lognormal(5, 1.5, size).round()
        if self.counts == "gaps":
            people[1:][rng.random(size)[1:] < 0.3] = np.nan
        return {
            "zero": np.zeros(size),
            "equal": np.full(size, 100.0),
            "sparse": people * (rng.random((self.units, 1)) < 0.3),
            "huge": people * 1e9,
            "tiny": people * 1e-9,
        }.get(self.counts, people)

    def frames(self):
        """Units with a column of counts per hour, and buildings, which also stand for POIs."""
        rng = np.random.default_rng(self.seed)
        corner = np.array([X0, Y0]) + rng.uniform(0, 100, 2)

        def placed(shapes):
            return gpd.GeoSeries(shapes, crs=CRS).translate(*corner).to_crs(self.crs)

        shapes = self.shapes(rng)
        hours = {f"H{6 + step}": column for step, column in enumerate(self.people(rng).T)}
        ids = [str(id_) for id_ in rng.choice(1000, self.units, replace=False)]
        units = gpd.GeoDataFrame({"id": ids, **hours}, geometry=placed(shapes))
        inside = shapely.get_coordinates(shapely.point_on_surface(shapes[0]))
        x, y = np.vstack([inside, SIDE * rng.beta(2, 2, (40, 2))]).T
        uses = rng.choice(["home", "shop", "rare"], len(x), p=[0.7, 0.27, 0.03])
        plots = placed(shapely.box(x - 8, y - 8, x + 8, y + 8))
        return units, gpd.GeoDataFrame({"use": uses}, geometry=plots)

    def study(self, units, buildings):
        return Study(
            units={"path": units, "id": "id"},
            counts={"path": pd.DataFrame(units.drop(columns="geometry"))[::-1]},
            grid={"resolution": self.resolution},
            covariates={
                "built": {"kind": "buildings", "path": buildings},
                "pois": {"kind": "pois", "path": buildings, "category": "use"},
            },
            models={"rf": {"trees": 20}, "csfc": {"trees": 20}},
        )


towns = st.builds(
    Town,
    seed=st.integers(0, 10_000),
    units=st.sampled_from([12, 1, 2, 3, 4, 5, 8, 9, 10]),
    layout=st.sampled_from(["voronoi", "rings", "strips", "islands"]),
    counts=st.sampled_from(["plain", "zero", "equal", "sparse", "gaps", "huge", "tiny"]),
    steps=st.integers(1, 3),
    crs=st.sampled_from([CRS, 4326, 3857, 3035, FEET]),
    resolution=st.sampled_from([100, 73.5, 250, 5000]),
)


def assert_sound(town, models):
    units, buildings = town.frames()
    study = town.study(units, buildings)
    shuffled = town.study(*(each.sample(frac=1, random_state=1) for each in (units, buildings)))
    given = units.set_index("id").drop(columns="geometry").sort_index().to_numpy()
    for model in models:
        try:
            mapped = make_map(study, model).map
        except NotApplicable as refusal:
            assert model not in QUICK
            assert any(word in str(refusal) for word in FAIR_REFUSALS), refusal
            continue
        known = np.isfinite(given)
        assert_allclose(mapped.unit_totals()[known], given[known], rtol=1e-9, err_msg=model)
        assert np.isfinite(mapped.counts).all(), model
        assert mapped.counts.min() >= 0, model
        assert_allclose(np.nansum(mapped.raster()), mapped.counts[:, 0].sum(), rtol=1e-9)
        again = make_map(shuffled, model).map
        assert_allclose(
            again.counts, mapped.counts, 1e-4, 1e-6 * mapped.counts.max(), err_msg=model
        )


@settings(max_examples=8)
@given(towns)
def test_simple_models_keep_totals_whatever_the_town_and_the_row_order(town):
    assert_sound(town, QUICK)


@pytest.mark.slow
@settings(max_examples=20)
@example(Town(8989, 12, "voronoi", "huge", 2, CRS, 5000))
@example(Town(9338, 10, "rings", "gaps", 2, 3035, 250))
@given(towns)
def test_every_model_keeps_totals_whatever_the_town_and_the_row_order(town):
    assert_sound(town, MODELS.names())
