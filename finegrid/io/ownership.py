"""The one rule for replacing files: a file is ours while it has the checksum that we recorded.

Without `overwrite`, no other file is replaced or deleted. With it, one is replaced only by an
output of the same name. An input never is.
"""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from finegrid.core.parallel import run_tasks
from finegrid.io.fingerprint import file_digest
from finegrid.runtime.errors import InputError, listing
from finegrid.runtime.journal import Journal

log = logging.getLogger(__name__)
# SHA-256 by path from a folder, with forward slashes.
Checksums = Mapping[str, str]
# The record of those outputs in a folder that belong to no run.
LEDGER = ".finegrid-outputs"
# A GIS leaves statistics and overviews beside a raster. They would be wrong for its successor.
SIDE_FILES = (".aux.xml", ".ovr")


@contextmanager
def staged_files(folder: Path, command: str, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder whose files join those in `folder` if all goes well."""
    with TemporaryDirectory(prefix=".partial-", dir=nearest_folder(folder)) as temporary:
        yield (stage := Path(temporary))
        new, ledger = stored(stage), Journal(folder / LEDGER)
        recorded = {name: each for name, (by, each) in ledger.read().items() if by == command}
        found = require_replaceable(folder, new, recorded, overwrite=overwrite)
        set_side_files_aside(folder, [name for name in found if found[name] != new[name]])
        for name, checksum in new.items():
            move(stage, folder, name)
            ledger.add(name, [command, checksum])


def nearest_folder(out: Path) -> Path:
    """The folder itself if it exists, or else the one in which it would be made."""
    nearest = next(each for each in (out, *out.absolute().parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another --out.")
    return nearest


def checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Those of the named files that are there."""
    present = [name for name in names if (folder / name).is_file()]
    digests = run_tasks(file_digest, [folder / name for name in present])
    return {name: digest.hex() for name, digest in zip(present, digests, strict=True)}


def stored(stage: Path) -> dict[str, str]:
    """Flush the files that were written into a stage, and give their checksums."""
    files = sorted(each for each in stage.rglob("*") if each.is_file() and each.name != LEDGER)
    for file in files:
        flush(file)
    return checksums(stage, (file.relative_to(stage).as_posix() for file in files))


def flush(path: Path) -> None:
    """Network and compressed disks say that they are full only when asked to store the data."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def require_replaceable(
    folder: Path, new: Checksums, recorded: Checksums, *, overwrite: bool
) -> dict[str, str]:
    """Refuse what stands in the way of new files, and give the checksums of those they replace."""
    for name in new:
        above = [folder / each for each in Path(name).parents[:-1]]
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder. Move it, or choose another --out.")
        for path in (each for each in above if os.path.lexists(each) and not each.is_dir()):
            raise InputError(f"{path} is not a folder. Move it, or choose another --out.")
    found = checksums(folder, new)
    if not overwrite:
        require_ours(folder, {n: each for n, each in found.items() if each != new[n]}, recorded)
    return found


def require_ours(folder: Path, found: Checksums, recorded: Checksums) -> None:
    """Refuse files that differ from the record."""
    names = [name for name in found if found[name] != recorded.get(name)]
    if names:
        cause = "was edited" if names[0] in recorded else "is not on record as this command's"
        others = f" (as would {listing(names[1:])})" if names[1:] else ""
        raise InputError(
            f"{folder / names[0]} {cause}, and would be lost{others}. Move it, choose "
            "another --out, or pass --overwrite."
        )


def spare_inputs(targets: Collection[Path], settings: Any) -> None:
    """Refuse to touch any file, folder or pattern that `settings` give as an absolute path."""
    resolved = [target.resolve() for target in targets if target.exists()]
    for source in map(Path.resolve, absolute_paths(settings)):
        for path in resolved:
            if path.is_relative_to(source) or path.match(str(source)):
                raise InputError(
                    f"Writing to {path.parent} would remove {path.name}, an input. "
                    "Choose another --out."
                )


def set_side_files_aside(folder: Path, names: Iterable[str]) -> None:
    """Rename what a GIS left beside these files, so that it is neither used nor lost."""
    sides = checksums(folder, (name + end for name in names for end in SIDE_FILES))
    for name, checksum in sides.items():
        kept = (folder / name).replace(folder / f"{name}.{checksum[:8]}.old")
        log.info("%s describes the earlier map, and is now %s.", name, kept.name)


def move(stage: Path, folder: Path, name: str) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (stage / name).replace(folder / name)


def remove(folder: Path, name: str) -> None:
    """Delete a file, and the folders below `folder` that this leaves empty."""
    (folder / name).unlink()
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def absolute_paths(settings: Any) -> Iterator[Path]:
    """Those anywhere in nested lists and tables."""
    if isinstance(settings, dict | list):
        for each in settings.values() if isinstance(settings, dict) else settings:
            yield from absolute_paths(each)
    elif isinstance(settings, str | Path) and Path(settings).is_absolute() and Path(settings).name:
        yield Path(settings)
