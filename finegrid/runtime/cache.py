"""Arrays kept on disk by key. The cache is a convenience: no fault in it fails a run."""

import json
import logging
import math
import os
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from platformdirs import user_cache_dir

from finegrid.runtime.errors import InputError
from finegrid.runtime.journal import Journal

log = logging.getLogger(__name__)

DEFAULT_GB = 2.0
# Only files named like this are ever removed, since the folder may hold the user's own.
PREFIX, JOURNAL_PREFIX, SUFFIX = "layers-", "fits-", ".finegrid"


@dataclass(frozen=True)
class Cache:
    """Entries of float32 arrays under a JSON header. The least recently used go first."""

    folder: Path
    max_bytes: float

    @classmethod
    def default(cls) -> Self:
        """The cache that FINEGRID_CACHE and FINEGRID_CACHE_GB describe."""
        size = os.environ.get("FINEGRID_CACHE_GB") or DEFAULT_GB
        try:
            max_bytes = float(size) * 1e9
        except ValueError:
            raise InputError(
                f"FINEGRID_CACHE_GB is {size!r}. Set it to a number of gigabytes, or to 0."
            ) from None
        folder = os.getenv("FINEGRID_CACHE") or user_cache_dir("finegrid", False, opinion=False)
        return cls(Path(folder).expanduser().absolute(), max_bytes)

    def load(self, key: str) -> tuple[Any, list[np.ndarray]] | None:
        """An entry's header and arrays, or None if it is absent or fails its checksums."""
        if not self.max_bytes > 0:
            return None
        try:
            with zipfile.ZipFile(self._path(key)) as entry:
                header, shapes = json.loads(entry.read("header"))
                arrays = [_unpack(entry.read(str(i)), shape) for i, shape in enumerate(shapes)]
        except Exception as error:  # Damage shows as any of a dozen types of error.
            log.debug("No usable cache entry %s: %r", key, error)
            return None
        with suppress(OSError):
            os.utime(self._path(key))
        return header, arrays

    def store(self, key: str, header: Any, arrays: Sequence[np.ndarray]) -> None:
        """Keep an entry if there is room. Readers see all of it or none."""
        size = sum(array.size / 8 + 4 * np.count_nonzero(array) for array in arrays)
        if not size < self.max_bytes:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._write(key, header, arrays)
            self._trim()
        except OSError as error:
            log.debug("Layers are not cached in %s: %s", self.folder, error)

    def journal(self, key: str) -> Journal | None:
        """A journal that is trimmed like an entry if its run is abandoned."""
        path = self.folder / f"{JOURNAL_PREFIX}{key}{SUFFIX}"
        return Journal(path) if self.max_bytes > 0 else None

    def _path(self, key: str) -> Path:
        return self.folder / f"{PREFIX}{key}{SUFFIX}"

    def _write(self, key: str, header: Any, arrays: Sequence[np.ndarray]) -> None:
        handle, draft = tempfile.mkstemp(SUFFIX, f"{PREFIX}draft-", self.folder)
        try:
            with os.fdopen(handle, "wb") as file, zipfile.ZipFile(file, "w") as entry:
                entry.writestr("header", json.dumps([header, [array.shape for array in arrays]]))
                for index, array in enumerate(arrays):
                    entry.writestr(str(index), _pack(array))
            Path(draft).replace(self._path(key))
        finally:
            Path(draft).unlink(missing_ok=True)

    def _trim(self) -> None:
        entries = []
        for path in self.folder.glob(f"*{SUFFIX}"):
            if not path.name.startswith((PREFIX, JOURNAL_PREFIX)):
                continue
            with suppress(FileNotFoundError):  # Another run may trim at the same time.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.max_bytes:
                path.unlink(missing_ok=True)


def _pack(array: np.ndarray) -> bytes:
    """A bit per cell, then the few values that are not zero: far faster than compression."""
    filled = array != 0
    return np.packbits(filled).tobytes() + array[filled].astype("<f4", copy=False).tobytes()


def _unpack(packed: bytes, shape: list[int]) -> np.ndarray:
    size = math.prod(shape)
    bits = np.frombuffer(packed, np.uint8, math.ceil(size / 8))
    array = np.zeros(size, np.float32)
    array[np.unpackbits(bits, count=size).view(bool)] = np.frombuffer(packed, "<f4", -1, len(bits))
    return array.reshape(shape)
