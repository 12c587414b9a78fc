"""What every finished run can do: report, save itself, and show itself in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from finegrid.runs.folders import require_free, staged_folder
from finegrid.runs.manifests import heading
from finegrid.runtime.messages import noting
from finegrid.study.document import load_study

if TYPE_CHECKING:
    from finegrid.report.page import Page

R = TypeVar("R", bound="Run")


class Run(ABC):
    """A subclass has a `manifest`, defines `write` and `report`, and inherits the rest.

    Both draw on plain data that was computed beforehand, and fit nothing.
    """

    manifest: dict[str, Any]

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Write the run's files into a folder, all but the report and the manifest."""

    @abstractmethod
    def report(self) -> "Page":
        """The findings, figures and tables."""

    def save(self, out: str | Path, *, overwrite: bool = False) -> Path:
        """Write the run folder, whole or not at all."""
        with staged_folder(Path(out), self.manifest, overwrite=overwrite) as folder:
            self.write_with_report(folder)
        return Path(out)

    def write_with_report(self, folder: Path) -> None:
        with noting(self.manifest):
            self.write(folder)
        self.report().write(folder)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.manifest.get('name')!r}>"

    def _preview(self) -> "Page":
        """What a notebook shows. A run with a long report shows less."""
        return self.report()

    def _repr_html_(self) -> str:
        return self._preview()._repr_html_()


def saved(
    command: str, compute: Callable[..., R], study: Any, out: Path, overwrite: bool, **options: Any
) -> R:
    """Compute a run of a study or its file, and save it. A taken folder is refused first."""
    study = load_study(study) if isinstance(study, Path) else study
    require_free(out, heading(command, study), overwrite=overwrite)
    run = compute(study, **options)
    run.save(out, overwrite=overwrite)
    return run
