"""Progress bars, notes and tables in the terminal."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn
from rich.table import Table

from finegrid.core.parallel import computing
from finegrid.runtime.errors import InputError
from finegrid.runtime.messages import Message, recording

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def session(workers: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Show progress and notes on standard error while a command works."""
    console = _console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, disable=not console.is_terminal)
    tasks: dict[str, TaskID] = {}

    def progress(label: str, done: int, total: int) -> None:
        if label not in tasks:
            tasks[label] = bars.add_task(label.replace("[", r"\["))
        bars.update(tasks[label], completed=done, total=total)

    def tell(message: Message) -> None:
        label, style = ("Note", "dim") if message.level == "info" else ("Warning", "yellow")
        console.print(f"{label}: {message.text}", style=style, soft_wrap=True)

    try:
        with (
            recording(show=tell),
            bars,
            computing(workers=workers, client=scheduler, progress=progress),
        ):
            yield
    except KeyboardInterrupt:
        console.print("Interrupted. Nothing was left half written.")
        # A normal exit would wait for the fits that are still running.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)


@contextmanager
def keys_as_options(*keys: str) -> Iterator[None]:
    """Messages name the keys of a study file. Spell those that this command takes as options."""
    try:
        yield
    except InputError as error:
        message = re.sub(
            rf"`({'|'.join(keys)})(?: (=) \[?([^`,]*?)\]?)?`",
            lambda key: "--" + key[1].replace("_", "-") + "".join(key.groups("")[1:]),
            str(error),
        )
        raise InputError(message) from None


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def show(frame: "pd.DataFrame", percent: str = "") -> None:
    if frame.empty:
        return
    table = Table(*map(str, frame.columns), box=None, header_style="bold")
    for column, dtype in zip(table.columns, frame.dtypes, strict=True):
        column.justify, column.overflow = "right" if dtype.kind in "if" else "left", "fold"
    if percent in frame:
        frame = frame.assign(**{percent: frame[percent].map("{:.1%}".format, na_action="ignore")})
    for row in frame.itertuples(index=False):
        table.add_row(*map(_text, row))
    console = _console()
    if not console.is_terminal:
        console.width = 1000
    console.print()
    console.print(table)


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def _text(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)
