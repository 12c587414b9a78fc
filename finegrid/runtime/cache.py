"""Arrays kept on disk by key. The cache is a convenience: no fault in it fails a run."""

import json
import logging
import math
import os
import uuid
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from platformdirs import user_cache_dir

from finegrid.runtime.errors import InputError
from finegrid.runtime.journal import Journal

log = logging.getLogger(__name__)

DEFAULT_GB = 2.0
CODEC = "lz4"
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
        if not self.max_bytes > 0:
            return
        packed = [pa.compress(np.ascontiguousarray(array, "<f4"), CODEC) for array in arrays]
        if not sum(map(len, packed)) < self.max_bytes:
            return
        draft = self._path(f"draft-{uuid.uuid4().hex}")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with zipfile.ZipFile(draft, "x") as entry:
                entry.writestr("header", json.dumps([header, [array.shape for array in arrays]]))
                for index, member in enumerate(packed):
                    entry.writestr(str(index), member)
            draft.replace(self._path(key))
            self._trim()
        except OSError as error:
            log.debug("Layers are not cached in %s: %s", self.folder, error)
            with suppress(OSError):
                draft.unlink()

    def journal(self, key: str) -> Journal | None:
        """A journal that is trimmed like an entry if its run is abandoned."""
        path = self.folder / f"{JOURNAL_PREFIX}{key}{SUFFIX}"
        return Journal(path) if self.max_bytes > 0 else None

    def _path(self, key: str) -> Path:
        return self.folder / f"{PREFIX}{key}{SUFFIX}"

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


def _unpack(packed: bytes, shape: list[int]) -> np.ndarray:
    return np.frombuffer(pa.decompress(packed, 4 * math.prod(shape), CODEC), "<f4").reshape(shape)
