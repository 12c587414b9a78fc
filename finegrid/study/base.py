"""What every kind of study file has: a name, a seed, an origin, and a record of its inputs."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from finegrid.io.documents import default_name, read_document, validate
from finegrid.io.keys import Keys, plain_key


class BaseStudy(Keys):
    """Frozen settings, which know the file that they were read from."""

    format: Literal[1] = Field(1, description="The version of the study-file format.")
    name: str
    seed: int
    _file: Path | None = None

    @classmethod
    def load(cls, study: str | Path | Self) -> Self:
        """Read a study file, with paths relative to it. A study passes through as it is."""
        if isinstance(study, BaseStudy):
            return study
        path = Path(study)
        content, file = read_document(path), path.parent.resolve() / path.name
        if "name" not in map(plain_key, content):
            content["name"] = default_name(file)
        loaded = validate(content, cls, source=str(path), folder=path.parent)
        loaded._file = file
        return loaded

    @abstractmethod
    def checksums(self) -> dict[str, str]:
        """A hash of the contents of every input."""

    def origin(self) -> Path | None:
        """The study file, by which a run folder tells this study from others."""
        return self._file

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain JSON values."""
        return self.model_dump(mode="json")

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings. A dict changes only the keys that it names."""
        fields = {name: getattr(self, name) for name in self.model_fields_set}
        for name, change in changes.items():
            partial = isinstance(change, dict) and fields.get(name) is not None
            fields[name] = dict(fields[name]) | change if partial else change
        other = type(self)(**fields)
        # Under another name it is another study.
        other._file = self._file if other.name == self.name else None
        return other
