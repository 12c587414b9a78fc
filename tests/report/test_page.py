import base64
import re
import zlib

import numpy as np
import pandas as pd
import pytest

from finegrid.core.allocation import allocate
from finegrid.models.contract import toy_region
from finegrid.models.linear import Linear
from finegrid.report import viewer
from finegrid.report.maps import map_figure
from finegrid.report.overview import Overview
from finegrid.report.page import Chart, Page, Section, Table
from finegrid.report.style import panels, styled
from finegrid.report.viewer import MapViewer
from tests.report.towns import HOSTILE


@pytest.fixture(scope="module")
def counts():
    region = toy_region(steps=2).subset(np.arange(30))
    return allocate(region, Linear().fit(region).predict)


def decoded(data, layer, step):
    layer = data["layers"][layer]
    low, high = np.frombuffer(
        zlib.decompress(base64.b64decode(layer["frames"][step])), "u1"
    ).reshape(2, -1)
    code = (low + 256.0 * high).reshape(data["height"], data["width"])
    return np.select(
        [code == 0, code == 1], [np.nan, 0], layer["least"] * layer["growth"] ** (code - 2)
    )


def test_text_stays_text_everywhere_and_tables_are_written_whole(tmp_path):
    @styled
    def figure():
        drawn, [axes] = panels()
        axes.set_title(HOSTILE)
        return drawn

    frame = pd.DataFrame({HOSTILE: [HOSTILE, "=1+1"] * 150, "x": np.arange(300) / 7})
    blocks = [HOSTILE, Chart(figure(), HOSTILE), Table("../a b", frame, HOSTILE)]
    manifest = {"notes": [{"level": "warning", "text": HOSTILE}], "study": {"name": HOSTILE}}
    page = Page(HOSTILE, [Section(HOSTILE, blocks, [HOSTILE], [HOSTILE])], manifest)
    html = page.write(tmp_path).read_text("utf-8")
    assert "<script" not in html
    assert re.search(r"<text[^>]*>柏市 &lt;script&gt;window.broken=1&lt;/script&gt; \$x_\$<", html)
    assert html.count("<tr>") == 201
    written = pd.read_csv(tmp_path / "tables" / "a_b.csv")
    assert written[HOSTILE].tolist() == [HOSTILE, "'=1+1"] * 150
    assert html == page.html()


def test_the_viewer_holds_every_cell_to_a_quarter_percent(counts):
    data = MapViewer(counts, {"SD": lambda step: np.sqrt(counts.raster(step))}).data()
    np.testing.assert_allclose(decoded(data, 0, 1), counts.raster(1), rtol=0.0025, atol=1e-4)
    np.testing.assert_allclose(decoded(data, 1, 0) ** 2, counts.raster(0), rtol=0.005, atol=1e-4)


def test_a_large_map_is_averaged_down_to_its_budget(counts, monkeypatch):
    monkeypatch.setattr(viewer, "MOST_VALUES", 300)
    data = MapViewer(counts).data()
    blocks = np.ma.masked_invalid(counts.raster(0)).reshape(10, 3, 10, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(decoded(data, 0, 0), blocks.filled(np.nan), rtol=0.0025)


@pytest.mark.slow
def test_a_map_of_noise_that_fills_the_budget_leaves_room_in_25_mb():
    region = toy_region(steps=18, side=int((viewer.MOST_VALUES / 18) ** 0.5))
    rng = np.random.default_rng(0)
    noise = allocate(region, lambda cells: rng.lognormal(0, 2, (len(cells), 18)))
    assert 10e6 < len(Page("", [Section("", [MapViewer(noise)])]).html().encode()) < 20e6


def test_pieces_and_rasters_give_the_same_picture_at_ragged_edges(counts):
    view = Overview(counts, 7)
    assert view.shape == (5, 5)
    np.testing.assert_allclose(view.pieces(counts.counts[:, 0]), view.raster(counts.raster(0)))


def test_a_figure_shows_its_time_step(counts):
    axes = map_figure(counts, 1).axes[0]
    np.testing.assert_allclose(axes.images[0].get_array().filled(np.nan), counts.raster(1))
    assert axes.get_title("left") == "07:00"
