import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real cases. In CI its absence is a failure, so that nothing skips unseen."""
    folder = os.environ.get("FINEGRID_DATA")
    if not folder:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("FINEGRID_DATA does not name the folder of real cases")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FINEGRID_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
