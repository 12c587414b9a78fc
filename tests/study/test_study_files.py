"""Studies in every format, in memory, as people type them, and with mistakes."""

import re
import shutil
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio.shutil
import rioxarray
import shapely
from numpy.testing import assert_allclose

from finegrid import MODELS, InputError, Study, compare, load_study, make_map, make_model
from finegrid.models.area import Area
from finegrid.models.parameters import require_valid
from finegrid.study.settings import GridSettings
from tests.builders import CRS, X0, Y0, box
from tests.covariates.inputs import tif
from tests.io.test_vectors import osm_pbf
from tests.studies import TOWN, frame, study_of, town, write_town

UNITS = frame([box(0, 0, 200, 100), box(200, 0, 400, 100)], [8, 30])
WEIGHTS = np.float32([[1, 3, 2, 4]])


def mapped(study):
    return make_map(study, "proportional" if study.covariates else "area").map.raster()


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "zip", "geojson", "parquet", "fgb"])
def test_units_in_every_format(tmp_path, suffix):
    path = tmp_path / f"units.{suffix}"
    if suffix == "parquet":
        UNITS.to_parquet(path)
    elif suffix == "zip":
        UNITS.to_file(tmp_path / "units.shp")
        parts = list(tmp_path.iterdir())
        with zipfile.ZipFile(path, "w") as archive:
            for part in parts:
                archive.write(part, part.name)
    else:
        UNITS.to_crs(4326 if suffix == "geojson" else CRS).to_file(path)
    assert_allclose(mapped(study_of(path)), [[4, 4, 15, 15]], rtol=1e-6)


@pytest.mark.parametrize("form", ["csv", "excel", "parquet"])
def test_counts_in_every_format(tmp_path, form):
    path = tmp_path / f"counts.{form.replace('excel', 'xlsx')}"
    getattr(pd.DataFrame({"id": ["b", "a"], "n": [30, 8]}), f"to_{form}")(path, index=False)
    assert_allclose(mapped(study_of(UNITS, counts={"path": path, "count": "n"})), [[4, 4, 15, 15]])


@pytest.mark.parametrize("form", ["tif", "vrt", "nc", "zarr", "memory"])
def test_a_covariate_and_the_grid_from_every_raster_format(tmp_path, form):
    source = tif(tmp_path / "w.tif", np.tile(WEIGHTS, (2, 1)), north=100)
    array = rioxarray.open_rasterio(source).load().rename("w")
    if form == "vrt":
        rasterio.shutil.copy(source, source := tmp_path / "w.vrt", driver="VRT")
    elif form == "nc":
        array.to_netcdf(source := tmp_path / "w.nc", engine="h5netcdf")
    elif form == "zarr":
        array.to_zarr(source := tmp_path / "w.zarr", consolidated=False)
    elif form == "memory":
        source = array
    covariates = {"w": {"kind": "raster", "path": source, "nature": "amount"}}
    study = study_of(UNITS, covariates=covariates, grid={"like": source})
    assert_allclose(mapped(study), [[2, 6, 10, 20]], rtol=1e-6)
    assert set(study.checksums()) == {"units", "grid", "w: path"}


def test_points_from_an_openstreetmap_extract(tmp_path):
    x = X0 + np.array([50, 150, 150, 150, 250, 350, 350])
    places = gpd.GeoSeries(shapely.points(x, Y0 + 50), crs=CRS).to_crs(4326)
    nodes = [(place.x, place.y, {"amenity": "cafe"}) for place in places]
    (tmp_path / "town.osm.pbf").write_bytes(osm_pbf(nodes, []))
    cafes = {"kind": "pois", "path": tmp_path / "town.osm.pbf", "measures": ["count"]}
    assert_allclose(mapped(study_of(UNITS, covariates={"c": cafes})), [[2, 6, 10, 20]], rtol=1e-6)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("town [2020]"))


def test_a_study_in_memory_equals_its_file(clean):
    units, shops = town()
    pois = {"kind": "pois", "path": shops, "x": "x", "y": "y", "crs": CRS}
    study = study_of(units.set_index("id"), covariates={"shops": pois})
    assert_allclose(mapped(study), mapped(load_study(clean)))
    assert study.resolved()["units"]["path"] == "<GeoDataFrame in memory>"


