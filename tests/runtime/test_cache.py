import errno
import os
import zipfile

import numpy as np
import pytest

from finegrid.runtime.cache import Cache
from finegrid.runtime.errors import InputError

ARRAYS = [np.array([[0, np.nan, 1.5], [-2, 0, 0]], np.float32), np.zeros((2, 3, 3), np.float32)]


def test_an_entry_comes_back_as_it_was(tmp_path):
    cache = Cache(tmp_path / "new", 1e6)
    assert cache.load("a") is None
    cache.store("a", {"name": "商業"}, ARRAYS)
    header, arrays = cache.load("a")
    assert header == {"name": "商業"}
    for found, stored in zip(arrays, ARRAYS, strict=True):
        np.testing.assert_array_equal(found, stored, strict=True)


def test_damage_never_gives_other_values(tmp_path):
    cache = Cache(tmp_path, 1e6)
    cache.store("a", "header", ARRAYS[:1])
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        if entry := cache.load("a"):
            assert entry[0] == "header"
            np.testing.assert_array_equal(entry[1][0], ARRAYS[0])
    path.write_bytes(whole[:-30])
    assert cache.load("a") is None


def test_the_least_recently_used_go_and_other_files_stay(tmp_path):
    cache, array = Cache(tmp_path, 10_000), np.random.default_rng(0).random(1000, np.float32)
    (tmp_path / "thesis.txt").write_bytes(bytes(20_000))
    for age, key in enumerate("ab"):
        cache.store(key, None, [array])
        os.utime(next(tmp_path.glob(f"*-{key}.*")), (age, age))
    cache.load("a")
    cache.store("c", None, [array])
    cache.store("huge", None, [array] * 3)
    assert [key for key in ("a", "b", "c", "huge") if cache.load(key)] == ["a", "c"]
    assert (tmp_path / "thesis.txt").exists()


def test_a_full_or_unusable_disk_leaves_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    Cache(tmp_path / "file" / "below", 1e6).store("a", None, ARRAYS)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full)
    Cache(tmp_path, 1e6).store("a", None, ARRAYS)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_environment_sets_folder_and_size(tmp_path, monkeypatch):
    monkeypatch.setenv("FINEGRID_CACHE", str(tmp_path))
    monkeypatch.setenv("FINEGRID_CACHE_GB", "0")
    assert Cache.default() == Cache(tmp_path, 0)
    Cache.default().store("a", None, [])
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("FINEGRID_CACHE_GB", "lots")
    with pytest.raises(InputError, match="FINEGRID_CACHE_GB"):
        Cache.default()
