"""The real pretrained network. PyTorch is imported inside the tests, since it is optional."""

import geopandas as gpd
import numpy as np
import pytest
import shapely

from finegrid import InputError, Study, load_run, make_map
from finegrid.core.times import Times
from tests.covariates.inputs import GRID, bind, build, tif
from tests.studies import frame, study_of

pytestmark = [pytest.mark.imagery, pytest.mark.slow]
TIMM = "timm/resnet50.a1_in1k"
QUICK = {"size": 32, "epochs": 3, "components": 4}


def hub_file(name):
    from finegrid.covariates.imagery.resnet import _download

    return _download(name)


@pytest.fixture(scope="module")
def backbone():
    from finegrid.covariates.imagery.resnet import Backbone

    return Backbone(TIMM)


def town(folder, seed):
    """An image that is striped where a proxy is high, and that proxy."""
    rng = np.random.default_rng(seed)
    built = rng.random(GRID.shape) < 0.5
    stripes = np.kron(built, np.tile([[0.0], [1.0]], (4, 8))) * rng.uniform(0.7, 1, (64, 80))
    image = stripes + rng.normal(0, 0.05, (3, 64, 80))
    proxy = 10 * built + rng.random(GRID.shape)
    return tif(folder / f"{seed}.tif", image, 12.5), tif(folder / f"p{seed}.tif", proxy), built


def separation(component, built):
    return np.corrcoef(component.ravel(), built.ravel())[0, 1]


@pytest.mark.parametrize("name", [TIMM, "microsoft/resnet-50"])
def test_the_network_is_the_one_that_the_weights_were_trained_as(name):
    """With its own classifier it knows a cup of coffee, which no wrong wiring would allow."""
    import torch
    from skimage.data import coffee

    from finegrid.covariates.imagery.resnet import load_resnet, prepared, read_tensors

    tensors = read_tensors(hub_file(name))
    head = "fc" if name == TIMM else "classifier.1"
    photo = torch.tensor(coffee()[::2, 100:500:2] / 255, dtype=torch.float32).permute(2, 0, 1)
    with torch.no_grad():
        pooled = load_resnet(hub_file(name))(prepared(photo[None], 224)).mean(dim=(2, 3))
    espresso = 967
    assert (pooled @ tensors[f"{head}.weight"].T + tensors[f"{head}.bias"]).argmax() == espresso


def test_the_fused_trunk_in_low_precision_agrees_with_the_plain_network(backbone):
    import torch
    from skimage.data import coffee

    from finegrid.covariates.imagery.resnet import load_resnet, prepared

    tiles = (coffee()[:256, :32] / 255).reshape(8, 32, 32, 3).transpose(0, 3, 1, 2)
    with torch.no_grad():
        plain = load_resnet(hub_file(TIMM))(prepared(torch.tensor(tiles).float(), 128))
        fast = backbone.last_block()(backbone.frozen(tiles, 128).float().cpu())
    assert torch.cosine_similarity(plain.mean((2, 3)), fast.mean((2, 3))).min() > 0.98


def test_a_checkpoint_loads_and_pickled_code_does_not(tmp_path):
    import torch

    from finegrid.covariates.imagery.resnet import load_resnet, read_tensors

    tensors = read_tensors(hub_file(TIMM))
    state = {f"module.{name}": each for name, each in tensors.items() if "tracked" not in name}
    file = tmp_path / "places.pth.tar"
    torch.save({"epoch": 90, "state_dict": state}, file, _use_new_zipfile_serialization=False)
    assert torch.equal(load_resnet(file).layer3[5].conv2.weight, tensors["layer3.5.conv2.weight"])

    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    torch.save({"state_dict": Maker()}, file)
    with pytest.raises(InputError, match="pickled code"):
        load_resnet(file)
    assert not (tmp_path / "made").exists()
    deeper = {name.replace("layer3.5", "layer3.6"): value for name, value in tensors.items()}
    torch.save({**tensors, **deeper}, file)
    with pytest.raises(InputError, match=r"not a ResNet-50: Unexpected key.*layer3\.6"):
        load_resnet(file)
    torch.save({"conv1.weight": torch.zeros(3)}, file)
    with pytest.raises(InputError, match="not a ResNet-50"):
        load_resnet(file)


