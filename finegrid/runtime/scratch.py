"""Arrays as large as a whole map. Past a size they lie on disk, and memory only caches them."""

import math
import os
import tempfile

import numpy as np
from numpy.typing import DTypeLike

MOST_BYTES_IN_MEMORY = 2**28


def scratch(shape: int | tuple[int, ...], dtype: DTypeLike = float, fill: float = 0) -> np.ndarray:
    """A new array. A large one is mapped to a file in TMPDIR that goes when the array does.

    >>> scratch((1, 2), np.int32, fill=7)
    array([[7, 7]], dtype=int32)
    """
    size = math.prod(map(int, np.atleast_1d(shape))) * np.dtype(dtype).itemsize
    if size > MOST_BYTES_IN_MEMORY:
        with tempfile.TemporaryFile(prefix="finegrid-") as file:
            _reserve(file.fileno(), size)
            array = np.asarray(np.memmap(file, dtype, "w+", shape=shape))
    else:
        array = np.zeros(shape, dtype)
    if fill:
        array.fill(fill)
    return array


def _reserve(file: int, size: int) -> None:
    """Claim the space now: a full disk kills a process that writes to a mapped file."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file, 0, size)
    except OSError as error:
        raise OSError(
            f"{tempfile.gettempdir()} cannot hold a working array of {size / 1e9:.1f} GB "
            f"({error.strerror}). Set TMPDIR to a folder on a larger disk."
        ) from None
