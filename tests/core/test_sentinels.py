import re
import tomllib

import numpy as np
import pytest

from finegrid import InputError, Study
from finegrid.core.sentinels import find_sentinel
from tests.builders import box
from tests.covariates.inputs import build, frame, points, tif

HALVES = [box(0, 0, 500, 800), box(500, 0, 1000, 800)]
CODES = [-666666666, -222222222, -999999999, -999.9, -99999, 2**31 - 1, 999999999, -3.4e38, 1e20]


def remedy(attempt):
    """The key that a refusal offers, as it would be read from a study file."""
    with pytest.raises(InputError) as error:
        attempt()
    return tomllib.loads(re.search(r"missing = \[.*\]|nodata = [^`]+", str(error.value))[0])


@pytest.mark.parametrize("code", CODES)
def test_a_code_among_counts_is_refused_with_a_remedy_that_works(code):
    def counts(**keys):
        units = {"path": frame(HALVES, id=["A", "B"], pop=[100, code]), "id": "id", "count": "pop"}
        return Study(units=units | keys, grid={"resolution": 100}).inputs.units.counts[:, 0]

    np.testing.assert_array_equal(counts(**remedy(counts)), [100, np.nan])


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(
    ("kind", "key"), [("polygons", "attribute"), ("points", "value"), ("activity", "count")]
)
def test_a_code_among_attributes_is_refused_with_a_remedy_that_works(kind, key, code):
    values = {"v": [52_000, code]}
    features = points([(50, 750), (950, 50)], **values)

    def layer(**keys):
        source = frame(HALVES, **values) if kind == "polygons" else features
        return build(kind, source, **{key: "v"}, **keys)["it"]

    found = layer(**remedy(layer))
    assert found[0, 0] == 52_000
    assert np.nan_to_num(found[-1, -1]) == 0


@pytest.mark.parametrize(
    "code",
    [
        *(np.int16(2**15 - 1), np.uint16(2**16 - 1), np.int32(2**31 - 1), np.uint32(2**32 - 1)),
        *(np.float32(-999.9), np.float64(np.float32(-999.9)), np.float32(-666666666)),
        *(np.float32(2**31 - 1), np.float32(99999), np.int64(-(2**63)), np.float32("inf")),
    ],
    ids=repr,
)
@pytest.mark.parametrize("kind", ["raster", "nightlights"])
def test_a_code_among_pixels_is_refused_with_a_remedy_that_works(tmp_path, kind, code):
    values = np.full((16, 20), 7, code.dtype)
    values[0, 0] = code

    def layer(**keys):
        return build(kind, tif(tmp_path / "a.tif", values, pixel=50), **keys)["it"]

    np.testing.assert_allclose(layer(**remedy(layer)), 7 if kind == "raster" else 0.07, 1e-5)


def test_one_remedy_names_all_the_codes_of_a_column():
    features = points([(50, 750), (150, 750), (250, 750)], v=[5, -666666666, -999999999])
    offered = remedy(lambda: build("points", features, value="v"))
    assert offered == {"missing": [-999999999, -666666666]}


@pytest.mark.parametrize(
    "values",
    [[120, 9999], [85_000, 999_999], [3e9, 2**31 - 1], [5e8, 2**32 - 1], [-1500, -999, 3], [9999]],
)
def test_a_value_with_company_is_real(values):
    assert find_sentinel(np.array(values, float)) is None
