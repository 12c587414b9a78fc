"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file (TOML).")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace other work that has an output's name.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Cores to use. Default: all.")]
