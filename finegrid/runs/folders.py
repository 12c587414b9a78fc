"""Run folders that appear whole or not at all, and never in place of other work."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from finegrid.io import ownership
from finegrid.io.ownership import Checksums
from finegrid.runs.manifests import (
    MANIFEST,
    Manifest,
    inputs_of,
    is_as_written,
    is_rerun,
    manifest_text,
    outputs_of,
    read_manifest,
)
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)
# Stands in for the manifest while files are swapped, so that a rerun knows them for its own.
UNFINISHED = ".unfinished.json"


def require_free(out: Path, manifest: Manifest, *, overwrite: bool = False) -> None:
    """Refuse all that can be known to be in a run's way before its files are."""
    ownership.nearest_folder(out)
    earlier = _earlier_run(out)
    recorded = outputs_of(earlier)
    if not overwrite and any(out.glob("[!.]*")):
        if not is_rerun(earlier, manifest, out):
            work = min(each.name for each in out.glob("[!.]*"))
            if earlier.get("command"):
                study = earlier.get("study_file") or earlier.get("name")
                work = f"`{earlier['command']}` of {study}"
            raise InputError(
                f"{out} holds other work ({work}). Choose another --out, or pass --overwrite to "
                "replace an earlier run and any files of the same names."
            )
        if not is_as_written(earlier):
            raise InputError(
                f"{out / MANIFEST} was edited or is from finegrid 0.1.0, so it cannot tell which "
                "files you have changed. Choose another --out, or pass --overwrite."
            )
        ownership.require_ours(out, ownership.checksums(out, recorded), recorded)
    ownership.spare_inputs([out / name for name in recorded], inputs_of(manifest, out))


def require_apart(out: Path, run: Path) -> None:
    """Refuse a path that is one of a run's files, or an input of its study."""
    manifest = read_manifest(run)
    names = [MANIFEST, *(outputs_of(manifest) or manifest.get("files", ()))]
    own = [run.absolute() / name for name in names]
    ownership.spare_inputs([out], [own, inputs_of(manifest, run)])


@contextmanager
def staged_folder(out: Path, manifest: Manifest, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder whose contents, with a manifest, become `out` if all goes well.

    The manifest needs a `command` and a `name`, and may be added to until the block ends.
    """
    out = out.resolve()
    require_free(out, manifest, overwrite=overwrite)
    with _sole_stage(out) as stage:
        yield stage
        # The manifest is the one record of a run's files.
        (stage / ownership.LEDGER).unlink(missing_ok=True)
        new = ownership.stored(stage)
        (stage / MANIFEST).write_text(manifest_text(manifest, new, stage, out), "utf-8")
        ownership.flush(stage / MANIFEST)
        # Other work may have arrived in the meantime.
        require_free(out, manifest, overwrite=overwrite)
        if out.exists():
            ownership.spare_inputs([out / name for name in new], inputs_of(manifest, out))
            _swap(stage, out, new, overwrite)
        else:
            stage.rename(out)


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


def _swap(stage: Path, out: Path, new: Checksums, overwrite: bool) -> None:
    """The manifest leaves first and arrives last, so a mixed folder never opens as a run."""
    earlier = _earlier_run(out)
    recorded = outputs_of(earlier)
    found = ownership.require_replaceable(out, new, recorded, overwrite=overwrite)
    found |= ownership.checksums(out, recorded.keys() - new.keys())
    going = [name for name in found if name in new or found[name] == recorded[name]]
    with suppress(FileNotFoundError):
        (out / MANIFEST).replace(out / UNFINISHED)
    for name in going:
        ownership.remove(out, name)
    ownership.set_side_files_aside(out, [name for name in going if found[name] != new.get(name)])
    (stage / MANIFEST).replace(out / UNFINISHED)
    for name in new:
        ownership.move(stage, out, name)
    (out / UNFINISHED).replace(out / MANIFEST)
    left = {*(recorded or earlier.get("files") or ())} - {*new}
    if kept := sorted(name for name in left if (out / name).is_file()):
        log.warning("Kept from the earlier run, in case you edited them: %s.", listing(kept))


def _earlier_run(folder: Path) -> Manifest:
    for name in (MANIFEST, UNFINISHED):
        with suppress(InputError):
            return read_manifest(folder, name)
    return {}