def upper_keys(text):
    text = re.sub(r"(?m)^\w+(?= =)", lambda key: key[0].upper(), text)
    return re.sub(r"(?m)^\[\w+", lambda table: table[0].title(), text)


VARIANTS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "full-width letters": lambda text: text.replace('"id"', '"ｉｄ"'),
    "blank lines, tabs and comments": lambda text: text.replace("\n", "  # why\n\n\t"),
    "keys in capitals": upper_keys,
    "names in capitals": lambda text: re.sub('"(people|pois|id|x)"', lambda m: m[0].upper(), text),
    "backslashes": lambda text: text.replace('"data/shops.csv"', r"'.\data\shops.csv'"),
    "numbers in quotes": lambda text: text.replace("= 100", '= "100"'),
    "a bare EPSG code": lambda text: text.replace('"EPSG:32632"', "32632"),
}


@pytest.mark.parametrize("change", VARIANTS.values(), ids=list(VARIANTS))
def test_a_study_file_as_people_type_it(clean, change):
    variant = clean.with_name("variant.toml")
    variant.write_bytes(change(TOWN).encode())
    assert variant.read_bytes() != clean.read_bytes()
    assert_allclose(mapped(load_study(variant)), mapped(load_study(clean)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TOWN.encode("utf-16"), "saved as UTF-8"),
        (TOWN.replace('"Town"', "“Town”").encode(), "line 1.*straight quotes"),
        (TOWN.replace("= 100", "= 100,5").encode(), "line 9"),
        (TOWN.replace("= 100", '= "100 m"').encode(), "`grid.resolution` is '100 m'"),
        (TOWN.replace("= 100", "= true").encode(), "`resolution` cannot be true"),
        (TOWN.replace("data/", "data\\").encode(), "forward slashes"),
        (b"format = 2\n" + TOWN.encode(), "`format` is 2"),
        (TOWN.replace("name = ", "name =\xa0").encode(), r"name =\\xa0.*plain spaces"),
        (f"```toml\n{TOWN}```".encode(), "in '```toml'"),
        (b"", "`units` is missing"),
    ],
    ids=[str(case) for case in range(10)],
)
def test_a_study_file_that_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "study.toml").write_bytes(content)
    with pytest.raises(InputError, match=rf"(?s)study\.toml.*{message}"):
        load_study(tmp_path / "study.toml")


@pytest.mark.parametrize(
    ("toml", "tables", "message"),
    [
        ("[adjst]", {"adjst": {}}, "Unknown key 'adjst'. Did you mean 'adjust'?"),
        ("[covariates.a]\nkind = 'road'", {"covariates": {"a": {"kind": "road"}}}, "mean 'roads'"),
        (
            "[covariates.a]\nkind = 'pois'",
            {"covariates": {"a": {"kind": "pois"}}},
            "a.path` is mis",
        ),
        ("[compare]\nmodels = ['bayse']", {"compare": {"models": ["bayse"]}}, "mean 'bayes'"),
        ("[compare]\nfolds = 1", {"compare": {"folds": 1}}, "`compare.folds` is 1"),
        ("[models.rf]\ntree = 5", {"models": {"rf": {"tree": 5}}}, "mean 'trees'"),
    ],
)
def test_a_mistake_reads_the_same_in_memory_and_in_a_file(tmp_path, toml, tables, message):
    (tmp_path / "s.toml").write_text(TOWN[: TOWN.index("[covariates")] + toml)
    with pytest.raises(InputError, match=re.escape(message)) as in_file:
        load_study(tmp_path / "s.toml")
    with pytest.raises(InputError) as in_memory:
        study_of(UNITS, **tables)
    assert in_memory.value.problems == in_file.value.problems


