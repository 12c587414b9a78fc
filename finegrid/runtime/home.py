"""Private stand-ins for the folders that libraries expect in a user's home.

In a container, the install and the home may both be read-only. Numba, PyTensor and ArviZ then fail
on import. They read their folders from the environment, which worker processes inherit.
"""

import atexit
import logging
import os
import shlex
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)


def provide_folders() -> None:
    """Replace each folder that cannot be written, until this process ends."""
    if sys.platform in ("darwin", "win32"):
        return
    try:
        _redirect()
    except OSError as error:
        log.warning("Compiled code has no folder (%s). Set TMPDIR to a writable one.", error)


def _redirect() -> None:
    environ = os.environ
    try:
        home = Path.home()
    except RuntimeError:  # A container's user may have none.
        home = Path(environ.setdefault("HOME", _private()))
    caches = Path(environ.get("XDG_CACHE_HOME") or home / ".cache")
    if not all(_is_writable(caches / name) for name in ("numba", "arviz")):
        # Layers and weights are large, and those that are there can still be read.
        environ.setdefault("FINEGRID_CACHE", str(caches / "finegrid"))
        if os.access(caches / "huggingface", os.R_OK):
            environ.setdefault("HF_HOME", str(caches / "huggingface"))
        environ["XDG_CACHE_HOME"] = _private()
    settings = Path(environ.get("XDG_CONFIG_HOME") or home / ".config")
    if not _is_writable(Path(environ.get("MPLCONFIGDIR") or settings / "matplotlib")):
        environ["MPLCONFIGDIR"] = f"{_private()}/matplotlib"
    flags = environ.get("PYTENSOR_FLAGS", "")
    if "compiledir=" not in flags and not _is_writable(home / ".pytensor"):
        folder = shlex.quote(f"{_private()}/pytensor")
        environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder},{flags}"


def _is_writable(folder: Path) -> bool:
    """Whether a folder can be written to, or made. Permissions alone do not tell."""
    try:
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        return False
    return True


@cache
def _private() -> str:
    """Code is loaded from here, so no other user may guess its name or write to it."""
    folder = tempfile.mkdtemp(prefix="finegrid-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
