"""A report: findings, then sections of text, figures and tables, then methods and provenance."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib.figure import Figure

from finegrid.io.ownership import staged_files
from finegrid.io.writers import file_name, write_csv
from finegrid.report.style import to_svg
from finegrid.report.viewer import MapViewer
from finegrid.report.words import cell_text
from finegrid.runtime.messages import MISLEADING

MOST_ROWS = 200


@dataclass(frozen=True, eq=False)
class Chart:
    figure: Figure
    caption: str

    def svg(self) -> str:
        return to_svg(self.figure)


@dataclass(frozen=True, eq=False)
class Table:
    """Shown up to `MOST_ROWS` rows, and written whole as tables/NAME.csv."""

    name: str
    frame: pd.DataFrame
    caption: str
    folded: bool = False

    @property
    def file(self) -> str:
        return f"tables/{file_name(self.name)}.csv"

    def columns(self) -> list[tuple[str, bool, list[str]]]:
        """For each column shown: its heading, whether it holds numbers, and its cells."""
        shown = self.frame.head(MOST_ROWS)
        shown = shown.reset_index() if any(shown.index.names) else shown
        return [
            (str(name), column.dtype.kind in "iuf", cell_text(column))
            for name, column in shown.items()
        ]


Content = str | Chart | Table | MapViewer


@dataclass(eq=False)
class Section:
    """A string among the `blocks` is a paragraph. Text is always shown as text, never as HTML.

    The sentences in `findings` open the report, and the paragraphs in `methods` close it.
    """

    title: str
    blocks: list[Content] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)


def missing_sections(reasons: Mapping[str, str]) -> list[Section]:
    """For each analysis that could not be made, a section of its title that says why."""
    return [Section(x, [f"This section could not be made. {why}"]) for x, why in reasons.items()]


@dataclass(frozen=True, eq=False)
class Page:
    """`facts` stand under the title. A run's `manifest` gives the notes and the provenance."""

    title: str
    sections: Sequence[Section]
    manifest: Mapping[str, Any] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)

    @property
    def findings(self) -> list[str]:
        return [sentence for section in self.sections for sentence in section.findings]

    @property
    def blocks(self) -> list[Content]:
        return [block for section in self.sections for block in section.blocks]

    def html(self) -> str:
        """One document that needs no other file and no network."""
        settings = self.manifest.get("study")
        notes = [note["text"] for note in self.manifest.get("notes", [])]
        return _template().render(
            page=self,
            advice=[n.removeprefix(MISLEADING) for n in notes if n.startswith(MISLEADING)],
            sections=[section for section in self.sections if section.blocks],
            settings=settings and json.dumps(settings, indent=2, ensure_ascii=False, default=repr),
            has_map=any(isinstance(block, MapViewer) for block in self.blocks),
            most_rows=MOST_ROWS,
        )

    def write(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write report.html and its tables into a folder, and return the report's path."""
        with staged_files(Path(folder), "report", overwrite=overwrite) as stage:
            for table in (block for block in self.blocks if isinstance(block, Table)):
                (stage / table.file).parent.mkdir(exist_ok=True)
                write_csv(stage / table.file, table.frame)
            (stage / "report.html").write_text(self.html(), "utf-8")
        return Path(folder) / "report.html"

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{escape(self.title)}" srcdoc="{escape(self.html())}" '
            'sandbox="allow-scripts" style="width: 100%; height: 800px; border: 0"></iframe>'
        )


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader("finegrid.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["chart"] = lambda block: isinstance(block, Chart)
    templates.tests["table"] = lambda block: isinstance(block, Table)
    return templates.get_template("page.html")
