import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydantic import Field

from finegrid.core.layers import Layer
from finegrid.core.region import Region
from finegrid.core.times import STATIC, Times
from finegrid.covariates.base import Covariate
from finegrid.covariates.registry import KINDS
from finegrid.runtime.errors import InputError
from finegrid.runtime.messages import recording
from tests.builders import X0, box
from tests.covariates.inputs import GRID, UNITS, bind, build, frame, grid_in, lines, points, tif

READS = []


class Easting(Covariate):
    path: str = Field(description="A file that holds a factor.")
    shape: tuple[int, int] | None = None

    def read(self, site):
        READS.append(self.path)
        site.warn("an oddity of 100%")
        with open(self.path) as file:  # noqa: PTH123
            return float(file.read())

    def layers(self, window, factor):
        x, _ = window.centres(np.arange(window.size))
        return {Layer(""): factor * (x - X0).reshape(self.shape or window.shape)}


@pytest.fixture
def factor(tmp_path, monkeypatch):
    monkeypatch.setenv("FINEGRID_CACHE", str(tmp_path / "cache"))
    READS.clear()
    path = tmp_path / "factor.txt"
    path.write_text("2")
    return path


def easting(path, **keys):
    return Easting(path=str(path), **keys).bind("east", UNITS, GRID, STATIC)


def test_a_plug_in_is_named_and_reaches_the_region(factor):
    region = Region.build(UNITS, GRID, [easting(factor, set="place")])
    assert region.layers == (Layer("east", set="place"),)
    np.testing.assert_allclose(region.panel.ravel(), [500, 1500])


def test_a_hit_reads_nothing_and_says_the_same_once(factor, caplog):
    windows = [GRID.window(0, 0, 4, 10), GRID.window(4, 0, 8, 10)]
    built, recalled = (list(map(easting(factor), windows)) for _ in range(2))
    np.testing.assert_equal(built, recalled)
    assert len(READS) == 1
    assert caplog.messages == ["Covariate 'east': an oddity of 100%"] * 2


def test_changed_content_and_damaged_entries_are_rebuilt(factor):
    easting(factor)(GRID)
    (entry,) = (factor.parent / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:200])
    assert easting(factor)(GRID)[Layer("east", set="east")][0, 0] == 100
    easting(factor)(GRID)
    assert len(READS) == 2
    factor.write_text("3")
    assert easting(factor)(GRID)[Layer("east", set="east")][0, 0] == 150


def test_keys_and_data_in_memory_are_part_of_the_identity():
    shops = points([(250, 250)])
    first = build("pois", shops, measures="density")["it"]
    assert build("pois", shops, measures="density", bandwidth=50)["it"].max() > 2 * first.max()
    assert (
        build("pois", shops.translate(100), measures="density")["it"].argmax() == first.argmax() + 1
    )


def test_threads_share_one_read_and_a_copy_gives_the_same(factor):
    bound = easting(factor)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(bound, [GRID.window(row, 0, row + 1, 10) for row in range(8)]))
    assert len(READS) == 1
    np.testing.assert_equal(pickle.loads(pickle.dumps(bound))(GRID), bound(GRID))


def test_a_wrong_shape_names_the_class(factor):
    with pytest.raises(InputError, match=r"Easting.layers gave 'east' the shape \(10, 8\)"):
        easting(factor, shape=(10, 8))(GRID)


def test_warnings_are_printed_when_logging_is_not_set_up(monkeypatch, capsys):
    logger = logging.getLogger("finegrid")
    monkeypatch.setattr(logger, "propagate", False)
    monkeypatch.setattr(logger, "handlers", [])
    with recording():
        logger.warning("still heard")
    assert capsys.readouterr().err == "still heard\n"


@pytest.mark.parametrize("kind", KINDS.names())
def test_every_key_is_described_and_a_wrong_one_refused(kind):
    assert all(field.description for field in KINDS[kind].model_fields.values())
    with pytest.raises(InputError, match="Did you mean 'path'"):
        KINDS[kind](pth="a")


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("entries")
    xy, use = rng.uniform(-100, 1000, (40, 2)), rng.choice(["a", "b"], 40)
    plots = frame([box(x, y, x + 130, y + 70) for x, y in xy], use=use, n=rng.integers(1, 9, 40))
    codes = tif(folder / "codes.tif", rng.integers(0, 3, (27, 34), np.uint8), pixel=30)
    stack = tif(folder / "stack.tif", rng.random((2, 5, 6)), pixel=170, labels=["6", "7"])
    roads = lines(rng.uniform(0, 900, (6, 3, 2)), use=use[:6])
    lights = tif(folder / "lights.tif", rng.random((5, 6)), pixel=170, labels=["2020"])
    everything = ["count", "density", "distance"]
    return {
        "activity": (points(xy, hour=[6, 7] * 20), {"time": "hour"}),
        "terrain": (stack, {"band": 1}),
        "landcover": (codes, {}),
        "roads": (roads, {"category": "use", "measures": ["length", "distance"]}),
        "buildings": (plots, {"category": "use", "floors": "n"}),
        "pois": (points(xy, use=use), {"category": "use", "measures": everything}),
        "raster": (stack, {"nature": "amount"}),
        "polygons": (plots, {"attribute": "n"}),
        "mask": (plots, {}),
        "nightlights": (lights, {"ceiling": 0.8}),
        "points": (points(xy, n=rng.random(40)), {"value": "n", "statistic": "max"}),
        "landuse": (plots.assign(p_homes=rng.random(40)), {}),
        "landscape": (codes, {"classes": {"impervious": [1], "vegetation": [2]}, "metrics": "PD"}),
        "texture": (tif(folder / "nir.tif", rng.random((27, 34)) ** 9, pixel=30), {}),
    }


@pytest.mark.parametrize("grid", [GRID, grid_in(4326, 0.001)], ids=["metres", "degrees"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS.names() if kind != "imagery"])
def test_windows_are_slices_of_the_whole(kind, grid, entries):
    path, keys = entries[kind]
    bound = bind(kind, path, Times((6, 7)), grid, **keys)
    whole = bound(grid)
    assert all(np.nanmax(values) > 0 for values in whole.values())
    for top, left, bottom, right in [(0, 0, 1, 1), (3, 2, 8, 7)]:
        part = bound(grid.window(top, left, bottom, right))
        assert list(part) == list(whole)
        for layer, values in whole.items():
            expected = values[..., top:bottom, left:right]
            np.testing.assert_allclose(part[layer], expected, rtol=1e-5, atol=1e-8)
    described = bound.describe()
    assert (KINDS.name_of(type(bound.covariate)), described["crs"]) == (kind, "EPSG:32632")
    assert 0 < described["covered"] <= 1
    assert list(bound.fingerprints) == ["path"]
