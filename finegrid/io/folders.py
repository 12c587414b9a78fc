"""Outputs that appear whole or not at all, and never in place of other work."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from finegrid.core.errors import InputError

MANIFEST = "run.json"
FORMAT = 1


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_text("utf-8"))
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
    ours = earlier["files"] if (earlier["command"], earlier["name"]) == (command, name) else []
    others = [each.name for each in out.glob("[!.]*") if each.name not in (*ours, MANIFEST)]
    if others or ((out / MANIFEST).exists() and not ours):
        raise InputError(
            f"{out} holds other work ({min(others, default=MANIFEST)}). Choose another --out, or "
            "pass --overwrite to replace an earlier run and any files of the same names."
        )


@contextmanager
def staged_folder(
    out: Path, manifest: dict[str, Any], *, overwrite: bool = False
) -> Iterator[Path]:
    """Yield an empty folder whose contents, with a manifest, become `out` if all goes well.

    The manifest needs a `command` and a `name`, and may be added to until the block ends.
    """
    out = out.absolute()
    require_free(out, manifest["command"], manifest["name"], overwrite=overwrite)
    stage = out / ".partial" if out.exists() else out.with_name(f".{out.name}.partial")
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir(parents=True)
    try:
        yield stage
        files = sorted(each.name for each in stage.iterdir())
        text = json.dumps({"format": FORMAT, **manifest, "files": files}, indent=2, default=repr)
        (stage / MANIFEST).write_text(text, "utf-8")
        if stage.parent != out:
            stage.rename(out)
            return
        # The manifest leaves first and arrives last, so a mixed folder never opens as a run.
        stale = {*_earlier_run(out)["files"], *files}
        (out / MANIFEST).unlink(missing_ok=True)
        for path in [each for each in out.iterdir() if each.name in stale]:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        for name in (*files, MANIFEST):
            (stage / name).rename(out / name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def staged_file(out: Path) -> Iterator[Path]:
    """Yield a path that becomes `out` if all goes well."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give the name of a file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    stage = out.with_name(f".partial-{out.name}")
    try:
        yield stage
        stage.replace(out)
    finally:
        stage.unlink(missing_ok=True)


def _earlier_run(folder: Path) -> dict[str, Any]:
    nothing = {"command": None, "name": None, "files": []}
    try:
        return nothing | read_manifest(folder)
    except InputError:
        return nothing