def test_grad_cam_points_at_what_makes_the_class(backbone):
    from finegrid.covariates.imagery.extractor import Extractor

    rng = np.random.default_rng(0)
    labels = np.arange(64) % 2
    tiles = rng.normal(0.4, 0.03, (64, 3, 32, 32)).astype(np.float32)
    corner = rng.integers(2, size=(64, 2))
    for tile, (row, column) in zip(tiles[1::2], 16 * corner[1::2], strict=True):
        tile[:, row + 2 : row + 14 : 3, column + 2 : column + 14] = 1
    fitted, features = Extractor.fit(backbone, tiles, labels, np.arange(12), epochs=6, components=3)
    np.testing.assert_allclose(np.corrcoef(features.T), np.eye(3), atol=1e-3)
    quarters = fitted.attention(tiles[1:12:2])[1].reshape(6, 2, 2, 2, 2).sum(axis=(2, 4))
    assert quarters.reshape(6, 4).argmax(axis=1).tolist() == (corner[1:12:2] @ [2, 1]).tolist()


def test_an_extractor_is_cached_saved_and_applied_elsewhere(tmp_path, monkeypatch):
    from finegrid.covariates.imagery.extractor import Extractor

    image, proxy, built = town(tmp_path, 0)
    first = bind("imagery", image, proxy=proxy, **QUICK)
    layers = {layer.name: values for layer, values in first(GRID).items()}
    assert list(layers) == ["it.pc01", "it.pc02", "it.pc03", "it.pc04"]
    sign = np.sign(separation(layers["it.pc01"], built))
    assert sign * separation(layers["it.pc01"], built) > 0.8

    monkeypatch.setattr(Extractor, "fit", None)
    again = bind("imagery", image, proxy=proxy, set="other", **QUICK)(GRID.window(2, 3, 5, 9))
    np.testing.assert_array_equal(next(iter(again.values())), layers["it.pc01"][2:5, 3:9])

    saved = tmp_path / "extractor.safetensors"
    first.read().extractor.save(saved)
    other, _, built_there = town(tmp_path, 1)
    years = Times.from_labels([2013, 2014, 2018])
    found = build("imagery", None, years, years={2019: other, 2013: image}, extractor=saved)
    np.testing.assert_allclose(found["it.pc01"][0], layers["it.pc01"], atol=0.2)
    np.testing.assert_array_equal(found["it.pc01"][0], found["it.pc01"][1])
    assert sign * separation(found["it.pc01"][2], built_there) > 0.8
    with pytest.raises(InputError, match="was fitted on the weights"):
        build("imagery", other, extractor=saved, weights="microsoft/resnet-50")


def test_muenster_beats_the_commonest_class_on_held_out_areas(data):
    folder = data / "landuse_muenster"
    buildings = gpd.read_file(folder / "muenster.gpkg", layer="buildings")
    area = shapely.concave_hull(shapely.multipoints(buildings.centroid.to_numpy()), 0.2)
    units = gpd.GeoDataFrame({"id": ["town"], "count": [1]}, geometry=[area], crs=buildings.crs)
    volume = {"kind": "buildings", "path": buildings, "height": "height", "measures": "floor_area"}
    image = {"path": folder / "s2_city.tif", "bands": [3, 2, 1], "proxy": volume}
    study = Study(
        units={"path": units, "id": "id", "count": "count"},
        grid={"resolution": 150},
        covariates={"image": {"kind": "imagery", "size": 64, "epochs": 5} | image},
    )
    assert len(study.region().layers) == 25
    record = study.inputs.covariates["image"].read().extractor.record
    assert record["weights"] == TIMM
    assert record["held_out_tiles"] > 100
    assert record["history"][-1]["accuracy"] > record["commonest"] + 0.05, record
    assert any(TIMM in note.text for note in study.inputs.notes)


def test_a_loaded_map_shows_what_the_network_saw(tmp_path):
    image, proxy, _ = town(tmp_path, 0)
    west, south, east, north = GRID.bounds
    halves = [
        shapely.box(x, south, x + (east - west) / 2, north) for x in (west, (west + east) / 2)
    ]
    keys = {"kind": "imagery", "path": image, "proxy": proxy, **QUICK}
    run = make_map(study_of(frame(halves, [10, 20]), covariates={"it": keys}), "area")
    loaded = load_run(run.save(tmp_path / "run"))
    assert (tmp_path / "run" / "it_extractor.safetensors").exists()
    assert "What it sees" in [section.title for section in loaded.sections()]
    assert loaded.report().findings == run.report().findings
