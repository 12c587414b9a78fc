"""run.json: whose a run folder is, and the checksums of its files."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from finegrid.io.documents import default_name
from finegrid.io.ownership import Checksums, absolute_paths, checksums
from finegrid.runtime.errors import InputError
from finegrid.runtime.hashing import package_versions
from finegrid.runtime.messages import Message
from finegrid.study.base import BaseStudy

Manifest = dict[str, Any]
MANIFEST = "run.json"
FORMAT = 1


def heading(command: str, study: BaseStudy) -> Manifest:
    """The part of a manifest that is known before any input is read."""
    file = study.origin()
    return {
        "command": command,
        "name": study.name,
        "study_file": file and str(file),
        "study": study.resolved(),
    }


def manifest(command: str, study: BaseStudy, notes: Iterable[Message], **details: Any) -> Manifest:
    """What a run folder records so that its numbers can be reproduced."""
    return {
        **heading(command, study),
        **details,
        "seed": study.seed,
        "checksums": study.checksums(),
        "versions": package_versions(),
        "notes": [note._asdict() for note in notes],
    }


def read_manifest(folder: Path, name: str = MANIFEST) -> Manifest:
    try:
        manifest = json.loads((folder / name).read_text("utf-8"))
        version = int(manifest["format"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} is not a finished run: its {MANIFEST} is absent or damaged. Give the "
            "folder that finegrid wrote under --out."
        ) from None
    if version > FORMAT:
        raise InputError(f"{folder} has run format {version}. Upgrade finegrid to open it.")
    return manifest


def manifest_text(manifest: Manifest, outputs: Checksums, stage: Path, out: Path) -> str:
    """The manifest of a run that was written in `stage`, as it will stand in `out`."""
    files = sorted({name.partition("/")[0] for name in outputs})
    record = {"format": FORMAT, **manifest, "files": files, "outputs": outputs}
    if file := manifest.get("study_file"):
        record["study_file_from_run"] = _relative(file, out)
    # A demo's inputs were read in the stage.
    text = json.dumps(record, default=repr)
    record = json.loads(text.replace(json.dumps(str(stage))[:-1], json.dumps(str(out))[:-1]))
    return json.dumps(record | {"own_checksum": _own_checksum(record)}, indent=2)


def is_as_written(manifest: Manifest) -> bool:
    return manifest.get("own_checksum") == _own_checksum(manifest)


def outputs_of(manifest: Manifest) -> dict[str, str]:
    """The checksums of a run's files. Version 0.1.0 recorded none."""
    outputs = manifest.get("outputs")
    return {
        name: checksum
        for name, checksum in (outputs.items() if isinstance(outputs, dict) else ())
        if not Path(name).anchor and ".." not in Path(name).parts
    }


def inputs_of(manifest: Manifest, run: Path) -> list[Path]:
    """Where a run's inputs were, and where they are if they have moved along with it."""
    inputs = list(absolute_paths([manifest.get("study"), manifest.get("study_file")]))
    if from_run := manifest.get("study_file_from_run"):
        was, now = Path(manifest["study_file"]).parent, (run.resolve() / from_run).parent
        inputs += [now / _relative(str(path), was) for path in inputs]
    return inputs


def check_outputs(folder: Path, manifest: Manifest, *starts: str) -> None:
    """Raise ValueError unless the files whose names start so are as they were written."""
    recorded = {n: each for n, each in outputs_of(manifest).items() if n.startswith(starts)}
    found = checksums(folder, recorded)
    for name in (name for name in recorded if found.get(name) != recorded[name]):
        raise ValueError(f"{name} is {'not as it was written' if name in found else 'gone'}")


def is_rerun(earlier: Manifest, manifest: Manifest, out: Path) -> bool:
    """Whether two runs are of one command and study, which may have been edited or moved."""
    if earlier.get("command") != manifest["command"]:
        return False
    if (was := earlier.get("study_file")) and (now := manifest.get("study_file")):
        if was == now or earlier.get("study_file_from_run") == _relative(now, out):
            return True
        # Copies of a study share its name, and so do the unnamed in folders of one name.
        if os.path.lexists(was) or manifest["name"] == default_name(Path(now)):
            return False
    return bool(earlier.get("name") == manifest["name"])


def _relative(file: str, out: Path) -> str:
    with suppress(ValueError):  # Windows has no path from one drive to another.
        return Path(os.path.relpath(file, out.resolve())).as_posix()
    return file


def _own_checksum(manifest: Manifest) -> str:
    rest = {key: value for key, value in manifest.items() if key != "own_checksum"}
    return hashlib.sha256(json.dumps(rest).encode()).hexdigest()
