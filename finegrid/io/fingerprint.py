"""A hash of an input's content, so that a changed input is never taken for the old one."""

import hashlib
import pickle
from collections.abc import Iterator
from functools import lru_cache
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from finegrid.io.names import expand
from finegrid.io.vrt import vrt_sources

# The fingerprint of an input whose content is out of reach. Nothing made from it may be reused.
UNHASHED = "unhashed"
# Larger files are hashed once per process. A small one can change within one tick of its clock.
LARGE = 2**25
PARTS = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg"),
    ".tab": (".dat", ".map", ".id"),
    ".mif": (".mid",),
}
# Files that change what GDAL reads: placement, nodata, masks and a database's unsaved pages.
SAME_STEM = (".prj", ".tfw", ".tifw", ".pgw", ".jgw", ".j2w", ".blw", ".wld", ".hdr", ".ige")
SAME_NAME = (".aux.xml", ".msk", "-wal")
# Formats that hold no pixels, and name their tiles in ways that only GDAL follows.
INDEXES = (".gti", ".gti.gpkg", ".gti.fgb", ".vrt.gz", ".xml")


def fingerprint(source: object) -> str:
    """Hash a path, a pattern, a list of them, or an object in memory.

    Every byte counts, and side files too. Folders above a file and its dates do not.
    """
    pieces = list(_pieces(source))
    if any(piece is None for piece in pieces):
        return UNHASHED
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.fast = True  # Otherwise the bytes would tell which equal values are one object.
    pickler.dump(pieces)
    return digest.hexdigest()


def _pieces(source: Any) -> Iterator[Any]:
    if isinstance(source, str | PathLike):
        paths = expand(source)
        for path in paths:
            if len(paths) > 1:
                yield path.name  # The names in a stack are its labels.
            yield from _file_pieces(path)
    elif isinstance(source, list | tuple):
        for item in source:
            yield Path(item).name if isinstance(item, str | PathLike) else ""
            yield from _pieces(item)
    elif type(source).__module__.startswith("xarray"):
        yield source.to_dict(data="array")  # A lazy array is pickled as the name of its file.
    else:
        yield [source]


def _file_pieces(path: Path) -> Iterator[Any]:
    """The checksum of each part of a file or folder, and None for one that is out of reach."""
    if path.is_dir():
        files = {str(file.relative_to(path)): file for file in path.rglob("*") if file.is_file()}
    else:
        files = {"": path, **_side_files(path)}
    yield [(role, file_digest(file)) for role, file in sorted(files.items())]
    if path.suffix.lower() == ".vrt":
        for source in vrt_sources(path):
            yield from _file_pieces(source) if source else [None]
    elif path.name.lower().endswith(INDEXES):
        yield None


def file_digest(file: Path) -> bytes:
    """The SHA-256 of one file."""
    state = file.stat()
    version = state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns
    return _remembered(file.resolve(), version) if state.st_size > LARGE else _digest(file)


def _digest(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


@lru_cache(maxsize=1024)
def _remembered(file: Path, version: tuple[int, ...]) -> bytes:
    return _digest(file)


def _side_files(path: Path) -> dict[str, Path]:
    suffixes = PARTS.get(path.suffix.lower(), SAME_STEM)
    sides = {end: path.with_name(path.name + end) for end in SAME_NAME}
    for suffix in suffixes:
        lower = path.with_suffix(suffix)
        sides[suffix] = lower if lower.exists() else path.with_suffix(suffix.upper())
    return {role: side for role, side in sides.items() if side.is_file() and side.stat().st_size}
