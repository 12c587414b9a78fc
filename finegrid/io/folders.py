"""Outputs that appear whole or not at all, and never in place of other work."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from finegrid.core.errors import InputError

MANIFEST = "run.json"
FORMAT = 1
# Stands in for the manifest while files are swapped, so that a rerun knows them for its own.
UNFINISHED = ".unfinished.json"
# A GIS leaves statistics and overviews beside a raster. They would be wrong for its successor.
SIDE_FILES = (".aux.xml", ".ovr")


def read_manifest(folder: Path, name: str = MANIFEST) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / name).read_text("utf-8"))
        version = int(manifest["format"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} is not a finished run: it has no readable {MANIFEST}. Give the folder "
            "that finegrid wrote under --out."
        ) from None
    if version > FORMAT:
        raise InputError(f"{folder} has run format {version}. Upgrade finegrid to open it.")
    return manifest


def require_free(out: Path, command: str, name: str, *, overwrite: bool = False) -> None:
    """Refuse a folder that holds anything but an earlier run of this command on this study."""
    nearest = next(each for each in (out, *out.absolute().parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another --out.")
    if overwrite or not out.exists():
        return
    earlier = _earlier_run(out)
    is_rerun = (earlier["command"], earlier["name"]) == (command, name)
    ours = _paths(out, [*earlier["files"], MANIFEST]) if is_rerun else []
    if others := [each.name for each in out.glob("[!.]*") if each not in ours]:
        raise InputError(
            f"{out} holds other work ({min(others)}). Choose another --out, or "
            "pass --overwrite to replace an earlier run and any files of the same names."
        )


@contextmanager
def staged_folder(
    out: Path, manifest: dict[str, Any], *, overwrite: bool = False
) -> Iterator[Path]:
    """Yield an empty folder whose contents, with a manifest, become `out` if all goes well.

    The manifest needs a `command` and a `name`, and may be added to until the block ends.
    """
    out = out.resolve()
    owner = manifest["command"], manifest["name"]
    require_free(out, *owner, overwrite=overwrite)
    _spare_inputs(_paths(out, _earlier_run(out)["files"]), manifest)
    with _sole_stage(out) as stage:
        yield stage
        files = sorted(each.name for each in stage.iterdir())
        text = json.dumps({"format": FORMAT, **manifest, "files": files}, indent=2, default=repr)
        # A demo's inputs were read in the stage.
        text = text.replace(json.dumps(str(stage))[:-1], json.dumps(str(out))[:-1])
        (stage / MANIFEST).write_text(text, "utf-8")
        for path in stage.rglob("*"):
            _flush(path)
        # Other work may have arrived in the meantime.
        require_free(out, *owner, overwrite=overwrite)
        if out.exists():
            _swap(stage, out, files, manifest)
        else:
            stage.rename(out)


@contextmanager
def staged_file(out: Path) -> Iterator[Path]:
    """Yield a path that becomes `out` if all goes well."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give the name of a file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    stage = out.with_name(f".partial-{uuid.uuid4().hex[:8]}-{out.name}")
    try:
        yield stage
        _flush(stage)
        stage.replace(out)
    finally:
        stage.unlink(missing_ok=True)


@contextmanager
def _sole_stage(out: Path) -> Iterator[Path]:
    """An empty folder on the disk of `out`, for one run at a time. A killed run holds no lock."""
    work = out / ".partial" if out.exists() else out.with_name(f".{out.name}.partial")
    work.mkdir(parents=True, exist_ok=True)
    lock, stage = FileLock(work / "lock"), work / "files"
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another run is writing {out}. Wait for it, or choose another --out."
        ) from None
    try:
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        with suppress(OSError):  # Windows removes it on release.
            (work / "lock").unlink()
        lock.release()
        with suppress(OSError):  # The next run may have moved in.
            work.rmdir()


def _swap(stage: Path, out: Path, files: list[str], manifest: dict[str, Any]) -> None:
    """The manifest leaves first and arrives last, so a mixed folder never opens as a run."""
    names = [*_earlier_run(out)["files"], *files]
    stale = _paths(out, names)
    _spare_inputs(stale, manifest)
    claim = {"format": FORMAT, "command": manifest["command"], "name": manifest["name"]}
    with staged_file(out / UNFINISHED) as draft:
        draft.write_text(json.dumps(claim | {"files": names}), "utf-8")
    (out / MANIFEST).unlink(missing_ok=True)
    for path in stale:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    for name in (*files, MANIFEST):
        (stage / name).rename(out / name)
    (out / UNFINISHED).unlink()


def _spare_inputs(stale: list[Path], manifest: dict[str, Any]) -> None:
    """Refuse to remove what the study reads, such as the files of a simulated city."""
    for source in _absolute_paths(manifest.get("study")):
        for path in (path for path in stale if source.resolve().is_relative_to(path)):
            raise InputError(
                f"Writing {path.parent} would remove {source.name}, an input of this study. "
                "Choose another --out."
            )


def _absolute_paths(settings: Any) -> Iterator[Path]:
    if isinstance(settings, dict | list):
        for each in settings.values() if isinstance(settings, dict) else settings:
            yield from _absolute_paths(each)
    elif isinstance(settings, str) and Path(settings).is_absolute():
        yield Path(settings)


def _paths(folder: Path, names: list[str]) -> list[Path]:
    """Those entries of a folder that have these names, and their side files."""
    wanted = {f"{name}{end}" for name in names for end in ("", *SIDE_FILES)}
    return [each for each in folder.glob("*") if each.name in wanted]


def _flush(path: Path) -> None:
    """Network and compressed disks say that they are full only when asked to store the data."""
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _earlier_run(folder: Path) -> dict[str, Any]:
    nothing: dict[str, Any] = {"command": None, "name": None, "files": []}
    for name in (MANIFEST, UNFINISHED):
        with suppress(InputError):
            earlier = nothing | read_manifest(folder, name)
            return earlier if isinstance(earlier["files"], list) else nothing
    return nothing