@pytest.mark.parametrize(
    ("units", "tables", "message"),
    [
        (None, {}, "`path` is a NoneType"),
        (list(UNITS.geometry), {}, "`path` is a list"),
        (pd.DataFrame(UNITS[["id", "people"]]), {}, "table with no geometry"),
        (UNITS.set_crs(None, allow_override=True), {}, "no coordinate reference system"),
        (UNITS.iloc[:0], {}, "has no polygons"),
        (UNITS, {"keys": {"count": "peple"}}, "Did you mean 'people'"),
        (UNITS, {"counts": {"path": np.ones((2, 2))}}, "`path` is a ndarray"),
        (UNITS, {"grid": {"like": UNITS}}, "this input is a raster"),
        (UNITS, {"covariates": {"t": {"kind": "terrain", "path": WEIGHTS}}}, "is a raster"),
    ],
    ids=[str(case) for case in range(9)],
)
def test_the_wrong_object_in_memory_is_an_input_error(units, tables, message):
    with pytest.raises(InputError, match=message):
        study_of(units, **tables).region()


@pytest.mark.parametrize(
    ("model", "key", "value"),
    [
        ("rf", "trees", "many"),
        ("rf", "trees", 0),
        ("rf", "grid", {"max_features": []}),
        ("lm", "pooled", "no"),
        ("lm", "response", "logs"),
        ("xgboost", "learning_rate", 2),
        ("gtwr", "bandwidth", -1),
        ("gtwr", "adaptive", "false"),
        ("gtwr", "criterion", "aic"),
        ("gwr", "kernel", "box"),
        ("mgwr", "bandwidths", ["wide"]),
        ("bayes", "smoothness", 7),
        ("bayes", "likelihood", "student_t"),
        ("bayes", "seed", -1),
        ("csfc", "levels", 1),
        ("csfc", "corrections", "filter"),
        ("pycnophylactic", "rounds", 2.5),
        ("additive", "penalty", -1),
        ("boosted", "max_depth", 0),
    ],
)
def test_a_bad_parameter_is_refused_before_any_file_is_read(model, key, value):
    with pytest.raises(InputError, match=f"Model '{model}':.*{key.split('_')[0]}"):
        study_of("absent.gpkg", models={model: {key: value}})
    study, given = study_of("absent.gpkg"), MODELS[model]().set_params(**{key: value})
    with pytest.raises(InputError, match="Model 'mine'"):
        compare(study, {"mine": given})
    with pytest.raises(InputError, match="Model '"):
        make_map(study, given)


def test_every_models_defaults_are_valid():
    defaults = {name: make_model(name).get_params(deep=False) for name in MODELS.names()}
    assert study_of(UNITS, models=defaults).model_problems() == []


def test_parameters_are_found_in_any_case_and_a_plug_ins_types_are_checked():
    study = study_of(UNITS, seed=3, models={"RF": {"Trees": np.int64(7)}, "b": {"Model": "rf"}})
    assert (study.model("rf").trees, study.model("rf").seed, study.model("b").trees) == (7, 3, 250)

    class Window(Area):
        def __init__(self, hours: tuple[int, int] = (0, 1), other=None):
            self.hours, self.other = hours, other

    require_valid(Window([6, 9], other=print), "window")
    with pytest.raises(InputError, match="hours is 'late'"):
        require_valid(Window("late"), "window")


def test_a_changed_copy_never_keeps_the_old_region():
    study = study_of(UNITS)
    assert study.region().grid.shape == (1, 4)
    assert study.region() is study.region()
    finer = {"grid": GridSettings(resolution=50)}
    copies = [study.model_copy(update=finer, deep=deep) for deep in (False, True)]
    for copy in study.replace(grid={"resolution": 50}), *copies:
        assert isinstance(copy, Study)
        assert copy.region().grid.shape == (2, 8)


def test_a_study_that_failed_reads_the_mended_file(tmp_path):
    units, zones = tmp_path / "units.gpkg", tmp_path / "zones.gpkg"
    UNITS.to_file(units)
    study = study_of(units, covariates={"zones": {"kind": "polygons", "path": zones}})
    with pytest.raises(InputError, match="does not exist"):
        study.region()
    UNITS.to_file(zones)
    UNITS.assign(people=7).to_file(units)
    assert (study.region().counts == 7).all()


def test_checksums_are_those_of_the_files_that_were_read(clean, tmp_path):
    shutil.copytree(clean.parent, tmp_path / "copy")
    study = load_study(tmp_path / "copy" / "study.toml")
    study.region()
    UNITS.to_file(tmp_path / "copy" / "units.gpkg")
    assert study.checksums() == load_study(clean).checksums()
