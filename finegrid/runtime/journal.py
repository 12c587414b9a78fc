"""Records that outlive a killed process: lines of JSON, each with a checksum."""

import json
import logging
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)


class Journal:
    """Plain values by key in one growing file. No fault in it fails a run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()

    def read(self) -> dict[str, Any]:
        """The records that are whole."""
        records: dict[str, Any] = {}
        with suppress(OSError), self.path.open("rb") as file:
            for line in file:
                checksum, _, text = line.rstrip().partition(b" ")
                if text and checksum == b"%08x" % zlib.crc32(text):
                    records |= json.loads(text)
        return records

    def add(self, key: str, value: Any) -> None:
        text = json.dumps({key: value}).encode()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, self.path.open("ab") as file:
                # Starting with a line break keeps a torn record from spoiling the next.
                file.write(b"\n%08x %s" % (zlib.crc32(text), text))
        except OSError as error:
            log.debug("Nothing is kept in %s: %s", self.path, error)

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()
